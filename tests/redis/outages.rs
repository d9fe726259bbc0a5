//! A server that is frozen or out of reach: every call returns in time, and says so.

use std::thread;
use std::time::{Duration, Instant};

use distmutex::{Client, DistMutex, DistRwLock, DistSemaphore, Error, Lease, TryLockError};
use support::Redis;

use crate::rig::{
    IO_TIMEOUT, NAME, Rig, SOON, builder, claim, claim_many, keys, names, wait_for_waiters, waiter,
    waiting, within,
};

const TIMEOUT: Duration = Duration::from_millis(500);

#[test]
fn busy_unreachable_denied_and_lost_are_four_errors() {
    let server = Redis::builder().password("right").start();
    let connect = || builder(server.url()).connect().unwrap();
    let mutex = DistMutex::new(&connect(), NAME);
    let held = claim(&connect().with_lease(Lease::fixed(SOON)));
    assert_busy!(mutex.try_lock());

    assert_matches!(Client::connect(server.url().replace("right", "wrong")), Err(Error::Denied(_)));

    assert!(connect().force_unlock(NAME, held.fencing_token()).unwrap());
    assert_eq!(held.unlock(), Err(Error::LeaseLost));

    server.kill();
    assert_outage!(mutex.try_lock());
}

#[test]
fn every_attempt_on_a_frozen_server_fails_in_time_and_is_withdrawn() {
    let rig = Rig::start();
    let client = &rig.direct;
    rig.server.freeze();
    let unavailable = |error| TryLockError::Error(error);
    type Attempt<'a> = &'a (dyn Fn() -> Result<(), TryLockError> + Sync);
    let attempts: [(Duration, Attempt); 8] = [
        (Duration::ZERO, &|| DistMutex::new(client, "item-a").try_lock().map(drop)),
        (TIMEOUT, &|| DistMutex::new(client, "item-b").lock_timeout(TIMEOUT).map(drop)),
        (Duration::ZERO, &|| DistRwLock::new(client, "item-c").try_read().map(drop)),
        (TIMEOUT, &|| DistSemaphore::new(client, "item-d", 2).acquire_timeout(TIMEOUT).map(drop)),
        (Duration::ZERO, &|| client.try_claim_many(names(10)).map(drop).map_err(unavailable)),
        (TIMEOUT, &|| {
            client.claim_all_timeout(["item-e", "item-f"], TIMEOUT).map(drop).map_err(unavailable)
        }),
        (Duration::ZERO, &|| client.status(NAME).map(drop).map_err(unavailable)),
        (Duration::ZERO, &|| client.list("").map(drop).map_err(unavailable)),
    ];
    thread::scope(|scope| {
        for (timeout, attempt) in attempts {
            scope.spawn(move || assert_outage!(within(timeout + IO_TIMEOUT, attempt)));
        }
    });

    rig.server.resume();
    client.flush().unwrap();
    assert_eq!(keys(&rig.server, "item-*"), [""; 0]);
}

#[test]
fn threads_behind_the_one_that_meets_an_outage_are_told_of_it() {
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.direct, NAME);
    rig.server.freeze();
    thread::scope(|scope| {
        for step in 0..8 {
            let (mutex, timeout) = (&mutex, TIMEOUT * (step % 4));
            scope.spawn(move || {
                assert_outage!(within(timeout + IO_TIMEOUT, || mutex.lock_timeout(timeout)));
                assert_outage!(within(IO_TIMEOUT, || mutex.try_lock()));
            });
            thread::sleep(TIMEOUT / 10);
        }
    });
}

#[test]
fn waiters_that_time_out_during_an_outage_are_not_told_that_the_lock_is_busy() {
    let rig = Rig::start();
    let _held = claim(&rig.direct);
    let client = rig.client();
    let waiters = [IO_TIMEOUT * 2, IO_TIMEOUT].map(|timeout| {
        let mutex = DistMutex::new(&client, NAME);
        waiting(move || within(timeout + IO_TIMEOUT, || mutex.lock_timeout(timeout).map(drop)))
    });
    rig.server.freeze();
    waiters.into_iter().for_each(|waiter| assert_outage!(waiter.join().unwrap()));
    rig.server.resume();
    client.flush().unwrap();
    assert_eq!(keys(&rig.server, "distmutex:queue:*"), [""; 0]);
}

#[test]
fn waits_ride_out_an_outage() {
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.direct, NAME);
    rig.server.freeze();
    let locker = thread::spawn(move || mutex.claim());
    let client = rig.direct.clone();
    let claimer = thread::spawn(move || client.claim_all_timeout(names(3), 3 * SOON));
    thread::sleep(3 * IO_TIMEOUT);
    rig.server.resume();
    locker.join().unwrap().unwrap().unlock().unwrap();
    assert!(!rig.is_held());
    assert_matches!(claimer.join().unwrap(), Ok(Some(claims)) if claims.len() == 3);
}

#[test]
fn lock_fails_after_an_outage_of_thirty_seconds() {
    const LIMIT: Duration = Duration::from_secs(30);
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.direct, NAME);
    rig.server.freeze();
    let start = Instant::now();
    // The last attempt and its withdrawal each run into their timeout.
    assert_matches!(within(LIMIT + 2 * IO_TIMEOUT, || mutex.lock()), Err(Error::Unavailable(_)));
    assert!(start.elapsed() >= LIMIT);
}

#[test]
fn drop_returns_from_an_outage_and_the_release_follows() {
    let rig = Rig::start();
    let client = rig.client();
    let held = claim(&client);
    let next = waiter(&rig.direct);
    rig.proxy.black_hole();
    within(2 * IO_TIMEOUT, || drop(held));
    assert_matches!(within(2 * IO_TIMEOUT, || client.flush()), Err(Error::Unavailable(_)));
    wait_for_waiters(&rig.direct, 1);

    // Nothing that was sent so far arrives.
    rig.proxy.cut();
    rig.proxy.heal();
    within(IO_TIMEOUT, || next.join().unwrap()).unlock().unwrap();
    assert_eq!(client.flush(), Ok(()));
}

#[test]
fn unlock_of_many_returns_from_a_frozen_server_in_time() {
    let rig = Rig::start();
    let claims = claim_many(&rig.direct, &names(5000));
    rig.server.freeze();
    let unlocked = within(2 * IO_TIMEOUT, || rig.direct.unlock_many(claims));
    assert_matches!(unlocked, Err(Error::Unavailable(_)));
    rig.server.resume();
    within(SOON, || {
        support::wait_until("the releases", || keys(&rig.server, "item-*").is_empty());
    });
}

#[test]
fn connections_that_the_server_closed_cost_no_error() {
    let rig = Rig::start();
    let mutex = DistMutex::shared(&rig.direct, NAME, 0);
    // As its `timeout` setting does, which spares subscribers.
    let close_idle = || rig.server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    close_idle();
    let mut guard = mutex.try_lock().unwrap();
    *guard += 1;
    close_idle();
    guard.unlock().unwrap();
    close_idle();
    assert_eq!(rig.direct.peek(NAME), Ok(Some(1)));
    close_idle();
    assert_eq!(rig.direct.list(""), Ok(Vec::new()));
}

#[test]
fn store_on_a_closed_connection_still_reports_a_lost_lock() {
    let rig = Rig::start();
    let mutex = DistMutex::shared(&rig.direct, NAME, 0);
    let mut guard = mutex.lock().unwrap();
    *guard = 1;
    rig.server.run(&["DEL", NAME]);
    rig.server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    assert_eq!(guard.unlock(), Err(Error::LeaseLost));
    assert_eq!(rig.direct.peek::<i32>(NAME), Ok(None));
}

#[test]
fn lease_that_is_shorter_than_a_round_trip_is_an_outage_that_says_so() {
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.client().with_lease(Lease::renewed(TIMEOUT / 50)), NAME);
    rig.proxy.set_latency(TIMEOUT / 10);
    for attempt in [mutex.try_lock(), mutex.lock_timeout(TIMEOUT)] {
        assert_matches!(
            attempt,
            Err(TryLockError::Error(Error::Unavailable(why))) if why.contains("than the lease")
        );
    }
}
