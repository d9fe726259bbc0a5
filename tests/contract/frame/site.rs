//! One test's own corner of a back end.

use std::panic::resume_unwind;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use distmutex::{Client, ClientBuilder, Lease, Status, TryLockError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use support::{PATIENCE, wait_until};
use tempfile::TempDir;

use super::{Lock, Primitive, SOON, events};

pub struct Site {
    pub url: String,
    pub prefix: String,
    /// The lock that the case is about. No other test has this name.
    pub name: String,
    pub primitive: Primitive,
    observer: OnceLock<Client>,
    scratch: OnceLock<TempDir>,
}

impl Site {
    pub(super) fn new() -> Self {
        static SITES: AtomicU32 = AtomicU32::new(0);
        Self {
            url: String::new(),
            prefix: String::new(),
            name: format!("job-{}", SITES.fetch_add(1, Ordering::Relaxed)),
            primitive: Primitive::Mutex,
            observer: OnceLock::new(),
            scratch: OnceLock::new(),
        }
    }

    /// Runs `case` on a thread of its own, so that a hang fails one test and not the whole run.
    pub fn run(mut self, primitive: Primitive, case: fn(&Site)) {
        events::start_recording();
        self.primitive = primitive;
        let (running, ended) = mpsc::channel::<()>();
        let case = thread::spawn(move || {
            let _running = running;
            case(&self);
        });
        assert_ne!(ended.recv_timeout(PATIENCE + SOON), Err(RecvTimeoutError::Timeout), "it hangs");
        case.join().unwrap_or_else(|panic| resume_unwind(panic));
    }

    pub fn is_on_files(&self) -> bool {
        self.url.starts_with("file:")
    }

    /// A folder that goes with the test.
    pub fn scratch(&self) -> &Path {
        self.scratch.get_or_init(|| TempDir::new().unwrap()).path()
    }

    pub fn builder(&self) -> ClientBuilder {
        Client::builder(&self.url).prefix(&self.prefix).restart_grace(Duration::ZERO)
    }

    /// A new contender.
    pub fn client(&self) -> Client {
        self.client_with(Lease::default())
    }

    pub fn client_with(&self, lease: Lease) -> Client {
        self.builder().lease(lease).connect().unwrap()
    }

    /// A client that looks on, and holds nothing for long.
    pub fn observer(&self) -> &Client {
        self.observer.get_or_init(|| self.client())
    }

    pub fn lock(&self, client: &Client) -> Lock {
        self.primitive.bare(client, &self.name)
    }

    /// The lock, for a new client.
    pub fn contender(&self) -> Lock {
        self.lock(&self.client())
    }

    pub fn local<T>(&self, client: &Client, value: T) -> Lock<T> {
        self.primitive.local(client, &self.name, value)
    }

    pub fn shared<T>(&self, client: &Client, initial: T) -> Lock<T>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        self.primitive.shared(client, &self.name, initial)
    }

    /// The shared value as last stored.
    #[track_caller]
    pub fn stored<T: DeserializeOwned>(&self) -> Option<T> {
        self.observer().peek(&self.name).unwrap()
    }

    pub fn status(&self) -> Status {
        self.observer().status(&self.name).unwrap()
    }

    #[track_caller]
    pub fn wait_for_waiters(&self, count: usize) {
        wait_until(&format!("{count} in the queue"), || self.status().waiters.len() == count);
    }

    /// Starts `call` on a thread, and returns once its client has joined the lock's queue.
    #[track_caller]
    pub fn queued<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let ahead = self.status().waiters.len();
        let waiter = thread::spawn(call);
        self.wait_for_waiters(ahead + 1);
        waiter
    }

    /// Queues a new client, whose thread returns the token that it gets.
    #[track_caller]
    pub fn next_in_queue(&self) -> JoinHandle<u64> {
        let lock = self.contender();
        self.queued(move || lock.lock_timeout(SOON).unwrap().fencing_token())
    }

    /// Whether another client's `try_lock` succeeds now.
    #[track_caller]
    pub fn is_free(&self) -> bool {
        match self.lock(self.observer()).try_lock() {
            Ok(_) => true,
            Err(TryLockError::WouldBlock) => false,
            Err(error) => panic!("try_lock failed: {error}"),
        }
    }

    /// The names that are held or waited for.
    #[track_caller]
    pub fn names_in_use(&self) -> Vec<String> {
        self.observer().list("").unwrap().into_iter().map(|status| status.name).collect()
    }
}
