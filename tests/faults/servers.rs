//! The faults of servers. Each returns once the servers are whole again.

use std::ptr;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use support::{Cluster, Redis, Sentinel, ZooKeeper, ZooKeeperNode};

use crate::schedule::{Fault, Step};
use crate::site::Site;
use crate::workload::CONTENDED;

pub fn strike(site: &Site, step: &Step) {
    let mut rng = Rng::with_seed(step.seed);
    match (site, step.fault) {
        (_, Fault::FlushScripts) => {
            site.data_nodes().iter().for_each(|node| node.run(&["SCRIPT", "FLUSH"]));
        }
        (Site::Redis(server), _) => strike_redis(server, step),
        (Site::Sentinel(group), _) => strike_sentinel(group, step, &mut rng),
        (Site::Cluster(cluster), _) => strike_cluster(cluster, step, &mut rng),
        (Site::ZooKeeper(ensemble), _) => strike_zookeeper(ensemble, step, &mut rng),
        (Site::Files(_), _) => unreachable!("files have no server"),
    }
}

fn freeze(node: &Redis, lasts: Duration) {
    node.freeze();
    sleep(lasts);
    node.resume();
}

fn strike_redis(server: &Redis, step: &Step) {
    match step.fault {
        Fault::FreezeServer => freeze(server, step.lasts),
        Fault::RestartEmpty => server.restart(),
        Fault::RestartFromSnapshot => {
            let snapshot = server.snapshot();
            sleep(step.lasts / 4);
            server.restart_from(&snapshot);
        }
        other => unreachable!("{other:?} is no fault of one server"),
    }
}

fn strike_sentinel(group: &Sentinel, step: &Step, rng: &mut Rng) {
    let primary = group.primary();
    match step.fault {
        // Too short for a failover.
        Fault::FreezeServer => freeze(rng.choice(group.nodes()).unwrap(), step.lasts / 4),
        Fault::RestartReplica => rng.choice(group.replicas()).unwrap().restart(),
        Fault::KillLeader => {
            primary.kill();
            group.wait_for_failover(primary);
            sleep(step.lasts);
            primary.restart();
        }
        Fault::IsolatePrimary => {
            group.isolate(primary);
            group.wait_for_failover(primary);
            sleep(step.lasts);
            group.heal(primary);
        }
        Fault::Failover => _ = group.failover(),
        other => unreachable!("{other:?} is no fault of a Sentinel group"),
    }
    group.wait_until_settled();
}

fn strike_cluster(cluster: &Cluster, step: &Step, rng: &mut Rng) {
    let name = rng.choice(CONTENDED).unwrap();
    let primary = cluster.owner(name);
    let replica = cluster.replica_of(primary);
    match step.fault {
        Fault::FreezeServer => freeze(if rng.bool() { primary } else { replica }, step.lasts / 4),
        Fault::RestartReplica => replica.restart(),
        Fault::KillLeader => {
            primary.kill();
            cluster.wait_for_failover(name, primary);
            sleep(step.lasts);
            primary.restart();
        }
        Fault::Failover => {
            replica.run(&["CLUSTER", "FAILOVER"]);
            cluster.wait_for_failover(name, primary);
        }
        Fault::MigrateSlot => {
            let migration = cluster.begin_migration(name);
            sleep(step.lasts / 4);
            migration.move_key(name);
            sleep(step.lasts / 4);
            migration.finish();
        }
        other => unreachable!("{other:?} is no fault of a cluster"),
    }
    cluster.wait_until_settled();
}

fn strike_zookeeper(ensemble: &ZooKeeper, step: &Step, rng: &mut Rng) {
    let leader = ensemble.leader();
    let followers: Vec<_> = ensemble.nodes().iter().filter(|it| !ptr::eq(*it, leader)).collect();
    match step.fault {
        Fault::FreezeServer => {
            let node = rng.choice(ensemble.nodes()).unwrap();
            node.freeze();
            sleep(step.lasts);
            node.resume();
        }
        Fault::RestartReplica => rng.choice(followers).unwrap().restart(),
        Fault::KillLeader => {
            leader.kill();
            sleep(step.lasts);
            leader.restart();
        }
        other => unreachable!("{other:?} is no fault of an ensemble"),
    }
    ensemble.nodes().iter().for_each(ZooKeeperNode::wait_until_serving);
}
