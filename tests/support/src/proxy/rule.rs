//! Faults that strike one request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{Condvar, Mutex};

use super::Request;
use crate::PATIENCE;

/// What happens to a matched request.
///
/// TCP neither reorders nor skips, so what is dropped or held takes with it everything behind it
/// in that direction of that connection. Other connections go on.
///
/// The faults on replies strike the first bytes that the server sends after the request. They let
/// a `NOSCRIPT` through and match again, so that they strike a script that really ran.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The server gets the request; the client hears nothing more.
    DropReply,
    /// The server gets the request; the connection closes in place of the reply.
    DropReplyAndCut,
    /// The server gets the request; the reply waits for [`Rule::release`].
    HoldReply,
    /// The request waits for [`Rule::release`], and is delivered even if the client has gone.
    /// Load a script beforehand: nobody repeats a late `EVALSHA` that meets `NOSCRIPT`.
    HoldRequest,
    /// The server never gets the request; the connection stays open.
    Swallow,
    /// The server never gets the request; the client gets a TCP reset.
    Reset,
    /// The server never gets the request; the client gets these bytes as its reply.
    Answer(Vec<u8>),
}

impl Fault {
    /// Answers with a Redis error, such as `BUSY a script is running`.
    pub fn error(message: &str) -> Self {
        Self::Answer(format!("-{message}\r\n").into_bytes())
    }
}

/// Something that threads wait at while it is closed.
#[derive(Default)]
pub(super) struct Gate {
    open: Mutex<bool>,
    opened: Condvar,
}

impl Gate {
    pub fn open(&self) {
        *self.open.lock() = true;
        self.opened.notify_all();
    }

    pub fn close(&self) {
        *self.open.lock() = false;
    }

    pub fn pass(&self) {
        self.opened.wait_while(&mut self.open.lock(), |open| !*open);
    }

    #[track_caller]
    fn expect_open(&self, what: &str) {
        let mut open = self.open.lock();
        self.opened.wait_while_for(&mut open, |open| !*open, PATIENCE);
        assert!(*open, "timed out waiting for: {what}");
    }
}

type Matcher = Box<dyn FnMut(&Request) -> bool + Send>;

pub(super) struct Trap {
    matcher: Mutex<Matcher>,
    pub fault: Fault,
    pub armed: AtomicBool,
    pub fired: Gate,
    pub released: Gate,
    pub answered: Gate,
}

impl Trap {
    pub fn new(matcher: Matcher, fault: Fault) -> Self {
        Self {
            matcher: Mutex::new(matcher),
            fault,
            armed: AtomicBool::new(true),
            fired: Gate::default(),
            released: Gate::default(),
            answered: Gate::default(),
        }
    }

    pub fn catches(&self, request: &Request) -> bool {
        self.armed.load(SeqCst) && self.matcher.lock()(request) && self.armed.swap(false, SeqCst)
    }
}

/// A handle on a one-shot rule. Dropping it changes nothing.
#[derive(Clone)]
pub struct Rule(pub(super) Arc<Trap>);

impl Rule {
    /// Waits until the fault has struck. For a fault on a reply, the server has then answered.
    #[track_caller]
    pub fn wait(&self) {
        self.0.fired.expect_open("the proxy's rule to fire");
    }

    /// Whether the fault has struck.
    pub fn has_fired(&self) -> bool {
        *self.0.fired.open.lock()
    }

    /// Lets a held request or reply go on.
    pub fn release(&self) {
        self.0.released.open();
    }

    /// Lets a held request go on, and waits until the server has answered it.
    #[track_caller]
    pub fn deliver(&self) {
        self.release();
        self.0.answered.expect_open("the answer to the held request");
    }

    /// Withdraws the rule if it has not matched yet, and releases what it holds.
    pub fn cancel(&self) {
        self.0.armed.store(false, SeqCst);
        self.release();
    }
}
