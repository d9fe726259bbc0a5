//! Each back end's grant rule against a model, over seeded random steps.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use distmutex::{Client, Contender, DistRwLock, DistSemaphore, Error, TryLockError};
use fastrand::Rng;

use crate::frame::{SOON, Site};

const STEPS: usize = 80;
const MOST_ACTORS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wish {
    Read,
    Write,
    OneOf(u32),
}

/// A thread with a client to itself, so that the back end alone decides when it holds.
struct Actor {
    wish: Wish,
    client: Client,
    thread: JoinHandle<()>,
    outcome: Receiver<Result<(), TryLockError>>,
    /// Dropping it makes a holder unlock.
    stay: Sender<()>,
}

impl Actor {
    fn start(step: usize, client: Client, name: &str, wish: Wish, timeout: Duration) -> Self {
        let ((report, outcome), (stay, leave)) = (mpsc::channel(), mpsc::channel());
        let (own_client, name) = (client.clone(), name.to_owned());
        let act = move || {
            let hold = || {
                report.send(Ok(())).unwrap();
                leave.recv().unwrap_err();
            };
            let lock = DistRwLock::new(&own_client, &name);
            let attempt = match wish {
                Wish::Read => lock.read_timeout(timeout).map(|_guard| hold()),
                Wish::Write => lock.write_timeout(timeout).map(|_guard| hold()),
                Wish::OneOf(permits) => DistSemaphore::new(&own_client, &name, permits)
                    .acquire_timeout(timeout)
                    .map(|_permit| hold()),
            };
            if attempt.is_err() {
                report.send(attempt).unwrap();
            }
        };
        let thread = thread::Builder::new().name(format!("{wish:?} {step}")).spawn(act).unwrap();
        Self { wish, client, thread, outcome, stay }
    }

    fn name(&self) -> String {
        self.thread.thread().name().unwrap().to_owned()
    }

    #[track_caller]
    fn expect(&self, outcome: Result<(), TryLockError>) {
        assert_eq!(self.outcome.recv_timeout(SOON), Ok(outcome), "{}", self.name());
    }

    fn finish(self) -> Client {
        drop(self.stay);
        self.thread.join().unwrap();
        self.client
    }
}

#[derive(Default)]
struct Model {
    holders: Vec<Actor>,
    queue: Vec<Actor>,
}

impl Model {
    fn has_room_for(&self, wish: Wish) -> bool {
        match wish {
            Wish::Read => self.holders.iter().all(|holder| holder.wish == Wish::Read),
            Wish::Write => self.holders.is_empty(),
            Wish::OneOf(permits) => self.holders.len() < permits as usize,
        }
    }

    /// The rule: the head of the queue holds as soon as it fits, and nobody passes it.
    fn serve(&mut self) {
        while self.queue.first().is_some_and(|head| self.has_room_for(head.wish)) {
            self.queue[0].expect(Ok(()));
            self.holders.push(self.queue.remove(0));
        }
    }

    fn assert_agrees_with(&self, site: &Site) {
        let thread = |who: Option<Contender>| who.unwrap().thread;
        let mut holders: Vec<_> = self.holders.iter().map(Actor::name).collect();
        holders.sort_unstable();
        let expected = (holders, self.queue.iter().map(Actor::name).collect::<Vec<_>>());
        // A newcomer takes a moment to show.
        let deadline = Instant::now() + SOON;
        loop {
            let status = site.status();
            let mut holders: Vec<_> = status.holders.into_iter().map(|h| thread(h.who)).collect();
            holders.sort_unstable();
            let found = (holders, status.waiters.into_iter().map(|w| thread(w.who)).collect());
            if found == expected {
                break;
            }
            assert!(Instant::now() < deadline, "expected {expected:?}, found {found:?}");
            thread::sleep(Duration::from_millis(1));
        }
        for waiter in &self.queue {
            assert!(waiter.outcome.try_recv().is_err(), "{} did not wait", waiter.name());
        }
    }
}

fn follow_the_model(site: &Site, seed: u64, wishes: &[Wish]) {
    let mut random = Rng::with_seed(seed);
    let (mut model, mut idle_clients) = (Model::default(), Vec::new());
    for step in 0..STEPS {
        let wish = *random.choice(wishes).unwrap();
        let mut arrive = |timeout| {
            let client = idle_clients.pop().unwrap_or_else(|| site.client());
            Actor::start(step, client, &site.name, wish, timeout)
        };
        let has_space = model.holders.len() + model.queue.len() < MOST_ACTORS;
        match random.u8(..10) {
            0..4 if has_space => model.queue.push(arrive(Duration::MAX)),
            4..6 if model.queue.is_empty() && model.has_room_for(wish) => {
                model.queue.push(arrive(Duration::ZERO));
            }
            4..6 => {
                let refused = arrive(Duration::ZERO);
                refused.expect(Err(TryLockError::WouldBlock));
                idle_clients.push(refused.finish());
            }
            6 if !model.queue.is_empty() => {
                let quitter = model.queue.remove(random.usize(..model.queue.len()));
                quitter.client.cancel_waits();
                quitter.expect(Err(Error::Cancelled.into()));
            }
            _ if !model.holders.is_empty() => {
                let holder = model.holders.remove(random.usize(..model.holders.len()));
                idle_clients.push(holder.finish());
            }
            _ => {}
        }
        model.serve();
        model.assert_agrees_with(site);
    }
    while let Some(holder) = model.holders.pop() {
        holder.finish();
        model.serve();
    }
    model.assert_agrees_with(site);
}

fn readers_and_writers_follow_the_model(site: &Site) {
    follow_the_model(site, 1, &[Wish::Read, Wish::Read, Wish::Write]);
}

fn permits_follow_the_model(site: &Site) {
    follow_the_model(site, 2, &[Wish::OneOf(3)]);
}

cases!(readers_and_writers_follow_the_model, permits_follow_the_model);
