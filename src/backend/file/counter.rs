//! The directory's one counter, from which all fencing tokens come.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use super::disk::{self, At, KernelLock};
use crate::backend::HANDOVER_BITS;
use crate::clock::Moment;
use crate::error::{Error, Result};
use crate::sync::Mutex;

const MAGIC: [u8; 8] = *b"dmcount1";

pub(super) struct Counter {
    path: PathBuf,
    /// The kernel's lock does not keep apart threads that share a descriptor.
    file: Mutex<File>,
}

#[derive(Clone, Copy, PartialEq)]
struct Marks {
    /// No token so far is above it.
    token: u64,
    /// The version of the last removal of any value.
    removal: u64,
}

pub(super) fn wall_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as u64)
}

impl Counter {
    pub fn open(path: PathBuf) -> Result<Self> {
        Ok(Self { file: Mutex::new(disk::create(&path)?), path })
    }

    /// A token above `floor` and all earlier ones. The file covers a clock that goes back, and the
    /// clock a file that is lost.
    pub fn draw(&self, floor: u64, deadline: Moment) -> Result<u64> {
        let marks = self.update(deadline, |marks| {
            let next = (marks.token.max(floor) >> HANDOVER_BITS) + 1;
            marks.token = next.max(wall_micros()).saturating_mul(1 << HANDOVER_BITS);
        })?;
        i64::try_from(marks.token).map(|_| marks.token).map_err(|_| self.damaged())
    }

    pub fn last_removal(&self, deadline: Moment) -> Result<u64> {
        self.update(deadline, |_| {}).map(|marks| marks.removal)
    }

    pub fn note_removal(&self, version: u64, deadline: Moment) -> Result<()> {
        self.update(deadline, |marks| marks.removal = marks.removal.max(version)).map(drop)
    }

    fn update(&self, deadline: Moment, change: impl FnOnce(&mut Marks)) -> Result<Marks> {
        let path = &self.path;
        let mut file =
            self.file.try_lock_for(deadline.remaining()).ok_or_else(|| disk::stuck(path))?;
        loop {
            if let Some(lock) = KernelLock::take(&*file, path, deadline)? {
                return self.rewrite(lock.file, change);
            }
            *file = disk::create(path)?;
        }
    }

    fn rewrite(&self, file: &File, change: impl FnOnce(&mut Marks)) -> Result<Marks> {
        let mut words = [[0; 8]; 3];
        file.read_at(words.as_flattened_mut(), 0).at(&self.path)?;
        let [magic, token, removal] = words;
        if magic != MAGIC && words != [[0; 8]; 3] {
            return Err(self.damaged());
        }
        let old = Marks { token: u64::from_le_bytes(token), removal: u64::from_le_bytes(removal) };
        let mut new = old;
        change(&mut new);
        if new != old {
            let words = [MAGIC, new.token.to_le_bytes(), new.removal.to_le_bytes()];
            file.write_all_at(words.as_flattened(), 0).at(&self.path)?;
        }
        Ok(new)
    }

    fn damaged(&self) -> Error {
        Error::Backend(format!("{:?} is not a token counter; move it away", self.path))
    }
}
