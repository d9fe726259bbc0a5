//! A process that runs one Rust contender as the harness tells it.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use distmutex::{DistMutex, DistRwLock, DistSemaphore};
use futures::TryStreamExt;
use futures::executor::block_on;
use futures::stream::FuturesUnordered;
use serde::Serialize;
use serde_bytes::ByteBuf;
use uuid::Uuid;

use crate::contenders::ours::{Batch, Ours};
use crate::contenders::{Contender, bare, crates};
use crate::protocol::{Job, Library, Request, Tally, Window, Work};
use crate::stock::{self, Store};
use crate::worker::now;

/// The first request's job decides the library, the URL and the number of threads for good.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<()> {
    let Some(Request::Prepare { job }) = next_request()? else {
        bail!("the first request must be `prepare`");
    };
    match job.library {
        Library::Ours | Library::OursBackground => serve::<Ours<DistMutex<()>>>(job).await,
        Library::OursShared | Library::OursClients => serve::<Ours<DistMutex<ByteBuf>>>(job).await,
        Library::OursBatch => serve::<Ours<Batch>>(job).await,
        Library::OursRw => serve::<Ours<DistRwLock<()>>>(job).await,
        Library::OursSemaphore => serve::<Ours<DistSemaphore>>(job).await,
        Library::Rlock | Library::RlockRw => serve::<crates::Rlock>(job).await,
        Library::Rslock => serve::<crates::Rslock>(job).await,
        Library::Distkit | Library::DistkitRw => serve::<crates::Distkit>(job).await,
        Library::Recipe => serve::<bare::Recipe>(job).await,
        Library::Floor => serve::<bare::Floor>(job).await,
        Library::FileLock => serve::<bare::FileLock>(job).await,
        _ => bail!("not a Rust library"),
    }
}

async fn serve<C: Contender>(mut job: Job) -> Result<()> {
    let mut sellers = Seller::<C>::team(&job).await?;
    reply(&now())?;
    while let Some(request) = next_request()? {
        match request {
            Request::Prepare { job: next } => {
                job = next;
                reply(&now())?;
            }
            Request::Go { window } => reply(&go(&mut sellers, &job, window).await?)?,
            Request::Lock { job } => hold_until_told(&mut sellers[0].contender, &job).await?,
            Request::Unlock | Request::Settle | Request::Close => bail!("unexpected request"),
        }
    }
    Ok(())
}

async fn go<C: Contender>(
    sellers: &mut [Seller<C>],
    job: &Job,
    window: Window,
) -> Result<Vec<Tally>> {
    let instant = |time: u64| Instant::now() + Duration::from_micros(time.saturating_sub(now()));
    let (start, end) = (instant(window.start), instant(window.end));
    let wait_for_start = || thread::sleep(start.saturating_duration_since(Instant::now()));
    if C::ASYNC {
        wait_for_start();
        let tasks = sellers.iter_mut().map(|seller| seller.run(job, end));
        return FuturesUnordered::from_iter(tasks).try_collect().await;
    }
    thread::scope(|scope| {
        let spawned = sellers.iter_mut().map(|seller| {
            scope.spawn(|| {
                wait_for_start();
                block_on(seller.run(job, end))
            })
        });
        let threads = Vec::from_iter(spawned).into_iter();
        threads.map(|thread| thread.join().expect("a seller panicked")).collect()
    })
}

async fn hold_until_told(contender: &mut impl Contender, job: &Job) -> Result<()> {
    let mut handle = contender.handle(&job.name)?;
    let mut unlock_began = 0;
    let section = async |_: Option<&mut [u8]>| {
        reply(&now())?;
        next_request()?.context("input ended under the lock")?;
        unlock_began = now();
        Ok(())
    };
    contender.hold(&mut handle, true, section).await?;
    reply(&unlock_began)
}

/// One thread, or one task of an async library.
struct Seller<C> {
    contender: C,
    store: Store,
}

impl<C: Contender> Seller<C> {
    async fn team(job: &Job) -> Result<Vec<Self>> {
        let mut contenders = vec![C::connect(job).await?];
        while contenders.len() < job.threads {
            contenders.push(contenders[0].fork(job)?);
        }
        let needs_store =
            !matches!(job.work, Work::Nothing | Work::NewNames) && !job.library.carries_the_stock();
        let shared = match needs_store && C::ASYNC {
            true => Some(stock::multiplexed(&job.stock_url).await?),
            false => None,
        };
        let seller = |contender| {
            let store = match &shared {
                Some(connection) => Store::Async(connection.clone()),
                None if needs_store => {
                    Store::Blocking(stock::redis_client(&job.stock_url)?.get_connection()?.into())
                }
                None => Store::Unused,
            };
            Ok(Self { contender, store })
        };
        contenders.into_iter().map(seller).collect()
    }

    async fn run(&mut self, job: &Job, end: Instant) -> Result<Tally> {
        let own_prefix = Uuid::new_v4().to_string();
        let mut handle = self.contender.handle(&job.name)?;
        let mut tally = Tally::default();
        loop {
            let began = Instant::now();
            let write = job.work != Work::MostlyRead || rand::random_ratio(1, 20);
            if job.work == Work::NewNames {
                let name = format!("{own_prefix}-{}", tally.in_window);
                handle = self.contender.handle(&name)?;
            }
            let section = async |carried: Option<&mut [u8]>| {
                tally.worst_wait = tally.worst_wait.max(began.elapsed().as_nanos() as u64);
                match carried {
                    Some(value) => stock::sell(value),
                    None => self.store.work(job, write).await,
                }
            };
            self.contender.hold(&mut handle, write, section).await?;
            let ended = Instant::now();
            tally.durations.push((ended - began).as_nanos() as u64);
            tally.sold += u64::from(write && matches!(job.work, Work::Sell | Work::MostlyRead));
            if ended > end {
                self.contender.finish()?;
                return Ok(tally);
            }
            tally.in_window += 1;
        }
    }
}

fn next_request() -> Result<Option<Request>> {
    let line = io::stdin().lines().next().transpose()?;
    Ok(line.as_deref().map(serde_json::from_str).transpose()?)
}

pub fn reply(answer: &impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(answer)?);
    Ok(())
}
