//! Group commit, and stores by sellers that are killed and frozen.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use distmutex::{Error, Lease};
use fastrand::Rng;
use support::{Child, PATIENCE, Parent};

use crate::frame::{BRIEF, Lock, SOON, Site, join_all, panic_under, waiting};

/// A counter whose client keeps the lock for as long as its threads want it.
fn counter_with_a_long_turn(site: &Site) -> Arc<Lock<u32>> {
    Arc::new(site.shared(&site.builder().turn(PATIENCE).connect().unwrap(), 0))
}

fn unlock_stores_without_waiting_for_a_later_guard(site: &Site) {
    let counter = counter_with_a_long_turn(site);
    let mut guard = counter.lock().unwrap();
    let (same_counter, (finish, may_finish)) = (counter.clone(), mpsc::channel());
    let next = waiting(move || {
        let mut guard = same_counter.lock().unwrap();
        *guard += 10;
        may_finish.recv_timeout(SOON).expect("the earlier `unlock` waits for this guard");
        guard.unlock()
    });
    *guard += 1;
    assert_eq!(guard.unlock(), Ok(()));
    assert_eq!(site.stored(), Some(1));
    finish.send(()).unwrap();
    assert_eq!(next.join().unwrap(), Ok(()));
    assert_eq!(site.stored(), Some(11));
}

fn reader_of_an_unstored_value_waits_for_its_store(site: &Site) {
    let counter = counter_with_a_long_turn(site);
    for round in 1..=10 {
        let mut guard = counter.lock().unwrap();
        let readers = [(); 3].map(|()| {
            let (counter, observer) = (counter.clone(), site.observer().clone());
            waiting(move || {
                let guard = counter.lock().unwrap();
                let (seen, name) = (*guard, guard.lock_name().to_owned());
                guard.unlock().unwrap();
                (seen, observer.peek(name).unwrap())
            })
        });
        *guard = round;
        drop(guard);
        assert_eq!(join_all(readers), [(round, Some(round)); 3]);
    }
}

fn panic_within_a_turn_drops_only_its_own_changes(site: &Site) {
    let counter = counter_with_a_long_turn(site);
    let mut guard = counter.lock().unwrap();
    let threads = [10, 100, 1000].map(|amount| {
        let counter = counter.clone();
        waiting(move || {
            let mut guard = counter.lock().unwrap();
            *guard += amount;
            if amount == 100 { panic_under(guard) } else { guard.unlock().unwrap() }
        })
    });
    *guard += 1;
    drop(guard);
    join_all(threads);
    assert_eq!(site.stored(), Some(1011));
}

/// Adds receipts to the shared list until its input ends, and reports what each `unlock` said.
fn seller(site: &Site, parent: &Parent) {
    let receipts = site.shared(&site.client_with(Lease::renewed(BRIEF)), Vec::<u64>::new());
    let is_closing = &std::sync::OnceLock::new();
    let sell = |mut random: Rng| {
        while is_closing.get().is_none() {
            let mut guard = match receipts.lock() {
                Err(Error::LeaseLost) => continue,
                guard => guard.unwrap(),
            };
            let receipt = random.u64(..);
            guard.push(receipt);
            thread::sleep(Duration::from_micros(random.u64(..3000)));
            match guard.unlock() {
                Ok(()) => parent.send(format!("sold {receipt}")),
                Err(Error::StoreUnknown(_)) => {}
                Err(Error::LeaseLost | Error::Unavailable(_)) => {
                    parent.send(format!("lost {receipt}"));
                }
                Err(error) => panic!("{error}"),
            }
        }
    };
    let mut random = Rng::with_seed(parent.receive().parse().unwrap());
    thread::scope(|scope| {
        for random in [(); 3].map(|()| random.fork()) {
            scope.spawn(|| sell(random));
        }
        is_closing.get_or_init(|| parent.lines().count());
    });
}

fn sale_survives_killed_and_frozen_sellers(site: &Site) {
    let mut random = Rng::with_seed(11);
    let mut reports = Vec::new();
    let hire = |seed: u64| {
        let mut seller = spawn!(site, seller);
        seller.send(seed.to_string());
        seller
    };
    let mut sellers = [1, 2, 3].map(hire);
    for round in 0..4 {
        // Half of the faults strike the holder, since those are the ones that can lose a sale.
        let holder = site.status().holders.pop().and_then(|holder| holder.who);
        let is_holder = |seller: &Child| holder.as_ref().is_some_and(|who| who.pid == seller.id());
        let aimed = sellers.iter().position(is_holder).filter(|_| round >= 2);
        let victim = &mut sellers[aimed.unwrap_or(random.usize(..3))];
        if round % 2 == 0 {
            victim.kill();
            reports.extend(victim.remaining_lines());
            *victim = hire(10 + round);
            reports.push(victim.receive());
        } else {
            victim.freeze();
            thread::sleep(BRIEF * 3 / 2);
            victim.resume();
        }
        thread::sleep(Duration::from_millis(random.u64(20..60)));
    }
    for mut seller in sellers {
        assert!(seller.wait().success());
        reports.extend(seller.remaining_lines());
    }

    let receipts = site.stored::<Vec<u64>>().unwrap();
    let stored = BTreeSet::from_iter(receipts.iter().map(u64::to_string));
    assert_eq!(stored.len(), receipts.len(), "a sale was stored twice");
    assert!(reports.iter().any(|report| report.starts_with("sold")));
    for report in reports {
        let (outcome, receipt) = report.split_once(' ').unwrap();
        assert_eq!(stored.contains(receipt), outcome == "sold", "{report}");
    }
}

workers!(seller);

cases!(
    unlock_stores_without_waiting_for_a_later_guard,
    reader_of_an_unstored_value_waits_for_its_store,
    panic_within_a_turn_drops_only_its_own_changes,
    sale_survives_killed_and_frozen_sellers,
);
