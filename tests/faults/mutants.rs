//! Locks that are known to be wrong, under the same faults: the checker must catch each.
//!
//! Ours is broken from outside. The proxies put a few lines before each script that they forward,
//! which change what one Redis command does.

use std::time::Duration;

use support::Proxy;
use support::redis::{self, Cmd};

use crate::checker::Rule;
use crate::history::LEASE;
use crate::run::{Plan, Report};
use crate::schedule::{Fault, lanes};
use crate::site::{Backend, Site};
use crate::workers::Lock;

/// Whether a fault meets a holder at the right instant is a matter of chance: for the recipe's lost
/// write, about one in three for each run. The first run that shows it ends the test.
const SEEDS: usize = 32;

/// A release frees the lock, whoever has it.
const NO_OWNER_CHECK: &str = "
    if ARGV[1] == 'release' and command == 'HDEL' then
      return run('DEL', key)
    end";

/// The server counts the lease from half a lease before the holder does, as it would for a holder
/// that dated it from a slow reply. Renewals still come in time, so only a fault shows it.
const MISDATED_LEASE: &str = "
    if command == 'PEXPIRE' then
      return run(command, key, math.max(server.call('PTTL', key), math.floor((...) / 2)))
    end";

/// Has `mutation` see each command that a script runs on a lock's own key.
fn mutate_scripts(proxy: &Proxy, mutation: &str) {
    let prelude = format!(
        "local server = redis
        local function mutated(run)
          return function(command, key, ...)
            if not key then return run(command) end
            if not key:find('distmutex:') then {mutation} end
            return run(command, key, ...)
          end
        end
        local redis = {{ call = mutated(server.call), pcall = mutated(server.pcall) }}\n"
    );
    // The server never learns the true scripts, so each `EVALSHA` is followed by an `EVAL`.
    proxy.rewrite_requests(move |request| {
        let words = redis::parse_redis_value(request).unwrap();
        let mut words: Vec<Vec<u8>> = redis::from_redis_value(words).unwrap();
        if words[0] == b"EVAL" {
            words[1].splice(..0, prelude.bytes());
            *request = Cmd::new().arg(words).get_packed_command();
        }
    });
}

/// Whether a worker is sure to be frozen for well over a lease. Without that, a wrong lock seldom
/// loses a write.
fn outlasts_a_lease(seed: &u64) -> bool {
    let lanes = lanes(Backend::Redis, *seed).into_iter();
    let mut steps = lanes.flat_map(|lane| lane.steps.take(lane.least_steps));
    steps.any(|step| step.fault == Fault::FreezeWorker && step.lasts > LEASE * 5 / 4)
}

fn assert_caught(lock: Lock, sabotage: fn(&Proxy), rules: &[Rule]) {
    let mut uncaught = rules.to_vec();
    for seed in (1..).filter(outlasts_a_lease).take(SEEDS) {
        let plan = Plan { lock, sabotage, ..Plan::new(Backend::Redis, seed, Duration::ZERO) };
        let report = plan.run(&Site::start(plan.backend));
        println!("{}\n{report}", Report::HEADER);
        uncaught.retain(|rule| !report.verdict.violations.contains_key(rule));
        if uncaught.is_empty() {
            return;
        }
    }
    panic!("no violation of {uncaught:?}: the checker is blind, or the mutation no longer applies");
}

#[test]
fn checker_catches_the_classic_recipe() {
    assert_caught(Lock::Recipe, |_| {}, &[Rule::Exclusion, Rule::Durability]);
}

#[test]
fn checker_catches_a_missing_owner_check() {
    assert_caught(Lock::Ours, |proxy| mutate_scripts(proxy, NO_OWNER_CHECK), &[Rule::Exclusion]);
}

#[test]
fn checker_catches_a_misdated_lease() {
    assert_caught(Lock::Ours, |proxy| mutate_scripts(proxy, MISDATED_LEASE), &[Rule::Exclusion]);
}
