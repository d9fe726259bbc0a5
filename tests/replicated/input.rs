//! A URL that does not fit its server gets an error that says what to change.

use distmutex::{Client, Error};
use support::{Cluster, Port, Redis, Sentinel};

use crate::frame::{address, assert_says};

fn connect(scheme: &str, server: &Redis, path: &str) -> Result<Client, Error> {
    Client::connect(format!("{scheme}://{}{path}", address(server)))
}

#[test]
fn cluster_node_behind_another_scheme() {
    let cluster = Cluster::start();
    for node in [&cluster.nodes()[0], &cluster.nodes()[3]] {
        let advice = format!("use redis+cluster://{}", address(node));
        assert_says(connect("redis", node, ""), Error::Unsuitable, &advice);
    }
    let node = &cluster.nodes()[0];
    assert_says(connect("redis+sentinel", node, "/locks"), Error::Unsuitable, "is not a sentinel");
    assert_says(connect("redis+cluster", node, "/1"), Error::InvalidUrl, "only database 0");
    let half_a_tag = Client::builder(cluster.url()).prefix("{app:").connect();
    assert_says(half_a_tag, Error::InvalidSetting, "a whole hash tag");
}

#[test]
fn plain_server_behind_another_scheme() {
    let server = Redis::start();
    let advice = format!("use redis://{}", address(&server));
    assert_says(connect("redis+cluster", &server, ""), Error::Unsuitable, &advice);
    assert_says(connect("redis+sentinel", &server, "/locks"), Error::Unsuitable, &advice);
}

#[test]
fn cluster_without_slots() {
    let node = Redis::builder().config("cluster-enabled yes").start();
    assert_says(connect("redis+cluster", &node, ""), Error::Unavailable, "slots");
}

#[test]
fn sentinel_behind_another_scheme_or_with_another_service() {
    let group = Sentinel::start();
    let sentinel = &group.sentinels()[0];
    let advice = format!("use redis+sentinel://{}/<service>", address(sentinel));
    assert_says(connect("redis", sentinel, ""), Error::Unsuitable, &advice);
    assert_says(connect("redis+cluster", sentinel, ""), Error::Unsuitable, &advice);
    assert_says(connect("redis+sentinel", sentinel, ""), Error::InvalidUrl, "name the service");

    let unknown = Client::connect(format!("redis+sentinel://{}/lock", group.hosts()));
    assert_says(unknown, Error::InvalidUrl, "knows no service \"lock\"");
    let primary = format!("use its primary {}", address(group.primary()));
    assert_says(connect("redis", group.replicas()[0], ""), Error::Unsuitable, &primary);
    let database = Client::connect(format!("{}/99", group.url()));
    assert_says(database, Error::InvalidUrl, "no such database");
}

#[test]
fn wrong_password_says_whose_it_is() {
    let group = Redis::builder().password("for-nodes").sentinel_password("for-sentinels");
    let group = group.start_sentinel();
    let with = |nodes: &str, query: &str| {
        let connected = Client::connect(group.url().replace("for%2Dnodes", nodes) + query);
        assert!(!format!("{connected:?}").contains("hunter2"));
        connected
    };
    for query in ["", "?sentinel_password=hunter2"] {
        assert_says(with("for-nodes", query), Error::Denied, "`sentinel_credentials`");
    }
    let nodes = with("hunter2", "?sentinel_password=for-sentinels");
    assert_says(nodes, Error::Denied, &format!("{} refused", address(group.primary())));
    let user_alone = with("for-nodes", "?sentinel_user=app");
    assert_says(user_alone, Error::InvalidUrl, "sentinel_user needs sentinel_password");
}

#[test]
fn nobody_at_the_addresses() {
    let ports = [Port::reserve(), Port::reserve()];
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", ports[0].number(), ports[1].number());
    for url in [format!("redis+sentinel://{hosts}/locks"), format!("redis+cluster://{hosts}")] {
        assert_says(Client::connect(url), Error::Unavailable, "127.0.0.1:");
    }
    let without_topology = Client::connect(format!("redis://{hosts}"));
    assert_says(without_topology, Error::InvalidUrl, "redis+sentinel:// or redis+cluster://");
}
