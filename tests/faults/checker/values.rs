//! The rule for a shared value. Each write stores its call's id and has read the one before, so
//! the writes form a chain.

use std::collections::HashMap;

use super::{Attempt, Checker, Hold, Rule};
use crate::history::{Call, Failure};

#[derive(PartialEq)]
enum Fate {
    Acknowledged,
    Refused,
    Unknown,
}

fn fate(call: &Call) -> Fate {
    match &call.released {
        Some((_, Ok(()))) => Fate::Acknowledged,
        None | Some((_, Err(Failure::StoreUnknown))) => Fate::Unknown,
        Some(_) => Fate::Refused,
    }
}

impl Checker<'_> {
    /// Each hold whose `unlock` was `Ok` must have read what the one before left, or something
    /// built on that by writes of unknown fate.
    pub(super) fn check_values(&mut self, attempts: &[Attempt], holds: &[Hold]) {
        let writes = attempts.iter().filter(|it| it.call.wrote).map(|it| (it.call.id, it.call));
        let writes: HashMap<_, _> = writes.collect();
        let mut latest = 0;
        for Hold { call, from, .. } in holds.iter().filter(|it| fate(it.call) == Fate::Acknowledged)
        {
            let Some(read) = call.read else { continue };
            let mut ancestor = read;
            while ancestor != latest
                && let Some(write) = writes.get(&ancestor).filter(|it| fate(it) == Fate::Unknown)
            {
                ancestor = write.read.expect("a writer reads first");
            }
            let (expected, found) = (writes.get(&latest).copied(), writes.get(&ancestor).copied());
            if ancestor != latest {
                let was_stored = ancestor == 0 || found.is_some_and(|it| fate(it) != Fate::Refused);
                let since = expected.map(|write| write.release_began.unwrap_or(write.began));
                let is_excused = was_stored
                    && since.is_some_and(|since| self.data_losses(since, *from).next().is_some());
                let what = "the last call did not read the first one's write";
                let calls: Vec<_> = [expected, found, Some(call)].into_iter().flatten().collect();
                self.violate_unless(is_excused, Rule::Durability, what, &calls);
            }
            latest = if call.wrote { call.id } else { read };
            self.verdict.writes += usize::from(call.wrote);
        }
    }
}
