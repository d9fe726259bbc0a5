//! The rules for the holds of one name: exclusion, fencing, and "busy" only when it is.

use std::collections::HashMap;

use super::excuses::SLACK;
use super::{Attempt, Checker, Hold, Rule};
use crate::history::{Mode, PERMITS, Time};

impl Checker<'_> {
    pub(super) fn check_exclusion(&mut self, holds: &[Hold]) {
        let mut present: Vec<&Hold> = Vec::new();
        for hold in holds {
            present.retain(|other| other.until > hold.from);
            let fits = |others: &[&Hold]| match hold.call.mode {
                Mode::Exclusive => others.is_empty(),
                Mode::Read => others.iter().all(|other| other.call.mode == Mode::Read),
                Mode::Permit => others.len() < PERMITS as usize,
            };
            if !fits(&present) {
                let mut remembered = present.clone();
                remembered.retain(|other| !self.was_forgotten(other.call, hold.from));
                let calls: Vec<_> = present.iter().chain([&hold]).map(|it| it.call).collect();
                self.violate_unless(fits(&remembered), Rule::Exclusion, "holds overlap", &calls);
            }
            present.push(hold);
        }
    }

    pub(super) fn check_fencing(&mut self, attempts: &[Attempt], holds: &[Hold]) {
        let mut owners = HashMap::new();
        for &Attempt { call, token } in attempts.iter().filter(|it| it.call.mode == Mode::Exclusive)
        {
            let Some(token) = token else { continue };
            if let Some(other) = owners.insert(token, call) {
                self.violate(Rule::Fencing, "a token was given twice", &[other, call]);
            }
            if i64::try_from(token).is_err() || call.nested_token.is_some_and(|it| it != token) {
                self.violate(Rule::Fencing, "a token is too large, or changed in nesting", &[call]);
            }
        }
        // A grant that was never found valid may have been noticed long after it was made.
        let holds: Vec<_> = holds.iter().filter(|it| it.call.mode == Mode::Exclusive).collect();
        for pair in holds.windows(2).filter(|pair| pair[1].token < pair[0].token) {
            let is_excused = self.was_forgotten(pair[1].call, pair[0].from);
            let calls = [pair[0].call, pair[1].call];
            self.violate_unless(is_excused, Rule::Fencing, "a token fell", &calls);
        }
    }

    /// A refusal needs a cause: another call under way, or an earlier one that did not end well.
    pub(super) fn check_refusals(&mut self, attempts: &[Attempt]) {
        let mut in_use_until = Time::ZERO;
        for (index, &Attempt { call, token }) in attempts.iter().enumerate() {
            if in_use_until == Time::MAX {
                return;
            }
            let ended_well = match (&call.answered, &call.released, token) {
                (Some((at, Ok(_))), _, None) if call.names.len() == 1 => Some(*at),
                (_, Some((at, Ok(()))), Some(_)) => Some(*at),
                _ => None,
            };
            // The place that a wait leaves in the queue may be withdrawn in the background.
            let ended_well = match call.timeout {
                Some(Time::ZERO) => ended_well,
                _ => ended_well
                    .map(|at| at + SLACK)
                    .filter(|until| !self.was_troubled(call.worker, call.began, *until)),
            };
            // A set is also refused for the sake of another of its names.
            if let (Some((at, Ok(tokens))), None) = (&call.answered, token)
                && (tokens.len() == 1 || tokens.iter().any(Option::is_some))
                && in_use_until < call.began
                && attempts.get(index + 1).is_none_or(|next| next.call.began > *at)
            {
                // Releases are not replicated before they are acknowledged, nor in a snapshot.
                let mut strikes = self.strikes_about(call.began, *at);
                let was_undone = index > 0 && strikes.any(|it| it.fault.may_undo_a_release());
                self.violate_unless(was_undone, Rule::Release, "a free lock was busy", &[call]);
            }
            in_use_until = in_use_until.max(ended_well.unwrap_or(Time::MAX));
        }
    }
}
