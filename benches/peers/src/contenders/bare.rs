//! Locks with no library around them.

use std::fs::File;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use redis::{Commands, Connection, ExistenceCheck, Script, SetExpiry, SetOptions};
use uuid::Uuid;

use super::{Contender, Section};
use crate::protocol::Job;
use crate::stock::redis_client;

const LEASE_MILLIS: u64 = 30_000;

/// The classic reentrant lock: a hash of hold counts, two scripts, and a sleep between attempts.
pub struct Recipe {
    connection: Connection,
    owner: String,
    retry: Duration,
    lock: Script,
    unlock: Script,
}

impl Recipe {
    pub fn new(url: &str, retry: Option<Duration>) -> Result<Self> {
        Ok(Self {
            connection: redis_client(url)?.get_connection()?,
            owner: format!("{}:1", Uuid::new_v4()),
            retry: retry.unwrap_or(Duration::from_millis(50)),
            lock: Script::new(include_str!("lua/recipe_lock.lua")),
            unlock: Script::new(include_str!("lua/recipe_unlock.lua")),
        })
    }

    pub fn try_lock(&mut self, name: &str) -> Result<bool> {
        let mut call = self.lock.key(name);
        call.arg(&self.owner).arg(LEASE_MILLIS);
        Ok(call.invoke(&mut self.connection)?)
    }

    pub fn unlock(&mut self, name: &str) -> Result<()> {
        let mut call = self.unlock.key(name);
        let freed: Option<bool> = call.arg(&self.owner).invoke(&mut self.connection)?;
        freed.map(drop).context("the recipe lost its lock")
    }
}

impl Contender for Recipe {
    type Handle = String;

    async fn connect(job: &Job) -> Result<Self> {
        Self::new(&job.url, job.retry)
    }

    fn fork(&self, job: &Job) -> Result<Self> {
        Self::new(&job.url, job.retry)
    }

    fn handle(&self, name: &str) -> Result<String> {
        Ok(name.to_owned())
    }

    async fn hold(&mut self, name: &mut String, _: bool, section: impl Section) -> Result<()> {
        while !self.try_lock(name)? {
            thread::sleep(self.retry);
        }
        section(None).await?;
        self.unlock(name)
    }
}

/// The least that a lock on Redis can cost. It cannot wait, so it runs only on free locks.
pub struct Floor {
    connection: Connection,
    owner: String,
    unlock: Script,
}

impl Floor {
    fn new(job: &Job) -> Result<Self> {
        Ok(Self {
            connection: redis_client(&job.url)?.get_connection()?,
            owner: Uuid::new_v4().to_string(),
            unlock: Script::new(include_str!("lua/compare_and_delete.lua")),
        })
    }
}

impl Contender for Floor {
    type Handle = String;

    async fn connect(job: &Job) -> Result<Self> {
        Self::new(job)
    }

    fn fork(&self, job: &Job) -> Result<Self> {
        Self::new(job)
    }

    fn handle(&self, name: &str) -> Result<String> {
        Ok(name.to_owned())
    }

    async fn hold(&mut self, name: &mut String, _: bool, section: impl Section) -> Result<()> {
        let options = SetOptions::default()
            .conditional_set(ExistenceCheck::NX)
            .with_expiration(SetExpiry::PX(LEASE_MILLIS));
        let locked: bool = self.connection.set_options(&*name, &self.owner, options)?;
        ensure!(locked, "{name} is not free");
        section(None).await?;
        let mut call = self.unlock.key(&*name);
        let freed: bool = call.arg(&self.owner).invoke(&mut self.connection)?;
        ensure!(freed, "{name} was lost");
        Ok(())
    }
}

/// `File::lock` on a file that stays open.
pub struct FileLock(PathBuf);

impl Contender for FileLock {
    type Handle = File;

    async fn connect(job: &Job) -> Result<Self> {
        let folder = job.url.strip_prefix("file://").context("not a file URL")?;
        Ok(Self(folder.into()))
    }

    fn fork(&self, _: &Job) -> Result<Self> {
        Ok(Self(self.0.clone()))
    }

    fn handle(&self, name: &str) -> Result<File> {
        Ok(File::create(self.0.join(name))?)
    }

    async fn hold(&mut self, file: &mut File, _: bool, section: impl Section) -> Result<()> {
        file.lock()?;
        section(None).await?;
        Ok(file.unlock()?)
    }
}
