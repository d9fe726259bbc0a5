//! distmutex, with default settings but for the one that a row names.

use std::marker::PhantomData;

use anyhow::{Context, Result};
use distmutex::{Claim, Client, DistMutex, DistRwLock, DistSemaphore};
use serde_bytes::ByteBuf;

use super::{Contender, Section};
use crate::protocol::{Job, Library, PERMITS};

pub fn shared_stock(client: &Client, name: &str) -> DistMutex<ByteBuf> {
    DistMutex::shared(client, name, ByteBuf::new())
}

/// A client that locks through a `P`.
pub struct Ours<P> {
    client: Client,
    primitive: PhantomData<fn() -> P>,
}

impl<P> Ours<P> {
    fn new(client: Client) -> Self {
        let primitive = PhantomData;
        Self { client, primitive }
    }
}

impl<P: Primitive> Contender for Ours<P> {
    type Handle = P;

    async fn connect(job: &Job) -> Result<Self> {
        let background = job.library == Library::OursBackground;
        let builder = Client::builder(&job.url).background_release(background);
        Ok(Self::new(builder.connect()?))
    }

    fn fork(&self, job: &Job) -> Result<Self> {
        Ok(Self::new(match job.library {
            Library::OursClients => Client::connect(&job.url)?,
            _ => self.client.clone(),
        }))
    }

    fn handle(&self, name: &str) -> Result<P> {
        Ok(P::new(&self.client, name))
    }

    async fn hold(&mut self, primitive: &mut P, write: bool, section: impl Section) -> Result<()> {
        primitive.hold(write, section).await
    }

    fn finish(&self) -> Result<()> {
        Ok(self.client.flush()?)
    }
}

/// Guards are dropped, as most users do; `flush` reports what failed then.
pub trait Primitive {
    fn new(client: &Client, name: &str) -> Self;

    async fn hold(&self, write: bool, section: impl Section) -> Result<()>;
}

impl Primitive for DistMutex<()> {
    fn new(client: &Client, name: &str) -> Self {
        DistMutex::new(client, name)
    }

    async fn hold(&self, _: bool, section: impl Section) -> Result<()> {
        let _guard = self.lock()?;
        section(None).await
    }
}

impl Primitive for DistMutex<ByteBuf> {
    fn new(client: &Client, name: &str) -> Self {
        shared_stock(client, name)
    }

    async fn hold(&self, _: bool, section: impl Section) -> Result<()> {
        let mut guard = self.lock()?;
        section(Some(guard.as_mut_slice())).await?;
        Ok(guard.unlock()?)
    }
}

impl Primitive for DistRwLock<()> {
    fn new(client: &Client, name: &str) -> Self {
        DistRwLock::new(client, name)
    }

    async fn hold(&self, write: bool, section: impl Section) -> Result<()> {
        if write {
            let _guard = self.write()?;
            section(None).await
        } else {
            let _guard = self.read()?;
            section(None).await
        }
    }
}

impl Primitive for DistSemaphore {
    fn new(client: &Client, name: &str) -> Self {
        DistSemaphore::new(client, name, PERMITS)
    }

    async fn hold(&self, _: bool, section: impl Section) -> Result<()> {
        let _permit = self.acquire()?;
        section(None).await
    }
}

/// Many free names, claimed together and unlocked together.
pub struct Batch {
    client: Client,
    names: Vec<String>,
}

impl Primitive for Batch {
    fn new(client: &Client, name: &str) -> Self {
        let names = (0..Library::OursBatch.batch()).map(|index| format!("{name}-{index}"));
        Self { client: client.clone(), names: names.collect() }
    }

    async fn hold(&self, _: bool, section: impl Section) -> Result<()> {
        let claims = claim_free(&self.client, &self.names)?;
        section(None).await?;
        Ok(self.client.unlock_many(claims)?)
    }
}

pub fn claim_free(client: &Client, names: &[String]) -> Result<Vec<Claim>> {
    let claims = client.try_claim_many(names)?.into_iter();
    let all = claims.collect::<Option<_>>();
    all.context("a new name was not free")
}
