//! A view of a lease for the threads that work under it.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::clock::Moment;
use crate::error::Error;
use crate::grant::Grant;
use crate::raw::Hold;

/// Lets worker threads stop when the lock that they work under is lost or released.
///
/// It keeps neither the lock nor the client alive.
///
/// # Examples
///
/// ```
/// use std::{thread, time::Duration};
/// use distmutex::{Client, DistMutex};
/// # let dir = tempfile::tempdir()?;
/// # let client = Client::connect(format!("file://{}", dir.path().display()))?;
///
/// let leader = DistMutex::new(&client, "leader");
/// let guard = leader.lock()?;
/// let lease = guard.watch_lease();
/// let worker = thread::spawn(move || {
///     while lease.sleep(Duration::from_secs(60)).is_ok() {
///         // Do the leader's work of this minute.
///     }
/// });
/// drop(guard);
/// assert!(worker.join().is_ok()); // at once, not after a minute
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct LeaseWatch {
    hold: Weak<Hold>,
    grant: Arc<Grant>,
}

// It only reads.
impl UnwindSafe for LeaseWatch {}
impl RefUnwindSafe for LeaseWatch {}

impl LeaseWatch {
    pub(crate) fn new(hold: &Arc<Hold>) -> Self {
        Self { hold: Arc::downgrade(hold), grant: hold.grant.clone() }
    }

    /// Checks, without I/O, that the lock is still held.
    ///
    /// # Errors
    ///
    /// [`Error::LeaseLost`] once it has been lost or released.
    pub fn check(&self) -> Result<(), Error> {
        self.sleep(Duration::ZERO)
    }

    /// Sleeps for `duration`, if the lock is held that long.
    ///
    /// # Errors
    ///
    /// [`Error::LeaseLost`] as soon as it is lost or released.
    pub fn sleep(&self, duration: Duration) -> Result<(), Error> {
        let hold = self.hold.upgrade().ok_or(Error::LeaseLost)?;
        self.grant.sleep(Moment::after(duration), || hold.depth() > 0)
    }

    /// How long the lock is sure to be held even if no renewal gets through; zero once it is lost
    /// or released. Under a renewed file lock, which lasts as long as its process, it is centuries.
    pub fn remaining(&self) -> Duration {
        self.check().map_or(Duration::ZERO, |()| self.grant.valid_until().remaining())
    }
}

impl fmt::Debug for LeaseWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaseWatch")
            .field("name", &self.grant.ticket.name)
            .field("remaining", &self.remaining())
            .finish()
    }
}
