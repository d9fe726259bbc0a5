//! The servers that a row runs on.

use std::time::Duration;

use anyhow::{Context, Result};
use support::{Cluster, Proxy, Redis, Sentinel, ZooKeeper};
use tempfile::TempDir;

use crate::row::Place;

pub struct Servers {
    /// Always there: it keeps the stock even when the lock is elsewhere.
    pub redis: Redis,
    place: Place,
    /// Only the present row's, so that no other takes processor time.
    extra: Extra,
}

enum Extra {
    None,
    Sentinel(Sentinel),
    Cluster(Cluster),
    ZooKeeper(ZooKeeper),
    Folder(TempDir),
}

impl Servers {
    pub fn new() -> Self {
        Self { redis: Redis::start(), place: Place::Loopback, extra: Extra::None }
    }

    pub fn enter(&mut self, place: Place) -> Result<()> {
        if place == self.place {
            return Ok(());
        }
        self.place = place;
        self.extra = match place {
            Place::Loopback | Place::Delayed | Place::Counted => Extra::None,
            Place::Sentinel => Extra::Sentinel(Sentinel::start()),
            Place::Cluster => Extra::Cluster(Cluster::start()),
            Place::Files => Extra::Folder(TempDir::new()?),
            // ZooKeeper's own defaults, in place of those that suit tests.
            Place::ZooKeeper => Extra::ZooKeeper(
                ZooKeeper::builder()
                    .jvm_flag("-XX:TieredStopAtLevel=4")
                    .jvm_flag("-Dznode.container.checkIntervalMs=60000")
                    .config("tickTime=3000")
                    .start(),
            ),
        };
        Ok(())
    }

    /// Of the locks' servers, not through a proxy.
    pub fn url(&self) -> String {
        match &self.extra {
            Extra::None => self.redis.url(),
            Extra::Sentinel(sentinel) => sentinel.url(),
            Extra::Cluster(cluster) => cluster.url(),
            Extra::ZooKeeper(zookeeper) => zookeeper.url("locks"),
            Extra::Folder(folder) => format!("file://{}", folder.path().display()),
        }
    }

    /// A new one, if the place has one.
    pub fn proxy(&self) -> Option<Proxy> {
        let start = || Proxy::start(self.redis.port());
        match self.place {
            Place::Counted => Some(start()),
            Place::Delayed => {
                let proxy = start();
                proxy.stop_recording();
                proxy.set_latency(Duration::from_millis(1));
                Some(proxy)
            }
            _ => None,
        }
    }

    /// What the servers have run so far. Redis also counts each call inside a script.
    pub fn commands(&self) -> Result<Option<u64>> {
        let mut primaries = vec![&self.redis];
        match &self.extra {
            Extra::None => {}
            Extra::Sentinel(sentinel) => primaries.push(sentinel.primary()),
            Extra::Cluster(cluster) => primaries.extend(cluster.primaries()),
            Extra::ZooKeeper(zookeeper) => {
                return Ok(Some(zookeeper.leader().metric("zk_packets_received")));
            }
            Extra::Folder(_) => return Ok(None),
        }
        let processed = |node: &Redis| {
            let count = node.info("total_commands_processed");
            Ok(count.context("a server is silent")?.parse::<u64>()?)
        };
        primaries.into_iter().map(processed).sum::<Result<_>>().map(Some)
    }
}
