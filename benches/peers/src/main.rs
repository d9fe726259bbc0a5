//! The benchmark of distmutex. Start it with `benches/run`; `docs/performance.md` has the method.

mod contenders;
mod harness;
mod in_process;
mod many_claims;
mod measure;
mod protocol;
mod report;
mod row;
mod rows;
mod seller;
mod stock;
#[path = "../../../tests/interop/worker.rs"]
mod worker;

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use clap::{Parser, Subcommand};
use regex::Regex;

use harness::Harness;
use report::Outcome;

/// Runs distmutex beside other lock libraries, on servers that it starts.
///
/// A full run rewrites the tables in docs/performance.md and the chart beside it. A filtered or
/// shortened run only prints, unless --update is given.
#[derive(Parser)]
#[command(name = "benches/run", args_conflicts_with_subcommands = true)]
struct Arguments {
    /// Run only the rows whose id matches this regular expression
    rows: Option<Regex>,
    /// Run only the contenders whose name matches this regular expression, as for a profile
    #[arg(long, value_name = "NAME", conflicts_with = "update")]
    only: Option<Regex>,
    /// Runs of each contender [default: 5]
    #[arg(long)]
    runs: Option<NonZeroUsize>,
    /// Milliseconds of a run; some rows take a multiple, and so does the JVMs' warm-up [default: 400]
    #[arg(long, value_parser = clap::value_parser!(u64).range(10..=3000))]
    millis: Option<u64>,
    /// Write the rows that ran into the page, and keep its other rows
    #[arg(long)]
    update: bool,
    /// List the rows and run nothing
    #[arg(long)]
    list: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

/// The processes that the harness starts.
#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Seller,
    #[command(hide = true)]
    InProcess { job: String, folder: PathBuf },
    #[command(hide = true)]
    ManyClaims { url: String },
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match &arguments.role {
        Some(Role::Seller) => seller::main(),
        Some(Role::InProcess { job, folder }) => {
            in_process::main(&serde_json::from_str(job)?, folder)
        }
        Some(Role::ManyClaims { url }) => seller::reply(&many_claims::measure(url)?),
        None => benchmark(&arguments),
    }
}

fn benchmark(arguments: &Arguments) -> Result<()> {
    let matches = |filter: &Option<Regex>, text: &str| {
        filter.as_ref().is_none_or(|filter| filter.is_match(text))
    };
    let mut rows = rows::all();
    rows.retain(|row| matches(&arguments.rows, &row.id));
    for row in &mut rows {
        row.entries.retain(|entry| matches(&arguments.only, &entry.label));
    }
    rows.retain(|row| !row.entries.is_empty());
    ensure!(!rows.is_empty(), "no row matches; --list shows them");
    if arguments.list {
        for row in &rows {
            println!("{:<22}{}", row.id, row.title);
        }
        return Ok(());
    }

    let whole = arguments.rows.is_none() && arguments.only.is_none();
    let shortened = arguments.runs.is_some() || arguments.millis.is_some();
    let runs = arguments.runs.map_or(5, NonZeroUsize::get);
    let length = Duration::from_millis(arguments.millis.unwrap_or(400));
    let mut harness = Harness::new(runs, length);
    let mut failed = Vec::new();
    let began = Instant::now();
    for row in &rows {
        let row_began = Instant::now();
        // The servers and workers of the tests' support crate fail by panicking.
        let attempt = catch_unwind(AssertUnwindSafe(|| harness.run(row)));
        match attempt.unwrap_or_else(|_| Err(anyhow!("see the panic above"))) {
            Ok(standings) => {
                let outcome = Outcome::new(row, &standings, length);
                println!("{}", outcome.printed(row_began.elapsed()));
                if arguments.update || (whole && !shortened) {
                    report::publish(outcome)?;
                }
            }
            Err(error) => {
                eprintln!("{} failed: {error:#}\n", row.id);
                failed.push(row.id.as_str());
                harness = Harness::new(runs, length);
            }
        }
    }
    println!("Done in {:.0?}.", began.elapsed());
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}
