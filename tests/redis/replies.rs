//! Requests and replies that are lost or late.

use std::thread;
use std::time::{Duration, Instant};

use distmutex::{DistMutex, DistSemaphore, Error, Lease};
use support::{Fault, Request, operation, wait_until};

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

#[test]
fn release_in_one_batch_with_a_withdrawal_does_not_hand_over_to_it() {
    let rig = Rig::start();
    let client = rig.client_with(|settings| settings.background_release(true));
    let held = claim(&client);
    // The watchdog is kept busy until it has both to send.
    let stall = rig.proxy.on(operation("release"), Fault::HoldRequest);
    drop(claim_many(&client, &names(1)));
    stall.wait();
    drop(held);
    for _ in 0..2 {
        rig.proxy.on(operation("release"), Fault::error("BUSY Redis is busy running a script."));
    }
    assert_outage!(DistMutex::new(&client, NAME).lock_timeout(Duration::from_millis(100)));
    stall.release();
    client.flush().unwrap();
    assert!(!rig.is_held());
}

#[test]
fn threads_that_share_scripts_get_their_own_answers_while_connections_break() {
    const ROUNDS: usize = 30;
    let rig = Rig::start();
    let client = &rig.client();
    let _held = claim(&rig.direct);
    rig.server.run(&["SET", "data", "100"]);
    let names = names(64);
    // Threads share once more exchanges are under way than the fastest one seen makes worth while.
    wait_until("a fast exchange", || {
        let start = Instant::now();
        assert_busy!(DistMutex::new(client, NAME).try_lock());
        start.elapsed() < Duration::from_millis(1)
    });
    rig.proxy.set_latency(Duration::from_millis(5));
    rig.proxy.reset_counters();
    for (script, fault) in [("acquire", Fault::DropReplyAndCut), ("release", Fault::Reset)] {
        for nth in [10, 20, 40] {
            let mut seen = 0;
            let is_nth = move |request: &Request| {
                seen += usize::from(operation(script)(request));
                seen == nth
            };
            rig.proxy.on(is_nth, fault.clone());
        }
    }
    thread::scope(|scope| {
        for (step, name) in names.iter().enumerate() {
            scope.spawn(move || {
                let sum = DistMutex::shared(client, name, 0);
                for round in 0..ROUNDS {
                    let mut guard = sum.lock().unwrap();
                    assert_eq!(*guard, round * step);
                    *guard += step;
                    guard.unlock().unwrap();
                }
            });
        }
        for _ in 0..ROUNDS {
            assert_matches!(DistMutex::new(client, "data").lock(), Err(Error::NotALock(_)));
            assert_matches!(
                DistMutex::new(client, NAME).try_claim(),
                Ok(None) | Err(Error::Unavailable(_))
            );
        }
    });
    assert!(rig.proxy.count(operation("acquire")) < ROUNDS * names.len(), "none was shared");
    client.flush().unwrap();
    assert_eq!(keys(&rig.server, "item-*"), [""; 0]);
}
