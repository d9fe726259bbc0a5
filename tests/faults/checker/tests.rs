//! Hand-made histories: for each rule one that breaks it, beside the nearest that does not.

use std::time::Duration;

use super::{Rule, check};
use crate::history::{Call, Failure, History, Mode, Stall, Strike, Time};
use crate::schedule::Fault;

fn at(millis: u64) -> Time {
    Duration::from_secs(100) + Duration::from_millis(millis)
}

/// A call of worker `id` that gets the token `id` at once, and is valid until it unlocks.
fn hold(id: u64, from: u64, until: u64) -> Call {
    Call {
        id,
        worker: id as usize,
        names: vec!["a".into()],
        began: at(from),
        answered: Some((at(from), Ok(vec![Some(id)]))),
        valid_until: Some(at(until)),
        release_began: Some(at(until)),
        released: Some((at(until), Ok(()))),
        ..Call::default()
    }
}

/// A call that gets no lock: it is busy, or it fails.
fn miss(id: u64, from: u64, until: u64, timeout: u64, failure: Option<Failure>) -> Call {
    Call {
        timeout: Some(Duration::from_millis(timeout)),
        answered: Some((at(until), failure.map_or(Ok(vec![None]), Err))),
        valid_until: None,
        release_began: None,
        released: None,
        ..hold(id, from, until)
    }
}

fn write(id: u64, from: u64, read: u64, outcome: Result<(), Failure>) -> Call {
    let released = Some((at(from + 1), outcome));
    Call { read: Some(read), wrote: true, released, ..hold(id, from, from + 1) }
}

fn strike(fault: Fault, worker: Option<usize>, began: u64, ended: u64) -> Strike {
    Strike { fault, worker, began: at(began), ended: at(ended) }
}

fn history(calls: &[Call], strikes: &[Strike]) -> History {
    let (calls, strikes) = (calls.to_vec(), strikes.to_vec());
    History { calls, strikes, ended: at(60_000), ..History::default() }
}

fn broken_in(history: &History) -> Vec<Rule> {
    check(history).violations.into_keys().collect()
}

fn broken(calls: &[Call], strikes: &[Strike]) -> Vec<Rule> {
    broken_in(&history(calls, strikes))
}

#[track_caller]
fn assert_excused(rule: Rule, calls: &[Call], strikes: &[Strike]) {
    let verdict = check(&history(calls, strikes));
    assert!(verdict.violations.is_empty(), "{:#?}", verdict.examples);
    assert_eq!(Vec::from_iter(verdict.excused), [(rule, 1)]);
}

#[test]
fn exclusive_holds_must_not_overlap() {
    assert_eq!(broken(&[hold(1, 0, 10), hold(2, 10, 20)], &[]), []);
    assert_eq!(broken(&[hold(1, 0, 10), hold(2, 9, 20)], &[]), [Rule::Exclusion]);
    let killed = Call { release_began: None, released: None, ..hold(1, 0, 10) };
    assert_eq!(broken(&[killed, hold(2, 9, 20)], &[]), [Rule::Exclusion]);
}

#[test]
fn readers_share_but_not_with_a_writer() {
    let reader = |id, from| Call { mode: Mode::Read, ..hold(id, from, 10) };
    assert_eq!(broken(&[reader(1, 0), reader(2, 1), reader(3, 2)], &[]), []);
    assert_eq!(broken(&[reader(1, 0), hold(2, 1, 10)], &[]), [Rule::Exclusion]);
    assert_eq!(broken(&[hold(1, 0, 10), reader(2, 1)], &[]), [Rule::Exclusion]);
}

#[test]
fn permits_must_not_exceed_their_number() {
    let permits = [1, 2, 3].map(|id| Call { mode: Mode::Permit, ..hold(id, id, 10) });
    assert_eq!(broken(&permits[..2], &[]), []);
    assert_eq!(broken(&permits, &[]), [Rule::Exclusion]);
}

#[test]
fn overlap_is_excused_only_for_a_hindered_holder_after_the_grace() {
    let restart = strike(Fault::RestartEmpty, None, 100, 110);
    let both = [restart.clone(), strike(Fault::Partition, Some(1), 50, 3000)];
    let calls = |second| [hold(1, 0, 5000), hold(2, second, 5000)];
    assert_excused(Rule::Exclusion, &calls(1200), &both);
    assert_eq!(broken(&calls(1200), &both[..1]), [Rule::Exclusion]);
    assert_eq!(broken(&calls(1200), &both[1..]), [Rule::Exclusion]);
    assert_eq!(broken(&calls(900), &both), [Rule::Exclusion]);
    assert_eq!(broken(&calls(2500), &both), [Rule::Exclusion]);
}

#[test]
fn tokens_must_rise_and_fit_and_survive_nesting() {
    assert_eq!(broken(&[hold(2, 0, 1), hold(1, 2, 3)], &[]), [Rule::Fencing]);
    assert_eq!(broken(&[hold(1, 0, 1), hold(1, 2, 3)], &[]), [Rule::Fencing]);
    assert_eq!(broken(&[hold(1 << 63, 0, 1)], &[]), [Rule::Fencing]);
    assert_eq!(broken(&[Call { nested_token: Some(1), ..hold(1, 0, 1) }], &[]), []);
    assert_eq!(broken(&[Call { nested_token: Some(2), ..hold(1, 0, 1) }], &[]), [Rule::Fencing]);
}

#[test]
fn acknowledged_write_must_be_read_unless_the_server_lost_it() {
    assert_eq!(broken(&[write(1, 0, 0, Ok(())), write(2, 50, 1, Ok(()))], &[]), []);
    let lost = [write(1, 10, 0, Ok(())), write(2, 50, 0, Ok(()))];
    assert_eq!(broken(&lost, &[]), [Rule::Durability]);
    assert_excused(Rule::Durability, &lost, &[strike(Fault::RestartEmpty, None, 20, 30)]);
    assert_eq!(broken(&lost, &[strike(Fault::RestartEmpty, None, 0, 5)]), [Rule::Durability]);
    assert_eq!(broken(&lost, &[strike(Fault::KillLeader, None, 20, 30)]), [Rule::Durability]);
}

#[test]
fn refused_write_must_not_be_read_and_an_unknown_one_may() {
    let calls = |failure, read| [write(1, 0, 0, Err(failure)), write(2, 50, read, Ok(()))];
    let cut = [strike(Fault::CutLink, Some(1), 0, 10)];
    assert_eq!(broken(&calls(Failure::StoreUnknown, 0), &cut), []);
    assert_eq!(broken(&calls(Failure::StoreUnknown, 1), &cut), []);
    assert_eq!(broken(&calls(Failure::LeaseLost, 0), &cut), []);
    assert_eq!(broken(&calls(Failure::LeaseLost, 1), &cut), [Rule::Durability]);
    assert_eq!(broken(&calls(Failure::LeaseLost, 9), &cut), [Rule::Durability]);
}

#[test]
fn queued_waiter_must_not_be_overtaken_unless_it_was_cut_off() {
    let holder = Call { saw_waiting: Some((at(10), vec![3])), ..hold(1, 0, 20) };
    let waiter = Call { began: at(5), ..hold(3, 40, 50) };
    let calls = |began| [holder.clone(), waiter.clone(), Call { began, ..hold(2, 20, 30) }];
    assert_eq!(broken(&calls(at(4)), &[]), []);
    assert_eq!(broken(&calls(at(11)), &[]), [Rule::Fairness]);
    assert_eq!(broken(&calls(at(11)), &[strike(Fault::CutLink, Some(3), 12, 14)]), []);
    let elsewhere = [strike(Fault::CutLink, Some(2), 12, 14)];
    assert_eq!(broken(&calls(at(11)), &elsewhere), [Rule::Fairness]);
}

#[test]
fn threads_of_a_client_must_keep_their_order() {
    let calls =
        |worker| [hold(1, 1500, 1600), Call { worker, began: at(0), ..hold(2, 1700, 1800) }];
    assert_eq!(broken(&calls(2), &[]), []);
    assert_eq!(broken(&calls(1), &[]), [Rule::Fairness]);
}

#[test]
fn free_lock_must_not_be_called_busy() {
    let tried = Call { timeout: Some(Duration::ZERO), ..hold(1, 0, 10) };
    assert_eq!(broken(&[tried.clone(), miss(2, 5, 6, 0, None)], &[]), []);
    assert_eq!(broken(&[tried, miss(2, 11, 12, 0, None)], &[]), [Rule::Release]);
    assert_eq!(broken(&[hold(1, 0, 10), miss(2, 1100, 1101, 0, None)], &[]), [Rule::Release]);
    let outage = [strike(Fault::Partition, Some(1), 0, 3000)];
    assert_eq!(broken(&[miss(1, 10, 2000, 0, None)], &outage), [Rule::Release]);
}

#[test]
fn renewed_lease_must_last_and_a_fixed_one_end() {
    let lost = [Call { lost_at: Some(at(11)), ..hold(1, 0, 10) }];
    assert_eq!(broken(&lost, &[]), [Rule::Lease]);
    assert_eq!(broken(&lost, &[strike(Fault::Partition, Some(1), 0, 20)]), []);
    let fixed = |until| [Call { has_fixed_lease: true, ..hold(1, 0, until) }];
    assert_eq!(broken(&fixed(1900), &[]), []);
    assert_eq!(broken(&fixed(2100), &[]), [Rule::Lease]);
}

#[test]
fn call_must_end_in_its_bound_while_its_process_runs() {
    let outage = [strike(Fault::Partition, Some(1), 0, 9000)];
    let failing = |until| [miss(1, 0, until, 500, Some(Failure::Unavailable))];
    assert_eq!(broken(&failing(2500), &outage), []);
    let mut late = history(&failing(4000), &outage);
    assert_eq!(broken_in(&late), [Rule::Time]);
    late.stalls.push(Stall { worker: 1, began: at(1000), ended: at(3000) });
    assert_eq!(broken_in(&late), []);

    let slow_release = Call { released: Some((at(6000), Ok(()))), ..hold(1, 0, 10) };
    assert_eq!(broken(&[slow_release], &outage), [Rule::Time]);
}

#[test]
fn call_must_not_hang() {
    let hung = [Call { timeout: None, answered: None, ..miss(1, 0, 0, 0, None) }];
    assert_eq!(broken(&hung, &[]), [Rule::Time]);
    assert_eq!(broken(&hung, &[strike(Fault::KillWorker, Some(1), 100, 110)]), []);
}

#[test]
fn wait_must_not_give_up_early() {
    assert_eq!(broken(&[hold(1, 0, 900), miss(2, 1, 100, 500, None)], &[]), [Rule::Time]);
    let endless = Call { timeout: None, ..miss(1, 0, 5000, 0, Some(Failure::Unavailable)) };
    assert_eq!(broken(&[endless], &[strike(Fault::Partition, Some(1), 0, 9000)]), [Rule::Time]);
}

#[test]
fn error_needs_a_fault_that_explains_it() {
    let failing = |failure| [miss(1, 0, 10, 0, Some(failure))];
    let cut = [strike(Fault::CutLink, Some(1), 0, 10)];
    assert_eq!(broken(&failing(Failure::Unavailable), &cut), []);
    assert_eq!(broken(&failing(Failure::Unavailable), &[]), [Rule::Errors]);
    assert_eq!(broken(&failing(Failure::RolledBack), &cut), [Rule::Errors]);
    assert_eq!(broken(&failing(Failure::Other("denied".into())), &cut), [Rule::Errors]);
}

#[test]
fn slow_server_explains_a_timeout_but_no_late_return() {
    let failing = |until| [miss(1, 0, until, 0, Some(Failure::Unavailable))];
    assert_eq!(broken(&failing(2000), &[]), []);
    assert_eq!(check(&history(&failing(2000), &[])).slow_answers, 1);
    assert_eq!(broken(&failing(4000), &[]), [Rule::Time]);
}

#[test]
fn nothing_must_be_left_behind() {
    let history = History { leftovers: vec!["a key".into()], ..History::default() };
    assert_eq!(broken_in(&history), [Rule::Litter]);
}
