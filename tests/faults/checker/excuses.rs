//! What the schedule and the machine account for.

use std::time::Duration;

use super::Checker;
use crate::history::{Call, GRACE, LEASE, Stall, Strike, Time};
use crate::schedule::Fault;

/// For how long after its end a fault is felt: a request times out, and the client reconnects.
pub const AFTERMATH: Duration = Duration::from_secs(3);

/// What a busy machine may add to a time without stalling a whole process.
pub const SLACK: Duration = Duration::from_secs(1);

/// An answer that takes this long may cost a lease.
const SLOW: Duration = Duration::from_millis(600);

impl<'a> Checker<'a> {
    /// A server that is starved of CPU is a fault that nobody scheduled. Like the others, it may
    /// explain an error, a lost lease or a lost place, but never two holders or a late return.
    pub(super) fn find_slow_spells(&mut self) {
        for call in &self.history.calls {
            let due = [call.timeout.map(|timeout| call.began + timeout), call.release_began];
            let came =
                [call.answered.as_ref().map(|it| it.0), call.released.as_ref().map(|it| it.0)];
            for (began, ended) in due.into_iter().zip(came).filter_map(|(due, came)| due.zip(came))
            {
                let is_struck = |it: &Strike| it.worker.is_none_or(|struck| struck == call.worker);
                if ended > began + SLOW && !self.strikes_about(call.began, ended).any(is_struck) {
                    self.slow_spells.push(Stall { worker: call.worker, began, ended });
                }
            }
        }
        self.verdict.slow_answers = self.slow_spells.len();
    }

    pub(super) fn strikes_about(
        &self,
        from: Time,
        to: Time,
    ) -> impl Iterator<Item = &'a Strike> + use<'a> {
        self.history.strikes.iter().filter(move |it| it.began <= to && from <= it.ended + AFTERMATH)
    }

    /// The faults and stalls that touched `worker` between `from` and `to`, with their aftermath.
    fn troubles(&self, worker: usize, from: Time, to: Time) -> Vec<(Time, Time)> {
        let strikes = self.strikes_about(from, to).filter(|it| {
            it.fault != Fault::FlushScripts && it.worker.is_none_or(|struck| struck == worker)
        });
        let stalls = self.history.stalls.iter().filter(|it| it.worker == worker);
        let spans = strikes.map(|it| (it.began, it.ended + AFTERMATH));
        let slow = self.slow_spells.iter().filter(|it| it.worker == worker);
        let slow = slow.map(|it| (it.began, it.ended + AFTERMATH));
        clip(spans.chain(slow).chain(stalls.map(|it| (it.began, it.ended + SLACK))), from, to)
    }

    pub(super) fn was_troubled(&self, worker: usize, from: Time, to: Time) -> bool {
        !self.troubles(worker, from, to).is_empty()
    }

    /// The time between `from` and `to` in which nothing troubled `worker`.
    pub(super) fn calm_time(&self, worker: usize, from: Time, to: Time) -> Duration {
        uncovered(self.troubles(worker, from, to), from, to)
    }

    /// The time between `from` and `to` in which `worker` could run.
    pub(super) fn running_time(&self, worker: usize, from: Time, to: Time) -> Duration {
        let stalls = self.history.stalls.iter().filter(|it| it.worker == worker);
        let freezes = (self.history.strikes.iter()).filter(|it| {
            it.worker == Some(worker) && matches!(it.fault, Fault::FreezeWorker | Fault::KillWorker)
        });
        let spans = stalls.map(|it| (it.began, it.ended));
        uncovered(clip(spans.chain(freezes.map(|it| (it.began, it.ended))), from, to), from, to)
    }

    /// When the process that made `call` was killed, or the run ended.
    pub(super) fn death(&self, call: &Call) -> Time {
        let kills = self.history.strikes.iter().filter(|it| {
            it.fault == Fault::KillWorker && it.worker == Some(call.worker) && it.ended > call.began
        });
        // Its successor may have begun this call before the fault was over, so this can be early.
        kills.map(|kill| kill.began.max(call.began)).min().unwrap_or(self.history.ended)
    }

    /// The last that is known of `call`.
    pub(super) fn end_of(&self, call: &Call) -> Time {
        let steps = [
            call.answered.as_ref().map(|(at, _)| *at),
            call.valid_until,
            call.release_began,
            call.released.as_ref().map(|(at, _)| *at),
        ];
        steps.into_iter().flatten().max().unwrap_or(call.began)
    }

    /// The faults in which the server lost acknowledged writes, between `from` and `to`.
    pub(super) fn data_losses(
        &self,
        from: Time,
        to: Time,
    ) -> impl Iterator<Item = &'a Strike> + use<'a> {
        let strikes = self.history.strikes.iter();
        strikes.filter(move |it| it.fault.loses_data() && it.began <= to && from <= it.ended)
    }

    /// The stated exception to exclusion: the server forgot `holder`, which was kept from taking
    /// its lock back, and another came in `at` a time after the grace but within its lease.
    pub(super) fn was_forgotten(&self, holder: &Call, at: Time) -> bool {
        self.data_losses(holder.began, at).any(|loss| {
            let (from, to) = (loss.began, loss.ended + GRACE);
            let mut strikes = self.strikes_about(from, to);
            let was_hindered = strikes
                .any(|it| it.worker == Some(holder.worker) && it.ended > from)
                || self.running_time(holder.worker, from, to) < to - from;
            was_hindered && (from + GRACE..loss.ended + LEASE).contains(&at)
        })
    }
}

fn clip(spans: impl Iterator<Item = (Time, Time)>, from: Time, to: Time) -> Vec<(Time, Time)> {
    let spans = spans.map(|(began, ended)| (began.max(from), ended.min(to)));
    spans.filter(|(began, ended)| began <= ended).collect()
}

fn uncovered(mut spans: Vec<(Time, Time)>, from: Time, to: Time) -> Duration {
    spans.sort();
    let (mut free, mut reached) = (Duration::ZERO, from);
    for (began, ended) in spans {
        free += began.saturating_sub(reached);
        reached = reached.max(ended);
    }
    free + to.saturating_sub(reached)
}
