//! Guards that own themselves, alone and in sets.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use distmutex::{Claim, Client, DistMutex, DistSemaphore, Error, Lease};
use rayon::prelude::*;
use support::{PATIENCE, Parent};

use crate::frame::{BRIEF, MOMENT, SOON, Site, panic_under, waiting};

fn names_of(claims: &[Claim]) -> Vec<&str> {
    claims.iter().map(Claim::lock_name).collect()
}

fn claim_of(client: &Client, name: &str) -> Claim {
    DistMutex::new(client, name).claim().unwrap()
}

fn claim_never_reenters(site: &Site) {
    let mutex = DistMutex::new(&site.client(), &site.name);
    let claim = mutex.try_claim().unwrap().unwrap();
    assert_matches!(mutex.try_claim(), Ok(None));
    assert_matches!(mutex.claim_timeout(MOMENT), Ok(None));
    assert_busy!(mutex.try_lock());
    assert!(!site.is_free());
    drop(claim);

    let _guard = mutex.try_lock().unwrap();
    assert_matches!(mutex.try_claim(), Ok(None));
    assert_eq!(mutex.claim().unwrap_err(), Error::Deadlock(site.name.clone()));
}

fn claim_outlives_its_handle_and_stores_from_another_thread(site: &Site) {
    let mut claim = DistMutex::shared(&site.client(), &site.name, 1).claim().unwrap();
    assert!(!site.is_free());
    let worker = thread::spawn(move || {
        *claim += 1;
        claim.unlock()
    });
    assert_eq!(worker.join().unwrap(), Ok(()));
    assert_eq!(site.stored(), Some(2));
    assert!(site.is_free());
}

fn claim_waits_in_the_queue(site: &Site) {
    let (first, mutex) =
        (claim_of(&site.client(), &site.name), DistMutex::new(&site.client(), &site.name));
    let token = first.fencing_token();
    let waiter = site.queued(move || mutex.claim_timeout(Duration::MAX));
    drop(first);
    let second = waiter.join().unwrap().unwrap().unwrap();
    assert!(second.fencing_token() > token && !site.is_free());
}

fn claim_has_local_data_to_itself_and_poisons_it(site: &Site) {
    let mut mutex = DistMutex::local(&site.client(), &site.name, 1);
    let claim = mutex.claim().unwrap();
    assert_eq!(*claim, 1);
    assert_matches!(mutex.get_mut(), Err(Error::ValueAccess(_)));
    panic_under(claim);
    assert_matches!(mutex.try_claim(), Err(Error::Poisoned));
    assert!(site.is_free());
}

fn many_claims_are_answered_in_order(site: &Site) {
    let client = site.client();
    let _busy = [claim_of(&site.client(), "theirs"), claim_of(&client, "ours")];
    let claims = client.try_claim_many(["z", "theirs", "a", "ours", "m"]).unwrap();
    let won: Vec<_> = claims.iter().map(|claim| claim.as_ref().map(Claim::lock_name)).collect();
    assert_eq!(won, [Some("z"), None, Some("a"), None, Some("m")]);
    assert_eq!(site.names_in_use(), ["a", "m", "ours", "theirs", "z"]);
    assert_eq!(client.unlock_many(claims.into_iter().flatten()), Ok(()));
    assert_eq!(site.names_in_use(), ["ours", "theirs"]);
}

fn long_list_is_claimed_and_freed(site: &Site) {
    let count = 2100;
    let names: Vec<_> = (0..count).map(|item| format!("item/{item}")).collect();
    let client = site.client();
    let claims = client.try_claim_all(&names).unwrap().unwrap();
    assert_eq!(names_of(&claims), names);
    assert_eq!(site.names_in_use().len(), count);
    assert_eq!(client.unlock_many(claims), Ok(()));
    assert_eq!(site.names_in_use(), [""; 0]);
}

fn unlock_many_stores_values_and_goes_on_past_a_loss(site: &Site) {
    let client = site.client();
    let claim = |client: &Client, name| {
        let mut claim = DistMutex::shared(client, name, 0).claim().unwrap();
        *claim += 1;
        claim
    };
    let claims = [claim(&client.with_lease(Lease::fixed(BRIEF)), "lost"), claim(&client, "kept")];
    claims[0].watch_lease().sleep(PATIENCE).unwrap_err();
    assert_eq!(client.unlock_many(claims), Err(Error::LeaseLost));
    assert_eq!([client.peek("lost"), client.peek("kept")], [Ok(None), Ok(Some(1))]);
    assert_matches!(site.client().try_claim_all(["kept"]), Ok(Some(_)));
}

fn empty_list_is_claimed_at_once(site: &Site) {
    let (client, none) = (site.client(), [""; 0]);
    assert!(client.try_claim_many(none).unwrap().is_empty());
    assert!(client.try_claim_all(none).unwrap().unwrap().is_empty());
    assert!(client.claim_all_timeout(none, Duration::ZERO).unwrap().unwrap().is_empty());
    assert_eq!(client.unlock_many(client.claim_all(none).unwrap()), Ok(()));
}

fn failed_set_leaves_nothing_held(site: &Site) {
    let client = site.client();
    let _permit = DistSemaphore::new(&site.client(), "semaphore", 2).acquire().unwrap();
    let error_with = |odd_one| {
        let names = ["a", "z", odd_one];
        let error = client.try_claim_many(names).unwrap_err();
        assert_eq!(client.try_claim_all(names).unwrap_err(), error);
        assert_eq!(client.claim_all(names).unwrap_err(), error);
        assert_eq!(site.names_in_use(), ["semaphore"]);
        error
    };
    assert_eq!(error_with("a"), Error::DuplicateName("a".into()));
    assert_matches!(error_with(""), Error::InvalidName(_));
    assert_matches!(error_with("semaphore"), Error::KindMismatch { .. });
}

fn set_with_a_busy_name_frees_the_others_at_once(site: &Site) {
    let (client, _busy) = (site.client(), claim_of(&site.client(), "b"));
    assert_matches!(client.try_claim_all(["a", "b", "c"]), Ok(None));
    assert_eq!(site.names_in_use(), ["b"]);
    assert_matches!(client.claim_all_timeout(["a", "b", "c"], MOMENT), Ok(None));
    assert_eq!(site.names_in_use(), ["b"]);
}

fn set_waits_for_a_busy_name(site: &Site) {
    let (client, busy) = (site.client(), claim_of(&site.client(), "b"));
    let waiter = waiting(move || client.claim_all(["c", "a", "b"]));
    drop(busy);
    let claims = waiter.join().unwrap().unwrap();
    assert_eq!(names_of(&claims), ["c", "a", "b"]);
    assert_eq!(site.names_in_use(), ["a", "b", "c"]);
}

fn cancelled_set_leaves_nothing_held(site: &Site) {
    let (client, _busy) = (site.client(), claim_of(&site.client(), "b"));
    let same_client = client.clone();
    let waiter = waiting(move || same_client.claim_all(["a", "b", "c"]));
    client.cancel_waits();
    assert_matches!(waiter.join().unwrap(), Err(Error::Cancelled));
    assert_eq!(site.names_in_use(), ["b"]);
}

fn set_fails_if_one_claim_lapses_while_it_waits(site: &Site) {
    let (client, busy) = (site.client_with(Lease::fixed(BRIEF)), claim_of(&site.client(), "b"));
    let waiter = waiting(move || client.claim_all(["a", "b"]));
    assert_matches!(site.client().claim_all_timeout(["a"], SOON), Ok(Some(_)));
    drop(busy);
    assert_matches!(waiter.join().unwrap(), Err(Error::LeaseLost));
    assert_eq!(site.names_in_use(), [""; 0]);
}

/// Takes the set that it is sent, again and again.
fn set_taker(site: &Site, parent: &Parent) {
    let client = site.client();
    parent.send("ready");
    let names = parent.receive();
    for _ in 0..30 {
        client.unlock_many(client.claim_all(names.split(' ')).unwrap()).unwrap();
    }
    parent.send("done");
}

fn processes_take_a_set_in_opposite_orders(site: &Site) {
    let mut takers = [(); 2].map(|()| spawn!(site, set_taker));
    takers.iter().for_each(|taker| taker.expect("ready"));
    takers[0].send("a b c");
    takers[1].send("c b a");
    takers.iter().for_each(|taker| taker.expect("done"));
}

/// A thread that waits for its nested work steals other tasks, and so meets names that it holds.
fn nested_rayon_tasks_never_share_an_item(site: &Site) {
    let client = site.client();
    let is_in_work = [const { AtomicBool::new(false) }; 3];
    let (done, refused) = (AtomicU32::new(0), AtomicU32::new(0));
    let work = |item: usize| {
        let Some(_claim) = DistMutex::new(&client, item.to_string()).try_claim().unwrap() else {
            refused.fetch_add(1, SeqCst);
            return thread::sleep(Duration::from_micros(500));
        };
        assert!(!is_in_work[item].swap(true, SeqCst), "item {item} is worked on twice");
        (0..8).into_par_iter().for_each(|_| thread::sleep(Duration::from_micros(200)));
        is_in_work[item].store(false, SeqCst);
        done.fetch_add(1, SeqCst);
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    pool.install(|| (0..300).into_par_iter().with_max_len(1).for_each(|task| work(task % 3)));
    assert!(done.into_inner() >= 3 && refused.into_inner() > 0);
}

workers!(set_taker);

cases!(
    claim_never_reenters,
    claim_outlives_its_handle_and_stores_from_another_thread,
    claim_waits_in_the_queue,
    claim_has_local_data_to_itself_and_poisons_it,
    many_claims_are_answered_in_order,
    long_list_is_claimed_and_freed,
    unlock_many_stores_values_and_goes_on_past_a_loss,
    empty_list_is_claimed_at_once,
    failed_set_leaves_nothing_held,
    set_with_a_busy_name_frees_the_others_at_once,
    set_waits_for_a_busy_name,
    cancelled_set_leaves_nothing_held,
    set_fails_if_one_claim_lapses_while_it_waits,
    processes_take_a_set_in_opposite_orders,
    nested_rayon_tasks_never_share_an_item,
);
