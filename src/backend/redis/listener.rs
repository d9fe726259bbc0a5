//! The watched connection to one primary. It brings hand-overs, and its breaking tells of a restart.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use redis::{ProtocolVersion, PushKind, Value};

use super::Shared;
use super::link::{Link, spawn};
use super::node::Node;
use crate::clock::Moment;
use crate::error::{Error, Result};
use crate::settings::IO_TIMEOUT;

/// A read cannot be interrupted, so this is how soon the thread ends after its client.
const POLL: Duration = Duration::from_millis(200);

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Listener {
    node: Arc<Node>,
    shared: Arc<Shared>,
}

struct Subscription {
    link: Link,
    home: u16,
}

impl Listener {
    /// Listens at `node` from now on. A subscription that fails is tried again, and meanwhile
    /// waiters poll.
    pub fn ensure(node: &Arc<Node>, shared: &Arc<Shared>, deadline: Moment) {
        if node.has_listener.load(Ordering::Relaxed) || node.home().is_none() {
            return;
        }
        // A release skips a waiter that does not listen yet, so this comes before the call.
        let listener = Self { node: node.clone(), shared: shared.clone() };
        let subscription = listener.subscribe(Moment::after(deadline.remaining() / 4)).ok();
        if subscription.is_some() {
            listener.announce(true);
        }
        let _ = listener.start(subscription);
    }

    /// Subscribes before it returns, so that a missing right shows at once.
    pub fn start_now(node: &Arc<Node>, shared: &Arc<Shared>, deadline: Moment) -> Result<()> {
        let listener = Self { node: node.clone(), shared: shared.clone() };
        let subscription = listener.subscribe(deadline)?;
        node.is_subscribed.store(true, Ordering::Relaxed);
        listener.start(Some(subscription))
    }

    fn start(self, subscription: Option<Subscription>) -> Result<()> {
        let node = self.node.clone();
        if node.has_listener.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
        spawn("distmutex-listener", move || self.run(subscription))
            .inspect_err(|_| node.has_listener.store(false, Ordering::SeqCst))
    }

    fn run(self, mut subscription: Option<Subscription>) {
        let server = &self.node.endpoint;
        let (mut has_broken, mut pause) = (false, Duration::ZERO);
        while self.sleep(pause) && self.node.home().is_some() {
            let subscribed = subscription.take().map(Ok).unwrap_or_else(|| {
                let subscription = self.subscribe(Moment::after(IO_TIMEOUT))?;
                self.announce(true);
                if has_broken {
                    self.shared.context.counters.reconnections.add(1);
                    tracing::info!(%server, "reconnected");
                }
                Ok::<_, Error>(subscription)
            });
            let Ok(subscription) = subscribed else {
                self.probe();
                pause = (2 * pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                continue;
            };
            if let Err(error) = self.listen(subscription) {
                tracing::warn!(%server, %error, "connection lost");
                self.node.drop_idle();
                has_broken = true;
            }
            self.announce(false);
            pause = FIRST_PAUSE;
        }
        self.node.has_listener.store(false, Ordering::SeqCst);
    }

    /// While nobody listened, the server may have restarted, or sent news.
    fn announce(&self, is_subscribed: bool) {
        self.node.is_subscribed.store(is_subscribed, Ordering::Relaxed);
        self.shared.context.alarm.raise();
        self.shared.mailbox.wake_all();
    }

    /// While the server refuses the subscription, only an idle connection's breaking tells of a
    /// restart. The next greeting then raises the alarm.
    fn probe(&self) {
        let deadline = Moment::after(IO_TIMEOUT);
        let Some(mut greeted) = self.node.take_idle() else { return };
        match greeted.link.query::<Value>(&redis::cmd("TIME"), deadline) {
            Ok(_) => self.node.put_back(greeted),
            Err(_) => self.node.drop_idle(),
        }
    }

    /// Returns whether the client still lives.
    fn sleep(&self, duration: Duration) -> bool {
        self.shared.stop.recv_timeout(duration) == Err(RecvTimeoutError::Timeout)
    }

    fn subscribe(&self, deadline: Moment) -> Result<Subscription> {
        let greeted = self.node.take(deadline)?;
        let verb = if greeted.is_sharded { "SSUBSCRIBE" } else { "SUBSCRIBE" };
        self.node.put_back(greeted);

        let home = self.node.home().unwrap_or_default();
        let mut link = self.node.open(ProtocolVersion::RESP3, deadline)?;
        link.query::<Value>(redis::cmd(verb).arg(self.shared.keys.channel(home)), deadline)?;
        Ok(Subscription { link, home })
    }

    /// Returns `Ok` when the subscription is no longer the right one.
    fn listen(&self, Subscription { mut link, home }: Subscription) -> Result<()> {
        loop {
            match link.poll(Moment::after(POLL))? {
                Some(Value::Push { kind: PushKind::Message | PushKind::SMessage, data }) => {
                    match data.last() {
                        Some(Value::BulkString(text)) if text == b"broken" => {
                            self.shared.context.alarm.raise();
                        }
                        Some(Value::BulkString(message)) => self.shared.mailbox.deliver(message),
                        _ => {}
                    }
                }
                // The channel's slot has moved to another node.
                Some(Value::Push { kind: PushKind::SUnsubscribe, .. }) => return Ok(()),
                _ if !self.sleep(Duration::ZERO) => return Ok(()),
                _ => {}
            }
            if self.node.home() != Some(home) {
                return Ok(());
            }
        }
    }
}
