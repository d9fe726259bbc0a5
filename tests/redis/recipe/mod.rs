//! The lock is the classic recipe's hash, and is shared with clients that run its two scripts.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use distmutex::{DistMutex, DistRwLock, Error, Kind, Lease};
use support::{Redis, wait_until};

use crate::rig::{AGES, BEAT, LEASE, NAME, Rig, claim, waiter, within};

const OWNER: &str = "5f0c7a52-93be-4d0e-8a41-6c1d2e7b9f30:1";

fn lock_for(server: &Redis, lease: Duration) -> bool {
    let lease = lease.as_millis().to_string();
    server.query(&["EVAL", include_str!("lock.lua"), "1", NAME, OWNER, &lease])
}

pub fn lock(server: &Redis) -> bool {
    lock_for(server, AGES)
}

pub fn unlock(server: &Redis) -> Option<bool> {
    server.query(&["EVAL", include_str!("unlock.lua"), "1", NAME, OWNER])
}

/// The hold count, in the one field of the form `<uuid>:<thread id>`.
pub fn count(server: &Redis) -> Option<u32> {
    let is_owner = |field: &str| {
        let (uuid, thread) = field.split_once(':').unwrap();
        uuid.parse::<uuid::Uuid>().is_ok() && thread.parse::<u64>().is_ok()
    };
    let fields: HashMap<String, String> = server.query(&["HGETALL", NAME]);
    let mut counts = fields.iter().filter(|(field, _)| is_owner(field));
    let count = counts.next().map(|(_, count)| count.parse().unwrap());
    assert_eq!(counts.next(), None);
    count
}

fn expiry(server: &Redis) -> Duration {
    Duration::from_millis(server.query(&["PTTL", NAME]))
}

#[test]
fn fixed_lease_shows_each_count() {
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.direct.with_lease(Lease::fixed(AGES)), NAME);
    let (mut guards, mut counts) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        guards.push(mutex.lock().unwrap());
        counts.push(count(&rig.server));
    }
    for guard in guards {
        drop(guard);
        counts.push(count(&rig.server));
    }
    assert_eq!(counts, [Some(1), Some(2), Some(3), Some(2), Some(1), None]);
    assert!(!rig.is_held());
}

#[test]
fn reentry_starts_the_expiry_again_and_leaving_does_not() {
    const FIXED: Duration = Duration::from_secs(30);
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.direct.with_lease(Lease::fixed(FIXED)), NAME);
    let let_it_run = || wait_until("the expiry to fall", || expiry(&rig.server) < FIXED - LEASE);
    let _outer = mutex.lock().unwrap();
    assert!((FIXED - LEASE..=FIXED).contains(&expiry(&rig.server)));
    let_it_run();
    let inner = mutex.lock().unwrap();
    assert!((FIXED - LEASE..=FIXED).contains(&expiry(&rig.server)));
    let_it_run();
    drop(inner);
    assert!(expiry(&rig.server) < FIXED - LEASE / 2);
}

#[test]
fn renewed_lease_writes_the_count_with_its_next_renewal() {
    let rig = Rig::start();
    let mutex = DistMutex::new(&rig.renewing_client(), NAME);
    let _outer = mutex.lock().unwrap();
    let inner = mutex.lock().unwrap();
    wait_until("the count to rise", || count(&rig.server) == Some(2));
    drop(inner);
    wait_until("the count to fall", || count(&rig.server) == Some(1));
}

#[test]
fn our_holder_keeps_the_recipe_out() {
    let rig = Rig::start();
    let held = claim(&rig.direct);
    assert!(!lock(&rig.server));
    assert_eq!(unlock(&rig.server), None);
    held.unlock().unwrap();

    let rwlock = DistRwLock::new(&rig.direct, NAME);
    let reader = rwlock.read().unwrap();
    assert!(!lock(&rig.server));
    reader.unlock().unwrap();
    assert!(lock(&rig.server));
}

#[test]
fn recipes_holder_keeps_us_out_until_its_last_unlock() {
    let rig = Rig::start();
    assert!(lock(&rig.server) && lock(&rig.server));
    assert_busy!(DistMutex::new(&rig.direct, NAME).try_lock());
    assert_busy!(DistRwLock::new(&rig.direct, NAME).try_read());
    let (first, second) = (waiter(&rig.client()), waiter(&rig.client()));

    assert_eq!(unlock(&rig.server), Some(false));
    assert_busy!(DistMutex::new(&rig.direct, NAME).try_lock());
    assert!(!first.is_finished());
    assert_eq!(unlock(&rig.server), Some(true));
    let first = within(BEAT, || first.join().unwrap());
    assert!(!second.is_finished());
    drop(first);
    second.join().unwrap().unlock().unwrap();
}

#[test]
fn waiter_follows_a_recipes_holder_that_expires() {
    let rig = Rig::start();
    assert!(lock_for(&rig.server, LEASE));
    let held = within(LEASE, || waiter(&rig.direct).join().unwrap());
    assert_eq!(unlock(&rig.server), None);
    held.unlock().unwrap();
}

#[test]
fn contending_with_the_recipe_never_gives_two_holders() {
    const EACH: u32 = 100;
    let rig = Rig::start();
    let total = AtomicU32::new(0);
    let add_slowly = || {
        let seen = total.load(SeqCst);
        thread::sleep(Duration::from_micros(200));
        total.store(seen + 1, SeqCst);
    };
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mutex = DistMutex::new(&rig.client(), NAME);
                for _ in 0..EACH {
                    let guard = mutex.lock().unwrap();
                    add_slowly();
                    guard.unlock().unwrap();
                    // The recipe does not queue, so it needs the lock to be free at times.
                    thread::sleep(Duration::from_millis(3));
                }
            });
        }
        for _ in 0..EACH {
            wait_until("the recipe's turn", || lock(&rig.server));
            add_slowly();
            assert_eq!(unlock(&rig.server), Some(true));
        }
    });
    assert_eq!(total.into_inner(), 3 * EACH);
}

#[test]
fn foreign_holder_is_shown_and_can_be_forced_out() {
    let rig = Rig::start();
    assert!(lock(&rig.server));
    let next = waiter(&rig.client());
    let status = rig.direct.status(NAME).unwrap();
    assert_eq!(
        (status.kind, status.holders.len(), status.waiters.len()),
        (Some(Kind::Mutex), 1, 1)
    );
    let holder = &status.holders[0];
    assert!(holder.is_foreign() && holder.held_for.is_none());
    assert!((AGES / 2..=AGES).contains(&holder.expires_in.unwrap()));
    assert_eq!(rig.direct.list("").unwrap()[0].holders[0].token, holder.token);

    assert_eq!(rig.direct.force_unlock(NAME, 2 * holder.token), Ok(false));
    assert_eq!(count(&rig.server), Some(1));
    assert_eq!(rig.direct.force_unlock(NAME, holder.token), Ok(true));
    let next = next.join().unwrap();
    assert_eq!(rig.direct.force_unlock(NAME, holder.token), Ok(false));
    assert_eq!(unlock(&rig.server), None);
    next.unlock().unwrap();
}

#[test]
fn holder_that_was_replaced_by_the_recipe_leaves_it_alone() {
    let rig = Rig::start();
    let held = claim(&rig.renewing_client());
    rig.server.run(&["DEL", NAME]);
    assert!(lock(&rig.server));
    assert_eq!(held.watch_lease().sleep(LEASE), Err(Error::LeaseLost));
    drop(held);
    assert!(expiry(&rig.server) > AGES / 2);
    assert_eq!(unlock(&rig.server), Some(true));
}
