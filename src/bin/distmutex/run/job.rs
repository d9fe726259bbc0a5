//! The command, as `distmutex` sees it through the keeper.

use std::io::{self, BufReader, PipeReader, PipeWriter};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use distmutex::LeaseWatch;
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use parking_lot::Mutex;
use rustix::process::{WaitOptions, wait};

use super::lock::Held;
use super::waiting::Notices;
use super::wire::{self, Deadlines, Ending, Order, Report};
use super::{family, helper, keeper};
use crate::args::Run;
use crate::exit::{self, Failure};

// The parts of a lease that are left at `SIGTERM` and at `SIGKILL`. Renewal begins with two thirds
// left, so it has nearly half of the lease to get through.
const TERMINATE_AT: u32 = 5;
const KILL_AT: u32 = 15;
const LOOKS_PER_LEASE: u32 = 30;

pub struct Job {
    keeper: Pid,
    orders: Orders,
    reports: BufReader<PipeReader>,
}

#[derive(Clone)]
pub struct Orders(Arc<Mutex<Option<PipeWriter>>>);

impl Orders {
    pub fn send(&self, order: &Order) {
        if let Some(pipe) = &*self.0.lock() {
            wire::send(pipe, order);
        }
    }
}

impl Job {
    /// Starts the helpers. The command does not run until [`start`](Self::start).
    pub fn prepare(options: &Run) -> Result<Self, Failure> {
        family::adopt_orphans()?;
        let spawn = || {
            let ((ordered, orders), (reports, reported)) = (io::pipe()?, io::pipe()?);
            let pipes = vec![ordered.into(), reported.into()];
            let close = options.close.then_some(keeper::CLOSE);
            let keeper = helper::spawn(helper::KEEPER, pipes, close.as_slice(), &options.command)?;
            let orders = Orders(Arc::new(Mutex::new(Some(orders))));
            io::Result::Ok(Self { keeper, orders, reports: BufReader::new(reports) })
        };
        spawn().map_err(Failure::os("start a helper process"))
    }

    pub fn orders(&self) -> Orders {
        self.orders.clone()
    }

    pub fn wait_until_ready(&mut self) -> Result<(), Failure> {
        self.next_report().map(drop)
    }

    /// Starts the command, and from then on tells the keeper how long the lock is sure to last.
    pub fn start(&self, held: &Held<'_>, lease: Duration) {
        let mut countdown = Countdown { watch: held.lease.clone(), lease, span: Duration::ZERO };
        self.orders.send(&Order::Start { token: held.token, deadlines: countdown.deadlines() });
        let orders = self.orders();
        thread::spawn(move || {
            while countdown.watch.sleep(countdown.span / LOOKS_PER_LEASE).is_ok() {
                orders.send(&Order::Extend(countdown.deadlines()));
            }
            orders.send(&Order::Lost);
        });
    }

    /// Returns once nothing that needs the lock runs any more.
    pub fn wait(&mut self, notices: &Notices) -> Result<Ending, Failure> {
        loop {
            match self.next_report()? {
                Report::Done(ending) => return Ok(ending),
                _ => notices.say("keeping the lock for processes that the command left; see -o"),
            }
        }
    }

    fn next_report(&mut self) -> Result<Report, Failure> {
        wire::receive(&mut self.reports).ok_or_else(|| {
            kill_orphans();
            Failure::new(exit::OS, "the helper process lock-keeper died, so the command was ended")
        })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // The keeper then ends a launcher that still waits.
        self.orders.0.lock().take();
        let _ = waitpid(self.keeper, None);
    }
}

/// A dead keeper's family falls to this process, which still has the lock.
fn kill_orphans() {
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if reaped.is_none() {
            family::signal(&[Signal::SIGKILL]);
            thread::sleep(keeper::KILL_AGAIN);
        }
    }
}

struct Countdown {
    watch: LeaseWatch,
    lease: Duration,
    /// The lease, or less where `--max-hold` or the ZooKeeper session is shorter.
    span: Duration,
}

impl Countdown {
    fn deadlines(&mut self) -> Deadlines {
        // Read first, so that a pause between the two makes the deadlines earlier.
        let now = wire::now();
        let left = self.watch.remaining();
        self.span = self.span.max(left.min(self.lease));
        let before_end = |part: u32| now + left.saturating_sub(self.span / part);
        Deadlines { terminate: before_end(TERMINATE_AT), kill: before_end(KILL_AT) }
    }
}
