//! Local data and poisoning, as in `std::sync::Mutex`.

use std::sync::Arc;
use std::{mem, thread};

use distmutex::{Error, Lease, TryLockError};
use support::PATIENCE;

use crate::frame::{Lock, Site, elsewhere, panic_under, waiting};

fn threads_count_without_loss(site: &Site) {
    let counter = site.local(&site.client(), 0);
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| (0..50).for_each(|_| *counter.lock().unwrap() += 1));
        }
    });
    assert_eq!(counter.into_inner(), Ok(300));
}

fn local_data_stays_with_its_handle(site: &Site) {
    let client = site.client();
    let (first, second) = (site.local(&client, 1), site.local(&client, "two"));
    let mut outer = first.lock().unwrap();
    *outer += 1;
    assert_eq!(*second.lock().unwrap(), "two");
    outer.discard();
    assert_eq!(*first.lock().unwrap(), 2);
    assert_eq!(*site.local(&site.client(), 9).lock().unwrap(), 9);
    assert_eq!(client.peek::<i32>(&site.name), Ok(None));
    assert_matches!(first.remove(), Err(Error::ValueAccess(_)));
}

fn get_mut_and_into_inner_need_no_lock(site: &Site) {
    let holder = site.contender();
    let _guard = holder.lock().unwrap();
    let mut lock = site.local(&site.client(), 10);
    *lock.get_mut().unwrap() += 10;
    assert_eq!(lock.into_inner(), Ok(20));
}

fn data_is_dropped_once(site: &Site) {
    let (client, data) = (site.client(), Arc::new(()));
    let lock = site.local(&client, data.clone());
    drop(lock.lock().unwrap());
    let taken = lock.into_inner().unwrap();
    assert_eq!(Arc::strong_count(&data), 2);
    let lock = site.local(&client, taken);
    drop(lock.lock().unwrap());
    drop(lock);
    assert_eq!(Arc::strong_count(&data), 1);
}

fn leaked_guard_keeps_its_data_from_get_mut(site: &Site) {
    let mut lock = site.local(&site.client_with(Lease::fixed(PATIENCE)), 0);
    mem::forget(lock.lock().unwrap());
    assert_matches!(lock.get_mut(), Err(Error::ValueAccess(_)));
    assert_matches!(lock.into_inner(), Err(Error::ValueAccess(_)));
}

fn lock_may_hold_another_lock(site: &Site) {
    let client = site.client();
    let outer = site.local(&client, site.primitive.local(&client, "inner", 1));
    assert_eq!(elsewhere(|| *outer.lock().unwrap().lock().unwrap()), 1);
}

fn debug_never_blocks(site: &Site) {
    let lock = site.local(&site.client(), "contents");
    let guard = lock.lock().unwrap();
    assert!(elsewhere(|| format!("{lock:?}")).contains(&site.name));
    assert!(format!("{:?}", site.contender()).contains(&site.name));
    assert!(format!("{guard:?}").contains("contents"));
}

fn panic_unlocks_and_poisons_only_its_handle(site: &Site) {
    let client = site.client();
    let mut lock = site.local(&client, 1);
    let mut guard = lock.lock().unwrap();
    *guard = 2;
    panic_under(guard);

    assert!(lock.is_poisoned());
    assert_matches!(lock.lock(), Err(Error::Poisoned));
    assert_matches!(lock.try_lock(), Err(TryLockError::Error(Error::Poisoned)));
    assert_eq!(lock.get_mut(), Err(Error::Poisoned));
    assert!(site.is_free());
    assert_matches!(site.local(&client, 1).try_lock(), Ok(_));

    lock.clear_poison();
    assert!(!lock.is_poisoned());
    assert_eq!(*lock.lock().unwrap(), 2);
    panic_under(lock.lock().unwrap());
    assert_eq!(lock.into_inner(), Err(Error::Poisoned));
}

fn waiter_sees_the_poison(site: &Site) {
    let lock = Arc::new(site.local(&site.client(), 0));
    let guard = lock.lock().unwrap();
    let same_handle = lock.clone();
    let waiter = waiting(move || same_handle.lock().map(drop));
    panic_under(guard);
    assert_eq!(waiter.join().unwrap(), Err(Error::Poisoned));
    assert!(site.is_free());
}

fn panic_under_a_nested_guard_poisons_and_keeps_the_outer_hold(site: &Site) {
    let lock = site.local(&site.client(), 0);
    let outer = lock.lock().unwrap();
    panic_under(lock.lock().unwrap());
    assert!(lock.is_poisoned() && !site.is_free());
    assert_eq!(outer.unlock(), Ok(()));
    assert!(site.is_free());
}

fn guard_taken_during_unwinding_does_not_poison(site: &Site) {
    struct CountOnDrop<'a>(&'a Lock<u32>);
    impl Drop for CountOnDrop<'_> {
        fn drop(&mut self) {
            *self.0.lock().unwrap() += 1;
        }
    }
    let lock = site.local(&site.client(), 1);
    panic_under(CountOnDrop(&lock));
    assert_eq!(*lock.lock().unwrap(), 2);
}

guard_cases!(
    key [threads_count_without_loss],
    others [
        local_data_stays_with_its_handle,
        get_mut_and_into_inner_need_no_lock,
        data_is_dropped_once,
        leaked_guard_keeps_its_data_from_get_mut,
        lock_may_hold_another_lock,
        debug_never_blocks,
        panic_unlocks_and_poisons_only_its_handle,
        waiter_sees_the_poison,
        panic_under_a_nested_guard_poisons_and_keeps_the_outer_hold,
        guard_taken_during_unwinding_does_not_poison,
    ],
);
