//! Runs a row: starts its servers and workers, warms them up and alternates the contenders.

mod jvms;
mod servers;
mod trials;

use std::env;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use support::{Child, Proxy};
use uuid::Uuid;

use crate::measure::Sample;
use crate::protocol::{Job, Library};
use crate::row::{Entry, Row, Standing, Trial};
use crate::worker::Worker;
use jvms::Jvms;
use servers::Servers;

/// Every contender gets this many runs before it can be given up as hopeless.
const FIRST_RUNS: usize = 2;

/// Java repeats a row's warm-up until its compilers are mostly idle, but no more often than this.
const MOST_JAVA_WARM_UPS: usize = 12;

pub struct Harness {
    runs: usize,
    length: Duration,
    jvms: Jvms,
    servers: Servers,
}

/// What an entry keeps from run to run. JVMs are not here: all entries share them.
struct Seat {
    job: Job,
    workers: Vec<Worker>,
    /// Its own, so that it counts nobody else's commands.
    proxy: Option<Proxy>,
}

impl Harness {
    pub fn new(runs: usize, length: Duration) -> Self {
        Self { runs, length, jvms: Jvms::default(), servers: Servers::new() }
    }

    pub fn run<'a>(&mut self, row: &'a Row) -> Result<Vec<Standing<'a>>> {
        self.servers.enter(row.place)?;
        let length = self.length.mul_f64(row.stretch);
        // Criterion takes its own samples, and the claims are counted, not timed.
        let once = matches!(row.trial, Trial::InProcess | Trial::ManyClaims);
        let (mut seats, mut standings) = (Vec::new(), Vec::new());
        for entry in &row.entries {
            let mut seat = self.seat(row, entry)?;
            self.jvms.warm_up(entry.library, entry.processes, &self.servers, self.length);
            if !once {
                self.warm_up(row, entry, &mut seat)?;
            }
            seats.push(seat);
            standings.push(Standing { entry, samples: Vec::new() });
        }
        for run in 0..if once { 1 } else { self.runs } {
            for (index, seat) in seats.iter_mut().enumerate() {
                let standing = &standings[index];
                if run < FIRST_RUNS || !row.is_hopeless(standing, &standings) {
                    let sample = self.sample(row, row.trial, standing.entry, seat, length)?;
                    standings[index].samples.push(sample);
                }
            }
        }
        self.jvms.disconnect();
        Ok(standings)
    }

    fn seat(&self, row: &Row, entry: &Entry) -> Result<Seat> {
        let proxy = self.servers.proxy();
        let job = Job {
            library: entry.library,
            retry: entry.retry,
            url: proxy.as_ref().map_or(self.servers.url(), Proxy::url),
            stock_url: proxy.as_ref().map_or(self.servers.redis.url(), Proxy::url),
            name: row.id.clone(),
            work: row.work,
            threads: entry.threads,
        };
        let mut workers = Vec::new();
        if matches!(row.trial, Trial::Rate | Trial::HandOver | Trial::IdleWaiters)
            && entry.library.java_family().is_none()
            && entry.library != Library::Ping
        {
            for _ in 0..entry.processes {
                workers.push(Worker(Child::spawn(&mut role("seller")?)));
            }
        }
        Ok(Seat { job, workers, proxy })
    }

    /// Runs that do not count, to open connections, load scripts and compile the row's paths.
    fn warm_up(&mut self, row: &Row, entry: &Entry, seat: &mut Seat) -> Result<()> {
        if entry.library.java_family().is_none() {
            self.sample(row, row.trial, entry, seat, self.length / 8)?;
            return Ok(());
        }
        let length = 2 * self.length;
        let mut compiled = self.jvms.settle(entry.processes);
        for _ in 0..MOST_JAVA_WARM_UPS {
            self.sample(row, Trial::Rate, entry, seat, length)?;
            let before = std::mem::replace(&mut compiled, self.jvms.settle(entry.processes));
            if compiled - before < length / 4 {
                break;
            }
        }
        Ok(())
    }

    fn sample(
        &mut self,
        row: &Row,
        trial: Trial,
        entry: &Entry,
        seat: &mut Seat,
        length: Duration,
    ) -> Result<Sample> {
        let in_java = entry.library.java_family().is_some();
        let job = Job {
            name: format!("{}-{:08x}", row.id, Uuid::new_v4().as_fields().0),
            ..seat.job.clone()
        };
        let mut run = trials::Run {
            job,
            bytes: row.bytes,
            length,
            servers: &self.servers,
            proxy: seat.proxy.as_ref(),
            workers: match in_java {
                true => self.jvms.first(entry.processes),
                false => &mut seat.workers,
            },
        };
        let sample = run.measure(trial).with_context(|| entry.label.clone());
        if in_java {
            self.jvms.settle(entry.processes);
        }
        sample
    }
}

/// This program in one of its hidden roles.
fn role(name: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(name);
    Ok(command)
}
