//! One holder at a time, with a token above all earlier ones.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use distmutex::{Client, Lease, TryLockError};
use fastrand::Rng;
use support::{PATIENCE, Parent};

use crate::frame::{MOMENT, Primitive, SOON, Site, elsewhere, join_all, panic_under};

/// The kinds of lock share the code that long runs probe, so only the mutex gets the full count.
fn rounds(site: &Site, full: u64) -> u64 {
    if site.primitive == Primitive::Mutex { full } else { full / 10 }
}

fn holder_keeps_others_out_until_it_drops(site: &Site) {
    let lock = site.contender();
    for _ in 0..2 {
        let guard = lock.lock().unwrap();
        assert_eq!((guard.lock_name(), guard.check_lease()), (&*site.name, Ok(())));
        assert!(!site.is_free());
        assert_busy!(elsewhere(|| lock.try_lock().map(drop)));
        drop(guard);
        assert!(site.is_free());
    }
}

fn unlock_serves_the_waiter(site: &Site) {
    let lock = site.contender();
    let guard = lock.try_lock().unwrap();
    let token = guard.fencing_token();
    let waiter = site.next_in_queue();
    guard.unlock().unwrap();
    assert!(waiter.join().unwrap() > token);
    assert!(site.is_free());
}

fn threads_of_many_clients_never_overlap_and_tokens_rise(site: &Site) {
    let (is_inside, last_token) = (AtomicBool::new(false), AtomicU64::new(0));
    let locks = [(); 3].map(|()| site.contender());
    thread::scope(|scope| {
        for lock in locks.iter().cycle().take(12) {
            scope.spawn(|| {
                for _ in 0..25 {
                    let guard = lock.lock().unwrap();
                    assert!(!is_inside.swap(true, SeqCst));
                    let token = guard.fencing_token();
                    assert!(last_token.swap(token, SeqCst) < token);
                    thread::sleep(Duration::from_micros(50));
                    is_inside.store(false, SeqCst);
                    guard.unlock().unwrap();
                }
            });
        }
    });
}

fn tokens_rise_across_clients_and_fit_an_i64(site: &Site) {
    let tokens = [(); 4].map(|()| site.contender().lock().unwrap().fencing_token());
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    assert!(i64::try_from(tokens[3]).is_ok());
}

/// A turn may outlast the tokens that one grant has room for.
fn tokens_rise_through_thousands_of_handovers(site: &Site) {
    let lock = site.lock(&site.builder().turn(PATIENCE).connect().unwrap());
    let last_token = AtomicU64::new(0);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..600 {
                    let guard = lock.lock().unwrap();
                    assert!(last_token.swap(guard.fencing_token(), SeqCst) < guard.fencing_token());
                    // Lets the others line up, so that the lock passes without the back end.
                    thread::sleep(Duration::from_micros(1));
                }
            });
        }
    });
    assert!(site.contender().lock().unwrap().fencing_token() > last_token.into_inner());
}

/// Sells from the stock in a plain file until it is gone, and reports each item.
fn seller(site: &Site, parent: &Parent) {
    let lock = site.contender();
    parent.send("ready");
    let stock = parent.receive();
    let sell = || {
        let _guard = lock.lock().unwrap();
        let item: u32 = fs::read_to_string(&stock).unwrap().parse().unwrap();
        fs::write(&stock, item.checked_sub(1)?.to_string()).unwrap();
        Some(item.to_string())
    };
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| std::iter::from_fn(sell).for_each(|item| parent.send(item)));
        }
    });
}

fn processes_sell_each_item_once(site: &Site) {
    let stock = site.scratch().join("stock");
    fs::write(&stock, "200").unwrap();
    let mut sellers = [(); 3].map(|()| spawn!(site, seller));
    sellers.iter().for_each(|seller| seller.expect("ready"));
    sellers.iter_mut().for_each(|seller| seller.send(stock.to_string_lossy()));
    let mut sold: Vec<u32> = Vec::new();
    for mut seller in sellers {
        assert!(seller.wait().success());
        sold.extend(seller.remaining_lines().iter().map(|item| item.parse::<u32>().unwrap()));
    }
    sold.sort_unstable();
    assert_eq!(sold, Vec::from_iter(1..=200));
}

fn timeout_waits_its_time_and_leaves_the_queue(site: &Site) {
    let (holder, late) = (site.contender(), site.contender());
    let guard = holder.lock().unwrap();
    for lock in [&late, &holder] {
        let start = Instant::now();
        assert_busy!(elsewhere(|| lock.lock_timeout(MOMENT).map(drop)));
        assert!((MOMENT..SOON).contains(&start.elapsed()), "{:?}", start.elapsed());
    }
    assert_eq!(site.status().waiters, []);
    drop(guard);
    assert!(site.is_free());
}

fn zero_timeout_makes_one_attempt(site: &Site) {
    let lock = site.contender();
    let _guard = lock.lock_timeout(Duration::ZERO).unwrap();
    assert_busy!(site.contender().lock_timeout(Duration::ZERO));
}

fn longest_timeout_waits(site: &Site) {
    let (holder, patient) = (site.contender(), site.contender());
    let guard = holder.lock_timeout(Duration::MAX).unwrap();
    let waiter = site.queued(move || patient.lock_timeout(Duration::MAX).map(drop));
    drop(guard);
    assert_eq!(waiter.join().unwrap(), Ok(()));
}

fn timeout_racing_a_handover_leaves_no_ownerless_hold(site: &Site) {
    let (holders, racer) = ([site.contender(), site.contender()], site.contender());
    let (start_race, races) = mpsc::sync_channel(0);
    let racer = thread::spawn(move || {
        let race = |timeout| match racer.lock_timeout(timeout) {
            Ok(guard) => guard.unlock().map(|()| true).unwrap(),
            Err(TryLockError::WouldBlock) => false,
            Err(error) => panic!("{error}"),
        };
        races.into_iter().map(race).collect::<Vec<_>>()
    });
    let mut random = Rng::with_seed(3);
    let mut delay = || Duration::from_micros(random.u64(..1000));
    for holder in holders.iter().cycle().take(rounds(site, 1000) as usize) {
        let _guard = holder.lock_timeout(SOON).expect("the last race left the lock held");
        start_race.send(delay()).unwrap();
        thread::sleep(delay());
    }
    drop(start_race);
    let wins = racer.join().unwrap();
    assert!(wins.contains(&true) && wins.contains(&false), "there was no race");
    assert!(site.is_free());
}

/// Mixes locks, drops, timeouts and panics over a few names and four threads of each client.
pub fn churn(site: &Site, clients: &[Client], operations: u64) {
    let threads = 4 * clients.len() as u64;
    join_all((0..threads).zip(clients.iter().cycle()).map(|(seed, client)| {
        let (client, primitive) = (client.clone(), site.primitive);
        thread::spawn(move || {
            let mut random = Rng::with_seed(seed);
            for _ in 0..operations / threads {
                let lock = primitive.bare(&client, &random.u8(..3).to_string());
                let attempt = match random.u8(..3) {
                    0 => lock.lock().map_err(TryLockError::from),
                    1 => lock.lock_timeout(Duration::from_micros(random.u64(..300))),
                    _ => lock.try_lock(),
                };
                match (attempt, random.u8(..4)) {
                    (Ok(guard), 0) => panic_under(guard),
                    (Ok(guard), 1) => guard.unlock().unwrap(),
                    (Ok(_) | Err(TryLockError::WouldBlock), _) => {}
                    (Err(error), _) => panic!("{error}"),
                }
            }
        })
    }));
    clients.iter().for_each(|client| client.flush().unwrap());
}

fn locks_timeouts_and_panics_leave_nothing_behind(site: &Site) {
    let clients = [site.client(), site.client()];
    churn(site, &clients, rounds(site, 10_000));
    assert_eq!(site.names_in_use(), [""; 0]);
    for stats in clients.map(|client| client.stats()) {
        assert!(stats.acquired > 0);
        assert_eq!((stats.released, stats.lost), (stats.acquired, 0));
    }
}

fn panic_unlocks_and_does_not_poison_a_lock_without_data(site: &Site) {
    let lock = site.contender();
    panic_under(lock.lock().unwrap());
    assert!(site.is_free());
    assert_matches!(lock.try_lock(), Ok(_));
}

fn new_threads_do_not_inherit_a_leaked_guard(site: &Site) {
    let lock = Arc::new(site.lock(&site.client_with(Lease::fixed(PATIENCE))));
    let leaker = lock.clone();
    thread::spawn(move || mem::forget(leaker.lock().unwrap())).join().unwrap();
    for _ in 0..20 {
        assert_busy!(elsewhere(|| lock.try_lock().map(drop)));
    }
    assert!(!site.is_free());
}

workers!(seller);

exclusive_cases!(
    key [
        holder_keeps_others_out_until_it_drops,
        unlock_serves_the_waiter,
        threads_of_many_clients_never_overlap_and_tokens_rise,
        timeout_waits_its_time_and_leaves_the_queue,
    ],
    others [
        tokens_rise_across_clients_and_fit_an_i64,
        tokens_rise_through_thousands_of_handovers,
        processes_sell_each_item_once,
        zero_timeout_makes_one_attempt,
        longest_timeout_waits,
        timeout_racing_a_handover_leaves_no_ownerless_hold,
        locks_timeouts_and_panics_leave_nothing_behind,
        panic_unlocks_and_does_not_poison_a_lock_without_data,
        new_threads_do_not_inherit_a_leaked_guard,
    ],
);
