//! One name inside one client: who holds it, and who is next.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::line::{Line, Waiter};
use super::{Core, Hold};
use crate::backend::{Role, Ticket, Wake};
use crate::clock::Moment;
use crate::error::Result;
use crate::grant::Grant;
use crate::sync::Mutex;

pub(crate) struct Slot {
    pub core: Arc<Core>,
    pub name: Arc<str>,
    pub(super) state: Mutex<State>,
}

/// Holds are made only in [`Slot::seat_head`], and only where [`State::has_room_for`] allows.
pub(super) struct State {
    /// Of all the holders. It means nothing while there are none.
    role: Role,
    holders: u32,
    /// Boxed, since claims come by the thousand and have none.
    owners: Option<Box<Owners>>,
    /// The newest read grant, which readers join until its turn is over.
    open: Option<Arc<Grant>>,
    /// Present while a thread waits or asks.
    pub line: Option<Box<Line>>,
}

/// The holds that may be re-entered, each with its thread's number.
#[derive(Default)]
struct Owners(Vec<(u64, Arc<Hold>)>);

impl State {
    pub fn has_room_for(&self, role: Role) -> bool {
        role.fits(self.role, self.holders)
    }

    pub fn is_idle(&self) -> bool {
        self.holders == 0 && self.line.is_none()
    }

    pub fn hold_of(&self, thread: u64) -> Option<&Arc<Hold>> {
        self.owners.as_ref()?.0.iter().find(|(owner, _)| *owner == thread).map(|(_, hold)| hold)
    }

    pub fn check_kind(&self, role: Role, name: &str) -> Result<()> {
        let held = (self.holders > 0).then_some(self.role);
        let awaited = self.line.as_ref().and_then(|line| line.waiters.back());
        let mut found = held.into_iter().chain(awaited.map(|waiter| waiter.want.role));
        found.try_for_each(|found| role.check_kind(found, name))
    }

    pub fn line(&mut self) -> &mut Line {
        self.line.get_or_insert_default()
    }

    pub fn head(&self) -> Option<&Arc<Waiter>> {
        self.line.as_ref()?.waiters.front()
    }

    /// Whether the head should talk to the back end. It need not when a local holder can pass it
    /// the lock; behind holders of another role it takes its place in the queue at once.
    pub fn head_should_ask(&self) -> bool {
        let (Some(line), Some(head)) = (&self.line, self.head()) else { return false };
        let role = head.want.role;
        let may_queue = role != self.role && !line.is_draining;
        !line.is_asking && (line.ticket.is_some() || self.has_room_for(role) || may_queue)
    }

    /// Takes `waiter` out of the line. Returns the line's ticket if nobody is left to use it.
    pub fn leave(&mut self, slot: &Arc<Slot>, waiter: &Arc<Waiter>) -> Option<Ticket> {
        if waiter.hold.get().is_none() {
            self.line().waiters.retain(|other| !Arc::ptr_eq(other, waiter));
            slot.seat_readers(self);
        }
        self.prompt_head();
        self.line.take_if(|line| line.waiters.is_empty() && !line.is_asking)?.ticket
    }

    fn prompt_head(&mut self) {
        if self.head_should_ask() {
            self.line().wake_head();
        }
    }
}

impl Slot {
    pub(super) fn new(core: Arc<Core>, name: Arc<str>) -> Self {
        let state = State { role: Role::Mutex, holders: 0, owners: None, open: None, line: None };
        Self { core, name, state: Mutex::new(state) }
    }

    /// Whether a thread of this client holds the name.
    pub fn is_held_here(&self) -> bool {
        self.state.lock().holders > 0
    }

    pub(super) fn wake_all(&self) {
        if let Some(line) = &self.state.lock().line {
            line.wake_due_by(Moment::NEVER);
        }
    }

    /// Gives a new grant to the head of the line, and returns whether it could.
    pub(super) fn seat_first(self: &Arc<Self>, state: &mut State, grant: &Arc<Grant>) -> bool {
        let Some(head) = state.head().filter(|head| head.can_use(&grant.ticket)) else {
            return false;
        };
        if !state.has_room_for(grant.ticket.role) {
            state.line().is_draining = true;
            return false;
        }
        grant.begin(&head.thread);
        self.seat_head(state, grant, 0);
        if grant.ticket.role == Role::Read {
            state.open = Some(grant.clone());
            self.seat_readers(state);
        }
        true
    }

    /// Lets the readers at the head of the line join the open grant.
    pub(super) fn seat_readers(self: &Arc<Self>, state: &mut State) {
        if let Some(open) = state.open.clone() {
            while self.pass(state, &open) {}
        }
    }

    /// Ends `hold`, and returns whether its grant is still in use, by the next thread or by
    /// other readers.
    pub(super) fn vacate(self: &Arc<Self>, hold: &Hold, may_pass: bool) -> bool {
        let grant = &hold.grant;
        let state = &mut *self.state.lock();
        state.holders -= 1;
        if let Some(owners) = &mut state.owners {
            owners.0.retain(|(_, other)| !std::ptr::eq(&**other, hold));
        }
        let has_other_users = grant.users.fetch_sub(1, Relaxed) > 1;
        let is_in_use = has_other_users || (may_pass && self.pass(state, grant));
        if !is_in_use {
            state.open.take_if(|open| Arc::ptr_eq(open, grant));
            if let Some(line) = &mut state.line {
                line.is_draining = false;
            }
            state.prompt_head();
        }
        is_in_use
    }

    /// Starts the head of the line on a grant that has had a holder, and returns whether it could.
    fn pass(self: &Arc<Self>, state: &mut State, grant: &Arc<Grant>) -> bool {
        let handovers = (state.head())
            .filter(|head| head.can_use(&grant.ticket) && state.has_room_for(head.want.role))
            .and_then(|head| {
                grant.pass_to(&head.thread, self.core.context.alarm.last(), Moment::now())
            });
        handovers.inspect(|&handovers| self.seat_head(state, grant, handovers)).is_some()
    }

    fn seat_head(self: &Arc<Self>, state: &mut State, grant: &Arc<Grant>, handovers: u16) {
        let head = state.line().waiters.pop_front().expect("the caller has seen the head");
        let hold = Arc::new(Hold::new(self.clone(), grant.clone(), handovers));
        grant.users.fetch_add(1, Relaxed);
        state.role = grant.ticket.role;
        state.holders += 1;
        if let Some(owner) = head.owner {
            state.owners.get_or_insert_default().0.push((owner, hold.clone()));
        }
        head.hold.get_or_init(|| hold);
        head.woken.notify_one();
    }
}

impl Wake for Slot {
    fn wake(&self) {
        if let Some(line) = &mut self.state.lock().line {
            line.ask_now();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.core.remove_slot(self);
    }
}
