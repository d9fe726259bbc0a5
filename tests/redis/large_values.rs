//! Values that are too large to pass through Lua: read by a plain `GET`, and written as a draft.

use std::thread;

use distmutex::{Claim, Client, DistMutex, Error, Lease};
use support::{Fault, Request, Rule, command, operation, wait_for, wait_until};

use crate::memory::fill;
use crate::rig::{AGES, BEAT, IO_TIMEOUT, LEASE, NAME, Rig, keys, waiting, within};

const INLINE_BYTES: usize = 64 << 10;

pub fn text(letter: char) -> String {
    letter.to_string().repeat(INLINE_BYTES + 1000)
}

fn document(client: &Client) -> DistMutex<String> {
    DistMutex::shared(client, NAME, String::new())
}

/// Holds the lock, with the text of `letter` not yet stored.
fn changed(client: &Client, letter: char) -> Claim<String> {
    let mut held = document(client).claim().unwrap();
    *held = text(letter);
    held
}

/// A rig that has stored the text of `a`, and has loaded every script for it.
fn rig_with_value() -> Rig {
    let rig = Rig::start();
    changed(&rig.direct, 'a').unlock().unwrap();
    assert_stored(&rig, 'a');
    rig
}

fn drafts(rig: &Rig) -> Vec<String> {
    keys(&rig.server, "distmutex:draft:*")
}

#[track_caller]
fn assert_stored(rig: &Rig, letter: char) {
    assert!(
        rig.direct.peek(NAME) == Ok(Some(text(letter))),
        "the text of {letter:?} is not stored"
    );
    let key = keys(&rig.server, "distmutex:value:*").remove(0);
    assert_eq!(rig.server.query::<i64>(&["PTTL", &key]), -1, "the value expires");
}

fn script_with_value(request: &Request) -> bool {
    request.operation().is_some() && request.bytes.len() > INLINE_BYTES
}

#[test]
fn reading_costs_one_more_round_trip_and_writing_none() {
    let rig = rig_with_value();
    let document = document(&rig.client());
    let (mut guard, locking) = rig.counted(|| document.lock().unwrap());
    assert!(*guard == text('a'));
    *guard = text('b');
    let ((), unlocking) = rig.counted(|| guard.unlock().unwrap());

    assert_eq!((locking, unlocking), (2, 1));
    assert_eq!(rig.proxy.count(script_with_value), 0);
    assert_stored(&rig, 'b');
    assert_eq!(drafts(&rig), [""; 0]);
}

#[test]
fn every_size_near_the_threshold_comes_back_whole() {
    let rig = Rig::start();
    let document = document(&rig.client());
    let sizes = INLINE_BYTES - 32..INLINE_BYTES;
    for size in sizes.clone() {
        *document.lock().unwrap() = "x".repeat(size);
        assert!(*document.lock().unwrap() == "x".repeat(size), "{size} bytes");
    }
    let drafted = rig.proxy.count(|request| request.name() == "SET" && request.contains("draft:"));
    assert!(0 < drafted && drafted < sizes.len(), "the threshold is not among the sizes");
}

#[test]
fn value_reaches_the_next_thread_and_the_next_client() {
    let rig = Rig::start();
    let client = rig.client_with(|settings| settings.turn(AGES));
    let held = changed(&client, 'a');
    let [neighbour, remote] = [&client, &rig.direct].map(|client| {
        let document = document(client);
        waiting(move || document.claim().unwrap())
    });

    held.unlock().unwrap();
    assert_stored(&rig, 'a');
    let mut held = neighbour.join().unwrap();
    assert!(*held == text('a'));
    *held = text('b');
    held.unlock().unwrap();
    assert!(*remote.join().unwrap() == text('b'));
    assert_eq!(rig.proxy.count(script_with_value), 0);
}

#[test]
fn holder_stores_when_memory_is_too_full_for_a_draft() {
    let rig = rig_with_value();
    let held = changed(&rig.client(), 'b');
    fill(&rig.server);
    held.unlock().unwrap();
    assert_eq!(rig.proxy.count(script_with_value), 1);
    assert_stored(&rig, 'b');
    assert!(!rig.is_held());
}

#[test]
fn store_whose_reply_is_lost_is_confirmed_by_its_repeat() {
    let rig = rig_with_value();
    let held = changed(&rig.client(), 'b');
    rig.proxy.on(command("SET"), Fault::DropReply);
    assert_eq!(held.unlock(), Ok(()));
    assert_eq!(rig.proxy.count(operation("release")), 2);
    assert_stored(&rig, 'b');
    assert_eq!(drafts(&rig), [""; 0]);
}

#[test]
fn late_draft_and_release_do_not_overwrite_a_later_value() {
    let rig = rig_with_value();
    let client = rig.client();
    let held = changed(&client, 'b');
    let late = rig.proxy.on(command("SET"), Fault::HoldRequest);
    held.unlock().unwrap();
    changed(&client, 'c').unlock().unwrap();
    late.deliver();
    wait_until("the late draft to go", || drafts(&rig).is_empty());
    assert_stored(&rig, 'c');
}

#[test]
fn draft_that_an_earlier_holders_has_replaced_is_not_stored() {
    let rig = rig_with_value();
    let held = changed(&rig.client(), 'b');
    let release = rig.proxy.on(operation("release"), Fault::HoldRequest);
    let unlocking = thread::spawn(|| held.unlock());
    let draft = wait_for("the draft", || drafts(&rig).pop());
    rig.server.run(&["SET", &draft, "1024 stale", "PX", "2000"]);
    release.release();
    assert_eq!(unlocking.join().unwrap(), Ok(()));
    assert_stored(&rig, 'b');
}

#[test]
fn holder_that_lost_the_lock_stores_nothing_and_leaves_no_draft() {
    let rig = rig_with_value();
    let held = changed(&rig.client(), 'b');
    rig.server.run(&["DEL", NAME]);
    assert_eq!(held.unlock(), Err(Error::LeaseLost));
    assert_eq!(drafts(&rig), [""; 0]);
    assert_stored(&rig, 'a');
}

#[test]
fn draft_whose_script_never_arrives_expires() {
    let rig = rig_with_value();
    let held = changed(&rig.renewing_client(), 'b');
    rig.proxy.refuse();
    rig.proxy.on(operation("release"), Fault::Swallow);
    let unlocking = thread::spawn(|| held.unlock());
    wait_until("the draft", || !drafts(&rig).is_empty());
    rig.proxy.cut();
    within(IO_TIMEOUT, || wait_until("the draft to expire", || drafts(&rig).is_empty()));
    assert_matches!(unlocking.join().unwrap(), Err(Error::StoreUnknown(_)));
    assert_stored(&rig, 'a');
}

#[test]
fn server_that_refuses_to_keep_a_draft_stores_the_value_all_the_same() {
    for refused in ["-persist", "-rename"] {
        let rig = rig_with_value();
        rig.server.run(&["ACL", "SETUSER", "default", refused]);
        changed(&rig.direct, 'b').unlock().unwrap();
        assert_stored(&rig, 'b');
        assert_eq!(drafts(&rig), [""; 0]);
    }
}

#[test]
fn slow_upload_is_waited_for_and_not_sent_again() {
    let rig = rig_with_value();
    let mut held = document(&rig.client()).claim().unwrap();
    *held = "x".repeat(12 << 20);
    let upload = rig.proxy.on(command("SET"), Fault::HoldRequest);
    let unlocking = thread::spawn(|| held.unlock());
    upload.wait();
    thread::sleep(IO_TIMEOUT + BEAT);
    upload.release();
    assert_eq!(unlocking.join().unwrap(), Ok(()));
    assert_eq!(rig.proxy.count(command("SET")), 1);
}

fn lose_loads(rig: &Rig, count: usize) -> Vec<Rule> {
    (0..count).map(|_| rig.proxy.on(operation("load"), Fault::Swallow)).collect()
}

#[test]
fn lock_rides_out_an_outage_of_the_value_that_outlasts_its_lease() {
    let rig = rig_with_value();
    let document = document(&rig.renewing_client());
    let lost = lose_loads(&rig, 2);
    assert!(*document.lock().unwrap() == text('a'));
    assert!(lost[1].has_fired());
}

#[test]
fn try_lock_keeps_its_bound_and_frees_the_lock_when_the_value_does_not_come() {
    let rig = rig_with_value();
    lose_loads(&rig, 10);
    for lease in [LEASE / 2, AGES] {
        let document = document(&rig.client().with_lease(Lease::renewed(lease)));
        assert_outage!(within(IO_TIMEOUT, || document.try_lock().map(drop)));
        rig.wait_until_free();
    }
}

#[test]
fn thread_behind_one_whose_value_does_not_come_is_told_of_the_outage() {
    let rig = rig_with_value();
    let client = rig.client();
    let lost = lose_loads(&rig, 50);
    let (first, second) = (document(&client), document(&client));
    let first = thread::spawn(move || *first.lock().unwrap() == text('a'));
    lost[0].wait();
    assert_outage!(second.lock_timeout(BEAT).map(drop));
    lost.iter().for_each(Rule::cancel);
    assert!(first.join().unwrap());
}

#[test]
fn cancelling_ends_a_wait_for_the_value_but_not_a_try() {
    let rig = rig_with_value();
    let client = rig.client();
    let lost = lose_loads(&rig, 50);
    let waiter = document(&client);
    let waiter = thread::spawn(move || waiter.lock().map(drop));
    lost[0].wait();
    client.cancel_waits();
    assert_eq!(waiter.join().unwrap(), Err(Error::Cancelled));
    lost.iter().for_each(Rule::cancel);
    rig.wait_until_free();

    let broken = rig.proxy.on(operation("load"), Fault::Reset);
    assert!(*document(&client).try_lock().unwrap() == text('a'));
    assert!(broken.has_fired());
}
