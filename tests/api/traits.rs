//! The traits that programs may rely on. If one is lost, this file does not compile.

use std::cell::Cell;
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};

use distmutex::*;

const fn goes_anywhere<T: Send + Sync + Debug + UnwindSafe + RefUnwindSafe + 'static>() {}
const fn is_lent_anywhere<T: Sync + Debug + UnwindSafe + RefUnwindSafe>() {}
const fn is_sent<T: Send + 'static>() {}
const fn is_cloned<T: Clone>() {}

const _: () = {
    goes_anywhere::<(Client, ClientBuilder, Lease, LeaseWatch, Stats, Status)>();
    goes_anywhere::<(Error, TryLockError)>();
    goes_anywhere::<(DistMutex, DistRwLock<String>, DistSemaphore, Claim<String>, Permit)>();
    is_lent_anywhere::<(DistMutexGuard<u32>, DistRwLockReadGuard<u32>, DistRwLockWriteGuard<u32>)>(
    );
    is_cloned::<(Client, ClientBuilder, Lease, LeaseWatch, Error, TryLockError)>();

    // As in std, a mutex makes data that is only `Send` shareable.
    goes_anywhere::<DistMutex<Cell<u32>>>();
    is_sent::<(DistRwLock<Cell<u32>>, Claim<Cell<u32>>)>();
};
