//! A semaphore: the whole fleet downloads from a site that allows only a few connections at once.
//!
//! ```text
//! cargo run --example downloads -- [URL] [--permits 3]
//! ```

mod common;

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use common::{Fleet, Setup, progress_bar, report};
use distmutex::DistSemaphore;

/// Downloads from several processes, and fails if too many do so at once.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    /// How many downloads may run at once, in all processes together
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    permits: u32,
    /// How many downloads each thread makes
    #[arg(long, default_value_t = 10)]
    each: u64,
}

fn downloader(args: &Args, fleet: &Fleet) -> Result<()> {
    let connections = DistSemaphore::new(&fleet.client, fleet.name("site"), args.permits);
    fleet.on_each_thread(|| {
        for _ in 0..args.each {
            let permit = connections.acquire()?;
            report("begin")?;
            thread::sleep(Duration::from_millis(20));
            report("end")?;
            permit.unlock()?;
        }
        Ok(())
    })
}

fn site(args: &Args, fleet: &Fleet) -> Result<()> {
    println!("Downloading from {}, with {} permits", fleet.size, args.permits);
    let (mut open, mut peak, mut served) = (0, 0, 0);
    let threads = u64::from(fleet.size.processes) * u64::from(fleet.size.threads);
    let bar = progress_bar(threads.saturating_mul(args.each));
    fleet.start_workers(|event| {
        if event == "begin" {
            open += 1;
            peak = open.max(peak);
        } else {
            open -= 1;
            served += 1;
            bar.inc(1);
        }
        Ok(())
    })?;
    drop(bar);

    println!("downloaded {served}, at most {peak} at once");
    ensure!(peak <= args.permits, "the site had too many connections");
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    args.setup.run(|fleet| site(&args, fleet), |fleet| downloader(&args, fleet))
}
