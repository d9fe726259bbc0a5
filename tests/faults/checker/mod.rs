//! Proves each guarantee from a history alone.

mod calls;
mod excuses;
mod holds;
mod order;
mod tests;
mod values;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use crate::history::{Call, History, Stall, Time};

pub use excuses::AFTERMATH;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// No two valid holds overlap, but for readers, and permits up to their number.
    Exclusion,
    /// Tokens rise, fit an `i64`, and are the same for nested guards.
    Fencing,
    /// No acknowledged write is lost, and no refused one is seen.
    Durability,
    /// Nobody overtakes a live waiter.
    Fairness,
    /// A lock that nobody has is never called busy.
    Release,
    /// A renewed lease is lost only to a fault, and a fixed one ends.
    Lease,
    /// Every call ends within its bound.
    Time,
    /// Only the errors that a fault explains.
    Errors,
    /// Nothing is left behind.
    Litter,
}

const EXAMPLES_PER_RULE: usize = 3;

#[derive(Default)]
pub struct Verdict {
    pub acquisitions: usize,
    /// Those of names that several workers wanted.
    pub contended: usize,
    /// The acknowledged writes, and the waits in a queue, that the rules could judge.
    pub writes: usize,
    pub waits: usize,
    /// Calls that were answered slowly with no fault to blame, as on a machine that is too busy.
    pub slow_answers: usize,
    pub violations: BTreeMap<Rule, usize>,
    /// The stated exceptions that the schedule accounts for.
    pub excused: BTreeMap<Rule, usize>,
    pub examples: Vec<String>,
}

/// A call's dealings with one of its names.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    call: &'a Call,
    token: Option<u64>,
}

/// An attempt that was granted, and then found valid.
#[derive(Clone, Copy)]
struct Hold<'a> {
    call: &'a Call,
    token: u64,
    from: Time,
    until: Time,
}

impl<'a> Attempt<'a> {
    fn hold(&self) -> Option<Hold<'a>> {
        let Self { call, token } = *self;
        Some(Hold {
            call,
            token: token?,
            from: call.answered.as_ref()?.0,
            until: call.valid_until?,
        })
    }
}

struct Checker<'a> {
    history: &'a History,
    slow_spells: Vec<Stall>,
    verdict: Verdict,
}

pub fn check(history: &History) -> Verdict {
    let mut checker = Checker { history, slow_spells: Vec::new(), verdict: Verdict::default() };
    checker.find_slow_spells();
    let mut names: HashMap<&str, Vec<Attempt>> = HashMap::new();
    for call in &history.calls {
        checker.check_call(call);
        let tokens = call.answered.as_ref().and_then(|(_, answer)| answer.as_ref().ok());
        for (index, name) in call.names.iter().enumerate() {
            let token = tokens.and_then(|tokens| tokens[index]);
            names.entry(name).or_default().push(Attempt { call, token });
        }
    }
    for attempts in names.values_mut() {
        let granted = attempts.iter().filter(|attempt| attempt.token.is_some()).count();
        checker.verdict.acquisitions += granted;
        if attempts.iter().any(|attempt| attempt.call.worker != attempts[0].call.worker) {
            checker.verdict.contended += granted;
        }
        attempts.sort_by_key(|attempt| attempt.call.began);
        let mut holds: Vec<_> = attempts.iter().filter_map(Attempt::hold).collect();
        holds.sort_by_key(|hold| hold.from);
        checker.check_exclusion(&holds);
        checker.check_fencing(attempts, &holds);
        checker.check_values(attempts, &holds);
        checker.check_queue(attempts, &holds);
        checker.check_order_of_threads(&holds);
        checker.check_refusals(attempts);
    }
    for leftover in &history.leftovers {
        checker.violate(Rule::Litter, leftover, &[]);
    }
    checker.verdict
}

impl Checker<'_> {
    fn violate(&mut self, rule: Rule, what: &str, calls: &[&Call]) {
        let count = self.verdict.violations.entry(rule).or_default();
        *count += 1;
        if *count > EXAMPLES_PER_RULE {
            return;
        }
        let mut example = format!("{rule:?}: {what}");
        calls.iter().for_each(|call| write!(example, "\n  {call:?}").unwrap());
        let from = calls.iter().map(|call| call.began).min().unwrap_or(Time::MAX);
        let to = calls.iter().map(|call| self.end_of(call)).max().unwrap_or_default();
        for strike in self.strikes_about(from, to) {
            write!(example, "\n  {strike:?}").unwrap();
        }
        self.verdict.examples.push(example);
    }

    fn violate_unless(&mut self, is_excused: bool, rule: Rule, what: &str, calls: &[&Call]) {
        match is_excused {
            true => *self.verdict.excused.entry(rule).or_default() += 1,
            false => self.violate(rule, what, calls),
        }
    }
}
