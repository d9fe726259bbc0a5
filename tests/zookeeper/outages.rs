//! Lost requests, lost replies and outages that the session survives.

use std::time::{Duration, Instant};

use distmutex::{DistMutex, Error};
use support::{Fault, Request, ZooKeeper, wait_until};

use crate::frame::{NAME, Site, claim, claim_later, creation, is_busy};

const IO_TIMEOUT: Duration = Duration::from_secs(2);
/// What a loaded machine may add to a time that is promised.
const MARGIN: Duration = Duration::from_secs(2);

const LOSSES: [Fault; 4] = [Fault::DropReplyAndCut, Fault::DropReply, Fault::Reset, Fault::Swallow];

fn deletion(request: &Request) -> bool {
    request.zookeeper_opcode() == Some(2)
}

#[test]
fn lost_create_of_a_free_lock_leaves_one_node() {
    for fault in LOSSES {
        let site = Site::new();
        let rule = site.proxy.on(creation, fault);
        let client = site.patient_client();
        let claim = claim(&client);
        assert!(rule.has_fired());
        assert_eq!(site.queue().len(), 1);
        assert_eq!(claim.unlock(), Ok(()));
        assert_eq!(site.queue().len(), 0);
    }
}

#[test]
fn waiter_whose_create_was_not_answered_keeps_its_place() {
    let site = Site::new();
    let (holder, client) = (claim(&site.client()), site.patient_client());
    assert!(is_busy(&client));
    site.proxy.refuse();
    let rule = site.proxy.on(creation, Fault::DropReply);
    let first = claim_later(&client);
    rule.wait();
    site.wait_for_queue(2);
    site.proxy.cut();
    let second = claim_later(&site.client());
    let queue = site.wait_for_queue(3);

    site.proxy.heal();
    drop(holder);
    let first = first.join().unwrap();
    assert_eq!(site.queue(), queue[1..]);
    drop(first);
    second.join().unwrap().unlock().unwrap();
}

#[test]
fn attempt_that_failed_after_its_create_is_withdrawn() {
    let site = Site::new();
    let client = site.patient_client();
    site.proxy.refuse();
    site.proxy.on(creation, Fault::DropReply);
    let attempt = DistMutex::new(&client, NAME).try_claim();
    assert!(matches!(attempt, Err(Error::Unavailable(_))), "{attempt:?}");
    site.wait_for_queue(1);

    site.proxy.heal();
    wait_until("the withdrawal", || client.flush().is_ok());
    assert_eq!(site.queue().len(), 0);
}

#[test]
fn repeated_release_leaves_the_next_holder_alone() {
    for fault in LOSSES {
        let site = Site::new();
        let holder = claim(&site.patient_client());
        let next = claim_later(&site.client());
        let queue = site.wait_for_queue(2);
        let rule = site.proxy.on(deletion, fault.clone());
        assert_eq!(holder.unlock(), Ok(()), "{fault:?}");
        assert!(rule.has_fired());
        let next = next.join().unwrap();
        assert_eq!(site.queue(), queue[1..]);
        assert_eq!(next.unlock(), Ok(()));
    }
}

#[test]
fn timeout_in_an_outage_is_on_time_and_its_node_goes_afterwards() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let site = Site::new();
    let (_holder, client) = (claim(&site.client()), site.patient_client());
    let mutex = DistMutex::new(&client, NAME);
    let began = Instant::now();
    let waiter = std::thread::spawn(move || mutex.claim_timeout(TIMEOUT));
    let queue = site.wait_for_queue(2);
    site.proxy.black_hole();

    let attempt = waiter.join().unwrap();
    assert!(began.elapsed() < TIMEOUT + IO_TIMEOUT + MARGIN);
    assert!(matches!(attempt, Err(Error::Unavailable(_))), "{attempt:?}");
    assert_eq!(site.queue(), queue);

    site.proxy.cut();
    site.proxy.heal();
    wait_until("the withdrawal", || client.flush().is_ok());
    assert_eq!(site.queue(), queue[..1]);
}

#[test]
fn unlock_in_an_outage_is_on_time_and_its_node_goes_afterwards() {
    let site = Site::new();
    let client = site.patient_client();
    let holder = claim(&client);
    site.proxy.black_hole();
    let began = Instant::now();
    let unlocked = holder.unlock();
    assert!(began.elapsed() < 2 * IO_TIMEOUT + MARGIN);
    assert!(matches!(unlocked, Err(Error::Unavailable(_))), "{unlocked:?}");
    assert_eq!(site.queue().len(), 1);

    site.proxy.cut();
    site.proxy.heal();
    wait_until("the release", || client.flush().is_ok());
    assert_eq!(site.queue().len(), 0);
}

#[test]
fn holder_and_waiter_outlast_a_restart_of_the_server() {
    let server = ZooKeeper::start();
    let site = Site::on(&server);
    let clients = [site.patient_client(), site.patient_client()];
    let holder = claim(&clients[0]);
    let waiter = claim_later(&clients[1]);
    site.wait_for_queue(2);

    server.leader().restart();
    wait_until("both to reconnect", || clients.iter().all(|it| it.stats().reconnections > 0));
    assert_eq!(clients[0].status(NAME).unwrap().waiters.len(), 1);
    assert!(!waiter.is_finished());
    let token = holder.fencing_token();
    assert_eq!(holder.unlock(), Ok(()));
    assert!(waiter.join().unwrap().fencing_token() > token);
}
