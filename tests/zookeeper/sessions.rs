//! The session as the lease: its length, its expiry, and the one after it.

use std::time::Duration;

use distmutex::{DistMutex, Error, Lease};
use support::{Fault, Role, ZooKeeper, wait_until};

use crate::frame::{NAME, SESSION, Site, claim, claim_later, connect, creation, is_busy, succeed};

#[test]
fn black_holed_holder_is_lost_before_another_acquires_and_then_gets_a_new_session() {
    let site = Site::new();
    let owner = || {
        let node = site.path(&format!("{NAME}/{}", site.queue()[0]));
        site.operator.stat(&node).unwrap().ephemeral_owner
    };
    let client = site.proxied_client(SESSION);
    let holder = claim(&client);
    let old_session = owner();
    let successor = succeed(&holder, &site.client());
    assert_eq!(holder.watch_lease().sleep(SESSION), Ok(()));
    site.proxy.black_hole();
    let successor = successor.join().unwrap();

    site.proxy.heal();
    assert_eq!(holder.unlock(), Err(Error::LeaseLost));
    let again = claim_later(&client);
    site.wait_for_queue(2);
    assert_eq!(successor.unlock(), Ok(()));
    let again = again.join().unwrap();
    assert_ne!(owner(), old_session);
    assert_eq!(again.watch_lease().sleep(SESSION), Ok(()));
}

#[test]
fn waiter_whose_session_expired_queues_again_at_the_back() {
    let site = Site::new();
    let holder = claim(&site.client());
    let expired = claim_later(&site.proxied_client(SESSION));
    site.wait_for_queue(2);
    let later = claim_later(&site.client());
    let old = site.wait_for_queue(3);
    site.proxy.black_hole();
    site.wait_for_queue(2);
    assert!(!later.is_finished(), "the node before it has gone, but it is not first");

    // The news that the holder has gone is what the expired waiter was waiting for.
    drop(holder);
    let later = later.join().unwrap();
    site.proxy.heal();
    let new = site.wait_for_queue(2);
    assert!(new[0] == old[2] && new[1] != old[1], "{old:?} {new:?}");
    assert!(!expired.is_finished());
    let token = later.fencing_token();
    assert_eq!(later.unlock(), Ok(()));
    assert!(expired.join().unwrap().fencing_token() > token);
}

#[test]
fn frozen_waiter_does_not_hold_on_news_that_outlived_its_session() {
    let role = Role::define("waiter", |parent| {
        let claim = claim(&connect(&parent.arg(0), SESSION));
        parent.send(claim.fencing_token().to_string());
    });
    let site = Site::new();
    let holder = claim(&site.client());
    let child = role.spawn(&[&site.url]);
    site.wait_for_queue(2);
    child.freeze();
    drop(holder);
    let third = claim(&site.client());

    child.resume();
    site.wait_for_queue(2);
    let token = third.fencing_token();
    assert_eq!(third.unlock(), Ok(()));
    assert!(child.receive().parse::<u64>().unwrap() > token);
}

#[test]
fn new_session_does_not_adopt_an_unanswered_create_of_the_old_one() {
    let site = Site::new();
    let client = site.proxied_client(SESSION);
    site.proxy.refuse();
    let rule = site.proxy.on(creation, Fault::HoldReply);
    let late = claim_later(&client);
    let old = site.wait_for_queue(1);
    let holder = claim(&site.client());

    rule.release();
    site.proxy.heal();
    let new = site.wait_for_queue(2);
    assert!(!new.contains(&old[0]), "{old:?} {new:?}");
    assert!(!late.is_finished());
    assert_eq!(holder.unlock(), Ok(()));
    assert_eq!(late.join().unwrap().unlock(), Ok(()));
}

#[test]
fn node_of_a_lost_lease_goes_though_the_session_survives() {
    let server = ZooKeeper::start();
    let client = connect(&server.url("locks"), SESSION);
    let holder = claim(&client);
    // A server that starts again gives each session its whole timeout anew.
    server.leader().kill();
    assert_eq!(holder.watch_lease().sleep(2 * SESSION), Err(Error::LeaseLost));
    server.nodes()[0].restart();
    let next = claim(&connect(&server.url("locks"), SESSION));
    assert!(next.fencing_token() > holder.fencing_token());
    assert_eq!(holder.check_lease(), Err(Error::LeaseLost));
}

#[test]
fn holder_whose_node_was_deleted_learns_of_it_and_stores_nothing() {
    let site = Site::new();
    let client = site.proxied_client(SESSION);
    let delete = || site.operator.delete(&site.path(&format!("{NAME}/{}", site.queue()[0])));
    let holder = claim(&client);
    delete().unwrap();
    assert_eq!(holder.watch_lease().sleep(SESSION), Err(Error::LeaseLost));
    drop(holder);

    let counter = DistMutex::shared(&site.client(), NAME, 0);
    let mut guard = counter.lock().unwrap();
    *guard = 1;
    delete().unwrap();
    assert_eq!(guard.unlock(), Err(Error::LeaseLost));
    assert_eq!(client.peek::<i32>(NAME), Ok(None));
}

#[test]
fn lease_outside_the_servers_bounds_counts_by_what_it_grants() {
    const GRANTED: Duration = Duration::from_secs(3);
    let builder = ZooKeeper::builder().config("minSessionTimeout=3000");
    let server = builder.config("maxSessionTimeout=3000").start();
    for asked in [Duration::from_millis(100), Duration::from_secs(365 * 24 * 3600)] {
        let site = Site::on(&server);
        let holder = claim(&site.proxied_client(asked));
        let watch = holder.watch_lease();
        wait_until("most of the granted timeout to be left", || watch.remaining() > GRANTED / 2);
        assert!(watch.remaining() < GRANTED);
        let successor = succeed(&holder, &site.client());
        assert_eq!(watch.sleep(GRANTED), Ok(()));
        site.proxy.black_hole();
        assert_eq!(successor.join().unwrap().unlock(), Ok(()));
    }
}

#[test]
fn fixed_lease_longer_than_the_session_lasts_to_its_own_end() {
    let site = Site::new();
    let other = site.client();
    let holder = claim(&site.proxied_client(SESSION).with_lease(Lease::fixed(2 * SESSION)));
    assert_eq!(holder.watch_lease().sleep(SESSION * 5 / 4), Ok(()));
    assert!(is_busy(&other));
    assert_eq!(succeed(&holder, &other).join().unwrap().unlock(), Ok(()));
}
