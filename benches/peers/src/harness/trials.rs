//! One run of one contender.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use distmutex::Client;
use redis::Commands;
use support::{Child, Proxy};

use super::role;
use super::servers::Servers;
use crate::contenders::ours::shared_stock;
use crate::measure::{Metric, Sample, spread};
use crate::protocol::{Job, Library, Request, Tally, Window, Work};
use crate::row::Trial;
use crate::worker::{Worker, now};
use crate::{in_process, repository, stock};

pub struct Run<'a> {
    pub job: Job,
    pub bytes: usize,
    pub length: Duration,
    pub servers: &'a Servers,
    pub proxy: Option<&'a Proxy>,
    pub workers: &'a mut [Worker],
}

impl Run<'_> {
    pub fn measure(&mut self, trial: Trial) -> Result<Sample> {
        let job = self.job.clone();
        ask_all(self.workers, &Request::Prepare { job });
        match trial {
            Trial::Rate => self.rate(),
            Trial::HandOver if self.job.library == Library::Ping => self.round_trip(),
            Trial::HandOver => self.hand_over(),
            Trial::IdleWaiters => self.idle_waiters(),
            Trial::InProcess => self.in_process(),
            Trial::Command => self.command(),
            Trial::ManyClaims => {
                let holder = Child::spawn(role("many-claims")?.arg(&self.job.url));
                Ok(Worker(holder).receive())
            }
        }
    }

    fn rate(&mut self) -> Result<Sample> {
        let sells = matches!(self.job.work, Work::Sell | Work::MostlyRead);
        if sells {
            self.replace_stock(Some(stock::full(self.bytes)))?;
        }
        let commands_before = self.servers.commands()?;
        go(self.workers, self.length);
        let tallies = tallies(self.workers);
        let commands = self.servers.commands()?.zip(commands_before);
        let sum = |part: fn(&Tally) -> u64| tallies.iter().map(part).sum::<u64>();
        if sells {
            let sold = sum(|tally| tally.sold);
            let gone = stock::FULL - stock::left(&self.replace_stock(None)?)?;
            ensure!(gone == sold, "{sold} were sold, but the stock fell by {gone}");
        }

        let batch = self.job.library.batch() as f64;
        let nanos = tallies.iter().flat_map(|tally| &tally.durations);
        let seconds: Vec<_> = nanos.map(|&nanos| nanos as f64 / 1e9).collect();
        let operations = seconds.len() as f64 * batch;
        let in_window = sum(|tally| tally.in_window) as f64 * batch;
        let worst_wait = tallies.iter().map(|tally| tally.worst_wait).max();
        let mut sample = spread(seconds);
        sample.insert(Metric::Rate, in_window / self.length.as_secs_f64());
        sample.extend(worst_wait.map(|nanos| (Metric::WorstWait, nanos as f64 / 1e9)));
        sample.extend(
            commands
                .map(|(after, before)| (Metric::Commands, (after - before) as f64 / operations)),
        );
        Ok(sample)
    }

    /// Stores or deletes the stock, and returns the old one.
    fn replace_stock(&self, new: Option<Vec<u8>>) -> Result<Vec<u8>> {
        if self.job.library.carries_the_stock() {
            let mutex = shared_stock(&Client::connect(self.servers.url())?, &self.job.name);
            let mut guard = mutex.lock()?;
            let old = std::mem::replace(&mut **guard, new.clone().unwrap_or_default());
            guard.unlock()?;
            if new.is_none() {
                mutex.remove()?;
            }
            return Ok(old);
        }
        let (mut redis, key) = (self.servers.redis.connection(), self.job.stock_key());
        Ok(match new {
            Some(value) => redis.getset(key, value.as_slice())?,
            None => redis.get_del(key)?,
        })
    }

    /// How long the holder keeps a waiter idle. The pauses cover 100 ms evenly, so that the release
    /// comes at every point of a poller's sleep.
    fn pauses(&self) -> impl Iterator<Item = Duration> + use<> {
        let count = self.length.as_millis().div_ceil(50) as u32;
        let step = Duration::from_millis(100) / count;
        let first = Duration::from_millis(10) + step.mul_f64(rand::random());
        (0..count).map(move |index| first + step * index)
    }

    fn hand_over(&mut self) -> Result<Sample> {
        let lock = Request::Lock { job: self.job.clone() };
        let pauses = self.pauses();
        let [first, second] = self.workers else {
            unreachable!("the row has two processes");
        };
        let (mut holder, mut waiter) = (first, second);
        holder.ask(&lock);
        let mut seconds = Vec::new();
        for pause in pauses {
            waiter.send(&lock);
            sleep(pause);
            let released = holder.ask(&Request::Unlock);
            let micros = waiter.receive::<u64>().checked_sub(released);
            seconds.push(micros.context("the waiter got a lock that was held")? as f64 / 1e6);
            (holder, waiter) = (waiter, holder);
        }
        holder.ask(&Request::Unlock);
        Ok(spread(seconds))
    }

    /// After the same pauses as a hand-over, because an idle processor is slow to wake.
    fn round_trip(&self) -> Result<Sample> {
        let mut connection = stock::redis_client(&self.job.url)?.get_connection()?;
        let ping = |pause| {
            sleep(pause);
            let began = Instant::now();
            connection.ping::<()>()?;
            Ok(began.elapsed().as_secs_f64())
        };
        Ok(spread(self.pauses().map(ping).collect::<Result<_>>()?))
    }

    fn idle_waiters(&mut self) -> Result<Sample> {
        let proxy = self.proxy.context("the row has no proxy")?;
        let (holder, waiters) = self.workers.split_at_mut(1);
        holder[0].ask(&Request::Lock { job: self.job.clone() });
        go(waiters, Duration::ZERO);
        // The commands that join a queue are not those of an idle waiter.
        sleep(self.length / 2);
        proxy.reset_counters();
        let began = Instant::now();
        // We send about one a second, which a short run would miss.
        sleep(self.length * if self.job.library.is_ours() { 6 } else { 1 });
        let rate = proxy.count(|_| true) as f64 / began.elapsed().as_secs_f64();
        holder[0].ask(&Request::Unlock);
        tallies(waiters);
        Ok(Sample::from([(Metric::SentPerSecond, rate)]))
    }

    fn in_process(&self) -> Result<Sample> {
        let folder = tempfile::tempdir()?;
        let job = serde_json::to_string(&self.job)?;
        succeed(role("in-process")?.arg(job).arg(folder.path()))?;
        let median = in_process::median(folder.path())?;
        Ok(Sample::from([(Metric::Median, median)]))
    }

    fn command(&self) -> Result<Sample> {
        let file = tempfile::NamedTempFile::new()?;
        let mut command;
        if self.job.library == Library::Flock {
            command = Command::new("flock");
            command.arg(file.path()).arg("true");
        } else {
            command = Command::new(distmutex_command()?);
            command.args(["run", "--url", &self.job.url, &self.job.name, "--", "true"]);
        }
        let end = Instant::now() + self.length;
        let mut seconds = Vec::new();
        while seconds.is_empty() || Instant::now() < end {
            let began = Instant::now();
            succeed(&mut command)?;
            seconds.push(began.elapsed().as_secs_f64());
        }
        Ok(spread(seconds))
    }
}

/// Built on first use, so that runs without its row do not wait for it.
fn distmutex_command() -> Result<PathBuf> {
    let target = repository().join("target");
    succeed(
        Command::new("cargo")
            .args(["build", "--quiet", "--release", "--features", "cli", "--target-dir"])
            .arg(&target)
            .current_dir(repository()),
    )?;
    Ok(target.join("release/distmutex"))
}

fn succeed(command: &mut Command) -> Result<()> {
    let status = command.stdout(Stdio::null()).status()?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// Returns the sum of the replies.
pub fn ask_all(workers: &mut [Worker], request: &Request) -> u64 {
    workers.iter_mut().for_each(|worker| worker.send(request));
    workers.iter().map(Worker::receive::<u64>).sum()
}

/// Opens one window for all the workers, late enough for their threads to have started.
pub fn go(workers: &mut [Worker], length: Duration) {
    let start = now() + 30_000;
    let end = start + length.as_micros() as u64;
    let request = Request::Go { window: Window { start, end } };
    workers.iter_mut().for_each(|worker| worker.send(&request));
}

pub fn tallies(workers: &[Worker]) -> Vec<Tally> {
    let replies = workers.iter().map(Worker::receive::<Vec<Tally>>);
    replies.flatten().collect()
}
