//! Three servers, of which one fails.

use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use distmutex::{Client, Error};
use parking_lot::{Mutex, MutexGuard};
use support::{PATIENCE, Port, Proxy, ZooKeeper, ZooKeeperNode, wait_until};

use crate::frame::{NAME, SESSION, assert_exact, claim, claim_later, connect, sell, succeed};

/// The ensemble, whole again and for one test alone.
fn ensemble() -> MutexGuard<'static, ZooKeeper> {
    // The usual tick and shortest session. A follower reports its sessions only once a second.
    static ENSEMBLE: LazyLock<Mutex<ZooKeeper>> = LazyLock::new(|| {
        let builder = ZooKeeper::builder().config("tickTime=2000").config("minSessionTimeout=4000");
        builder.config("initLimit=5").severable().start_ensemble().into()
    });
    let ensemble = ENSEMBLE.lock();
    ensemble.nodes().iter().for_each(ZooKeeperNode::rejoin);
    ensemble.nodes().iter().filter(|node| !node.is_running()).for_each(ZooKeeperNode::restart);
    ensemble.nodes().iter().for_each(ZooKeeperNode::wait_until_serving);
    ensemble
}

fn url(ports: &[u16], root: &str) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("zookeeper://{}/{root}", hosts.join(","))
}

#[test]
fn killing_the_leader_during_a_sale_loses_no_lock_and_sells_nothing_twice() {
    const ITEMS: u32 = 400;
    let ensemble = ensemble();
    let clients = [(); 4].map(|()| connect(&ensemble.url("sale"), PATIENCE));
    let holder = claim(&clients[0]);
    let waiter = claim_later(&clients[1]);
    wait_until("the waiter", || clients[0].status(NAME).unwrap().waiters.len() == 1);

    let leader = ensemble.leader();
    let kill_halfway = |item| {
        if item == ITEMS / 2 {
            leader.kill();
        }
    };
    let sold: Vec<_> = thread::scope(|scope| {
        let sellers = clients.iter().chain(&clients);
        let sellers: Vec<_> =
            sellers.map(|client| scope.spawn(|| sell(client, ITEMS, kill_halfway))).collect();
        sellers.into_iter().flat_map(|seller| seller.join().unwrap()).collect()
    });
    assert_exact(sold, ITEMS);
    assert!(!leader.is_running());
    for stats in clients.iter().map(Client::stats) {
        assert!(stats.reconnections > 0 && stats.lost == 0 && stats.failed == 0, "{stats:?}");
    }
    assert!(!waiter.is_finished());
    assert_eq!(holder.unlock(), Ok(()));
    assert_eq!(waiter.join().unwrap().unlock(), Ok(()));
}

#[test]
fn holder_on_a_follower_without_its_leader_is_lost_before_another_acquires() {
    let ensemble = ensemble();
    let (leader, follower) = (ensemble.leader(), ensemble.follower());
    // The cut comes at several points of the leader's tick, and just after a write.
    for (round, age) in [0, 1700, 4900].map(Duration::from_millis).into_iter().enumerate() {
        let root = format!("severed-{round}");
        let client = connect(&url(&[follower.port()], &root), SESSION);
        let holder = claim(&client);
        let successor = succeed(&holder, &connect(&url(&[leader.port()], &root), PATIENCE));
        let watch = holder.watch_lease();
        assert_eq!(watch.sleep(age), Ok(()));
        let mut left = watch.remaining();
        wait_until("a renewal", || std::mem::replace(&mut left, watch.remaining()) < left);
        follower.sever();

        let successor = successor.join().unwrap();
        assert!(follower.is_follower(), "it has not noticed, and still takes clients");
        follower.rejoin();
        assert_eq!(holder.unlock(), Err(Error::LeaseLost));
        assert_eq!(successor.unlock(), Ok(()));
        assert_eq!(claim(&client).unlock(), Ok(()));
    }
}

#[test]
fn holder_moves_to_another_host_when_its_own_falls_silent() {
    const LEASE: Duration = Duration::from_secs(16);
    let ensemble = ensemble();
    let closed = Port::reserve();
    let [first, second] = [0, 1].map(|index| Proxy::start(ensemble.nodes()[index].port()));
    second.refuse();
    let client = connect(&url(&[closed.number(), first.port(), second.port()], "hosts"), LEASE);
    let holder = claim(&client);

    second.accept();
    first.black_hole();
    assert_eq!(holder.watch_lease().sleep(LEASE), Ok(()));
    assert_eq!(second.connections(), 1);
    assert_eq!(holder.unlock(), Ok(()));
}
