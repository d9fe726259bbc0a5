//! The rules that one call obeys by itself: its bounds, its errors and its lease.

use std::time::Duration;

use super::excuses::SLACK;
use super::{Checker, Rule};
use crate::history::{Call, Failure, LEASE, Time};

const IO_TIMEOUT: Duration = Duration::from_secs(2);
const OUTAGE_LIMIT: Duration = Duration::from_secs(30);

/// A wait without a timeout is only for names that are held briefly. This allows for several dead
/// or frozen holders in a row.
const LONGEST_CALM_WAIT: Duration = Duration::from_secs(20);

impl Checker<'_> {
    pub(super) fn check_call(&mut self, call: &Call) {
        self.check_wait(call);
        self.check_release(call);
        self.check_lease(call);
        if let Some((at, Err(failure))) = &call.answered {
            self.check_failure(call, *at, failure);
        }
        if let Some((at, Err(failure))) = &call.released {
            self.check_failure(call, *at, failure);
        }
    }

    fn check_wait(&mut self, call: &Call) {
        let ended = call.answered.as_ref().map_or_else(|| self.death(call), |(at, _)| *at);
        let is_late = match call.timeout {
            None => {
                ended - call.began > LONGEST_CALM_WAIT
                    && self.calm_time(call.worker, call.began, ended) > LONGEST_CALM_WAIT
            }
            Some(timeout) => {
                // A set may try each name, and has to give back what it took.
                let exchanges = if call.names.len() == 1 { 1 } else { call.names.len() as u32 + 2 };
                self.exceeds(call, call.began, ended, timeout + exchanges * IO_TIMEOUT)
            }
        };
        if is_late {
            self.violate(Rule::Time, "a wait outlasted its bound", &[call]);
        }
        let is_early = match (&call.answered, call.timeout) {
            (Some((_, Ok(tokens))), Some(timeout)) if tokens.contains(&None) => {
                ended - call.began < timeout
            }
            (Some((_, Err(Failure::Unavailable))), None) => ended - call.began < OUTAGE_LIMIT,
            _ => false,
        };
        if is_early {
            self.violate(Rule::Time, "a wait gave up early", &[call]);
        }
    }

    fn check_release(&mut self, call: &Call) {
        let Some(began) = call.release_began else { return };
        let ended = call.released.as_ref().map_or_else(|| self.death(call), |(at, _)| *at);
        // Two tries. A store adds a read to settle its fate, and may wait for another store.
        let exchanges = if call.read.is_some() { 6 } else { 2 };
        if self.exceeds(call, began, ended, exchanges * IO_TIMEOUT) {
            self.violate(Rule::Time, "a release outlasted its bound", &[call]);
        }
    }

    fn exceeds(&self, call: &Call, from: Time, to: Time, bound: Duration) -> bool {
        to > from + bound && self.running_time(call.worker, from, to) > bound + SLACK
    }

    fn check_lease(&mut self, call: &Call) {
        let Some((granted, _)) = call.answered else { return };
        if call.has_fixed_lease && call.valid_until.is_some_and(|until| until > granted + LEASE) {
            self.violate(Rule::Lease, "a fixed lease did not end", &[call]);
        }
        if let Some(lost) = call.lost_at.filter(|_| !call.has_fixed_lease)
            && !self.was_troubled(call.worker, call.began.saturating_sub(LEASE), lost)
        {
            self.violate(Rule::Lease, "a lease was lost with no fault", &[call]);
        }
    }

    fn check_failure(&mut self, call: &Call, at: Time, failure: &Failure) {
        let is_explained = match failure {
            Failure::Unreported => true,
            Failure::LeaseLost if call.has_fixed_lease => true,
            // On files, a frozen process can keep others from a queue file.
            Failure::Unavailable | Failure::LeaseLost | Failure::StoreUnknown => {
                self.strikes_about(call.began, at).next().is_some()
                    || self.was_troubled(call.worker, call.began, at)
            }
            Failure::RolledBack => self.data_losses(Time::ZERO, at).next().is_some(),
            Failure::Other(_) => false,
        };
        if !is_explained {
            self.violate(Rule::Errors, "no fault explains the error", &[call]);
        }
    }
}
