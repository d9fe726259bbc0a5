use std::thread;
use std::time::{Duration, Instant};

/// The bound on every wait in this crate: long enough for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `attempt` gives a value. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < PATIENCE, "timed out waiting for: {what}");
        thread::sleep((waited / 10).clamp(Duration::from_millis(1), Duration::from_millis(25)));
    }
}
