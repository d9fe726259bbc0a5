//! Renewal, expiry, and holders that die or stall.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use distmutex::{Error, Lease};
use support::{PATIENCE, Parent};

use crate::frame::{BRIEF, LEASE, MARGIN, MOMENT, SOON, Site, join_all};

/// Takes the lock and reports its token. When told to, it checks its lease and unlocks.
fn holder(site: &Site, parent: &Parent) {
    let lock = site.lock(&site.client_with(Lease::renewed(LEASE)));
    let guard = lock.lock().unwrap();
    parent.send(guard.fencing_token().to_string());
    parent.receive();
    parent.send(format!("{:?} {:?}", guard.check_lease(), guard.unlock()));
}

fn renewed_lease_outlives_its_duration(site: &Site) {
    let lock = site.lock(&site.client_with(Lease::renewed(LEASE)));
    let guard = lock.lock().unwrap();
    assert_busy!(site.contender().lock_timeout(LEASE + BRIEF));
    assert_eq!(guard.unlock(), Ok(()));
}

/// Asserts that a lock under `lease` ends after `limit`, for its holder first, and for good.
fn assert_ends_after(site: &Site, lease: Lease, limit: Duration) {
    let client = site.client_with(lease);
    let (lock, next) = (site.lock(&client), site.contender());
    let start = Instant::now();
    let guard = lock.lock().unwrap();
    let granted = Instant::now();

    let successor = next.lock_timeout(SOON).unwrap();
    assert_eq!(guard.check_lease(), Err(Error::LeaseLost));
    // The holder gives up a little early, in case its clock is slow.
    assert!(start.elapsed() > limit * 9 / 10, "it ended after {:?}", start.elapsed());
    assert!(granted.elapsed() < limit + MARGIN, "it ended after {:?}", granted.elapsed());
    assert!(successor.fencing_token() > guard.fencing_token());

    assert_eq!(guard.unlock(), Err(Error::LeaseLost));
    assert_eq!(client.stats().lost, 1);
    assert!(!site.is_free(), "the late unlock freed the successor's lock");
    assert_eq!(successor.unlock(), Ok(()));
    assert_matches!(lock.try_lock(), Ok(_));
}

fn fixed_lease_ends_under_a_live_guard(site: &Site) {
    assert_ends_after(site, Lease::fixed(BRIEF), BRIEF);
}

fn max_hold_ends_a_longer_lease_at_its_limit(site: &Site) {
    assert_ends_after(site, Lease::default().max_hold(BRIEF), BRIEF);
}

fn killed_holder_frees_the_lock_within_its_lease(site: &Site) {
    let mut holder = spawn!(site, holder);
    let token: u64 = holder.receive().parse().unwrap();
    let waiter = site.next_in_queue();
    holder.kill();
    let killed = Instant::now();
    assert!(waiter.join().unwrap() > token);
    assert!(killed.elapsed() < LEASE + MARGIN, "it took {:?}", killed.elapsed());
}

fn watch_fails_as_soon_as_the_lock_is_released(site: &Site) {
    let lock = site.contender();
    let guard = lock.lock().unwrap();
    let watch = guard.watch_lease();
    let sleeper = watch.clone();
    let sleeper = thread::spawn(move || sleeper.sleep(Duration::MAX));

    let start = Instant::now();
    assert_eq!((watch.check(), watch.sleep(MOMENT)), (Ok(()), Ok(())));
    assert!(start.elapsed() >= MOMENT && watch.remaining() > SOON);
    drop(guard);
    assert_eq!(sleeper.join().unwrap(), Err(Error::LeaseLost));

    let _later_hold = lock.lock().unwrap();
    assert_eq!((watch.check(), watch.remaining()), (Err(Error::LeaseLost), Duration::ZERO));
}

fn watch_fails_as_soon_as_the_lease_is_lost(site: &Site) {
    let lock = site.lock(&site.client().with_lease(Lease::fixed(BRIEF)));
    let guard = lock.lock().unwrap();
    let start = Instant::now();
    assert!(guard.watch_lease().remaining() <= BRIEF);
    assert_eq!(guard.watch_lease().sleep(PATIENCE), Err(Error::LeaseLost));
    assert!(start.elapsed() < BRIEF + MARGIN);
}

workers!(holder);

exclusive_cases!(
    key [fixed_lease_ends_under_a_live_guard],
    others [
        renewed_lease_outlives_its_duration,
        max_hold_ends_a_longer_lease_at_its_limit,
        killed_holder_frees_the_lock_within_its_lease,
        watch_fails_as_soon_as_the_lock_is_released,
        watch_fails_as_soon_as_the_lease_is_lost,
    ],
);

fn max_hold_ends_renewal(site: &Site) {
    assert_ends_after(site, Lease::renewed(LEASE).max_hold(LEASE + BRIEF), LEASE + BRIEF);
}

fn killed_waiter_does_not_hold_up_the_queue(site: &Site) {
    let lock = site.contender();
    let guard = lock.lock().unwrap();
    let mut doomed = spawn!(site, holder);
    site.wait_for_waiters(1);
    let waiter = site.next_in_queue();
    doomed.kill();
    let (killed, token) = (Instant::now(), guard.fencing_token());
    drop(guard);
    assert!(waiter.join().unwrap() > token);
    assert!(killed.elapsed() < LEASE + MARGIN, "it took {:?}", killed.elapsed());
}

fn frozen_holder_knows_whether_it_still_holds(site: &Site) {
    let mut holder = spawn!(site, holder);
    holder.receive();
    holder.freeze();
    let next = site.contender();
    // A file lock lasts as long as its process.
    let (wait, report) = match site.is_on_files() {
        true => (LEASE + BRIEF, "Ok(()) Ok(())"),
        false => (SOON, "Err(LeaseLost) Err(LeaseLost)"),
    };
    let successor = next.lock_timeout(wait);
    assert_eq!(successor.is_err(), site.is_on_files(), "{successor:?}");
    holder.resume();
    holder.send("report");
    holder.expect(report);
    assert_eq!(site.is_free(), site.is_on_files());
}

fn busy_cores_and_blocked_threads_lose_no_lease(site: &Site) {
    let client = site.client_with(Lease::renewed(LEASE));
    let names = || (0..20).map(|index| format!("busy-{index}"));
    let claims = client.claim_all(names()).unwrap();
    let blocked: Vec<_> = (names().cycle().take(200))
        .map(|name| site.primitive.bare(&client, &name))
        .map(|lock| thread::spawn(move || lock.lock()?.unlock()))
        .collect();

    let is_over = Arc::new(AtomicBool::new(false));
    let spinners: Vec<_> = (0..thread::available_parallelism().unwrap().get())
        .map(|_| is_over.clone())
        .map(|is_over| thread::spawn(move || while !is_over.load(Relaxed) {}))
        .collect();
    thread::sleep(5 * LEASE);
    is_over.store(true, Relaxed);
    join_all(spinners);

    assert_eq!(site.names_in_use().len(), claims.len());
    assert_eq!(client.unlock_many(claims), Ok(()));
    assert_eq!(join_all(blocked), vec![Ok(()); 200]);
}

cases!(
    max_hold_ends_renewal,
    killed_waiter_does_not_hold_up_the_queue,
    frozen_holder_knows_whether_it_still_holds,
    busy_cores_and_blocked_threads_lose_no_lease,
);
