//! A site on each back end. A server starts when it is first needed, and all tests share it.

use std::sync::LazyLock;
use std::time::Duration;

use support::{Cluster, Redis, RedisBuilder, Sentinel};

use super::Site;

pub const PASSWORD: &str = "opensesame";

fn redis_settings() -> RedisBuilder {
    // A loaded machine must not pass for a failed node.
    Redis::builder().password(PASSWORD).failure_timeout(Duration::from_secs(10))
}

pub fn file() -> Site {
    let mut site = Site::new();
    let directory = site.scratch().join("locks");
    std::fs::create_dir(&directory).unwrap();
    site.url = format!("file://{}", directory.display());
    site
}

fn on_redis(url: String) -> Site {
    let mut site = Site::new();
    site.prefix = format!("{}:", site.name);
    site.url = url;
    site
}

pub fn redis() -> Site {
    static SERVER: LazyLock<Redis> = LazyLock::new(|| redis_settings().start());
    on_redis(SERVER.url())
}

pub fn sentinel() -> Site {
    static GROUP: LazyLock<Sentinel> = LazyLock::new(|| redis_settings().start_sentinel());
    on_redis(GROUP.url())
}

pub fn cluster() -> Site {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| redis_settings().start_cluster());
    on_redis(CLUSTER.url())
}

#[cfg(feature = "tls")]
pub fn tls() -> Site {
    static SERVER: LazyLock<Redis> = LazyLock::new(|| redis_settings().tls().start());
    on_redis(format!("{}?tls_ca={}", SERVER.url(), SERVER.certificates().ca().display()))
}

#[cfg(feature = "zookeeper")]
pub fn zookeeper() -> Site {
    static SERVER: LazyLock<support::ZooKeeper> = LazyLock::new(support::ZooKeeper::start);
    let mut site = Site::new();
    site.url = SERVER.url(&site.name);
    site
}
