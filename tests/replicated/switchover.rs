//! An operator replaces a primary that is well.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use distmutex::{Client, DistMutex, Error};
use support::{Cluster, Redis, Sentinel, wait_until};

use crate::failover::assert_all_outlive;
use crate::frame::{SOON, Topology, address, connect};
use crate::load::Load;

const NAME: &str = "{a}counter";

#[test]
fn holders_and_waiters_outlive_sentinel_failover() {
    let group = Sentinel::start();
    assert_all_outlive(&group, || group.failover());
}

/// The old primary and the other replica are still a majority for a moment after the promotion.
fn assert_switch_loses_nothing(clients: &[Client], switch: impl FnOnce()) {
    let counting = Load::counting(NAME, clients);
    let locking = ["{a}alone", "{a}also alone"].map(|name| Load::locking(name, &clients[..1]));
    let contended = Load::locking("{a}contended", clients);
    switch();

    // A release that only the old primary has seen would leave its lock taken for a whole lease.
    let switched = Instant::now();
    locking.iter().chain([&counting, &contended]).for_each(Load::wait_for_progress);
    let waited = switched.elapsed();
    counting.finish().assert_counted(&clients[0]);
    assert!(waited < SOON, "a lock stayed taken for {waited:?}");
    for load in locking.into_iter().chain([contended]) {
        // An unlock that outlasts its time while the replica reconnects is finished in the background.
        for error in load.finish().errors {
            assert_matches!(error, Error::Unavailable(_));
        }
    }
}

#[test]
fn sentinel_failover_under_load_loses_no_increment_and_no_release() {
    let group = Sentinel::start();
    assert_switch_loses_nothing(&[(); 3].map(|()| group.client()), || _ = group.failover());
}

#[test]
fn sentinel_failover_is_seen_by_clients_that_were_given_another_sentinel() {
    let group = Sentinel::start();
    // The first sentinel runs the failover, and tells the others only when it is done.
    let through = |sentinel: &Redis| {
        connect(&format!("redis+sentinel://{}/{}", address(sentinel), Sentinel::SERVICE))
    };
    let clients: Vec<_> = group.sentinels().iter().map(through).collect();
    assert_switch_loses_nothing(&clients, || _ = group.failover());
}

/// A busy counter would hide a loss, since its holder carries the value to the new primary.
fn assert_values_written_once_survive(group: &Sentinel, client: &Client) {
    let has_switched = AtomicBool::new(false);
    let write = |number: &u32| {
        let value = DistMutex::shared(client, format!("value-{number}"), None);
        let written = value.lock().and_then(|mut guard| {
            *guard = Some(*number);
            guard.unlock()
        });
        thread::sleep(Duration::from_millis(2));
        written.is_ok()
    };
    let written: Vec<u32> = thread::scope(|scope| {
        let numbers = (0..10_000).take_while(|_| !has_switched.load(SeqCst));
        let writer = scope.spawn(move || numbers.filter(write).collect());
        wait_until("a first value", || client.peek::<u32>("value-0").unwrap().is_some());
        group.failover();
        has_switched.store(true, SeqCst);
        writer.join().unwrap()
    });
    let reader = group.client();
    let is_lost = |number: &&u32| reader.peek(format!("value-{number}")) != Ok(Some(**number));
    assert_eq!(Vec::from_iter(written.iter().filter(is_lost)), [&0; 0], "of {}", written.len());
}

#[test]
fn sentinel_failover_loses_no_stored_value() {
    let group = Sentinel::start();
    assert_values_written_once_survive(&group, &group.client());
}

#[test]
fn sentinel_failover_loses_no_value_that_every_replica_acknowledged() {
    let group = Sentinel::start();
    let client = Client::builder(group.url()).replica_acks(2).connect().unwrap();
    assert_values_written_once_survive(&group, &client);
}

fn cluster_failover(cluster: &Cluster) -> &Redis {
    let old = cluster.owner(NAME);
    let new = cluster.replica_of(old);
    wait_until("the replica to take over", || {
        // A request lapses if the vote is not won within seconds.
        let _ = new.try_query::<()>(&["CLUSTER", "FAILOVER"]);
        let asked = Instant::now();
        let is_primary = || new.info("role").as_deref() == Some("master");
        wait_until("the vote", || is_primary() || asked.elapsed() > SOON);
        is_primary()
    });
    cluster.wait_until_settled();
    new
}

#[test]
fn holders_and_waiters_outlive_cluster_failover() {
    let cluster = Cluster::start();
    assert_all_outlive(&cluster, || cluster_failover(&cluster));
}

#[test]
fn cluster_failover_and_back_under_load_loses_no_increment_and_no_release() {
    let cluster = Cluster::start();
    assert_switch_loses_nothing(&[(); 3].map(|()| cluster.client()), || {
        cluster_failover(&cluster);
        cluster_failover(&cluster);
    });
}
