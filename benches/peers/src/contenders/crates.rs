//! The Redis lock crates. Each unlocks by its explicit call, which waits for the server's reply.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use distkit::lock::{LockGuardState, LockOptions};
use redis::aio::ConnectionManager;
use rlock::AcquireOptions;
use rlock::sync_lock::{PoolOptions, RLock};

use super::{Contender, Section};
use crate::protocol::{Job, Library};
use crate::stock::{multiplexed, redis_client};

#[derive(Clone)]
pub struct Rlock {
    manager: RLock,
    options: AcquireOptions,
    read_write: bool,
}

impl Contender for Rlock {
    type Handle = String;

    async fn connect(job: &Job) -> Result<Self> {
        // Beyond the pool's size, 8 by default, a call would open a connection of its own.
        let pool = PoolOptions::new().max_idle_connections(job.threads.max(8));
        let mut options = AcquireOptions::builder();
        if let Some(retry) = job.retry {
            options = options.retry_interval(retry);
        }
        Ok(Self {
            manager: RLock::with_client(redis_client(&job.url)?, pool)?,
            options: options.build()?,
            read_write: job.library == Library::RlockRw,
        })
    }

    fn fork(&self, _: &Job) -> Result<Self> {
        Ok(self.clone())
    }

    fn handle(&self, name: &str) -> Result<String> {
        Ok(name.to_owned())
    }

    async fn hold(&mut self, name: &mut String, write: bool, section: impl Section) -> Result<()> {
        let (manager, options) = (&self.manager, self.options.clone());
        if !self.read_write {
            let mut guard = manager.acquire_mutex_with_options(name, options)?;
            section(None).await?;
            guard.release()?;
        } else if write {
            let mut guard = manager.acquire_write_with_options(name, options)?;
            section(None).await?;
            guard.release()?;
        } else {
            let mut guard = manager.acquire_read_with_options(name, options)?;
            section(None).await?;
            guard.release()?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Rslock(rslock::LockManager);

impl Contender for Rslock {
    const ASYNC: bool = true;
    type Handle = String;

    async fn connect(job: &Job) -> Result<Self> {
        let mut manager = rslock::LockManager::from_clients(vec![redis_client(&job.url)?]);
        if let Some(retry) = job.retry {
            // It sleeps for a random whole number of milliseconds below this, so the mean is `retry`.
            manager.set_retry(u32::MAX, 2 * retry + Duration::from_millis(1));
        }
        Ok(Self(manager))
    }

    fn fork(&self, _: &Job) -> Result<Self> {
        Ok(self.clone())
    }

    fn handle(&self, name: &str) -> Result<String> {
        Ok(name.to_owned())
    }

    async fn hold(&mut self, name: &mut String, _: bool, section: impl Section) -> Result<()> {
        let lease = Duration::from_secs(30);
        let guard = self.0.acquire(name.as_bytes(), lease).await?;
        section(None).await?;
        guard.release().await;
        Ok(())
    }
}

#[derive(Clone)]
pub struct Distkit {
    connection: ConnectionManager,
    retry: Option<Duration>,
    read_write: bool,
}

/// A handle is an owner, so each task has its own.
pub enum DistkitHandle {
    Mutex(Arc<distkit::lock::Mutex>),
    RwLock(Arc<distkit::lock::RwLock>),
}

impl Contender for Distkit {
    const ASYNC: bool = true;
    type Handle = DistkitHandle;

    async fn connect(job: &Job) -> Result<Self> {
        Ok(Self {
            connection: multiplexed(&job.url).await?,
            retry: job.retry,
            read_write: job.library == Library::DistkitRw,
        })
    }

    fn fork(&self, _: &Job) -> Result<Self> {
        Ok(self.clone())
    }

    fn handle(&self, name: &str) -> Result<DistkitHandle> {
        let mut options = LockOptions::new(name.to_owned().try_into()?, self.connection.clone());
        options.retry_interval = self.retry.unwrap_or(options.retry_interval);
        Ok(match self.read_write {
            true => DistkitHandle::RwLock(distkit::lock::RwLock::new(options)),
            false => DistkitHandle::Mutex(distkit::lock::Mutex::new(options)),
        })
    }

    async fn hold(
        &mut self,
        handle: &mut DistkitHandle,
        write: bool,
        section: impl Section,
    ) -> Result<()> {
        let state = match handle {
            DistkitHandle::Mutex(mutex) => {
                let guard = mutex.lock().await?;
                section(None).await?;
                guard.release().await?
            }
            DistkitHandle::RwLock(lock) if write => {
                let guard = lock.write().await?;
                section(None).await?;
                guard.release().await?
            }
            DistkitHandle::RwLock(lock) => {
                let guard = lock.read().await?;
                section(None).await?;
                guard.release().await?
            }
        };
        ensure!(state == LockGuardState::Released, "distkit lost its lock");
        Ok(())
    }
}
