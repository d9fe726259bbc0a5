// With a shorter `T`, a guard could store a reference that the next holder finds dangling.

use distmutex::*;

type Long = &'static str;

fn guard<'a>(guard: DistMutexGuard<'a, Long>) -> DistMutexGuard<'a, &'a str> {
    guard //~ lifetime may not live long enough
}

fn write_guard<'a>(guard: DistRwLockWriteGuard<'a, Long>) -> DistRwLockWriteGuard<'a, &'a str> {
    guard //~ lifetime may not live long enough
}

fn claim<'a>(claim: Claim<Long>) -> Claim<&'a str> {
    claim //~ lifetime may not live long enough
}

fn mutex<'a>(lock: &'a DistMutex<Long>) -> &'a DistMutex<&'a str> {
    lock //~ lifetime may not live long enough
}

fn rwlock<'a>(lock: &'a DistRwLock<Long>) -> &'a DistRwLock<&'a str> {
    lock //~ lifetime may not live long enough
}

fn lengthened<'a>(guard: DistMutexGuard<'a, &'a str>) -> DistMutexGuard<'a, Long> {
    guard //~ lifetime may not live long enough
}
