//! What the examples share: a leader starts copies of its own program as workers, which stand in
//! for the machines of a fleet, and reads the lines that they report.

#![allow(dead_code, reason = "each example uses a part")]

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use distmutex::{Client, Error};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use url::Url;

const URL: &str = "DISTMUTEX_URL";
/// Only a worker has these.
const FOLDER: &str = "DISTMUTEX_EXAMPLE_FOLDER";
const WORKER: &str = "DISTMUTEX_EXAMPLE_WORKER";

#[derive(clap::Args, Clone, Copy)]
pub struct Size {
    /// How many worker processes to start
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    pub processes: u16,
    /// How many threads each of them has
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    pub threads: u16,
}

#[derive(clap::Args)]
pub struct Setup {
    /// Where the locks are, such as redis://127.0.0.1:6379 [default: files in a temporary folder]
    #[arg(env = URL, hide_env_values = true)]
    url: Option<String>,
    #[command(flatten)]
    pub size: Size,
}

/// One process's view of a run.
pub struct Fleet {
    pub client: Client,
    pub size: Size,
    /// A temporary folder that all the processes see, in place of a database.
    pub folder: PathBuf,
    /// This worker's number, from 0.
    pub worker: u16,
    url: String,
    stopping: Arc<AtomicBool>,
}

impl Setup {
    /// Calls `lead` in the first process, and `work` in those that it starts.
    pub fn run(
        &self,
        lead: impl FnOnce(&Fleet) -> Result<()>,
        work: impl FnOnce(&Fleet) -> Result<()>,
    ) -> Result<()> {
        if let Some(folder) = env::var_os(FOLDER) {
            let fleet = self.connect(folder.into(), env::var(WORKER)?.parse()?)?;
            fleet.stop_with_leader();
            return match work(&fleet) {
                Err(error) if error.downcast_ref() != Some(&Error::Cancelled) => Err(error),
                _ => Ok(fleet.client.flush()?),
            };
        }
        let folder = tempfile::TempDir::with_prefix("distmutex-example-")?;
        if self.url.is_none() {
            println!("No URL and no {URL}, so the locks are files in {}", folder.path().display());
        }
        let fleet = self.connect(folder.path().to_owned(), 0)?;
        lead(&fleet)?;
        ensure!(!fleet.is_stopping(), "interrupted");
        Ok(())
    }

    fn connect(&self, folder: PathBuf, worker: u16) -> Result<Fleet> {
        let files = Url::from_file_path(&folder).ok().context("TMPDIR is not absolute")?;
        let url = self.url.clone().unwrap_or(files.into());
        let client = Client::connect(&url)?;
        Ok(Fleet { client, size: self.size, folder, worker, url, stopping: Arc::default() })
    }
}

impl Fleet {
    /// A lock name of this run alone, so that runs on one server do not meet.
    pub fn name(&self, name: impl Display) -> String {
        format!("{}/{name}", self.folder.file_name().unwrap_or_default().display())
    }

    /// Whether Ctrl-C was pressed.
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Runs the workers to their end, and passes each of their reports to `hear`, in order of time.
    pub fn start_workers(&self, mut hear: impl FnMut(&str) -> Result<()>) -> Result<()> {
        // Ctrl-C reaches only the leader, which passes it on by closing the workers' input.
        let (input, keep_going) = io::pipe()?;
        let (mut keep_going, stopping) = (Some(keep_going), self.stopping.clone());
        ctrlc::set_handler(move || {
            stopping.store(true, Relaxed);
            drop(keep_going.take());
        })?;

        let (reports, output) = io::pipe()?;
        let mut command = Command::new(env::current_exe()?);
        command.args(env::args_os().skip(1)).env(URL, &self.url).env(FOLDER, &self.folder);
        command.stdin(input).stdout(output).process_group(0);
        let spawn = |worker: u16| command.env(WORKER, worker.to_string()).spawn();
        let workers = (0..self.size.processes).map(spawn).collect::<io::Result<Vec<_>>>()?;
        // It has a copy of the output, which would keep the reports from ending.
        drop(command);

        BufReader::new(reports).lines().try_for_each(|line| hear(&line?))?;
        let ends = workers.into_iter().map(|mut worker| worker.wait());
        let ends = ends.collect::<io::Result<Vec<_>>>()?;
        ensure!(ends.iter().all(|status| status.success()), "a worker failed");
        Ok(())
    }

    /// Does what a program of its own would do in its Ctrl-C handler.
    fn stop_with_leader(&self) {
        let (client, stopping) = (self.client.clone(), self.stopping.clone());
        thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            stopping.store(true, Relaxed);
            client.cancel_waits();
        });
    }

    /// Runs `job` on each of this worker's threads, and returns the first failure.
    pub fn on_each_thread(&self, job: impl Fn() -> Result<()> + Sync) -> Result<()> {
        thread::scope(|scope| {
            let threads: Vec<_> = (0..self.size.threads).map(|_| scope.spawn(&job)).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("the job panicked"))
        })
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} processes of {} threads", self.processes, self.threads)
    }
}

/// Sends a line to the leader, in one write so that it does not mix with another worker's.
pub fn report(line: impl Display) -> Result<()> {
    Ok(io::stdout().write_all(format!("{line}\n").as_bytes())?)
}

/// It shows only on a terminal, and goes when it is dropped.
pub fn progress_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}");
    (ProgressBar::new(total).with_style(style.expect("the template is valid")))
        .with_finish(ProgressFinish::AndClear)
}
