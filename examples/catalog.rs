//! A read-write lock: many read a catalog of several pages at once, and now and then one rewrites
//! it. No reader may see pages of two editions.
//!
//! ```text
//! cargo run --example catalog -- [URL]
//! ```

mod common;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use common::{Fleet, Setup, progress_bar, report};
use distmutex::DistRwLock;

/// Reads and rewrites a catalog from several processes, and fails if a read is inconsistent.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    /// How many times each thread comes to the catalog; one visit in twenty rewrites it
    #[arg(long, default_value_t = 200)]
    visits: u64,
}

/// The edition's number is a shared value. The pages are files, which the same lock protects.
fn catalog(fleet: &Fleet) -> DistRwLock<u64> {
    DistRwLock::shared(&fleet.client, fleet.name("catalog"), 0)
}

fn pages(fleet: &Fleet) -> [PathBuf; 3] {
    ["fruit", "tools", "toys"].map(|page| fleet.folder.join(page))
}

fn read(catalog: &DistRwLock<u64>, fleet: &Fleet) -> Result<&'static str> {
    let edition = catalog.read()?;
    for page in pages(fleet) {
        if fs::read_to_string(page)? != edition.to_string() {
            return Ok("mixed");
        }
    }
    Ok("read")
}

fn rewrite(catalog: &DistRwLock<u64>, fleet: &Fleet) -> Result<&'static str> {
    let mut edition = catalog.write()?;
    *edition += 1;
    pages(fleet).iter().try_for_each(|page| fs::write(page, edition.to_string()))?;
    edition.unlock()?;
    Ok("rewritten")
}

fn visitor(args: &Args, fleet: &Fleet) -> Result<()> {
    let catalog = catalog(fleet);
    fleet.on_each_thread(|| {
        // The first visit is a rewrite, so there are pages to read.
        (0..args.visits).try_for_each(|visit| match visit % 20 {
            0 => report(rewrite(&catalog, fleet)?),
            _ => report(read(&catalog, fleet)?),
        })
    })
}

fn publisher(args: &Args, fleet: &Fleet) -> Result<()> {
    println!("Visiting a catalog from {}", fleet.size);
    let mut counts = HashMap::<String, u64>::new();
    let threads = u64::from(fleet.size.processes) * u64::from(fleet.size.threads);
    let bar = progress_bar(threads.saturating_mul(args.visits));
    fleet.start_workers(|outcome| {
        *counts.entry(outcome.to_owned()).or_default() += 1;
        bar.inc(1);
        Ok(())
    })?;
    drop(bar);

    let catalog = catalog(fleet);
    let edition = *catalog.read()?;
    catalog.remove()?;
    let [read, mixed, rewritten] =
        ["read", "mixed", "rewritten"].map(|outcome| counts.remove(outcome).unwrap_or(0));
    println!("read {read}, mixed {mixed}, rewritten {rewritten}, last edition {edition}");
    ensure!(mixed == 0 && edition == rewritten, "a writer was not alone");
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    args.setup.run(|fleet| publisher(&args, fleet), |fleet| visitor(&args, fleet))
}
