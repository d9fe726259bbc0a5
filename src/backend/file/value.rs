//! Shared values: one file each, which its lock's holder replaces atomically.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

use super::disk::{self, At};
use super::record::take;
use super::{Directory, Key};
use crate::backend::Stored;
use crate::clock::Moment;
use crate::error::{Error, Result};

const MAGIC: [u8; 8] = *b"dmvalue1";

/// The magic, the version and the value's length.
const HEADER: usize = 24;

impl Directory {
    pub(super) fn load(&self, key: &Key, deadline: Moment) -> Result<Stored> {
        let path = &self.values.join(&key.0);
        let Some((version, mut file)) = open_value(path)? else {
            return Ok(Stored { version: self.counter.last_removal(deadline)?, bytes: None });
        };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).at(path)?;
        Ok(Stored { version, bytes: Some(Arc::new(bytes)) })
    }

    /// The syncs take place outside the queue's lock, where they keep nobody waiting.
    pub(super) fn store(
        &self,
        key: &Key,
        ticket: Uuid,
        value: &Stored,
        deadline: Moment,
    ) -> Result<()> {
        let path = &self.values.join(&key.0);
        match &value.bytes {
            None => self.as_holder(key, ticket, deadline, || {
                // First, so that whoever finds the file gone also finds the reason.
                self.counter.note_removal(value.version, deadline)?;
                disk::remove(path)
            })?,
            // An earlier try has done all but the last sync.
            Some(_) if stored_version(path)? == value.version => {}
            Some(bytes) => {
                let draft = &self.draft_path(key, ticket);
                let replace = || {
                    self.check_is_newer(path, value.version, deadline)?;
                    fs::rename(draft, path).at(path)
                };
                self.write_draft(draft, value.version, bytes)
                    .and_then(|()| self.as_holder(key, ticket, deadline, replace))
                    .inspect_err(|_| _ = disk::remove(draft))?;
            }
        }
        sync_folder(&self.values).map_err(in_doubt)
    }

    /// Where `ticket` writes a value before it takes the stored one's place.
    pub(super) fn draft_path(&self, key: &Key, ticket: Uuid) -> PathBuf {
        self.values.join(format!("{}.{}", key.0, ticket.simple()))
    }

    fn write_draft(&self, draft: &Path, version: u64, bytes: &[u8]) -> Result<()> {
        let is_first = !self.values.exists();
        let mut file = disk::create(draft)?;
        if is_first {
            sync_folder(&self.root)?;
        }
        let header = [MAGIC, version.to_le_bytes(), (bytes.len() as u64).to_le_bytes()];
        (file.write_all(header.as_flattened()))
            .and_then(|()| file.write_all(bytes))
            .and_then(|()| file.sync_data())
            .at(draft)
    }

    /// Nobody else can be admitted between the check and the end of `change`.
    fn as_holder(
        &self,
        key: &Key,
        ticket: Uuid,
        deadline: Moment,
        change: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let changed =
            self.with_queue_if_any(key, deadline, |queue| match queue.records().first() {
                Some(first) if first.ticket == ticket => change(),
                _ => Err(Error::LeaseLost),
            });
        changed?.ok_or(Error::LeaseLost)
    }

    fn check_is_newer(&self, path: &Path, version: u64, deadline: Moment) -> Result<()> {
        let stored = stored_version(path)?;
        if stored <= version {
            return Ok(());
        }
        self.counter.draw(stored, deadline)?;
        Err(Error::Backend(format!(
            "{path:?} was stored under a later token than this lock's, so the counter was lost \
             and the clock is behind; the counter is mended, so lock again"
        )))
    }
}

/// For a failure after a value was replaced.
pub(super) fn in_doubt(error: Error) -> Error {
    Error::StoreUnknown(error.to_string())
}

fn sync_folder(path: &Path) -> Result<()> {
    File::open(path).if_found_at(path)?.map_or(Ok(()), |folder| folder.sync_all().at(path))
}

fn stored_version(path: &Path) -> Result<u64> {
    Ok(open_value(path)?.map_or(0, |(version, _)| version))
}

/// The version, and the file at the start of the value.
fn open_value(path: &Path) -> Result<Option<(u64, File)>> {
    let Some(file) = disk::reading().open(path).if_found_at(path)? else { return Ok(None) };
    let mut header = Vec::with_capacity(HEADER);
    (&file).take(HEADER as u64).read_to_end(&mut header).at(path)?;
    let version = decode_header(&header, file.metadata().at(path)?.len()).ok_or_else(|| {
        Error::Decode(format!("{path:?} is damaged, or from another version of distmutex"))
    })?;
    Ok(Some((version, file)))
}

fn decode_header(header: &[u8], file_size: u64) -> Option<u64> {
    let mut rest = header.strip_prefix(&MAGIC)?;
    let version = u64::try_from(i64::from_le_bytes(take(&mut rest)?)).ok()?;
    let length = u64::from_le_bytes(take(&mut rest)?);
    (file_size.checked_sub(HEADER as u64) == Some(length)).then_some(version)
}
