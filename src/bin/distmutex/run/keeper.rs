//! The process that sees to it that the command's family is gone before the lock is.
//!
//! It does no I/O that can block, and goes by the last deadlines that it was given. So it needs
//! nothing more from `distmutex`, which may be stopped or dead.

use std::fs::File;
use std::io::{self, BufReader, PipeWriter};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use nix::sys::signal::Signal::{self, SIGCONT, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid, getpgrp, setsid};
use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};

use super::family;
use super::helper::{self, Brief};
use super::wire::{self, Deadlines, Ending, Launch, Order, Report, now};
use crate::exit::{self, Exit, Failure, Outcome};

/// The option that lets the command's children outlive it.
pub const CLOSE: &str = "--close";

/// The longest from `SIGTERM` to `SIGKILL` when another may have the lock already.
const GRACE_AFTER_LOSS: Duration = Duration::from_secs(1);

/// A timed wait stands still during suspend, and the lease does not.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub const KILL_AGAIN: Duration = Duration::from_millis(10);

enum Event {
    Order(Order),
    /// `distmutex` is gone.
    Abandoned,
    Ended {
        ending: Ending,
        has_survivors: bool,
    },
    AllGone,
}

struct Keeper {
    command: Pid,
    /// The caller's process group.
    group: Pid,
    launch: PipeWriter,
    reports: File,
    spares_survivors: bool,
    deadlines: Deadlines,
    /// Once set, `SIGTERM` has gone out and no renewal helps.
    is_terminating: bool,
    was_asked_to_end: bool,
    was_cut: bool,
    /// Set once the command has been reaped, after which its id may be another's.
    ending: Option<Ending>,
}

pub fn keep(brief: Brief) -> Outcome {
    let mut orders = BufReader::new(brief.pipe(0, File::options().read(true))?);
    let reports = brief.pipe(1, File::options().write(true))?;
    family::adopt_orphans()?;
    let (awaited, launch) = io::pipe().map_err(Failure::os("make a pipe"))?;
    let launcher = helper::spawn(helper::LAUNCHER, vec![awaited.into()], &[], &brief.command);
    let command = launcher.map_err(Failure::os("start a process"))?;
    let group = getpgrp();
    // Out of reach of Ctrl-Z, and of signals to the whole job.
    setsid().map_err(Failure::os("start a session"))?;
    wire::send(&reports, &Report::Ready);

    let (sender, events) = crossbeam_channel::unbounded();
    let deaths = sender.clone();
    thread::spawn(move || reap(command, &deaths));
    thread::spawn(move || {
        while let Some(order) = wire::receive(&mut orders) {
            let _ = sender.send(Event::Order(order));
        }
        let _ = sender.send(Event::Abandoned);
    });
    let mut keeper = Keeper {
        command,
        group,
        launch,
        reports,
        spares_survivors: brief.has(CLOSE),
        deadlines: Deadlines { terminate: Duration::MAX, kill: Duration::MAX },
        is_terminating: false,
        was_asked_to_end: false,
        was_cut: false,
        ending: None,
    };
    keeper.watch(&events);
    let ending = keeper.ending.unwrap_or(Ending::Exited(exit::OS));
    wire::send(&keeper.reports, &Report::Done(if keeper.was_cut { Ending::Cut } else { ending }));
    Ok(Exit::SUCCESS)
}

/// Collects the command and every orphan.
fn reap(command: Pid, events: &Sender<Event>) {
    let mut unreported = None;
    loop {
        let options = if unreported.is_some() { WaitOptions::NOHANG } else { WaitOptions::empty() };
        let has_survivors = match wait(options) {
            Ok(Some((process, status))) if process.as_raw_nonzero().get() == command.as_raw() => {
                let exited = status.exit_status().map(|status| Ending::Exited(status as u8));
                unreported = exited.or(status.terminating_signal().map(Ending::Signalled));
                continue;
            }
            Ok(Some(_)) | Err(Errno::INTR) => continue,
            Ok(None) => true,
            Err(_) => false,
        };
        if let Some(ending) = unreported.take() {
            let _ = events.send(Event::Ended { ending, has_survivors });
        }
        if !has_survivors {
            let _ = events.send(Event::AllGone);
            return;
        }
    }
}

impl Keeper {
    /// Returns when the lock may be released.
    fn watch(&mut self, events: &Receiver<Event>) {
        let mut patience = LONGEST_WAIT;
        loop {
            match events.recv_timeout(patience) {
                Ok(Event::Order(order)) => self.obey(order),
                Ok(Event::Abandoned) => self.cut(Duration::ZERO),
                Ok(Event::Ended { ending, has_survivors }) => {
                    self.ending = Some(ending);
                    if !has_survivors {
                        return;
                    } else if self.was_asked_to_end || matches!(ending, Ending::Signalled(_)) {
                        self.terminate(Duration::MAX);
                    } else if self.spares_survivors && !self.is_terminating {
                        return;
                    } else if !self.is_terminating {
                        wire::send(&self.reports, &Report::Lingering);
                    }
                }
                Ok(Event::AllGone) => return,
                Err(_) => {}
            }
            // What has queued up may hold later deadlines.
            patience = if events.is_empty() { self.keep_deadlines() } else { Duration::ZERO };
        }
    }

    /// Returns how long there is nothing to do.
    fn keep_deadlines(&mut self) -> Duration {
        if !self.is_terminating && now() >= self.deadlines.terminate {
            self.cut(Duration::MAX);
        }
        let Deadlines { terminate, kill: kill_at } = self.deadlines;
        if now() < kill_at {
            let next = if self.is_terminating { kill_at } else { terminate };
            return next.saturating_sub(now()).min(LONGEST_WAIT);
        }
        // Finding the others takes a moment.
        if self.ending.is_none() {
            let _ = kill(self.command, SIGKILL);
        }
        family::signal(&[SIGKILL]);
        KILL_AGAIN
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Start { token, deadlines } => {
                self.deadlines = deadlines;
                if now() < deadlines.terminate {
                    wire::send(&self.launch, &Launch { token, keeper: std::process::id() });
                } else {
                    self.cut(Duration::ZERO);
                }
            }
            Order::Extend(_) if self.is_terminating => {}
            Order::Extend(deadlines) => self.deadlines = deadlines,
            Order::Signal { number, reached_group } => {
                if let Ok(signal) = Signal::try_from(number) {
                    self.pass_on(signal, reached_group);
                }
            }
            Order::Lost => self.cut(GRACE_AFTER_LOSS),
        }
    }

    fn pass_on(&mut self, signal: Signal, reached_group: bool) {
        let asks_to_end = matches!(signal, SIGINT | SIGQUIT | SIGTERM);
        self.was_asked_to_end |= asks_to_end;
        match self.ending {
            // Many programs take a second Ctrl-C as an order to skip their clean-up.
            None if reached_group && getpgid(Some(self.command)) == Ok(self.group) => {}
            None => _ = kill(self.command, signal),
            Some(_) if asks_to_end => self.terminate(Duration::MAX),
            Some(_) => family::signal(&[signal]),
        }
    }

    fn cut(&mut self, grace: Duration) {
        self.was_cut = true;
        self.terminate(grace);
    }

    /// Sends `SIGTERM` once, and has `SIGKILL` follow within `grace` and within the lease.
    fn terminate(&mut self, grace: Duration) {
        let Deadlines { terminate, kill } = self.deadlines;
        let usual = if self.is_terminating { kill } else { kill.saturating_sub(terminate) };
        self.deadlines.kill = kill.min(now().saturating_add(grace.min(usual)));
        if !self.is_terminating && now() < self.deadlines.kill {
            // A stopped process acts on `SIGTERM` only once it runs.
            family::signal(&[SIGTERM, SIGCONT]);
        }
        self.is_terminating = true;
    }
}
