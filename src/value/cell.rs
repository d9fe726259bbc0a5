//! `RefCell`'s rules for the data under nested guards. All of the crate's `unsafe` is here.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::sync::Mutex;

/// A value and the count of its borrows.
///
/// Two things keep it sound. The count keeps an exclusive borrow from all others, on any thread.
/// And for a `T` that is not `Sync`, the raw lock keeps all of a cell's [`Loan`]s on one thread:
/// a loan is made only for a guard, and is cleared before that guard gives up its hold.
pub(crate) struct BorrowCell<T> {
    value: UnsafeCell<T>,
    /// `None` for `()`, whose borrows cannot conflict.
    borrows: Option<Mutex<Borrows>>,
}

// SAFETY: `&T` reaches two threads at once only through a shared `Loan` or through readers of a
// `DistRwLock`, and both ask for `T: Sync`. Otherwise access moves between threads, as in a mutex.
unsafe impl<T: Send> Sync for BorrowCell<T> {}

#[derive(Default)]
struct Borrows {
    count: usize,
    is_exclusive: bool,
    /// Where the first of the present borrows was taken.
    first: Option<&'static Location<'static>>,
}

impl<T> BorrowCell<T> {
    pub fn new(value: T) -> Self {
        Self { value: UnsafeCell::new(value), borrows: Some(Mutex::default()) }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl BorrowCell<()> {
    /// A cell that guards of any number of locks may share.
    pub fn unit() -> Self {
        Self { value: UnsafeCell::new(()), borrows: None }
    }
}

const NONE: u8 = 0;
const SHARED: u8 = 1;
const EXCLUSIVE: u8 = 2;

/// One guard's access to a cell. It borrows at its first use, and keeps the borrow until cleared.
pub(crate) struct Loan<T> {
    cell: Arc<BorrowCell<T>>,
    /// Changed only under the cell's lock, since two threads may deref one guard at once.
    borrow: AtomicU8,
    _invariant: PhantomData<*mut T>,
}

// SAFETY: a loan that moves takes its access along. Only a claim can be sent, and it is its hold's
// only guard.
unsafe impl<T: Send> Send for Loan<T> {}
// SAFETY: `&Loan<T>` gives nothing but `&T`.
unsafe impl<T: Sync> Sync for Loan<T> {}

impl<T> Loan<T> {
    /// The caller holds the lock that `cell` belongs to.
    pub fn new(cell: Arc<BorrowCell<T>>) -> Self {
        Self { cell, borrow: AtomicU8::new(NONE), _invariant: PhantomData }
    }

    /// On a conflict, returns where the other borrow was taken.
    #[track_caller]
    pub fn get(&self) -> Result<&T, &'static Location<'static>> {
        if self.borrow.load(Ordering::Acquire) == NONE {
            self.take(SHARED)?;
        }
        // SAFETY: this loan has a borrow, so no other has an exclusive one. It cannot be cleared or
        // lend `&mut T` while the reference lives, since both take `&mut self`.
        Ok(unsafe { &*self.cell.value.get() })
    }

    /// On a conflict, returns where the other borrow was taken.
    #[track_caller]
    pub fn get_mut(&mut self) -> Result<&mut T, &'static Location<'static>> {
        if *self.borrow.get_mut() != EXCLUSIVE {
            self.take(EXCLUSIVE)?;
        }
        // SAFETY: this loan has the only borrow, and `&mut self` outlives the reference. Where
        // borrows are not counted `T` is `()`, which has no bytes to alias.
        Ok(unsafe { &mut *self.cell.value.get() })
    }

    /// Shows the value without keeping a borrow, unless another loan has it exclusively.
    pub fn peek<R>(&self, show: impl FnOnce(Option<&T>) -> R) -> R {
        match self.borrow.load(Ordering::Acquire) {
            NONE => show(Self::new(self.cell.clone()).get().ok()),
            _ => show(self.get().ok()),
        }
    }

    #[track_caller]
    fn take(&self, wanted: u8) -> Result<(), &'static Location<'static>> {
        let Some(borrows) = &self.cell.borrows else { return Ok(()) };
        let mut borrows = borrows.lock();
        let own = self.borrow.load(Ordering::Relaxed);
        if own >= wanted {
            return Ok(());
        }
        let others = borrows.count - usize::from(own != NONE);
        match borrows.first {
            Some(first) if others > 0 && (borrows.is_exclusive || wanted == EXCLUSIVE) => {
                return Err(first);
            }
            _ if others == 0 => borrows.first = Some(Location::caller()),
            _ => {}
        }
        borrows.count = others + 1;
        borrows.is_exclusive = wanted == EXCLUSIVE;
        self.borrow.store(wanted, Ordering::Release);
        Ok(())
    }

    pub fn clear(&mut self) {
        if let Some(borrows) = &self.cell.borrows
            && std::mem::replace(self.borrow.get_mut(), NONE) != NONE
        {
            borrows.lock().count -= 1;
        }
    }
}

impl<T> Drop for Loan<T> {
    fn drop(&mut self) {
        self.clear();
    }
}
