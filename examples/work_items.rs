//! Several processes share a list of work items, with no coordinator. Each claims items in batches
//! and hands the claims to its thread pool. After Ctrl-C no lock is left held.
//!
//! ```text
//! cargo run --release --example work_items -- [URL]
//! ```

mod common;

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use common::{Fleet, Setup, progress_bar, report};
use crossbeam_channel::Sender;
use distmutex::Claim;

/// How many items are claimed in one round trip.
const BATCH: usize = 100;

/// Shares work items among several processes, and fails if one is done twice.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    /// How many items there are
    #[arg(long, default_value_t = 100_000)]
    items: u64,
    /// How long each takes
    #[arg(long, default_value = "1ms", value_parser = humantime::parse_duration)]
    work: Duration,
}

/// Claims what is still to do, until the list ends or Ctrl-C is pressed.
fn dispatch(args: &Args, fleet: &Fleet, done: &Done, pool: Sender<(u64, Claim)>) -> Result<()> {
    // Each process begins at another place, so that they seldom want the same item.
    let first = args.items / u64::from(fleet.size.processes) * u64::from(fleet.worker);
    let mut to_do = (first..args.items).chain(0..first).filter(|&item| !done.has(item)).peekable();
    while to_do.peek().is_some() && !fleet.is_stopping() {
        let batch: Vec<_> = to_do.by_ref().take(BATCH).collect();
        let claims = fleet.client.try_claim_many(batch.iter().map(|item| fleet.name(item)))?;
        for (item, claim) in batch.into_iter().zip(claims) {
            // `None` says that another process has the item.
            if let Some(claim) = claim {
                pool.send((item, claim))?;
            }
        }
    }
    Ok(())
}

fn process(args: &Args, done: &Done, item: u64, claim: Claim) -> Result<()> {
    // Another process may have finished it between our look at the list and our claim.
    if !done.has(item) {
        thread::sleep(args.work);
        claim.check_lease()?;
        done.add(item)?;
        report(item)?;
    }
    Ok(claim.unlock()?)
}

fn worker(args: &Args, fleet: &Fleet) -> Result<()> {
    let done = &Done::open(fleet)?;
    let (pool, claimed) = crossbeam_channel::bounded(BATCH);
    thread::scope(|scope| {
        let dispatcher = scope.spawn(|| dispatch(args, fleet, done, pool));
        let worked = fleet.on_each_thread(move || {
            // After Ctrl-C the claims are only dropped, which unlocks them.
            let mut wanted = claimed.iter().filter(|_| !fleet.is_stopping());
            wanted.try_for_each(|(item, claim)| process(args, done, item, claim))
        });
        worked.and(dispatcher.join().expect("the dispatcher panicked"))
    })
}

/// A byte for each item in a file, in place of a column in a database. A claim says who works on
/// an item now; what is finished has to be written down somewhere.
struct Done(File);

impl Done {
    fn open(fleet: &Fleet) -> Result<Self> {
        let path = fleet.folder.join("done");
        Ok(Self(File::options().read(true).write(true).create(true).truncate(false).open(path)?))
    }

    fn has(&self, item: u64) -> bool {
        let mut mark = [0];
        self.0.read_at(&mut mark, item).expect("an open temporary file can be read");
        mark == [1]
    }

    fn add(&self, item: u64) -> Result<()> {
        Ok(self.0.write_all_at(&[1], item)?)
    }
}

fn supervisor(args: &Args, fleet: &Fleet) -> Result<()> {
    println!("Sharing {} items among {}; Ctrl-C stops them", args.items, fleet.size);
    let (mut done, mut twice) = (HashSet::new(), 0);
    let (start, bar) = (Instant::now(), progress_bar(args.items));
    fleet.start_workers(|item| {
        twice += u64::from(!done.insert(item.parse::<u64>()?));
        bar.inc(1);
        Ok(())
    })?;
    let (done, took) = (done.len() as u64, start.elapsed());
    drop(bar);

    let held = fleet.client.list(fleet.name(""))?.len();
    println!("done {done} in {took:.1?}, done twice {twice}, locks still held {held}");
    ensure!(twice == 0 && held == 0, "the claims have failed");
    ensure!(done == args.items || fleet.is_stopping(), "some items were missed");
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    args.setup.run(|fleet| supervisor(&args, fleet), |fleet| worker(&args, fleet))
}
