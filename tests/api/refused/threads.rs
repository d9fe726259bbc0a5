use std::cell::Cell;
use std::rc::Rc;
use std::thread;

use distmutex::*;

fn send(_: impl Send) {}
fn share(_: impl Sync) {}

// The thread that locked could re-enter beside it.
fn guard_is_sent(guard: DistMutexGuard<'static, u32>) {
    thread::spawn(move || drop(guard)); //~ cannot be sent between threads safely
}

fn rwlock_guard_is_sent(read: DistRwLockReadGuard<u32>, write: DistRwLockWriteGuard<u32>) {
    send(read); //~ cannot be sent between threads safely
    send(write); //~ cannot be sent between threads safely
}

fn guard_of_a_cell_is_shared(
    guard: DistMutexGuard<Cell<u32>>,
    read: DistRwLockReadGuard<Cell<u32>>,
    write: DistRwLockWriteGuard<Cell<u32>>,
    claim: Claim<Cell<u32>>,
) {
    share(guard); //~ `Cell<u32>` cannot be shared between threads safely
    share(read); //~ `Cell<u32>` cannot be shared between threads safely
    share(write); //~ `Cell<u32>` cannot be shared between threads safely
    share(claim); //~ `Cell<u32>` cannot be shared between threads safely
}

// Two readers would have the cell at once.
fn rwlock_of_a_cell_is_shared(lock: DistRwLock<Cell<u32>>) {
    share(lock); //~ `Cell<u32>` cannot be shared between threads safely
}

fn rc_leaves_its_thread(
    [sent, shared]: [DistMutex<Rc<u32>>; 2],
    rwlock: DistRwLock<Rc<u32>>,
    claim: Claim<Rc<u32>>,
) {
    send(sent); //~ `Rc<u32>` cannot be sent between threads safely
    share(shared); //~ `Rc<u32>` cannot be sent between threads safely
    send(rwlock); //~ `Rc<u32>` cannot be sent between threads safely
    send(claim); //~ `Rc<u32>` cannot be sent between threads safely
}

// Every clone would unlock.
fn holder_is_cloned(guard: DistMutexGuard<u32>, claim: Claim<u32>, permit: Permit) {
    Clone::clone(&guard); //~ Clone` is not satisfied
    Clone::clone(&claim); //~ Clone` is not satisfied
    Clone::clone(&permit); //~ Clone` is not satisfied
}
