//! Requests and replies that are lost or late.

use std::time::Duration;

use distmutex::{DistMutex, DistSemaphore, Lease};
use support::{Fault, operation, wait_until};

use crate::rig::{AGES, NAME, Rig, SOON, claim, claim_many, keys, names, waiter, within};

const LOST_REPLIES: [Fault; 2] = [Fault::DropReplyAndCut, Fault::DropReply];

#[test]
fn acquire_whose_reply_is_lost_holds_once() {
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.client(), NAME);
    for fault in LOST_REPLIES {
        let rule = rig.proxy.on(operation("acquire"), fault);
        let guard = within(SOON, || mutex.lock().unwrap());
        assert!(rule.has_fired());
        let status = rig.direct.status(NAME).unwrap();
        assert_eq!((status.holders.len(), status.waiters.len()), (1, 0));
        assert_eq!(status.holders[0].token, guard.fencing_token());
        drop(guard);
        assert!(!rig.is_held());
    }
}

#[test]
fn permit_whose_reply_is_lost_takes_one_place() {
    let rig = Rig::start();
    let rule = rig.proxy.on(operation("acquire"), Fault::DropReplyAndCut);
    let permit = DistSemaphore::new(&rig.client(), NAME, 2).try_acquire().unwrap();
    assert!(rule.has_fired());
    assert_eq!(rig.direct.status(NAME).unwrap().holders.len(), 1);
    drop(permit);
    assert!(!rig.is_held());
}

#[test]
fn batch_whose_replies_are_lost_is_claimed_and_freed() {
    let rig = Rig::start();
    let client = rig.client();
    let rules =
        ["acquire", "release"].map(|it| rig.proxy.on(operation(it), Fault::DropReplyAndCut));
    let claims = claim_many(&client, &names(600));
    assert_eq!(keys(&rig.server, "item-*").len(), 600);
    client.unlock_many(claims).unwrap();
    assert!(rules.iter().all(|rule| rule.has_fired()));
    assert_eq!(keys(&rig.server, "item-*"), [""; 0]);
}

#[test]
fn repeated_release_leaves_the_next_holder_alone() {
    let rig = Rig::start();
    let client = rig.client();
    for fault in LOST_REPLIES {
        let held = claim(&client);
        let next = waiter(&rig.direct);
        rig.proxy.reset_counters();
        rig.proxy.on(operation("release"), fault);
        assert_eq!(held.unlock(), Ok(()));
        assert!(rig.proxy.count(operation("release")) >= 2);

        let next = next.join().unwrap();
        assert_eq!(rig.direct.status(NAME).unwrap().holders[0].token, next.fencing_token());
        next.unlock().unwrap();
    }
    assert_eq!(client.stats().lost, 0);
}

#[test]
fn late_release_does_not_free_a_later_hold_of_the_same_thread() {
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.client(), NAME);
    let late = rig.proxy.on(operation("release"), Fault::HoldRequest);
    mutex.lock().unwrap().unlock().unwrap();
    let guard = mutex.lock().unwrap();
    late.deliver();
    assert!(rig.is_held());
    guard.unlock().unwrap();
}

#[test]
fn late_grant_is_not_taken_for_the_next_answer() {
    let rig = Rig::start();
    let client = rig.client();
    let other = DistMutex::new(&rig.direct, "other");
    let _others = other.lock().unwrap();

    let grant = rig.proxy.on(operation("acquire"), Fault::HoldReply);
    assert_outage!(DistMutex::new(&client, NAME).try_lock());
    assert!(grant.has_fired());
    grant.release();
    for _ in 0..3 {
        assert_busy!(DistMutex::new(&client, "other").try_lock());
    }
    rig.wait_until_free();
}

#[test]
fn acquire_that_arrives_after_its_withdrawal_is_refused() {
    let rig = Rig::start();
    let client = rig.client();
    let late = rig.proxy.on(operation("acquire"), Fault::HoldRequest);
    assert_outage!(DistMutex::new(&client, NAME).try_lock());
    client.flush().unwrap();
    late.deliver();
    assert!(!rig.is_held());
}

#[test]
fn acquire_that_arrives_after_its_repeat_was_released_is_refused() {
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.client(), NAME);
    let late = rig.proxy.on(operation("acquire"), Fault::HoldRequest);
    mutex.lock().unwrap().unlock().unwrap();
    late.deliver();
    assert!(!rig.is_held());
}

#[test]
fn beat_that_arrives_after_its_waiter_has_left_takes_nothing() {
    let rig = Rig::start();
    let held = claim(&rig.direct);
    let next = waiter(&rig.client());
    let late = rig.proxy.on(operation("acquire"), Fault::HoldRequest);
    late.wait();
    drop(held);
    drop(next.join().unwrap());
    late.deliver();
    assert!(!rig.is_held());
}

#[test]
fn late_renewal_does_not_bring_back_a_released_lock() {
    let rig = Rig::start();
    let late = rig.proxy.on(operation("renew"), Fault::HoldRequest);
    let held = claim(&rig.renewing_client());
    late.wait();
    held.unlock().unwrap();
    late.deliver();
    assert!(!rig.is_held());
}

#[test]
fn withdrawals_leave_nothing_for_good() {
    let rig = Rig::start();
    let before = keys(&rig.server, "*");
    let client = rig.client().with_lease(Lease::renewed(Duration::from_secs(1)));
    rig.proxy.on(operation("acquire"), Fault::DropReplyAndCut);
    drop(claim(&client));
    assert_ne!(keys(&rig.server, "*"), before);
    within(SOON, || wait_until("the tombstone to expire", || keys(&rig.server, "*") == before));
}

#[test]
fn nested_lock_whose_reply_is_lost_counts_once() {
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.client().with_lease(Lease::fixed(AGES)), NAME);
    let _outer = mutex.lock().unwrap();
    let rule = rig.proxy.on(operation("renew"), Fault::DropReplyAndCut);
    let _inner = mutex.lock().unwrap();
    assert!(rule.has_fired());
    assert_eq!(crate::recipe::count(&rig.server), Some(2));
}
