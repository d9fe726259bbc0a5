//! Exit statuses, which follow flock(1) and sysexits(3).

use std::io;
use std::process::ExitCode;

use distmutex::Error;
use nix::sys::signal::{SigSet, Signal, raise};

use crate::text;

pub const REFUSED: u8 = 1;
pub const USAGE: u8 = 64;
pub const DATA: u8 = 65;
pub const NO_INPUT: u8 = 66;
pub const UNAVAILABLE: u8 = 69;
pub const OS: u8 = 71;
pub const IO: u8 = 74;
pub const LOST: u8 = 75;
pub const DENIED: u8 = 77;
pub const CONFIG: u8 = 78;

pub type Outcome = Result<Exit, Failure>;

pub enum Exit {
    Code(u8),
    /// A shell goes on with its script after Ctrl-C unless its child died of the signal.
    Signal(Signal),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);
}

pub struct Failure {
    status: u8,
    /// `None` where the reader of the output has had enough.
    message: Option<String>,
}

impl Failure {
    pub fn new(status: u8, message: impl Into<String>) -> Self {
        Self { status, message: Some(message.into()) }
    }

    /// For `map_err`: says what the system would not do.
    pub fn os<E: Into<io::Error>>(attempt: &str) -> impl FnOnce(E) -> Self {
        move |error| Self::new(OS, format!("cannot {attempt}: {}", error.into()))
    }

    pub fn during(self, step: &str) -> Self {
        Self { message: self.message.map(|message| format!("{step}: {message}")), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidUrl(_) | Error::InvalidName(_) | Error::InvalidSetting(_) => USAGE,
            Error::NotALock(_) | Error::KindMismatch { .. } | Error::Decode(_) => DATA,
            Error::Unavailable(_) | Error::Unsupported(_) | Error::StoreUnknown(_) => UNAVAILABLE,
            Error::LeaseLost => LOST,
            Error::Denied(_) => DENIED,
            Error::Unsuitable(_) => CONFIG,
            _ => IO,
        };
        Self::new(status, text::explain(&error))
    }
}

/// A failure of standard input or output.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self { status: 0, message: None },
            _ => Self::new(IO, format!("input or output failed: {error}")),
        }
    }
}

pub fn conclude(outcome: Outcome) -> ExitCode {
    match outcome {
        Ok(Exit::Code(status)) => status.into(),
        Ok(Exit::Signal(signal)) => die_of(signal),
        Err(Failure { status, message }) => {
            message.into_iter().for_each(text::say);
            status.into()
        }
    }
}

/// What a shell reports for a death by the signal `number`.
pub fn after_signal(number: i32) -> u8 {
    128 | number as u8
}

pub fn die_of(signal: Signal) -> ! {
    // That one would dump core, and the core would hold the URL.
    if signal != Signal::SIGQUIT {
        let _ = SigSet::from(signal).thread_unblock().and_then(|()| raise(signal));
    }
    std::process::exit(after_signal(signal as i32).into())
}
