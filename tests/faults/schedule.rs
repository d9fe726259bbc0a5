//! Which fault comes when. Each worker and the servers have a lane, and the lanes run at once.

use std::iter;
use std::time::Duration;

use fastrand::Rng;

use crate::history::LEASE;
use crate::site::Backend;

pub const WORKERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillWorker,
    FreezeWorker,

    CutLink,
    /// Nothing passes for a while.
    Partition,
    /// Slow at first, then nothing passes: the worst case for dating a lease.
    DelayLink,
    DropReplies,
    /// Some requests arrive long after they were given up.
    DelayRequests,

    FlushScripts,
    FreezeServer,
    RestartEmpty,
    RestartFromSnapshot,
    /// Of a Redis replica or a ZooKeeper follower.
    RestartReplica,
    /// Of a Redis primary or the ZooKeeper leader.
    KillLeader,
    IsolatePrimary,
    /// `SENTINEL FAILOVER` or `CLUSTER FAILOVER`.
    Failover,
    MigrateSlot,
}

impl Fault {
    pub fn loses_data(self) -> bool {
        matches!(self, Self::RestartEmpty | Self::RestartFromSnapshot)
    }

    pub fn may_undo_a_release(self) -> bool {
        use Fault::*;
        matches!(self, RestartFromSnapshot | KillLeader | IsolatePrimary | Failover)
    }
}

#[derive(Debug, PartialEq)]
pub struct Step {
    pub pause: Duration,
    pub fault: Fault,
    pub lasts: Duration,
    /// For the fault's own choices, such as which node.
    pub seed: u64,
}

pub struct Lane {
    /// `None` for the servers' lane.
    pub worker: Option<usize>,
    /// After this many steps of every lane, each kind of fault has struck.
    pub least_steps: usize,
    pub steps: Box<dyn Iterator<Item = Step> + Send>,
}

fn worker_faults(backend: Backend) -> Vec<Fault> {
    use Fault::*;
    let mut faults = vec![KillWorker, FreezeWorker];
    if backend != Backend::Files {
        faults.extend([CutLink, Partition, DelayLink, DropReplies, DelayRequests]);
    }
    faults
}

fn server_faults(backend: Backend) -> Vec<Fault> {
    use Fault::*;
    match backend {
        Backend::Files => vec![],
        Backend::Redis => vec![FlushScripts, FreezeServer, RestartEmpty, RestartFromSnapshot],
        Backend::Sentinel => {
            vec![FlushScripts, FreezeServer, RestartReplica, KillLeader, Failover, IsolatePrimary]
        }
        Backend::Cluster => {
            vec![FlushScripts, FreezeServer, RestartReplica, KillLeader, Failover, MigrateSlot]
        }
        Backend::ZooKeeper => vec![FreezeServer, RestartReplica, KillLeader],
    }
}

pub fn lanes(backend: Backend, seed: u64) -> Vec<Lane> {
    let mut rng = Rng::with_seed(seed);
    let mut deck = worker_faults(backend);
    rng.shuffle(&mut deck);
    let least_steps = deck.len().div_ceil(WORKERS);
    let mut lanes = Vec::new();
    for worker in 0..WORKERS {
        deck.rotate_left(least_steps);
        lanes.push(lane(Some(worker), deck.clone(), least_steps, rng.fork()));
    }
    let mut deck = server_faults(backend);
    rng.shuffle(&mut deck);
    if !deck.is_empty() {
        lanes.push(lane(None, deck.clone(), deck.len(), rng));
    }
    lanes
}

/// Deals `deck` as it lies, and then again and again, shuffled.
fn lane(worker: Option<usize>, deck: Vec<Fault>, least_steps: usize, mut rng: Rng) -> Lane {
    let mut shuffler = rng.fork();
    let decks = iter::successors(Some(deck), move |deck| {
        let mut deck = deck.clone();
        shuffler.shuffle(&mut deck);
        Some(deck)
    });
    let longest_pause = if worker.is_some() { 6 * LEASE } else { 3 * LEASE };
    let steps = decks.flatten().map(move |fault| Step {
        pause: longest_pause.mul_f64(rng.f64()),
        fault,
        // Some end within a lease, and some outlast it.
        lasts: LEASE.mul_f64(0.05 + 1.5 * rng.f64()),
        seed: rng.u64(..),
    });
    Lane { worker, least_steps, steps: Box::new(steps) }
}

#[test]
fn seed_decides_the_schedule() {
    let steps = |seed| -> Vec<_> {
        lanes(Backend::Redis, seed).into_iter().flat_map(|lane| lane.steps.take(20)).collect()
    };
    assert_eq!(steps(1), steps(1));
    assert_ne!(steps(1), steps(2));
}

#[test]
fn shortest_schedule_has_every_fault() {
    for backend in Backend::ALL {
        let lanes = lanes(backend, 1).into_iter();
        let steps = lanes.flat_map(|lane| lane.steps.take(lane.least_steps));
        let dealt: Vec<_> = steps.map(|step| step.fault).collect();
        for fault in [worker_faults(backend), server_faults(backend)].concat() {
            assert!(dealt.contains(&fault), "{backend:?} lacks {fault:?}");
        }
    }
}
