//! Three primaries with a replica each.

use std::{array, ptr};

use redis::Value;

use crate::port::host_list;
use crate::redis_server::PEER;
use crate::{Redis, RedisBuilder, wait_for, wait_until};

const SLOTS: usize = 16_384;
const SHARDS: usize = 3;

impl RedisBuilder {
    /// Starts a cluster of such nodes, and waits until it could fail over.
    pub fn start_cluster(self) -> Cluster {
        let settings = self.clone().replicated().with_defaults(&format!(
            "cluster-enabled yes
            cluster-node-timeout {}
            cluster-replica-validity-factor 0
            cluster-allow-replica-migration no
            cluster-require-full-coverage no",
            self.failure_timeout_millis()
        ));
        let nodes: [Redis; 2 * SHARDS] = array::from_fn(|_| settings.clone().start());
        let ids = nodes.each_ref().map(|node| node.query(&["CLUSTER", "MYID"]));
        for (index, node) in nodes.iter().enumerate() {
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        }
        for (shard, primary) in nodes[..SHARDS].iter().enumerate() {
            let slots = Vec::from_iter(shard * SLOTS / SHARDS..(shard + 1) * SLOTS / SHARDS);
            let added =
                redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut primary.connection());
            added.expect("assign the slots");
        }
        // Every pair meets, which is quicker than gossip.
        for (index, node) in nodes.iter().enumerate() {
            for other in &nodes[..index] {
                node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
            }
        }
        let cluster = Cluster { nodes, ids, settings: self };
        for (replica, id) in cluster.nodes[SHARDS..].iter().zip(&cluster.ids) {
            wait_for("a replica to know its primary", || {
                replica.probe::<()>(&["CLUSTER", "REPLICATE", id])
            });
        }
        cluster.wait_until_settled();
        cluster
    }
}

/// Three primaries with a replica each. A shard that is down does not stop the others.
///
/// Kill, freeze and restart a node through its [`Redis`]. A restarted node is empty and rejoins by
/// itself. The replicas log in as the ACL user `peer`.
pub struct Cluster {
    nodes: [Redis; 2 * SHARDS],
    ids: [String; 2 * SHARDS],
    settings: RedisBuilder,
}

/// A range of slots, with the ids of its primary and then of its replicas.
#[derive(PartialEq)]
struct SlotRange {
    first: u16,
    last: u16,
    ids: Vec<String>,
}

impl Cluster {
    /// Starts a cluster with the default settings; see also [`RedisBuilder::start_cluster`].
    pub fn start() -> Self {
        Redis::builder().start_cluster()
    }

    /// `redis+cluster://<two of the nodes>`, with the password and `rediss` where they apply.
    pub fn url(&self) -> String {
        self.settings.url("+cluster", &host_list(self.nodes[..2].iter().map(Redis::port)))
    }

    /// All nodes: the three first primaries, then their replicas in the same order.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// The slot of `key`.
    pub fn slot(&self, key: &str) -> u16 {
        wait_for("a node to answer", || {
            self.nodes.iter().find_map(|node| node.probe(&["CLUSTER", "KEYSLOT", key]))
        })
    }

    /// The primary that serves `key`, even if it is down.
    pub fn owner(&self, key: &str) -> &Redis {
        let slot = self.slot(key);
        wait_for("the slot's owner", || {
            let range = self
                .agreed_map()?
                .into_iter()
                .find(|range| (range.first..=range.last).contains(&slot))?;
            Some(self.node(&range.ids[0]))
        })
    }

    /// The nodes that serve slots, even if they are down.
    pub fn primaries(&self) -> Vec<&Redis> {
        let map = wait_for("the nodes to agree", || self.agreed_map());
        self.nodes
            .iter()
            .filter(|node| map.iter().any(|range| range.ids[0] == self.id(node)))
            .collect()
    }

    /// The replica that follows `primary`.
    pub fn replica_of(&self, primary: &Redis) -> &Redis {
        wait_for("a replica", || self.nodes.iter().find(|node| node.follows(primary)))
    }

    /// Waits until another node than `old` serves `key`, and returns it.
    pub fn wait_for_failover(&self, key: &str, old: &Redis) -> &Redis {
        wait_for("a failover", || {
            Some(self.owner(key)).filter(|owner| !ptr::eq(*owner, old) && is_ok(owner))
        })
    }

    /// Waits until the running nodes agree, serve, and list each running replica as in sync.
    pub fn wait_until_settled(&self) {
        wait_until("the cluster to settle", || {
            let running: Vec<_> = self.nodes.iter().filter(|node| node.is_running()).collect();
            let maps: Vec<_> = running.iter().map(|node| slot_map(node)).collect();
            let Some(map) = &maps[0] else { return false };
            let is_in_place = |node: &Redis| {
                let range = map.iter().find(|range| range.ids.iter().any(|id| id == self.id(node)));
                let primary = range.map(|range| self.node(&range.ids[0]));
                primary.is_some_and(|primary| ptr::eq(primary, node) || node.follows(primary))
            };
            maps.iter().all(|other| *other == maps[0])
                && map.iter().all(|range| self.node(&range.ids[0]).is_running())
                && running.iter().all(|node| is_ok(node) && is_in_place(node))
        });
    }

    /// Marks the slot of `key` as moving to the next primary. No key has moved yet.
    pub fn begin_migration(&self, key: &str) -> Migration<'_> {
        let source = self.owner(key);
        let primaries = self.primaries();
        let mut from_source = primaries.iter().cycle().skip_while(|node| !ptr::eq(**node, source));
        let target = from_source.nth(1).expect("a cycle has no end");
        let slot = self.slot(key).to_string();
        target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", self.id(source)]);
        source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", self.id(target)]);
        Migration { cluster: self, slot, source, target }
    }

    /// Moves the slot of `key`, with its keys, to the next primary.
    pub fn migrate(&self, key: &str) {
        self.begin_migration(key).finish();
    }

    /// The slot map, if the nodes that answer name the same primaries.
    fn agreed_map(&self) -> Option<Vec<SlotRange>> {
        let owners = |map: &[SlotRange]| {
            Vec::from_iter(map.iter().map(|range| (range.first, range.ids[0].clone())))
        };
        let mut maps = self.nodes.iter().filter_map(slot_map);
        let first = maps.next()?;
        maps.all(|map| owners(&map) == owners(&first)).then_some(first)
    }

    fn id(&self, node: &Redis) -> &str {
        let index = self.nodes.iter().position(|other| ptr::eq(other, node));
        &self.ids[index.expect("a node of this cluster")]
    }

    fn node(&self, id: &str) -> &Redis {
        &self.nodes[self.ids.iter().position(|other| other == id).expect("a known id")]
    }
}

fn is_ok(node: &Redis) -> bool {
    node.probe::<String>(&["CLUSTER", "INFO"]).is_some_and(|info| info.contains("cluster_state:ok"))
}

fn slot_map(node: &Redis) -> Option<Vec<SlotRange>> {
    let parse = |range: Value| {
        let range = range.into_sequence().ok()?;
        let id = |node: &Value| redis::from_redis_value_ref(node.as_sequence()?.get(2)?).ok();
        Some(SlotRange {
            first: redis::from_redis_value_ref(&range[0]).ok()?,
            last: redis::from_redis_value_ref(&range[1]).ok()?,
            ids: range[2..].iter().map(id).collect::<Option<_>>()?,
        })
    };
    let ranges: Vec<Value> = node.probe(&["CLUSTER", "SLOTS"])?;
    let mut map: Vec<_> = ranges.into_iter().map(parse).collect::<Option<_>>()?;
    map.sort_by_key(|range| range.first);
    Some(map)
}

/// A slot on its way between two primaries.
#[must_use]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    /// The primary that the slot leaves.
    pub source: &'a Redis,
    /// The primary that it goes to.
    pub target: &'a Redis,
}

impl Migration<'_> {
    /// The slot's keys that are still at the source.
    pub fn keys_left(&self) -> Vec<String> {
        self.source.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1000000"])
    }

    /// Moves one key, if it exists.
    pub fn move_key(&self, key: &str) {
        let port = self.target.port().to_string();
        self.source.run(&["MIGRATE", "127.0.0.1", &port, key, "0", "60000", "AUTH2", PEER, PEER]);
    }

    /// Moves the remaining keys and gives the slot to the target.
    pub fn finish(self) {
        wait_until("the slot to empty", || {
            let keys = self.keys_left();
            keys.iter().for_each(|key| self.move_key(key));
            keys.is_empty()
        });
        for node in [self.target, self.source] {
            node.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", self.cluster.id(self.target)]);
        }
        wait_for("the nodes to agree", || self.cluster.agreed_map());
    }
}
