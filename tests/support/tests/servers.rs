//! Each kind of server starts, fails and comes back.

use std::process::{Command, Stdio};

use support::{Certificates, Cluster, Redis, Sentinel, ZooKeeper, redis, wait_until};

const PASSWORD: &str = "p@ss: \"/é\\";

fn is_trusted(port: u16, certificates: &Certificates) -> bool {
    let mut command = Command::new("openssl");
    command.args(["s_client", "-verify_return_error", "-verify_ip", "127.0.0.1"]);
    command.args(["-connect", &format!("127.0.0.1:{port}")]);
    command.arg("-CAfile").arg(certificates.ca());
    command.arg("-cert").arg(certificates.client_certificate());
    command.arg("-key").arg(certificates.client_key());
    command.stdin(Stdio::null()).output().unwrap().status.success()
}

fn write_replicated(primary: &Redis, key: &str, replicas: u32) {
    let mut pipeline = redis::pipe();
    pipeline.set(key, 1).ignore().cmd("WAIT").arg(replicas).arg(30_000);
    assert_eq!(pipeline.query::<(u32,)>(&mut primary.connection()).unwrap(), (replicas,));
}

#[test]
fn redis_restarts_empty_or_from_a_snapshot() {
    let server = Redis::builder().password(PASSWORD).start();
    let mut client = redis::Client::open(server.url()).unwrap();
    let mut increment = || redis::cmd("INCR").arg("n").query::<u32>(&mut client).unwrap();
    increment();
    let snapshot = server.snapshot();
    increment();
    server.restart_from(&snapshot);
    assert_eq!(increment(), 2);
    server.restart();
    assert_eq!(increment(), 1);
}

#[test]
fn redis_certificate_is_trusted_by_its_own_ca_alone() {
    let server = Redis::builder().mutual_tls().start();
    assert!(is_trusted(server.port(), server.certificates()));
    assert!(!is_trusted(server.port(), &Certificates::generate()));
}

#[test]
fn isolated_primary_is_replaced_and_still_takes_writes() {
    let group = Sentinel::start();
    let old = group.primary();
    write_replicated(old, "k", 2);
    group.isolate(old);
    let new = group.wait_for_failover(old);
    assert!(new.query::<bool>(&["EXISTS", "k"]));
    old.run(&["SET", "doomed", "1"]);
    group.heal(old);
    group.wait_until_settled();
    assert!(!old.query::<bool>(&["EXISTS", "doomed"]));
}

#[test]
fn sentinel_with_tls_and_passwords_fails_over_on_request() {
    let builder = Redis::builder().mutual_tls().password(PASSWORD);
    let group = builder.sentinel_password("other").start_sentinel();
    write_replicated(group.primary(), "k", 2);
    assert_eq!(group.failover().query::<u32>(&["INCR", "k"]), 2);
}

#[test]
fn killed_cluster_primary_is_replaced_and_rejoins() {
    let cluster = Cluster::start();
    let old = cluster.owner("k");
    let replica = cluster.replica_of(old);
    write_replicated(old, "k", 1);
    old.kill();
    assert_eq!(cluster.wait_for_failover("k", old).port(), replica.port());
    old.restart();
    cluster.wait_until_settled();
    assert_eq!(cluster.replica_of(replica).port(), old.port());
    assert_eq!(replica.query::<u32>(&["INCR", "k"]), 2);
}

#[test]
fn slot_migrates_key_by_key_over_tls() {
    let cluster = Redis::builder().tls().password(PASSWORD).start_cluster();
    cluster.owner("k").run(&["MSET", "k", "1", "{k}2", "2"]);
    let migration = cluster.begin_migration("k");
    let target = migration.target;
    migration.move_key("k");
    assert_eq!(migration.keys_left(), ["{k}2"]);
    migration.finish();
    assert_eq!(cluster.owner("k").port(), target.port());
    assert_eq!(target.query::<Vec<u32>>(&["MGET", "k", "{k}2"]), [1, 2]);
}

#[test]
fn zookeeper_serves_tls_after_a_restart() {
    let zookeeper = ZooKeeper::builder().tls().start();
    let server = zookeeper.leader();
    server.restart();
    assert_eq!(server.metric("zk_ephemerals_count"), 0);
    wait_until("the TLS port", || is_trusted(server.tls_port(), zookeeper.certificates()));
}

#[test]
fn ensemble_replaces_its_leader() {
    let ensemble = ZooKeeper::builder().start_ensemble();
    let old = ensemble.leader();
    old.kill();
    assert!(ensemble.leader().ask("srvr").contains("Mode: leader"));
    old.restart();
    old.wait_until_serving();
    assert!(old.ask("srvr").contains("Mode: follower"));
}
