//! One client that holds 100,000 claims through three leases, in a process of its own.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use distmutex::{Client, Lease};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::contenders::ours::claim_free;
use crate::measure::{Metric, Sample};

const BATCHES: usize = 100;
const BATCH: usize = 1000;

/// A fifth of the default, so the watchdog has five times its usual work.
const LEASE: Duration = Duration::from_secs(6);

pub fn measure(url: &str) -> Result<Sample> {
    let client = Client::builder(url).lease(Lease::renewed(LEASE)).connect()?;
    let (bytes_before, _) = footprint()?;
    let mut claims = Vec::with_capacity(BATCHES * BATCH);
    claims.extend(claim_free(&client, &names(0))?);
    // By the first renewal every thread that the client starts on demand is there.
    thread::sleep(LEASE / 2);
    let (_, threads_before) = footprint()?;
    for batch in 1..BATCHES {
        claims.extend(claim_free(&client, &names(batch))?);
    }
    thread::sleep(3 * LEASE);
    let (bytes, threads) = footprint()?;

    // A claim counts as lost if either its holder or the server says so.
    let rival = Client::connect(url)?;
    let mut lost = 0;
    for (batch, held) in claims.chunks(BATCH).enumerate() {
        let taken = rival.try_claim_many(names(batch))?;
        let pairs = held.iter().zip(&taken);
        lost +=
            pairs.filter(|(held, taken)| held.check_lease().is_err() || taken.is_some()).count();
    }
    let bytes_each = (bytes - bytes_before) / claims.len() as f64;
    let unlocked = client.unlock_many(claims);
    if lost == 0 {
        unlocked?;
    }
    Ok(Sample::from([
        (Metric::Lost, lost as f64),
        (Metric::AddedThreads, threads - threads_before),
        (Metric::BytesPerClaim, bytes_each),
    ]))
}

fn names(batch: usize) -> Vec<String> {
    let items = batch * BATCH..(batch + 1) * BATCH;
    items.map(|item| format!("work-item-{item}")).collect()
}

/// This process's resident bytes and threads.
fn footprint() -> Result<(f64, f64)> {
    let id = sysinfo::get_current_pid().map_err(anyhow::Error::msg)?;
    let mut system = System::new();
    let wanted = ProcessRefreshKind::nothing().with_memory().with_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, wanted);
    let process = system.process(id).context("this process is not listed")?;
    let threads = process.tasks().context("threads are counted on Linux only")?;
    Ok((process.memory() as f64, threads.len() as f64))
}
