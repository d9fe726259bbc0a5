//! A job that every host starts, at slightly different times, and that runs once per period. Its
//! threads stop when the lease is lost, and the next host then takes over.
//!
//! ```text
//! cargo run --example nightly -- [URL] [--period 24h] [--max-hold 500ms]
//! ```
//!
//! Each process plays one host. With a URL, the last run is remembered from one start to the next.

mod common;

use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use clap::Parser;
use common::{Fleet, Setup, report};
use distmutex::{DistMutex, Lease, LeaseWatch};

const STEPS: u32 = 10;

/// Starts a job on several hosts, of which one runs it.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    /// The job runs once in each such period, counted from midnight UTC
    #[arg(long, default_value = "24h", value_parser = humantime::parse_duration)]
    period: Duration,
    /// How long the job takes
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    work: Duration,
    /// When a run counts as hung, and loses its lease
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
    max_hold: Duration,
}

fn host(args: &Args, fleet: &Fleet) -> Result<()> {
    let say = |news: &str| report(format!("host {}: {news}", fleet.worker));
    thread::sleep(Duration::from_millis(50) * fleet.worker.into());
    let started = SystemTime::now();

    let client = fleet.client.with_lease(Lease::default().max_hold(args.max_hold));
    let job = DistMutex::shared(&client, "distmutex-example/nightly", None::<SystemTime>);
    // Waiting, where `try_lock` would give up, is what lets this host step in if the runner fails.
    let mut last_run = job.lock()?;
    if let Some(last) = *last_run
        && period_of(last, args) >= period_of(started, args)
    {
        return say(&format!("skips; it ran at {}", humantime::format_rfc3339_seconds(last)));
    }

    say("runs the job")?;
    let lease = last_run.watch_lease();
    if let Err(error) = fleet.on_each_thread(|| do_part(args, fleet, &lease)) {
        // Its error is the one that stopped the job. A drop would leave it for `flush`.
        let _ = last_run.unlock();
        return say(&format!("stops, and records no run: {error}"));
    }
    *last_run = Some(started);
    last_run.unlock()?;
    say("has finished")
}

/// One thread's part of the job.
fn do_part(args: &Args, fleet: &Fleet, lease: &LeaseWatch) -> Result<()> {
    for _ in 0..STEPS {
        // Real work would call `lease.check()` between its steps.
        lease.sleep(args.work / STEPS)?;
        if fleet.is_stopping() {
            bail!("interrupted");
        }
    }
    Ok(())
}

fn period_of(time: SystemTime, args: &Args) -> u128 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_nanos() / args.period.as_nanos().max(1)
}

fn scheduler(fleet: &Fleet) -> Result<()> {
    let mut is_done = false;
    fleet.start_workers(|news| {
        is_done |= news.contains("has finished") || news.contains("skips");
        report(news)
    })?;
    if !is_done && !fleet.is_stopping() {
        bail!("no host finished the job");
    }
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    args.setup.run(scheduler, |fleet| host(&args, fleet))
}
