//! Clients that lock one name over and over while a test breaks something, and check one another.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use distmutex::{Client, DistMutex, Error, LeaseWatch};
use support::{PATIENCE, wait_until};

/// How long each hold lasts. The lock is nearly always held, and the cores are spared.
const HOLD: Duration = Duration::from_millis(5);

pub struct Load {
    name: String,
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    is_stopping: AtomicBool,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    last_holder: Option<(LeaseWatch, u64)>,
    /// For each client, how many holds it has ended without an error.
    holds: Vec<u64>,
    errors: Vec<Error>,
    violations: Vec<String>,
}

/// What became of the holds of a [`Load`].
#[derive(Debug)]
pub struct Outcome {
    name: String,
    pub holds: u64,
    pub errors: Vec<Error>,
}

impl Load {
    /// Each hold adds one to the shared value.
    pub fn counting(name: &str, clients: &[Client]) -> Self {
        Self::start(name, clients, 1)
    }

    /// No hold writes anything.
    pub fn locking(name: &str, clients: &[Client]) -> Self {
        Self::start(name, clients, 0)
    }

    fn start(name: &str, clients: &[Client], step: u64) -> Self {
        let shared = Arc::new(Shared::default());
        shared.tally.lock().unwrap().holds = vec![0; clients.len()];
        let work = |(index, client): (usize, &Client)| {
            let (counter, shared) = (DistMutex::shared(client, name, 0_u64), shared.clone());
            thread::spawn(move || {
                let began = Instant::now();
                while !shared.is_stopping.load(SeqCst) && began.elapsed() < 2 * PATIENCE {
                    let held = shared.hold(&counter, step);
                    let mut tally = shared.tally.lock().unwrap();
                    match held {
                        Ok(()) => tally.holds[index] += 1,
                        Err(error) => tally.errors.push(error),
                    }
                }
            })
        };
        let threads = clients.iter().enumerate().map(work).collect();
        let load = Self { name: name.to_owned(), shared, threads };
        load.wait_for_progress();
        load
    }

    /// Waits until every client has had the lock a few more times.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let holds = || self.shared.tally.lock().unwrap().holds.clone();
        let before = holds();
        wait_until("every client to get the lock", || {
            holds().iter().zip(&before).all(|(now, before)| *now >= before + 3)
        });
    }

    /// Stops the clients, and asserts that no guards overlapped and that the tokens rose.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.shared.is_stopping.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        let tally = std::mem::take(&mut *self.shared.tally.lock().unwrap());
        assert_eq!(tally.violations, [""; 0]);
        Outcome { name: self.name.clone(), holds: tally.holds.iter().sum(), errors: tally.errors }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, SeqCst);
    }
}

impl Shared {
    fn hold(&self, counter: &DistMutex<u64>, step: u64) -> Result<(), Error> {
        let mut guard = counter.lock().inspect_err(|_| thread::sleep(HOLD))?;
        self.tally.lock().unwrap().enter(guard.watch_lease(), guard.fencing_token());
        if step > 0 {
            *guard += step;
        }
        thread::sleep(HOLD);
        guard.unlock()
    }
}

impl Tally {
    fn enter(&mut self, lease: LeaseWatch, token: u64) {
        // Asked first: if the new lease is valid afterwards, both were valid at that moment.
        let was_taken = self.last_holder.as_ref().is_some_and(|(last, _)| last.check().is_ok());
        if lease.check().is_err() {
            return;
        }
        let last_token = self.last_holder.replace((lease, token)).map_or(0, |(_, token)| token);
        if was_taken {
            self.violations.push(format!("{last_token} and {token} held at once"));
        }
        if token <= last_token {
            self.violations.push(format!("token {token} came after {last_token}"));
        }
    }
}

impl Outcome {
    /// The counter has every increment that was reported stored, and none that was reported lost.
    #[track_caller]
    pub fn assert_counted(&self, client: &Client) {
        let is_doubtful = |error: &&Error| matches!(error, Error::StoreUnknown(_));
        let most = self.holds + self.errors.iter().filter(is_doubtful).count() as u64;
        let count: u64 = client.peek(&self.name).unwrap().unwrap();
        assert!((self.holds..=most).contains(&count), "the counter is {count} after {self:?}");
    }
}
