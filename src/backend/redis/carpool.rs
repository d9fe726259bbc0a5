//! Calls of different threads that share one exchange, and so one script, when the server is busy.

use std::sync::Arc;
use std::time::Duration;

use super::call::Call;
use super::exchange::Answer;
use super::failure::{Failure, Fate};
use crate::clock::Moment;
use crate::error::Error;
use crate::sync::{EagerCondvar, Mutex};

/// A server needs about this long for an exchange. More than one in each such span of a round trip
/// would only queue there, so the further calls may as well wait here and go together.
const SPACING: Duration = Duration::from_micros(50);

/// How long a call waits for exchanges that may be stuck.
const STALL: Duration = Duration::from_millis(10);

type Arrival = Result<Answer, Failure>;

pub(super) struct Carpool(Mutex<State>);

struct State {
    under_way: u32,
    fastest: Duration,
    waiting: Vec<(Call, Arc<Rider>)>,
}

#[derive(Default)]
struct Rider {
    seat: Mutex<Seat>,
    woken: EagerCondvar,
}

#[derive(Default)]
enum Seat {
    #[default]
    Waiting,
    /// An exchange has ended, so this thread may start the next.
    MayDrive,
    Arrived(Arrival),
}

impl Default for Carpool {
    fn default() -> Self {
        Self(Mutex::new(State { under_way: 0, fastest: Duration::MAX, waiting: Vec::new() }))
    }
}

impl State {
    fn has_room(&self) -> bool {
        self.under_way < 2 || SPACING * self.under_way < self.fastest
    }
}

impl Carpool {
    /// Has `call` run, by this thread with `drive` or by another.
    pub fn ride(
        &self,
        mut call: Call,
        deadline: Moment,
        drive: impl FnOnce(&[Call]) -> Vec<Arrival>,
    ) -> Arrival {
        let mut state = self.0.lock();
        if !state.has_room() {
            let rider = Arc::<Rider>::default();
            state.waiting.push((call, rider.clone()));
            drop(state);
            if let Seat::Arrived(arrival) = rider.wait(Moment::after(STALL)) {
                return arrival;
            }
            state = self.0.lock();
            let Some(place) = state.waiting.iter().position(|(_, it)| Arc::ptr_eq(it, &rider))
            else {
                drop(state);
                return rider.wait_for_arrival(deadline);
            };
            call = state.waiting.remove(place).0;
        }
        state.under_way += 1;
        let (mut calls, riders): (Vec<_>, Vec<_>) = state.waiting.drain(..).unzip();
        drop(state);
        calls.push(call);

        let began = Moment::now();
        let mut arrivals = drive(&calls);
        self.end_exchange(Moment::now() - began);
        if !riders.is_empty() {
            arrivals.iter_mut().filter_map(|it| it.as_mut().err()).for_each(share_blame);
        }
        let own = arrivals.pop().expect("each call has a result");
        riders.iter().zip(arrivals).for_each(|(rider, arrival)| rider.tell(Seat::Arrived(arrival)));
        own
    }

    fn end_exchange(&self, took: Duration) {
        let mut state = self.0.lock();
        state.under_way -= 1;
        state.fastest = state.fastest.min(took);
        // Under the lock, so that it cannot overwrite an arrival.
        if let Some((_, first)) = state.waiting.first() {
            first.tell(Seat::MayDrive);
        }
    }
}

/// One name may have failed the script for all. Each finds out when it tries again alone.
fn share_blame(failure: &mut Failure) {
    if failure.fate == Fate::Aborted {
        failure.error = Error::Unavailable(failure.error.to_string());
    }
}

impl Rider {
    fn tell(&self, seat: Seat) {
        *self.seat.lock() = seat;
        self.woken.notify_one();
    }

    fn wait(&self, deadline: Moment) -> Seat {
        let mut seat = self.seat.lock();
        while matches!(*seat, Seat::Waiting) && !deadline.has_passed() {
            self.woken.wait(&mut seat, deadline);
        }
        std::mem::take(&mut seat)
    }

    fn wait_for_arrival(&self, deadline: Moment) -> Arrival {
        loop {
            match self.wait(deadline) {
                Seat::Arrived(arrival) => return arrival,
                Seat::MayDrive => {}
                Seat::Waiting => {
                    let error = Error::Unavailable("Redis did not answer in time".into());
                    return Err(Failure { error, fate: Fate::Unanswered });
                }
            }
        }
    }
}
