//! The cases that distmutex answers without the server, timed by criterion.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use criterion::Criterion;
use distmutex::{Client, DistMutex, TryLockError};
use serde::Deserialize;

use crate::contenders::bare::Recipe;
use crate::protocol::{Job, Library};

/// The ids of the rows, which are also the names that they lock.
pub const NESTED: &str = "nested";
pub const REFUSED: &str = "refused";

const CASE: &str = "case";

/// Leaves its figures in `folder`, for [`median`].
pub fn main(job: &Job, folder: &Path) -> Result<()> {
    let (name, nested) = (job.name.as_str(), job.name.starts_with(NESTED));
    if job.library == Library::Recipe {
        let (mut holder, mut other) = (Recipe::new(&job.url, None)?, Recipe::new(&job.url, None)?);
        ensure!(holder.try_lock(name)?, "{name} is not free");
        if nested {
            time(folder, || {
                assert!(holder.try_lock(name).expect("lock again"));
                holder.unlock(name).expect("unlock");
            });
        } else {
            time(folder, || assert!(!other.try_lock(name).expect("try")));
        }
        return holder.unlock(name);
    }
    let mutex = DistMutex::new(&Client::connect(&job.url)?, name);
    let guard = mutex.lock()?;
    if nested {
        time(folder, || drop(mutex.lock().expect("lock again")));
    } else {
        let refused = || assert!(matches!(mutex.try_lock(), Err(TryLockError::WouldBlock)));
        std::thread::scope(|scope| drop(scope.spawn(|| time(folder, refused))));
    }
    Ok(guard.unlock()?)
}

fn time(folder: &Path, mut operation: impl FnMut()) {
    Criterion::default()
        .output_directory(folder)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .nresamples(2000)
        .bench_function(CASE, |bencher| bencher.iter(&mut operation));
}

/// In seconds.
pub fn median(folder: &Path) -> Result<f64> {
    #[derive(Deserialize)]
    struct Estimates {
        median: Estimate,
    }
    #[derive(Deserialize)]
    struct Estimate {
        point_estimate: f64,
    }
    let file = File::open(folder.join(CASE).join("new/estimates.json"))?;
    let estimates: Estimates = serde_json::from_reader(file)?;
    Ok(estimates.median.point_estimate / 1e9)
}
