//! A large value travels as a draft that expires, which replicas must come to keep for good.

use std::thread;
use std::time::Duration;

use distmutex::{Client, DistMutex};
use support::{Cluster, wait_until};

use crate::frame::{SOON, Topology, patient};

const NAME: &str = "document";

/// How long a draft lasts.
const DRAFT: Duration = Duration::from_secs(2);

on_both_topologies!(value_outlives_a_killed_primary);

fn text(letter: &str) -> String {
    letter.repeat(100_000)
}

fn replace(client: &Client, letter: &str) -> String {
    let document = DistMutex::shared(client, NAME, String::new());
    let mut guard = document.lock_timeout(SOON).unwrap();
    let old = std::mem::replace(&mut *guard, text(letter));
    guard.unlock().unwrap();
    old
}

fn value_outlives_a_killed_primary(site: &impl Topology) {
    let (client, old) = (site.client(), site.primary_of(NAME));
    replace(&client, "a");
    old.kill();
    site.successor(NAME, old);
    assert!(replace(&client, "b") == text("a"));
}

#[test]
fn replica_that_hears_of_a_draft_after_its_expiry_keeps_the_value() {
    let group = patient().start_sentinel();
    let (client, late) = (group.client(), group.replicas()[0]);
    late.freeze();
    replace(&client, "a");
    thread::sleep(DRAFT);
    late.resume();

    let key = group.primary().query::<Vec<String>>(&["KEYS", "distmutex:value:*"]).remove(0);
    wait_until("the replica to keep the value", || late.query::<i64>(&["PTTL", &key]) == -1);
    let [original, copy] = [group.primary(), late].map(|it| it.query::<Vec<u8>>(&["GET", &key]));
    assert!(copy == original);
}

#[test]
fn no_write_is_lost_while_the_slot_moves() {
    let cluster = Cluster::start();
    let client = cluster.client();
    replace(&client, "0");
    thread::scope(|scope| {
        let migration = scope.spawn(|| (0..3).for_each(|_| cluster.migrate(NAME)));
        for digit in (0..).take_while(|&turn| turn == 0 || !migration.is_finished()) {
            let [old, new] = [digit, digit + 1].map(|digit| (digit % 10).to_string());
            assert!(replace(&client, &new) == text(&old));
        }
    });
}
