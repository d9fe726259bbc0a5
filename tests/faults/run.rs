//! One run: servers, workers and a schedule go in, and a history comes out.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use distmutex::Client;
use support::{Child, Proxy};

use crate::checker::{self, AFTERMATH, Verdict};
use crate::history::{History, Journal, LEASE, Strike, Time, now};
use crate::links::Links;
use crate::schedule::{self, Fault, Lane, Step, WORKERS};
use crate::servers;
use crate::site::{Backend, Site};
use crate::workers::{self, Lock};
use crate::workload::SHARED_VALUES;

/// Before the first fault and after the last, so that the rules for calm times have work to do.
const CALM: Duration = Duration::from_secs(2);

/// A lease, the 5 seconds for which Redis refuses a withdrawn request, and room for a busy machine.
const CLEANUP: Duration = LEASE.saturating_add(Duration::from_secs(8));

pub struct Plan {
    pub backend: Backend,
    pub seed: u64,
    /// The faults go on for this long, and until each kind has struck.
    pub duration: Duration,
    pub lock: Lock,
    /// Is given each proxy before the workers start.
    pub sabotage: fn(&Proxy),
}

pub struct Report {
    backend: Backend,
    seed: u64,
    duration: Duration,
    pub faults: BTreeMap<Fault, usize>,
    pub verdict: Verdict,
}

/// A worker process, and what it takes to replace it.
struct Seat<'a> {
    plan: &'a Plan,
    folder: &'a Path,
    number: usize,
    links: Links,
    process: Child,
}

impl<'a> Seat<'a> {
    fn new(plan: &'a Plan, site: &Site, folder: &'a Path, number: usize) -> Self {
        let links = Links::start(site);
        links.proxies.iter().for_each(plan.sabotage);
        let seed = plan.seed.wrapping_add(number as u64);
        let process = workers::spawn(plan.lock, &links.url, folder, number, seed);
        Self { plan, folder, number, links, process }
    }

    fn strike(&mut self, step: &Step) {
        match step.fault {
            Fault::KillWorker => {
                // Its death must be of our making.
                assert_eq!(self.process.receive_timeout(Duration::ZERO), None);
                self.process.kill();
                let Self { plan, folder, number, links, .. } = self;
                self.process = workers::spawn(plan.lock, &links.url, folder, *number, step.seed);
                self.process.expect("ready");
            }
            Fault::FreezeWorker => {
                self.process.freeze();
                sleep(step.lasts);
                self.process.resume();
            }
            _ => self.links.strike(step),
        }
    }
}

impl Plan {
    pub fn new(backend: Backend, seed: u64, duration: Duration) -> Self {
        Self { backend, seed, duration, lock: Lock::Ours, sabotage: |_| {} }
    }

    pub fn run(&self, site: &Site) -> Report {
        let began = now();
        let history = self.record(site);
        let mut faults = BTreeMap::new();
        history.strikes.iter().for_each(|strike| *faults.entry(strike.fault).or_default() += 1);
        let (duration, verdict) = (history.ended - began, checker::check(&history));
        Report { backend: self.backend, seed: self.seed, duration, faults, verdict }
    }

    fn record(&self, site: &Site) -> History {
        let folder = tempfile::tempdir().unwrap();
        let seat = |number| Seat::new(self, site, folder.path(), number);
        let mut seats: Vec<_> = (0..WORKERS).map(seat).collect();
        seats.iter().for_each(|seat| seat.process.expect("ready"));
        sleep(CALM);
        let strikes = self.inflict(site, &mut seats);
        sleep(AFTERMATH + CALM);

        seats.iter_mut().for_each(|seat| seat.process.send("stop"));
        let held = seats.iter().map(|seat| (seat.number, seat.process.receive()));
        let held = held.filter(|(_, count)| count != "0");
        let mut leftovers: Vec<_> =
            held.map(|(worker, count)| format!("{count} holds in worker {worker}")).collect();
        if self.lock == Lock::Ours {
            leftovers.extend(litter(site));
        }
        drop(seats);
        History {
            ended: now(),
            calls: Journal::read_all(folder.path(), "calls"),
            stalls: Journal::read_all(folder.path(), "stalls"),
            strikes,
            leftovers,
        }
    }

    fn inflict(&self, site: &Site, seats: &mut [Seat<'_>]) -> Vec<Strike> {
        let end = now() + self.duration;
        let mut lanes = schedule::lanes(self.backend, self.seed).into_iter();
        let are_servers_done = &AtomicBool::new(false);
        thread::scope(|scope| {
            let is_over = move || now() >= end && are_servers_done.load(Relaxed);
            let workers: Vec<_> = (seats.iter_mut().zip(&mut lanes))
                .map(|(seat, lane)| {
                    scope.spawn(move || follow(lane, is_over, |it| seat.strike(it)))
                })
                .collect();
            let servers = lanes.next().map(|lane| {
                let strike = |step: &Step| servers::strike(site, step);
                scope.spawn(move || follow(lane, || now() >= end, strike)).join()
            });
            are_servers_done.store(true, Relaxed);
            let lanes = workers.into_iter().map(|lane| lane.join()).chain(servers);
            lanes.flat_map(Result::unwrap).collect()
        })
    }
}

fn follow(lane: Lane, is_over: impl Fn() -> bool, mut strike: impl FnMut(&Step)) -> Vec<Strike> {
    let mut strikes = Vec::new();
    for step in lane.steps {
        let due: Time = now() + step.pause;
        while now() < due {
            if strikes.len() >= lane.least_steps && is_over() {
                return strikes;
            }
            sleep(Duration::from_millis(10));
        }
        let began = now();
        strike(&step);
        strikes.push(Strike { fault: step.fault, worker: lane.worker, began, ended: now() });
    }
    strikes
}

/// What stays while the workers' clients are still alive.
fn litter(site: &Site) -> Vec<String> {
    let deadline = now() + CLEANUP;
    let in_use = || Client::connect(site.url()).and_then(|client| client.list(""));
    if let Site::Files(_) = site {
        // With no server, it takes a visitor to clear up after the dead.
        in_use().unwrap();
    }
    loop {
        let litter = site.litter(SHARED_VALUES, WORKERS);
        if litter.is_empty() {
            return litter;
        } else if now() > deadline {
            return vec![format!("{litter:?}, where the locks in use are {:?}", in_use())];
        }
        sleep(Duration::from_millis(200));
    }
}

impl Report {
    pub const HEADER: &str = "\
        | Back end | Seed | Seconds | Acquisitions | Contended | Writes | Waits | Faults | By kind \
        | Slow answers | Excused | Violations |\n\
        |---|---|---|---|---|---|---|---|---|---|---|---|";

    pub fn fault_count(&self) -> usize {
        self.faults.values().sum()
    }
}

fn tally(counts: &BTreeMap<impl fmt::Debug, usize>) -> String {
    let parts: Vec<_> = counts.iter().map(|(kind, count)| format!("{count} {kind:?}")).collect();
    if parts.is_empty() { "0".into() } else { parts.join(", ") }
}

/// A row under [`Report::HEADER`].
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { backend, seed, duration, faults, verdict } = self;
        let (seconds, count) = (duration.as_secs(), self.fault_count());
        let Verdict { acquisitions, contended, writes, waits, slow_answers, .. } = verdict;
        write!(f, "| {backend:?} | {seed} | {seconds} | {acquisitions} | {contended} ")?;
        write!(f, "| {writes} | {waits} | {count} ")?;
        let (excused, violations) = (tally(&verdict.excused), tally(&verdict.violations));
        write!(f, "| {} | {slow_answers} | {excused} | {violations} |", tally(faults))
    }
}
