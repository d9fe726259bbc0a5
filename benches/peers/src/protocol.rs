//! What the harness and its workers say to each other. `tests/java` has the Java side.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The permits of every semaphore.
pub const PERMITS: u32 = 4;

/// The reply to `Go` is a list of [`Tally`]; to anything else, a number.
#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Request {
    /// Connect, so that no run pays for it.
    Prepare { job: Job },
    /// Each thread does one operation when the window opens, and more until it closes.
    Go { window: Window },
    /// Lock, and say when that returned.
    Lock { job: Job },
    /// Unlock, and say when that began.
    Unlock,
    /// Java only: wait for the JIT compiler, and say how many milliseconds it has worked in all.
    Settle,
    /// Java only: disconnect.
    Close,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub library: Library,
    /// Replaces a poller's default.
    pub retry: Option<Duration>,
    pub url: String,
    /// The plain Redis server that keeps the stock.
    pub stock_url: String,
    pub name: String,
    pub work: Work,
    pub threads: usize,
}

impl Job {
    pub fn stock_key(&self) -> String {
        format!("{}-stock", self.name)
    }
}

/// In microseconds since the Unix epoch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Window {
    pub start: u64,
    pub end: u64,
}

/// What one operation is.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// Lock and unlock.
    Nothing,
    /// Lock and unlock a name that was never used.
    NewNames,
    /// Read the stock and write it back less one.
    Sell,
    /// Read the stock 19 times in 20, and sell otherwise.
    MostlyRead,
    /// Count the holders of a semaphore up and down.
    CountHolders,
}

/// What one thread did. Times are in nanoseconds.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// The operations that ended before the window closed.
    pub in_window: u64,
    pub sold: u64,
    pub worst_wait: u64,
    pub durations: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Library {
    Ours,
    OursShared,
    /// A shared value, with a client for each thread.
    OursClients,
    OursBackground,
    OursBatch,
    OursRw,
    OursSemaphore,
    Rlock,
    RlockRw,
    Rslock,
    Distkit,
    DistkitRw,
    Recipe,
    Floor,
    FileLock,
    Redisson,
    RedissonFair,
    RedissonRw,
    RedissonSemaphore,
    Curator,
    CreateAndRetry,
    /// No worker: the harness times a command or a bare round trip itself.
    Flock,
    Ping,
}

impl Library {
    pub fn label(self) -> &'static str {
        match self {
            Self::Ours | Self::OursRw | Self::OursSemaphore => "distmutex",
            Self::OursShared | Self::OursClients => "distmutex, shared value",
            Self::OursBackground => "distmutex, background release",
            Self::OursBatch => "distmutex, batches",
            Self::Rlock | Self::RlockRw => "rlock",
            Self::Rslock => "rslock",
            Self::Distkit | Self::DistkitRw => "distkit",
            Self::Recipe => "recipe",
            Self::Floor => "floor",
            Self::FileLock => "File::lock",
            Self::Redisson | Self::RedissonRw | Self::RedissonSemaphore => "Redisson",
            Self::RedissonFair => "Redisson, fair lock",
            Self::Curator => "Curator",
            Self::CreateAndRetry => "create and retry",
            Self::Flock => "flock",
            Self::Ping => "bare round trip",
        }
    }

    pub fn is_ours(self) -> bool {
        self.label().starts_with("distmutex")
    }

    /// How many names one operation locks.
    pub const fn batch(self) -> usize {
        match self {
            Self::OursBatch => 1000,
            _ => 1,
        }
    }

    pub fn carries_the_stock(self) -> bool {
        matches!(self, Self::OursShared | Self::OursClients)
    }

    /// For a Java lock, the one that warms up the code that it runs on.
    pub fn java_family(self) -> Option<Self> {
        match self {
            Self::Redisson | Self::RedissonFair | Self::RedissonRw | Self::RedissonSemaphore => {
                Some(Self::Redisson)
            }
            Self::Curator | Self::CreateAndRetry => Some(Self::Curator),
            _ => None,
        }
    }
}
