//! A name's holders and waiters, read and changed under the kernel's lock on their file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use uuid::Uuid;

use super::counter::wall_micros;
use super::disk::{self, At, KernelLock};
use super::record::{self, BLOCK, Contents, Record};
use super::{Directory, Key};
use crate::backend::role::holders_in;
use crate::backend::{Role, label};
use crate::clock::Moment;
use crate::error::{Error, Result};
use crate::status::{Holder, Status, Waiter};

pub(super) struct Queue<'a> {
    directory: &'a Directory,
    key: &'a Key,
    path: &'a Path,
    lock: KernelLock<File>,
    contents: Contents,
    /// The clients and tickets to ring once the file is unlocked.
    admitted: Vec<(Uuid, Uuid)>,
}

impl Directory {
    /// Calls `work` on the queue, which is made if it is missing.
    pub(super) fn with_queue<T>(
        &self,
        key: &Key,
        deadline: Moment,
        work: impl FnOnce(&mut Queue<'_>) -> Result<T>,
    ) -> Result<T> {
        let done = self.visit(key, |path| disk::create(path).map(Some), deadline, work)?;
        Ok(done.expect("a file that was created is found"))
    }

    /// Calls `work` on the queue, if there is one.
    pub(super) fn with_queue_if_any<T>(
        &self,
        key: &Key,
        deadline: Moment,
        work: impl FnOnce(&mut Queue<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.visit(key, disk::open, deadline, work)
    }

    fn visit<T>(
        &self,
        key: &Key,
        open: impl Fn(&Path) -> Result<Option<File>>,
        deadline: Moment,
        work: impl FnOnce(&mut Queue<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let path = &self.locks.join(&key.0);
        let lock = loop {
            let Some(file) = open(path)? else { return Ok(None) };
            if let Some(lock) = KernelLock::take(file, path, deadline)? {
                break lock;
            }
        };
        let mut bytes = vec![0; lock.size as usize];
        lock.file.read_exact_at(&mut bytes, 0).at(path)?;
        let contents = record::decode(&bytes).ok_or_else(|| {
            Error::Backend(format!(
                "{path:?} is damaged, or from another version of distmutex; delete it once \
                 nobody holds its lock"
            ))
        })?;

        let mut queue = Queue { directory: self, key, path, lock, contents, admitted: Vec::new() };
        let outcome = work(&mut queue);
        // Under the lock, so that whoever has the file open finds it gone, and opens it again.
        let removed = if queue.records().is_empty() { disk::remove(path) } else { Ok(()) };
        drop(queue.lock);
        queue.admitted.into_iter().for_each(|(client, ticket)| self.clients.ring(client, ticket));
        outcome.and_then(|done| removed.map(|()| Some(done)))
    }
}

impl Queue<'_> {
    pub fn records(&self) -> &[Record] {
        &self.contents.records
    }

    pub fn position(&self, ticket: Uuid) -> Option<usize> {
        self.records().iter().position(|record| record.ticket == ticket)
    }

    /// How many would hold the lock if a contender of `role` arrived now.
    pub fn holders_with(&self, role: Role) -> usize {
        holders_in(self.records().iter().map(|record| record.role).chain([role]))
    }

    /// Adds `record` at the back, in a block that is chosen here.
    pub fn push(&mut self, name: &str, mut record: Record) -> Result<()> {
        let contents = &mut self.contents;
        let mut bytes = match contents.name {
            Some(_) => Vec::new(),
            None => record::encode_header(name),
        };
        let start = contents.free_blocks.pop().unwrap_or(contents.blocks);
        record.block = start + bytes.len() / BLOCK;
        bytes.extend(record.encode());
        self.write(start, &bytes)?;
        self.contents.name.get_or_insert_with(|| name.to_owned());
        self.contents.blocks = self.contents.blocks.max(record.block + 1);
        self.contents.records.push(record);
        Ok(())
    }

    pub fn relabel(&mut self, index: usize, label: String) -> Result<()> {
        if self.records()[index].label == label {
            return Ok(());
        }
        self.contents.records[index].label = label;
        self.rewrite(index)
    }

    pub fn erase(&mut self, index: usize) -> Result<()> {
        let block = self.records()[index].block;
        self.write(block, &[0; BLOCK])?;
        self.contents.records.remove(index);
        self.contents.free_blocks.push(block);
        Ok(())
    }

    /// Takes `ticket` out and serves the rest. Returns whether it was there.
    pub fn leave(&mut self, ticket: Uuid) -> Result<bool> {
        let Some(index) = self.position(ticket) else { return Ok(false) };
        if self.records().len() == 1 {
            // The file is about to be removed, which saves the write.
            self.contents.records.clear();
        } else {
            self.erase(index)?;
            // The ticket is out whatever happens here, and each waiter's poll serves the queue too.
            let _ = self.serve(ticket);
        }
        Ok(true)
    }

    /// Admits those whose turn has come, and has all but `caller` rung.
    ///
    /// It probes only the clients whose death could change who holds, so that neither a long queue
    /// nor many readers cost system calls.
    pub fn serve(&mut self, caller: Uuid) -> Result<()> {
        let mut index = 0;
        while let Some(&Record { ticket, client, role, admitted_at, .. }) =
            self.records().get(index)
        {
            let is_crowded = self.records().len() >= role.capacity() as usize;
            let matters = index == 0 || admitted_at.is_none() || is_crowded;
            if matters && ticket != caller && self.erase_if_dead(index)? {
                continue;
            }
            if !role.fits(self.records()[0].role, index as u32) {
                break;
            }
            if admitted_at.is_none() {
                self.contents.records[index].admitted_at = Some(wall_micros());
                self.rewrite(index)?;
                self.admitted.extend((ticket != caller).then_some((client, ticket)));
            }
            index += 1;
        }
        Ok(())
    }

    /// Fails if a live contender uses the name as another kind of lock.
    pub fn check_kind(&mut self, role: Role, name: &str) -> Result<()> {
        for index in (0..self.records().len()).rev() {
            let agreed = role.check_kind(self.records()[index].role, name);
            if agreed.is_err() && !self.erase_if_dead(index)? {
                return agreed;
            }
        }
        Ok(())
    }

    /// The status under the name with its prefix, or `None` if no live contender is left.
    pub fn status(&mut self) -> Result<Option<Status>> {
        for index in (0..self.records().len()).rev() {
            self.erase_if_dead(index)?;
        }
        self.serve(Uuid::nil())?;
        let (Some(name), Some(first)) = (&self.contents.name, self.records().first()) else {
            return Ok(None);
        };
        let kind = Some(first.role.kind());
        let (mut holders, mut waiters) = (Vec::new(), Vec::new());
        for &Record { token, admitted_at, role, ref label, .. } in self.records() {
            let (who, shared) = (label::parse(label), role.is_shared());
            match admitted_at.map(|time| Duration::from_micros(wall_micros().saturating_sub(time)))
            {
                None => waiters.push(Waiter { who, shared }),
                held_for => holders.push(Holder { who, shared, token, held_for, expires_in: None }),
            }
        }
        Ok(Some(Status { name: name.clone(), kind, holders, waiters }))
    }

    fn erase_if_dead(&mut self, index: usize) -> Result<bool> {
        let Record { client, ticket, .. } = self.records()[index];
        if self.directory.clients.is_alive(client)? {
            return Ok(false);
        }
        // It may have died in the middle of a store.
        let _ = disk::remove(&self.directory.draft_path(self.key, ticket));
        self.erase(index).map(|()| true)
    }

    fn rewrite(&self, index: usize) -> Result<()> {
        let record = &self.records()[index];
        self.write(record.block, &record.encode())
    }

    fn write(&self, block: usize, bytes: &[u8]) -> Result<()> {
        self.lock.file.write_all_at(bytes, (block * BLOCK) as u64).at(self.path)
    }
}
