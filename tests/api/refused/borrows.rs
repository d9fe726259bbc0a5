use std::cell::Cell;
use std::thread;

use distmutex::*;

fn reference_is_kept_across_lend(mut guard: DistMutexGuard<u32>) -> u32 {
    let kept = &*guard;
    guard.lend(|| ()); //~ E0502
    *kept
}

fn mutable_reference_is_used_inside_lend(mut guard: DistRwLockWriteGuard<u32>) {
    let kept = &mut *guard;
    guard.lend(|| *kept += 1); //~ E0499
}

fn readers_reference_is_kept_across_lend(mut guard: DistRwLockReadGuard<u32>) -> u32 {
    let kept = &*guard;
    guard.lend(|| ()); //~ E0502
    *kept
}

fn reference_is_kept_past_unlock(claim: Claim<u32>) -> u32 {
    let kept = &*claim;
    claim.unlock(); //~ E0505
    *kept
}

fn reader_writes(mut guard: DistRwLockReadGuard<u32>) {
    *guard += 1; //~ E0594
}

// The other thread could read the cell beside this guard.
fn lock_is_sent_away_from_its_reader(lock: DistRwLock<Cell<u32>>) {
    let guard = lock.read().unwrap();
    thread::spawn(move || drop(lock)); //~ E0505
}

// A claim may outlive its handle, and then drops the data.
fn claim_outlives_what_its_data_borrows(client: &Client) {
    let claim;
    let text = String::new();
    claim = DistMutex::local(client, "name", &text).claim(); //~ E0597
}
