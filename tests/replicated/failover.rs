//! A primary dies, freezes or is cut off.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use distmutex::{
    Claim, Client, DistMutex, DistRwLock, DistRwLockReadGuard, DistSemaphore, Error, Lease, Permit,
    TryLockError,
};
use support::{Redis, Sentinel, wait_until};

use crate::frame::{
    Topology, assert_serves, assert_serves_soon, patient, queued, wait_for_replicas,
};
use crate::load::Load;

// The hash tag puts them on one shard.
const MUTEX: &str = "{a}mutex";
const FIXED: &str = "{a}fixed";
const RWLOCK: &str = "{a}rwlock";
const SEMAPHORE: &str = "{a}semaphore";
const FREE: &str = "{a}free";

on_both_topologies!(
    holders_and_waiters_outlive_a_killed_primary,
    holders_and_waiters_outlive_a_frozen_primary,
    killed_primary_under_load_loses_no_increment,
    idle_client_finds_the_new_primary_at_its_first_try,
    holders_take_back_what_the_new_primary_lacks,
);

/// Runs `fail_over`, which returns the new primary, under a holder and a waiter of every kind.
pub fn assert_all_outlive<'a, T: Topology>(site: &'a T, fail_over: impl FnOnce() -> &'a Redis) {
    let [first, second, waiter] = [(); 3].map(|()| site.client());
    let rwlocks = [&first, &second].map(|client| DistRwLock::new(client, RWLOCK));
    let holds = Holds::take([&first, &second], &rwlocks);
    let waiters = wait_for_each(&first, &waiter);

    let new = fail_over();
    let newcomer = site.client();
    assert_serves_soon(&newcomer, FREE);
    holds.assert_kept(&newcomer);
    assert!(new.query::<bool>(&["EXISTS", MUTEX]));
    assert!(waiters.iter().all(|waiter| !waiter.is_finished()));

    let tokens = holds.release();
    for (waiter, token) in waiters.into_iter().zip(tokens) {
        assert!(waiter.join().unwrap() > token);
    }
    assert_eq!(newcomer.peek(MUTEX), Ok(Some(2)));
    assert_eq!([first, second].map(|client| client.stats().lost), [0, 0]);
}

/// A changed shared value, a fixed lease, two readers and both permits of a semaphore.
struct Holds<'a> {
    counter: Claim<u32>,
    fixed: Claim,
    readers: [DistRwLockReadGuard<'a, ()>; 2],
    permits: [Permit; 2],
}

impl<'a> Holds<'a> {
    fn take(clients: [&Client; 2], rwlocks: &'a [DistRwLock<()>; 2]) -> Self {
        let mut counter = DistMutex::shared(clients[0], MUTEX, 0).claim().unwrap();
        *counter += 1;
        let fixed = clients[0].with_lease(Lease::fixed(Duration::from_secs(120)));
        Self {
            counter,
            fixed: DistMutex::new(&fixed, FIXED).claim().unwrap(),
            readers: rwlocks.each_ref().map(|lock| lock.read().unwrap()),
            permits: clients.map(|it| DistSemaphore::new(it, SEMAPHORE, 2).acquire().unwrap()),
        }
    }

    fn tokens(&self) -> [(&str, Vec<u64>); 4] {
        [
            (MUTEX, vec![self.counter.fencing_token()]),
            (FIXED, vec![self.fixed.fencing_token()]),
            (RWLOCK, self.readers.iter().map(|reader| reader.fencing_token()).collect()),
            (SEMAPHORE, self.permits.iter().map(Permit::fencing_token).collect()),
        ]
    }

    fn assert_kept(&self, other: &Client) {
        assert_busy!(DistMutex::new(other, MUTEX).try_lock());
        assert_busy!(DistMutex::new(other, FIXED).try_lock());
        assert_busy!(DistRwLock::new(other, RWLOCK).try_write());
        assert_busy!(DistSemaphore::new(other, SEMAPHORE, 2).try_acquire());
        for (name, tokens) in self.tokens() {
            let holders = other.status(name).unwrap().holders;
            assert_eq!(Vec::from_iter(holders.iter().map(|holder| holder.token)), tokens, "{name}");
        }
    }

    /// Returns each name's highest token.
    fn release(self) -> [u64; 4] {
        let tokens = self.tokens().map(|(_, tokens)| tokens.into_iter().max().unwrap());
        self.counter.unlock().unwrap();
        self.fixed.unlock().unwrap();
        self.readers.into_iter().for_each(|reader| reader.unlock().unwrap());
        self.permits.into_iter().for_each(|permit| permit.unlock().unwrap());
        tokens
    }
}

/// Queues for each name of [`Holds`]. The threads return their tokens.
fn wait_for_each(observer: &Client, client: &Client) -> [JoinHandle<u64>; 4] {
    let counter = DistMutex::shared(client, MUTEX, 0_u32);
    let fixed = DistMutex::new(client, FIXED);
    let rwlock = DistRwLock::new(client, RWLOCK);
    let semaphore = DistSemaphore::new(client, SEMAPHORE, 2);
    [
        queued(observer, MUTEX, move || {
            let mut guard = counter.lock().unwrap();
            *guard += 1;
            guard.fencing_token()
        }),
        queued(observer, FIXED, move || fixed.lock().unwrap().fencing_token()),
        queued(observer, RWLOCK, move || rwlock.write().unwrap().fencing_token()),
        queued(observer, SEMAPHORE, move || semaphore.acquire().unwrap().fencing_token()),
    ]
}

fn holders_and_waiters_outlive_a_killed_primary(site: &impl Topology) {
    let old = site.primary_of(MUTEX);
    assert_all_outlive(site, || {
        site.replicas_of(MUTEX).iter().for_each(|replica| replica.run(&["SCRIPT", "FLUSH"]));
        old.kill();
        site.successor(MUTEX, old)
    });
}

fn holders_and_waiters_outlive_a_frozen_primary(site: &impl Topology) {
    let old = site.primary_of(MUTEX);
    assert_all_outlive(site, || {
        old.freeze();
        let new = site.successor(MUTEX, old);
        // It wakes believing that it is the primary, with requests to answer.
        old.resume();
        wait_until("the old primary to step down", || {
            old.info("master_link_status").as_deref() == Some("up")
        });
        new
    });
}

#[test]
fn holders_and_waiters_leave_a_primary_that_is_cut_off() {
    let group = Sentinel::start();
    let old = group.primary();
    assert_all_outlive(&group, || {
        group.isolate(old);
        group.successor(MUTEX, old)
    });
    assert_eq!(old.info("role").as_deref(), Some("master"));
}

fn killed_primary_under_load_loses_no_increment(site: &impl Topology) {
    let clients = [(); 3].map(|()| site.client());
    let load = Load::counting(MUTEX, &clients);
    let old = site.primary_of(MUTEX);
    old.kill();
    site.successor(MUTEX, old);
    load.wait_for_progress();
    load.finish().assert_counted(&clients[0]);
}

#[test]
fn primary_that_is_cut_off_under_load_loses_no_increment() {
    let group = Sentinel::start();
    let clients = [(); 3].map(|()| group.client());
    let load = Load::counting(MUTEX, &clients);
    let old = group.primary();
    group.isolate(old);
    group.successor(MUTEX, old);
    load.wait_for_progress();
    group.heal(old);
    load.wait_for_progress();
    load.finish().assert_counted(&clients[0]);
}

#[test]
fn client_that_reaches_only_a_cut_off_primary_loses_its_lock_first_and_gets_no_other() {
    let group = Sentinel::start();
    let old = group.primary();
    let servers = || group.nodes().iter().chain(group.sentinels());
    servers().for_each(|it| it.run(&["ACL", "SETUSER", "far", "on", ">far", "~*", "&*", "+@all"]));
    let stranded = Client::builder(group.url().replace("://", "://far:far@"))
        .sentinel_credentials(Some("far"), "far")
        .lease(Lease::renewed(Duration::from_secs(8)))
        .connect()
        .unwrap();
    let held = DistMutex::new(&stranded, MUTEX).claim().unwrap();
    let (lease, rival) = (held.watch_lease(), DistMutex::new(&group.client(), MUTEX));

    // All but the old primary turn that client away.
    for server in servers().filter(|server| server.port() != old.port()) {
        server.run(&["ACL", "DELUSER", "far"]);
    }
    group.isolate(old);
    let rival = thread::spawn(move || (rival.lock().unwrap().fencing_token(), lease.check()));
    group.successor(MUTEX, old);

    let attempt = DistMutex::new(&stranded, FREE).try_lock().map(drop);
    assert_matches!(attempt, Err(TryLockError::Error(Error::Unavailable(_))));
    assert_eq!(old.info("role").as_deref(), Some("master"));
    let (token, old_lease) = rival.join().unwrap();
    assert_eq!(old_lease, Err(Error::LeaseLost));
    assert!(token > held.fencing_token());
}

fn idle_client_finds_the_new_primary_at_its_first_try(site: &impl Topology) {
    let idle = site.client().with_lease(Lease::renewed(Duration::from_secs(2)));
    assert_serves(&idle, FREE);
    let old = site.primary_of(FREE);
    old.freeze();
    site.successor(FREE, old);
    assert_serves(&site.client(), MUTEX);
    assert_serves(&idle, FREE);
}

fn holders_take_back_what_the_new_primary_lacks(site: &impl Topology) {
    let old = site.primary_of(MUTEX);
    assert_all_outlive(site, || {
        // As if the locks had never reached the replicas.
        let replicas = site.replicas_of(MUTEX);
        old.kill();
        for replica in replicas {
            replica.run(&["CONFIG", "SET", "replica-read-only", "no"]);
            replica.run(&["FLUSHALL"]);
        }
        site.successor(MUTEX, old)
    });
}

/// The replicas copy its emptiness, so only the holders know of their locks.
fn assert_all_outlive_a_restart(site: &impl Topology, replicas: usize) {
    let primary = site.primary_of(MUTEX);
    assert_all_outlive(site, || {
        primary.restart();
        wait_for_replicas(primary, replicas);
        primary
    });
}

#[test]
fn holders_and_waiters_outlive_a_restart_that_is_quicker_than_the_sentinels() {
    assert_all_outlive_a_restart(&patient().start_sentinel(), 2);
}

#[test]
fn holders_and_waiters_outlive_a_restart_that_is_quicker_than_the_cluster() {
    assert_all_outlive_a_restart(&patient().start_cluster(), 1);
}
