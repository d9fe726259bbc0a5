//! What `unlock` may say of a shared value when packets are lost or late, or the server loses data.

use std::thread::{self, JoinHandle};

use distmutex::{Claim, Client, DistMutex, Error, Lease};
use support::{Fault, Redis, operation, wait_until};

use crate::rig::{AGES, LEASE, NAME, Rig, builder, waiting};

fn counter(client: &Client) -> DistMutex<u32> {
    DistMutex::shared(client, NAME, 0)
}

/// Holds the lock, with `value` not yet stored.
fn changed(counter: &DistMutex<u32>, value: u32) -> Claim<u32> {
    let mut held = counter.claim().unwrap();
    *held = value;
    held
}

fn next_holder(client: &Client) -> JoinHandle<Claim<u32>> {
    let counter = counter(client);
    waiting(move || counter.claim().unwrap())
}

fn stored(client: &Client) -> Option<u32> {
    client.peek(NAME).unwrap()
}

#[test]
fn late_release_does_not_overwrite_a_later_value() {
    let rig = Rig::start();
    let counter = counter(&rig.client());
    let late = rig.proxy.on(operation("release"), Fault::HoldRequest);
    changed(&counter, 1).unlock().unwrap();
    changed(&counter, 2).unlock().unwrap();
    late.deliver();
    assert_eq!(stored(&rig.direct), Some(2));
}

#[test]
fn late_release_does_not_bring_back_a_removed_value() {
    let rig = Rig::start();
    let counter = counter(&rig.client());
    let late = rig.proxy.on(operation("release"), Fault::HoldRequest);
    changed(&counter, 1).unlock().unwrap();
    counter.remove().unwrap();
    late.deliver();
    assert_eq!(stored(&rig.direct), None);
}

#[test]
fn late_removal_does_not_delete_a_later_value() {
    let rig = Rig::start();
    let counter = counter(&rig.client());
    changed(&counter, 1).unlock().unwrap();
    let late = rig.proxy.on(operation("release"), Fault::HoldRequest);
    counter.remove().unwrap();
    changed(&counter, 2).unlock().unwrap();
    late.deliver();
    assert_eq!(stored(&rig.direct), Some(2));
}

#[test]
fn late_store_does_not_overwrite_a_later_one_of_the_same_turn() {
    let rig = Rig::start();
    let client = rig.client_with(|settings| settings.turn(AGES).lease(Lease::renewed(AGES)));
    let pass_on = |mut held: Claim<u32>, value| {
        *held = value;
        let next = next_holder(&client);
        held.unlock().unwrap();
        next.join().unwrap()
    };
    // The first store loads the script.
    let held = pass_on(counter(&client).claim().unwrap(), 1);
    let late = rig.proxy.on(operation("store"), Fault::HoldRequest);
    let held = pass_on(pass_on(held, 2), 3);
    late.deliver();
    assert_eq!(stored(&rig.direct), Some(3));
    held.unlock().unwrap();
    assert_eq!(stored(&rig.direct), Some(3));
}

#[test]
fn store_whose_reply_is_lost_is_confirmed_by_its_repeat() {
    let rig = Rig::start();
    let counter = counter(&rig.client());
    for (value, fault) in [(1, Fault::DropReplyAndCut), (2, Fault::DropReply), (3, Fault::Reset)] {
        let held = changed(&counter, value);
        let next = next_holder(&rig.direct);
        let rule = rig.proxy.on(operation("release"), fault);
        assert_eq!(held.unlock(), Ok(()));
        assert!(rule.has_fired());
        assert_eq!(*next.join().unwrap(), value);
    }
}

/// The result of an `unlock` whose release meets `fault`, and is repeated only after `meanwhile`.
fn unlock_after(rig: &Rig, fault: Fault, meanwhile: impl FnOnce()) -> Result<(), Error> {
    let held = changed(&counter(&rig.client()), 1);
    rig.proxy.refuse();
    let rule = rig.proxy.on(operation("release"), fault);
    let unlocking = thread::spawn(|| held.unlock());
    rule.wait();
    meanwhile();
    rig.proxy.heal();
    unlocking.join().unwrap()
}

#[test]
fn store_that_was_built_on_before_its_repeat_is_never_reported_lost() {
    let rig = Rig::start();
    let unlocked = unlock_after(&rig, Fault::DropReplyAndCut, || {
        *counter(&rig.direct).lock().unwrap() += 10;
    });
    assert_matches!(unlocked, Ok(()) | Err(Error::StoreUnknown(_)));
    assert_eq!(stored(&rig.direct), Some(11));
}

#[test]
fn store_that_was_removed_before_its_repeat_is_never_reported_lost() {
    let rig = Rig::start();
    let unlocked =
        unlock_after(&rig, Fault::DropReplyAndCut, || counter(&rig.direct).remove().unwrap());
    assert_matches!(unlocked, Ok(()) | Err(Error::StoreUnknown(_)));
    assert_eq!(stored(&rig.direct), None);
}

#[test]
fn store_that_never_arrived_before_the_lock_was_gone_is_reported_lost() {
    let rig = Rig::start();
    let unlocked = unlock_after(&rig, Fault::Reset, || rig.server.run(&["DEL", NAME]));
    assert_eq!(unlocked, Err(Error::LeaseLost));
    assert_eq!(stored(&rig.direct), None);
}

#[test]
fn store_that_never_arrived_and_was_overtaken_is_never_reported_stored() {
    let rig = Rig::start();
    let unlocked = unlock_after(&rig, Fault::Reset, || {
        rig.server.run(&["DEL", NAME]);
        *counter(&rig.direct).lock().unwrap() += 10;
    });
    assert_matches!(unlocked, Err(Error::LeaseLost | Error::StoreUnknown(_)));
    assert_eq!(stored(&rig.direct), Some(10));
}

#[test]
fn store_that_is_never_answered_is_unknown_whether_or_not_it_arrived() {
    for (fault, value) in [(Fault::DropReplyAndCut, Some(1)), (Fault::Reset, None)] {
        let rig = Rig::start();
        let held = changed(&counter(&rig.renewing_client()), 1);
        rig.proxy.refuse();
        rig.proxy.on(operation("release"), fault);
        assert_matches!(held.unlock(), Err(Error::StoreUnknown(_)));
        assert_eq!(stored(&rig.direct), value);
    }
}

#[test]
fn drop_that_gets_no_answer_poisons_and_tells_flush() {
    let rig = Rig::start();
    let client = rig.client().with_lease(Lease::renewed(LEASE));
    let counter = counter(&client);
    let held = changed(&counter, 1);
    rig.proxy.refuse();
    rig.proxy.on(operation("release"), Fault::DropReplyAndCut);
    drop(held);
    rig.proxy.heal();

    assert!(counter.is_poisoned());
    assert_matches!(counter.lock(), Err(Error::Poisoned));
    assert_matches!(client.flush(), Err(Error::StoreUnknown(_)));
    assert_eq!(client.flush(), Ok(()));
    counter.clear_poison();
    assert_eq!(*counter.lock().unwrap(), 1);
}

#[test]
fn failed_store_ends_the_hold_of_the_next_thread() {
    let rig = Rig::start();
    let client = rig.client_with(|settings| settings.turn(AGES));
    let first = changed(&counter(&client), 1);
    let second = next_holder(&client);
    rig.server.run(&["DEL", NAME]);
    assert_eq!(first.unlock(), Err(Error::LeaseLost));

    let mut second = second.join().unwrap();
    assert_eq!(second.check_lease(), Err(Error::LeaseLost));
    *second += 1;
    assert_eq!(second.unlock(), Err(Error::LeaseLost));
    assert_eq!(stored(&rig.direct), None);
}

#[test]
fn value_that_the_server_lost_is_reported_once() {
    let server = Redis::start();
    let client = builder(server.url()).connect().unwrap();
    let counter = counter(&client);
    changed(&counter, 1).unlock().unwrap();
    let snapshot = server.snapshot();
    changed(&counter, 2).unlock().unwrap();

    server.restart_from(&snapshot);
    assert_matches!(counter.lock(), Err(Error::ValueRolledBack(name)) if name == NAME);
    assert_eq!(*counter.try_lock().unwrap(), 1);

    server.restart();
    assert_matches!(counter.lock(), Err(Error::ValueRolledBack(_)));
    assert_eq!(*counter.try_lock().unwrap(), 0);
    changed(&counter, 3).unlock().unwrap();
    assert_eq!(*counter.try_lock().unwrap(), 3);
}

#[test]
fn value_that_survived_or_was_removed_is_not_reported() {
    let server = Redis::start();
    let connect = || builder(server.url()).connect().unwrap();
    let client = connect();
    let ours = counter(&client);
    changed(&ours, 1).unlock().unwrap();
    server.restart_from(&server.snapshot());
    wait_until("the client to reconnect", || client.stats().reconnections == 1);
    assert_eq!(*ours.lock().unwrap(), 1);
    counter(&connect()).remove().unwrap();
    assert_eq!(*ours.lock().unwrap(), 0);
}
