//! The stock deduction: many threads in several processes sell from one stock, and no item may be
//! sold twice.
//!
//! ```text
//! cargo run --release --example stock -- [URL] [--plain | --no-lock]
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
use distmutex::DistMutex;

/// Sells a stock from several processes, and fails if an item is sold twice.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    setup: Setup,
    /// How many items are in stock
    #[arg(long, default_value_t = 5000)]
    items: u64,
    /// Read and write a file under the lock, in place of a shared value
    #[arg(long)]
    plain: bool,
    /// Read and write the file with no lock, to see items sold twice
    #[arg(long, conflicts_with = "plain")]
    no_lock: bool,
}

/// Sells an item and returns its number, or `None` if the stock is out.
fn sell(stock: &DistMutex<u64>) -> Result<Option<u64>> {
    let mut left = stock.lock()?;
    let item = *left;
    if item == 0 {
        return Ok(None);
    }
    // The lock stays held, but this guard lets go of the data, so that the callee can change it.
    left.lend(|| deduct(stock))?;
    // The sale counts once this has said that the new stock is stored.
    left.unlock()?;
    Ok(Some(item))
}

/// It locks for itself, and need not know whether its caller has the lock.
fn deduct(stock: &DistMutex<u64>) -> Result<()> {
    *stock.lock()? -= 1;
    Ok(())
}

/// The same sale where the data lies elsewhere, and the lock has none.
fn sell_plain(lock: &DistMutex, shelf: &Shelf) -> Result<Option<u64>> {
    let guard = lock.lock()?;
    let item = shelf.take()?;
    guard.unlock()?;
    Ok(item)
}

/// A count in a file, in place of a row in a database.
struct Shelf(File);

impl Shelf {
    fn open(fleet: &Fleet) -> Result<Self> {
        let mut options = File::options();
        Ok(Self(options.read(true).write(true).create(true).open(fleet.folder.join("shelf"))?))
    }

    fn get(&self) -> Result<u64> {
        let mut count = [0; 8];
        self.0.read_exact_at(&mut count, 0)?;
        Ok(u64::from_le_bytes(count))
    }

    fn set(&self, count: u64) -> Result<()> {
        Ok(self.0.write_all_at(&count.to_le_bytes(), 0)?)
    }

    fn take(&self) -> Result<Option<u64>> {
        let item = self.get()?;
        // Others run between the read and the write, as they would during a trip to a database.
        thread::yield_now();
        (item > 0).then(|| self.set(item - 1).map(|()| item)).transpose()
    }
}

fn seller(args: &Args, fleet: &Fleet) -> Result<()> {
    let stock = DistMutex::shared(&fleet.client, fleet.name("stock"), args.items);
    let lock = DistMutex::new(&fleet.client, fleet.name("shelf"));
    let shelf = Shelf::open(fleet)?;
    let sell_one = || match args {
        _ if fleet.is_stopping() => Ok(None),
        Args { no_lock: true, .. } => shelf.take(),
        Args { plain: true, .. } => sell_plain(&lock, &shelf),
        _ => sell(&stock),
    };
    let sales = fleet.on_each_thread(|| {
        while let Some(item) = sell_one()? {
            report(item)?;
        }
        Ok(())
    });
    report(format!("waited {}", fleet.client.stats().longest_wait.as_micros()))?;
    sales
}

fn auditor(args: &Args, fleet: &Fleet) -> Result<()> {
    println!("Selling {} items from {}", args.items, fleet.size);
    let shelf = Shelf::open(fleet)?;
    shelf.set(args.items)?;

    let (mut sold, mut distinct, mut worst_wait) = (0, HashSet::new(), Duration::ZERO);
    let (start, bar) = (Instant::now(), progress_bar(args.items));
    fleet.start_workers(|line| {
        if let Some(micros) = line.strip_prefix("waited ") {
            worst_wait = worst_wait.max(Duration::from_micros(micros.parse()?));
        } else {
            sold += 1;
            distinct.insert(line.parse::<u64>()?);
            bar.set_position(distinct.len() as u64);
        }
        Ok(())
    })?;
    let rate = sold as f64 / start.elapsed().as_secs_f64();
    drop(bar);

    let left = if args.plain || args.no_lock {
        shelf.get()?
    } else {
        let stock = DistMutex::shared(&fleet.client, fleet.name("stock"), args.items);
        let left = *stock.lock()?;
        stock.remove()?;
        left
    };
    println!("sold {sold}, left {left}, {rate:.0} a second, worst wait {worst_wait:.1?}");
    let extra = sold - distinct.len() as u64;
    ensure!(extra == 0, "oversold: {extra} sales were of an item that was already sold");
    ensure!(sold + left == args.items, "sold and left do not add up to {}", args.items);
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    args.setup.run(|fleet| auditor(&args, fleet), |fleet| seller(&args, fleet))
}
