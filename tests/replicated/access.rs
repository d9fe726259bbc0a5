//! Credentials, rights, databases and TLS, before a failover and after it.

use std::collections::HashMap;

use distmutex::{Client, ClientBuilder, DistMutex, Error};
use support::redis::Value;
use support::{Cluster, Redis, Sentinel};

use crate::frame::{
    BRIEF, Topology, assert_says, assert_serves, assert_serves_soon, brief, connect,
    has_sharded_channels, queued,
};

const MANUAL: &str = include_str!("../../docs/replication.md");
const NAME: &str = "name";

/// Hands a lock over from one client to another across the death of its primary.
fn assert_follows_failover(site: &impl Topology, builder: &ClientBuilder, key: &str) {
    let [holder, waiter] = [(); 2].map(|()| builder.clone().connect().unwrap());
    assert_serves(&holder, NAME);
    let held = DistMutex::new(&holder, NAME).claim().unwrap();
    let mutex = DistMutex::shared(&waiter, NAME, 0_u64);
    let waiting = queued(&holder, NAME, move || *mutex.lock().unwrap());

    let old = site.primary_of(key);
    old.kill();
    site.successor(key, old);
    held.unlock().unwrap();
    assert_eq!(waiting.join().unwrap(), 1);
    assert_serves_soon(&builder.clone().connect().unwrap(), NAME);
}

#[test]
fn sentinels_have_their_own_password_and_the_nodes_a_database() {
    let group = Redis::builder().password("n@de/s").sentinel_password("s&nt nel").start_sentinel();
    let url = format!("{}/3", group.url());
    assert_serves(&connect(&format!("{url}?sentinel_password=s%26nt%20nel")), "other");

    let builder = Client::builder(url).sentinel_credentials(None, "s&nt nel");
    assert_follows_failover(&group, &builder, NAME);
    assert!(group.primary().info("db3").is_some());
    assert_eq!(group.primary().info("db0"), None);
}

/// The lines `ACL SETUSER <user> ...` of a page of the manual.
fn documented(page: &'static str, user: &str) -> Vec<&'static str> {
    let start = format!("ACL SETUSER {user} ");
    page.lines().filter(|line| line.starts_with(&start)).collect()
}

fn run_on(servers: &[Redis], command: &str) {
    servers.iter().for_each(|server| server.run(&Vec::from_iter(command.split(' '))));
}

/// Adds the user of a single server, and returns a builder that logs in as it.
fn with_basic_rights(nodes: &[Redis], url: &str) -> ClientBuilder {
    run_on(nodes, documented(include_str!("../../docs/redis.md"), "locks")[0]);
    Client::builder(url.replace("://", "://locks:change-me@")).prefix("myapp:")
}

#[test]
fn documented_rights_are_enough_for_sentinel() {
    let group = Sentinel::start();
    let url = group.url() + "?sentinel_user=watcher&sentinel_password=change-me";
    let builder = with_basic_rights(group.nodes(), &url);
    run_on(group.sentinels(), "ACL SETUSER watcher on >change-me");
    assert_says(builder.clone().connect(), Error::Denied, "docs/replication.md");

    run_on(group.sentinels(), documented(MANUAL, "watcher")[0]);
    run_on(group.nodes(), "ACL SETUSER locks -wait");
    let unacknowledged = DistMutex::new(&builder.clone().connect().unwrap(), "other").claim();
    assert_says(unacknowledged, Error::Denied, "wait");

    run_on(group.nodes(), "ACL SETUSER locks +wait");
    assert_follows_failover(&group, &builder, NAME);
}

#[test]
fn documented_rights_are_enough_for_a_cluster() {
    let cluster = Cluster::start();
    let builder = with_basic_rights(cluster.nodes(), &cluster.url());
    assert_says(builder.clone().connect(), Error::Denied, "docs/replication.md");

    let lines = if has_sharded_channels(&cluster) { 2 } else { 1 };
    documented(MANUAL, "locks")[..lines].iter().for_each(|line| run_on(cluster.nodes(), line));
    cluster.nodes().iter().for_each(|node| node.run(&["ACL", "LOG", "RESET"]));
    let client = brief(&builder.clone().connect().unwrap());
    let held = DistMutex::new(&client, "moving").claim().unwrap();
    let migration = cluster.begin_migration("myapp:moving");
    migration.move_key("myapp:moving");
    held.watch_lease().sleep(BRIEF).unwrap();
    migration.finish();
    held.unlock().unwrap();
    assert_follows_failover(&cluster, &builder, "myapp:name");

    // Scripts get by without some rights, more slowly. Redisson's channel is not ours to have.
    for node in cluster.nodes().iter().filter(|node| node.is_running()) {
        let refusals: Vec<HashMap<String, Value>> = node.query(&["ACL", "LOG"]);
        for refusal in refusals {
            let object = format!("{:?}", refusal["object"]);
            assert!(object.contains("redisson_lock__channel"), "{object} was refused");
        }
    }
}

#[cfg(feature = "tls")]
fn assert_follows_failover_over_tls(site: &impl Topology) {
    assert_says(Client::connect(site.url()), Error::Denied, "`tls_roots`");
    let certificates = site.primary_of(NAME).certificates();
    let read = |path| std::fs::read(path).unwrap();
    let builder = Client::builder(site.url())
        .tls_roots(read(certificates.ca()))
        .tls_identity(read(certificates.client_certificate()), read(certificates.client_key()));
    assert_follows_failover(site, &builder, NAME);
}

#[cfg(feature = "tls")]
#[test]
fn sentinel_over_tls() {
    assert_follows_failover_over_tls(&Redis::builder().mutual_tls().start_sentinel());
}

#[cfg(feature = "tls")]
#[test]
fn cluster_over_tls() {
    let nodes = Redis::builder().mutual_tls().password("secret");
    assert_follows_failover_over_tls(&nodes.start_cluster());
}
