//! The order of the queue, and what a release costs the server.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use distmutex::{Client, DistMutex, Error};
use support::{ZooKeeper, wait_until};

use crate::frame::{NAME, Site, claim, claim_later};
use crate::operator::Operator;

#[test]
fn each_release_fires_one_watch_and_fifty_are_served_in_order_of_arrival() {
    const WAITERS: u64 = 50;
    // Its own server, since the counters are for all clients.
    let server = ZooKeeper::start();
    let (site, metric) = (Site::on(&server), |name| server.leader().metric(name));
    let mut holder = claim(&site.client());
    let (serve, served) = mpsc::channel();
    for arrival in 0..WAITERS {
        let (client, serve) = (site.patient_client(), serve.clone());
        thread::spawn(move || serve.send((arrival, claim(&client))).unwrap());
        site.wait_for_queue(arrival as usize + 2);
    }
    // Every client also watches for forced unlocks.
    wait_until("each to watch one node", || metric("zk_watch_count") == 2 * WAITERS + 1);

    site.proxy.reset_counters();
    for turn in 0..WAITERS {
        holder.unlock().unwrap();
        let (arrival, next) = served.recv_timeout(support::PATIENCE).unwrap();
        assert_eq!(arrival, turn);
        wait_until("the count", || metric("zk_sum_node_deleted_watch_count") > turn);
        assert_eq!(metric("zk_sum_node_deleted_watch_count"), turn + 1);
        holder = next;
    }
    for other in ["children", "changed", "created"] {
        assert_eq!(server.leader().metric(&format!("zk_sum_node_{other}_watch_count")), 0);
    }
    let listings = site.proxy.count(|request| matches!(request.zookeeper_opcode(), Some(8 | 12)));
    assert_eq!(listings as u64, WAITERS, "a waiter looks again only when it is woken");
}

#[test]
fn token_rises_after_the_empty_parent_was_removed() {
    let site = Site::new();
    let client = site.client();
    let mut last_token = 0;
    for _ in 0..3 {
        let holder = claim(&client);
        assert!(site.queue()[0].ends_with("-0000000000"), "the numbers have begun again");
        assert!(holder.fencing_token() > last_token);
        last_token = holder.fencing_token();
        drop(holder);
        wait_until("the parent to go", || site.operator.stat(&site.path(NAME)).is_none());
    }
}

/// A snapshot in which the next child of `/job` gets the number `next`. No request can set that.
fn snapshot_with_counter(next: i32) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let (version, no_database, open_acl) = (2i32.to_be_bytes(), [0xff; 8], [0xff; 8]);
    let no_sessions_or_acls = [0; 8];
    let mut file = [&b"ZKSN"[..], &version, &no_database, &no_sessions_or_acls].concat();
    for (path, counter) in [("", 0), ("/zookeeper", 0), ("/zookeeper/quota", 0), ("/job", next)] {
        let stat = [&[0; 36][..], &counter.to_be_bytes(), &[0; 20]].concat();
        file.extend([&text(path)[..], &text(""), &open_acl, &stat].concat());
    }
    file.extend(text("/"));
    let (low, high) = file.iter().fold((1, 0), |(low, high), &byte| {
        let low = (low + u64::from(byte)) % 65521;
        (low, (high + low) % 65521)
    });
    let adler32 = high << 16 | low;
    [&file[..], &adler32.to_be_bytes(), &text("/")].concat()
}

#[test]
fn contenders_past_the_last_sequence_number_wait_for_a_new_count() {
    let server = ZooKeeper::builder().snapshot(snapshot_with_counter(i32::MAX - 2)).start();
    let operator = Operator::connect(&server.hosts());
    let client = || Client::connect(server.url("")).unwrap();
    let first = claim(&client());
    let second = claim_later(&client());
    let queue = operator.wait_for_children("/job", 2);
    assert!(queue[1].ends_with("-2147483646"), "{queue:?}");

    let attempt = DistMutex::new(&client(), NAME).claim_timeout(Duration::from_millis(500));
    let is_told = matches!(&attempt, Err(Error::Unavailable(why)) if why.contains("sequence"));
    assert!(is_told, "{attempt:?}");
    let late = [claim_later(&client()), claim_later(&client())];
    drop(first);
    let second = second.join().unwrap();
    assert!(!late.iter().any(|late| late.is_finished()));

    let token = second.fencing_token();
    drop(second);
    wait_until("one of them to hold", || late.iter().any(|late| late.is_finished()));
    let is_renumbered = |nodes: Vec<String>| nodes.iter().filter(|it| it.contains("-00")).count();
    wait_until("the other to queue", || is_renumbered(operator.children("/job")) == 2);
    let (holding, waiting): (Vec<_>, Vec<_>) = late.into_iter().partition(|it| it.is_finished());
    assert_eq!(holding.len(), 1);
    for late in holding.into_iter().chain(waiting) {
        assert!(late.join().unwrap().fencing_token() > token);
    }
}
