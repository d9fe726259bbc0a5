//! A primary, two replicas and three sentinels.

use std::collections::HashMap;
use std::{array, ptr};

use crate::port::host_list;
use crate::redis_server::PEER;
use crate::{Redis, RedisBuilder, wait_for, wait_until};

const SERVICE: &str = Sentinel::SERVICE;
const QUORUM: usize = 2;

impl RedisBuilder {
    /// Starts a Sentinel group of such nodes, and waits until it could fail over.
    pub fn start_sentinel(self) -> Sentinel {
        let group = Sentinel {
            nodes: array::from_fn(|_| self.clone().replicated().prepare()),
            sentinels: array::from_fn(|_| self.for_sentinel().prepare()),
            settings: self,
        };
        let [primary, replicas @ ..] = &group.nodes;
        primary.launch();
        for replica in replicas {
            replica.add_config(&format!("replicaof 127.0.0.1 {}\n", primary.port()));
            replica.launch();
        }
        // Sentinels that saw a broken link would look again only after 10 s.
        wait_until("replication", || replicas.iter().all(|replica| replica.follows(primary)));
        for sentinel in &group.sentinels {
            sentinel.add_config(&group.sentinel_config(sentinel));
            sentinel.launch();
        }
        group.wait_until_settled();
        group
    }
}

/// A primary, two replicas and three sentinels.
///
/// Kill, freeze and restart a member through its [`Redis`]. A restarted node is empty and has the
/// role that it last had, so let the failover end before restarting a primary.
pub struct Sentinel {
    sentinels: [Redis; 3],
    nodes: [Redis; 3],
    settings: RedisBuilder,
}

impl Sentinel {
    /// The name under which the sentinels know the primary.
    pub const SERVICE: &str = "locks";

    /// Starts a group with the default settings; see also [`RedisBuilder::start_sentinel`].
    pub fn start() -> Self {
        Redis::builder().start_sentinel()
    }

    /// `redis+sentinel://<sentinels>/<service>`, with the data nodes' password and `rediss` where
    /// they apply.
    pub fn url(&self) -> String {
        self.settings.url("+sentinel", &format!("{}/{SERVICE}", self.hosts()))
    }

    /// The sentinels, as `host:port,host:port,host:port`.
    pub fn hosts(&self) -> String {
        host_list(self.sentinels.iter().map(Redis::port))
    }

    /// The data nodes, the first primary first.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// The sentinels.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The node that a majority of sentinels names as the primary, even if it is down.
    pub fn primary(&self) -> &Redis {
        wait_for("the sentinels to agree", || self.elected())
    }

    /// The other data nodes.
    pub fn replicas(&self) -> Vec<&Redis> {
        let primary = self.primary();
        self.nodes.iter().filter(|node| !ptr::eq(*node, primary)).collect()
    }

    /// Waits until a majority of sentinels names another primary than `old`, and returns it.
    pub fn wait_for_failover(&self, old: &Redis) -> &Redis {
        wait_for("a failover", || self.elected().filter(|node| !ptr::eq(*node, old)))
    }

    /// Runs `SENTINEL FAILOVER` and returns the new primary. The old one takes writes for some
    /// seconds more.
    pub fn failover(&self) -> &Redis {
        let old = self.primary();
        wait_for("a sentinel to start the failover", || {
            self.sentinels
                .iter()
                .find(|sentinel| sentinel.is_running())?
                .probe::<()>(&["SENTINEL", "FAILOVER", SERVICE])
        });
        self.wait_for_failover(old)
    }

    /// Cuts `node` off from its replicas and the sentinels, while clients still reach it.
    pub fn isolate(&self, node: &Redis) {
        // A disabled user would not do: after a failed login a sentinel goes on as the default one.
        set_peer_rights(node, "-@all");
    }

    /// Undoes [`isolate`](Self::isolate).
    pub fn heal(&self, node: &Redis) {
        set_peer_rights(node, "+@all");
    }

    /// Waits until each running node follows the primary and each running sentinel knows it.
    pub fn wait_until_settled(&self) {
        wait_until("the Sentinel group to settle", || {
            let primary = self.primary();
            let replicas: Vec<_> =
                running(&self.nodes).filter(|node| !ptr::eq(*node, primary)).collect();
            let peers = running(&self.sentinels).count() - 1;
            primary.info("role").as_deref() == Some("master")
                && replicas.iter().all(|replica| replica.follows(primary))
                && running(&self.sentinels).all(|sentinel| {
                    named_primary(sentinel) == Some(primary.port())
                        && healthy(sentinel, "REPLICAS") == replicas.len()
                        && healthy(sentinel, "SENTINELS") == peers
                })
        });
    }

    fn elected(&self) -> Option<&Redis> {
        let votes: Vec<_> = self.sentinels.iter().filter_map(named_primary).collect();
        let votes_for = |node: &Redis| votes.iter().filter(|port| **port == node.port()).count();
        self.nodes.iter().find(|node| votes_for(node) >= QUORUM)
    }

    /// Names the other sentinels beforehand, which spares seconds of discovery.
    fn sentinel_config(&self, sentinel: &Redis) -> String {
        let timeout = self.settings.failure_timeout_millis();
        let mut config = format!(
            "sentinel myid {id:040}
            sentinel monitor {SERVICE} 127.0.0.1 {primary} {QUORUM}
            sentinel auth-user {SERVICE} {PEER}
            sentinel auth-pass {SERVICE} {PEER}
            sentinel down-after-milliseconds {SERVICE} {timeout}
            sentinel failover-timeout {SERVICE} 4000
            sentinel parallel-syncs {SERVICE} 2\n",
            id = sentinel.port(),
            primary = self.nodes[0].port(),
        );
        for port in self.sentinels.iter().map(Redis::port).filter(|port| *port != sentinel.port()) {
            config += &format!("sentinel known-sentinel {SERVICE} 127.0.0.1 {port} {port:040}\n");
        }
        config
    }
}

fn running(servers: &[Redis]) -> impl Iterator<Item = &Redis> {
    servers.iter().filter(|server| server.is_running())
}

fn set_peer_rights(node: &Redis, rights: &str) {
    node.run(&["ACL", "SETUSER", PEER, rights]);
    node.run(&["CLIENT", "KILL", "USER", PEER]);
}

fn named_primary(sentinel: &Redis) -> Option<u16> {
    let (_host, port): (String, u16) =
        sentinel.probe(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE])?;
    Some(port)
}

/// How many of the `REPLICAS` or `SENTINELS` this sentinel is connected to and finds well.
fn healthy(sentinel: &Redis, kind: &str) -> usize {
    let members: Vec<HashMap<String, String>> =
        sentinel.probe(&["SENTINEL", kind, SERVICE]).unwrap_or_default();
    let is_well = |member: &&HashMap<String, String>| {
        matches!(&*member["flags"], "slave" | "sentinel")
            && member.get("master-link-status").is_none_or(|status| status == "ok")
    };
    members.iter().filter(is_well).count()
}
