//! What `distmutex`, the keeper and the launcher tell each other, as lines of JSON on pipes.

use std::io::{BufRead, Write};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// To the keeper. The end of the pipe says that `distmutex` is gone.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start { token: u64, deadlines: Deadlines },
    Extend(Deadlines),
    Signal { number: i32, reached_group: bool },
    Lost,
}

/// From the keeper.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The launcher is in the caller's process group, and the keeper has left it.
    Ready,
    /// The command has exited, and left processes running.
    Lingering,
    Done(Ending),
}

/// To the launcher.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub token: u64,
    pub keeper: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Signalled(i32),
    /// The keeper ended it, for the lock's sake.
    Cut,
}

/// Points on the clock of [`now`], so that a message's delay cannot lengthen them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Deadlines {
    pub terminate: Duration,
    pub kill: Duration,
}

/// A clock that all processes share, and that runs during suspend as the server's lease does.
pub fn now() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;
    clock_gettime(CLOCK).expect("the kernel has a monotonic clock").into()
}

/// The death of the receiver shows elsewhere: at the pipe from it, or in `wait`.
pub fn send(mut pipe: impl Write, message: &impl Serialize) {
    let _ = pipe.write_all((crate::text::json(message) + "\n").as_bytes());
}

pub fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> Option<T> {
    serde_json::from_str(&pipe.lines().next()?.ok()?).ok()
}
