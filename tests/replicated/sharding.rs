//! Names spread over a cluster's primaries.

use std::thread;

use distmutex::{Client, DistMutex};
use support::{Cluster, Fault, Proxy, Redis, command, operation, wait_until};

use crate::frame::{
    Topology, address, assert_serves, connect, has_sharded_channels, name_at, queued,
};

const NAMES: usize = 60;

fn names() -> Vec<String> {
    (0..NAMES).map(|number| format!("item-{number:02}")).collect()
}

/// A client that reaches each primary through a proxy, with its scripts loaded.
fn through_proxies(cluster: &Cluster) -> (Client, Vec<Proxy>) {
    let seed = &cluster.nodes()[3];
    let announce = |primary: &Redis| {
        let proxy = Proxy::start(primary.port());
        let (port, bus) = (proxy.port().to_string(), (primary.port() + 10_000).to_string());
        primary.run(&["CONFIG", "SET", "cluster-announce-bus-port", &bus]);
        primary.run(&["CONFIG", "SET", "cluster-announce-port", &port]);
        wait_until("the proxy to be announced", || {
            let lists_it = |node: &Redis| {
                node.query::<String>(&["CLUSTER", "NODES"]).contains(&format!(":{port}@"))
            };
            cluster.nodes()[3..].iter().all(lists_it)
        });
        proxy
    };
    let proxies: Vec<_> = cluster.nodes()[..3].iter().map(announce).collect();
    let client = connect(&format!("redis+cluster://{}", address(seed)));
    let claims = client.claim_all(names()).unwrap();
    client.list("").unwrap();
    client.unlock_many(claims).unwrap();
    (client, proxies)
}

/// Runs `batch`, and asserts that it sends one script for each name before it hears any reply.
fn in_one_round_trip<T: Send>(
    proxies: &[Proxy],
    script: &'static str,
    batch: impl FnOnce() -> T + Send,
) -> T {
    proxies.iter().for_each(Proxy::reset_counters);
    let rules: Vec<_> =
        proxies.iter().map(|it| it.on(operation(script), Fault::HoldReply)).collect();
    let sent = || proxies.iter().map(|proxy| proxy.count(operation(script))).sum::<usize>();
    let outcome = thread::scope(|scope| {
        let batch = scope.spawn(batch);
        wait_until("every request", || sent() >= NAMES || batch.is_finished());
        rules.iter().for_each(|rule| rule.wait());
        rules.iter().for_each(|rule| rule.release());
        batch.join().unwrap()
    });
    assert_eq!(sent(), NAMES);
    outcome
}

#[test]
fn batches_go_to_every_primary_at_once_in_one_round_trip() {
    let cluster = Cluster::start();
    let (client, proxies) = through_proxies(&cluster);

    let claims = in_one_round_trip(&proxies, "acquire", || client.try_claim_many(names())).unwrap();
    assert_eq!(Vec::from_iter(claims.iter().flatten().map(|claim| claim.lock_name())), names());
    let release = || client.unlock_many(claims.into_iter().flatten());
    in_one_round_trip(&proxies, "release", release).unwrap();
    assert_eq!(client.list(""), Ok(Vec::new()));

    let _claims = in_one_round_trip(&proxies, "acquire", || client.claim_all(names())).unwrap();
    proxies.iter().for_each(Proxy::reset_counters);
    let mut listed = Vec::from_iter(client.list("").unwrap().into_iter().map(|lock| lock.name));
    listed.sort();
    assert_eq!(listed, names());
    assert_eq!(Vec::from_iter(proxies.iter().map(|it| it.count(command("SCAN")))), [1, 1, 1]);
}

#[test]
fn set_with_one_busy_name_leaves_nothing_on_any_primary() {
    let cluster = Cluster::start();
    let (client, other) = (cluster.client(), cluster.client());
    let _busy = DistMutex::new(&other, "item-30").claim().unwrap();
    assert!(client.try_claim_all(names()).unwrap().is_none());
    assert_eq!(client.list("").unwrap().len(), 1);

    let claims = client.try_claim_many(names()).unwrap();
    assert_eq!(Vec::from_iter((0..NAMES).filter(|&index| claims[index].is_none())), [30]);
}

fn calls(node: &Redis, command: &str) -> u64 {
    let stats = node.info(&format!("cmdstat_{command}")).unwrap_or("calls=0".into());
    stats.split(['=', ',']).nth(1).unwrap().parse().unwrap()
}

#[test]
fn hand_over_comes_by_a_message_that_stays_in_its_shard_from_redis_7() {
    let cluster = Cluster::start();
    let is_sharded = has_sharded_channels(&cluster);
    let (subscribe, publish) =
        if is_sharded { ("ssubscribe", "spublish") } else { ("subscribe", "publish") };
    let (holder, waiter) = (cluster.client(), cluster.client());

    for primary in cluster.primaries() {
        let name = name_at(&cluster, primary);
        assert_serves(&waiter, &name);
        let held = DistMutex::new(&holder, &name).claim().unwrap();
        wait_until("both clients to listen", || calls(primary, subscribe) >= 2);
        let mutex = DistMutex::new(&waiter, &name);
        let waiting = queued(&holder, &name, move || mutex.claim().unwrap());

        let published = calls(primary, publish);
        held.unlock().unwrap();
        let _claim = waiting.join().unwrap();
        assert_eq!(calls(primary, publish), published + 1);
        let stats = primary.info(&format!("cmdstat_{publish}")).unwrap();
        assert!(stats.contains("rejected_calls=0,failed_calls=0"), "{stats}");
    }
    let has_broadcast = |node: &Redis| {
        node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_stats_messages_publish_sent")
    };
    assert_eq!(cluster.nodes().iter().any(has_broadcast), !is_sharded);
}

#[test]
fn prefix_with_a_hash_tag_keeps_everything_on_one_shard() {
    let cluster = Cluster::start();
    let connect = || Client::builder(cluster.url()).prefix("{app}:").connect().unwrap();
    let (client, other, owner) = (connect(), connect(), cluster.owner("{app}"));
    assert_serves(&client, "{own tag}value");
    let claims = client.claim_all(names()).unwrap();
    assert_eq!(other.list("item").unwrap().len(), NAMES);
    let waiter = queued(&client, "item-00", move || other.claim_all(names()).unwrap().len());

    for primary in cluster.primaries() {
        assert_eq!(primary.query::<u32>(&["DBSIZE"]) > 0, primary.port() == owner.port());
    }
    client.unlock_many(claims).unwrap();
    assert_eq!(waiter.join().unwrap(), NAMES);
}
