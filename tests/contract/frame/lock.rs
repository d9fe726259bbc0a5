//! The three ways to hold a name alone, behind the mutex's method names.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use distmutex::{
    Client, DistMutex, DistMutexGuard, DistRwLock, DistRwLockWriteGuard, DistSemaphore, Error,
    LeaseWatch, Permit, TryLockError,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const NO_DATA: &str = "a semaphore has no data";

#[derive(Clone, Copy, PartialEq)]
pub enum Primitive {
    Mutex,
    Write,
    OnePermit,
}

impl Primitive {
    pub const ALL: [Self; 3] = [Self::Mutex, Self::Write, Self::OnePermit];

    pub fn bare(self, client: &Client, name: &str) -> Lock {
        match self {
            Self::Mutex => Lock::Mutex(DistMutex::new(client, name)),
            Self::Write => Lock::Write(DistRwLock::new(client, name)),
            Self::OnePermit => Lock::Permit(DistSemaphore::new(client, name, 1)),
        }
    }

    pub fn local<T>(self, client: &Client, name: &str, value: T) -> Lock<T> {
        match self {
            Self::Mutex => Lock::Mutex(DistMutex::local(client, name, value)),
            Self::Write => Lock::Write(DistRwLock::local(client, name, value)),
            Self::OnePermit => panic!("{NO_DATA}"),
        }
    }

    pub fn shared<T>(self, client: &Client, name: &str, initial: T) -> Lock<T>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        match self {
            Self::Mutex => Lock::Mutex(DistMutex::shared(client, name, initial)),
            Self::Write => Lock::Write(DistRwLock::shared(client, name, initial)),
            Self::OnePermit => panic!("{NO_DATA}"),
        }
    }
}

#[derive(Debug)]
pub enum Lock<T = ()> {
    Mutex(DistMutex<T>),
    Write(DistRwLock<T>),
    Permit(DistSemaphore),
}

#[derive(Debug)]
#[must_use]
pub enum Guard<'a, T = ()> {
    Mutex(DistMutexGuard<'a, T>),
    Write(DistRwLockWriteGuard<'a, T>),
    Permit(Permit),
}

macro_rules! on_any {
    ($self:ident, $inner:ident => $call:expr) => {
        match $self {
            Self::Mutex($inner) => $call,
            Self::Write($inner) => $call,
            Self::Permit($inner) => $call,
        }
    };
}

macro_rules! on_data {
    ($self:ident, $inner:ident => $call:expr) => {
        match $self {
            Self::Mutex($inner) => $call,
            Self::Write($inner) => $call,
            Self::Permit(_) => panic!("{NO_DATA}"),
        }
    };
}

impl<T> Lock<T> {
    pub fn lock(&self) -> Result<Guard<'_, T>, Error> {
        match self {
            Self::Mutex(lock) => lock.lock().map(Guard::Mutex),
            Self::Write(lock) => lock.write().map(Guard::Write),
            Self::Permit(lock) => lock.acquire().map(Guard::Permit),
        }
    }

    pub fn try_lock(&self) -> Result<Guard<'_, T>, TryLockError> {
        match self {
            Self::Mutex(lock) => lock.try_lock().map(Guard::Mutex),
            Self::Write(lock) => lock.try_write().map(Guard::Write),
            Self::Permit(lock) => lock.try_acquire().map(Guard::Permit),
        }
    }

    pub fn lock_timeout(&self, timeout: Duration) -> Result<Guard<'_, T>, TryLockError> {
        match self {
            Self::Mutex(lock) => lock.lock_timeout(timeout).map(Guard::Mutex),
            Self::Write(lock) => lock.write_timeout(timeout).map(Guard::Write),
            Self::Permit(lock) => lock.acquire_timeout(timeout).map(Guard::Permit),
        }
    }

    pub fn is_poisoned(&self) -> bool {
        on_data!(self, lock => lock.is_poisoned())
    }

    pub fn clear_poison(&self) {
        on_data!(self, lock => lock.clear_poison());
    }

    pub fn get_mut(&mut self) -> Result<&mut T, Error> {
        on_data!(self, lock => lock.get_mut())
    }

    pub fn into_inner(self) -> Result<T, Error> {
        on_data!(self, lock => lock.into_inner())
    }

    pub fn remove(&self) -> Result<(), Error> {
        on_data!(self, lock => lock.remove())
    }
}

impl<T> Guard<'_, T> {
    pub fn lock_name(&self) -> &str {
        on_any!(self, guard => guard.lock_name())
    }

    pub fn fencing_token(&self) -> u64 {
        on_any!(self, guard => guard.fencing_token())
    }

    pub fn check_lease(&self) -> Result<(), Error> {
        on_any!(self, guard => guard.check_lease())
    }

    pub fn watch_lease(&self) -> LeaseWatch {
        on_any!(self, guard => guard.watch_lease())
    }

    pub fn unlock(self) -> Result<(), Error> {
        on_any!(self, guard => guard.unlock())
    }

    pub fn lend<R>(&mut self, call: impl FnOnce() -> R) -> R {
        on_data!(self, guard => guard.lend(call))
    }

    pub fn discard(self) {
        on_data!(self, guard => guard.discard());
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[track_caller]
    fn deref(&self) -> &T {
        on_data!(self, guard => guard)
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[track_caller]
    fn deref_mut(&mut self) -> &mut T {
        on_data!(self, guard => guard)
    }
}
