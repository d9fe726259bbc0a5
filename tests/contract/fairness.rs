//! First come, first served, and turns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use distmutex::{Client, Error, TryLockError};
use support::PATIENCE;

use crate::frame::{MOMENT, Site, join_all, waiting};

fn client_with_turn(site: &Site, turn: Duration) -> Client {
    site.builder().turn(turn).connect().unwrap()
}

/// Lines up a thread of `client`, which returns the token that it gets.
fn next_in_line(site: &Site, client: &Client) -> thread::JoinHandle<u64> {
    let lock = site.lock(client);
    waiting(move || lock.lock().unwrap().fencing_token())
}

fn clients_are_served_in_order_of_arrival(site: &Site) {
    let lock = site.contender();
    let guard = lock.lock().unwrap();
    let waiters = [(); 4].map(|()| site.next_in_queue());
    drop(guard);
    let tokens = join_all(waiters);
    assert!(tokens.is_sorted(), "{tokens:?}");
}

fn threads_are_served_in_order_of_arrival(site: &Site) {
    let (lock, client) = (site.contender(), site.client());
    let guard = lock.lock().unwrap();
    let waiters = [(); 6].map(|()| next_in_line(site, &client));
    assert_eq!(site.status().waiters.len(), 1);
    drop(guard);
    let tokens = join_all(waiters);
    assert!(tokens.is_sorted(), "{tokens:?}");
}

fn waiter_that_leaves_keeps_the_others_in_order(site: &Site) {
    let (lock, quitter) = (site.contender(), site.client());
    let guard = lock.lock().unwrap();
    let first = site.next_in_queue();
    let quitting = site.lock(&quitter);
    let second = site.queued(move || quitting.lock().map(drop));
    let third = site.next_in_queue();
    quitter.cancel_waits();
    assert_eq!(second.join().unwrap(), Err(Error::Cancelled));
    assert_eq!(site.status().waiters.len(), 2);
    drop(guard);
    assert!(join_all([first, third]).is_sorted());
}

fn relocking_and_spinning_do_not_pass_a_queued_client(site: &Site) {
    let (relocker, spinner) = (site.contender(), site.contender());
    let guard = relocker.lock().unwrap();
    let queued = site.next_in_queue();
    let spinner = thread::spawn(move || {
        loop {
            match spinner.try_lock() {
                Err(TryLockError::WouldBlock) => {}
                attempt => return attempt.unwrap().fencing_token(),
            }
        }
    });
    thread::sleep(MOMENT);
    drop(guard);
    let relocked = [(); 5].map(|()| relocker.lock().unwrap().fencing_token());
    let served = queued.join().unwrap();
    assert!(served < relocked[0]);
    assert!(served < spinner.join().unwrap());
}

/// Whether a thread of the holder's client is served before a client that came earlier.
fn own_thread_goes_first(site: &Site, turn: Duration) -> bool {
    let client = client_with_turn(site, turn);
    let lock = site.lock(&client);
    let guard = lock.lock().unwrap();
    let other_client = site.next_in_queue();
    let own_thread = next_in_line(site, &client);
    drop(guard);
    own_thread.join().unwrap() < other_client.join().unwrap()
}

fn lock_passes_among_threads_within_a_turn(site: &Site) {
    assert!(own_thread_goes_first(site, PATIENCE));
}

fn zero_turn_sends_every_release_to_the_queue(site: &Site) {
    assert!(!own_thread_goes_first(site, Duration::ZERO));
}

fn busy_client_gives_way_after_one_turn(site: &Site) {
    const HOLDS_PER_TURN: u32 = 10;
    let hold = Duration::from_millis(10);
    let client = client_with_turn(site, hold * HOLDS_PER_TURN);
    let (lock, is_over) = (site.lock(&client), Arc::new(AtomicBool::new(false)));
    let guard = lock.lock().unwrap();
    let busy_threads = [(); 2].map(|()| {
        let (lock, is_over) = (site.lock(&client), is_over.clone());
        waiting(move || {
            let mut tokens = Vec::new();
            while !is_over.load(SeqCst) {
                let guard = lock.lock().unwrap();
                tokens.push(guard.fencing_token());
                thread::sleep(hold);
            }
            tokens
        })
    });
    let queued = site.next_in_queue();
    drop(guard);
    let served = queued.join();
    is_over.store(true, SeqCst);
    let served = served.unwrap();
    let ahead = join_all(busy_threads).concat().iter().filter(|&&token| token < served).count();
    assert!(ahead <= HOLDS_PER_TURN as usize, "{ahead} holds went first");
}

exclusive_cases!(
    key [clients_are_served_in_order_of_arrival],
    others [
        threads_are_served_in_order_of_arrival,
        waiter_that_leaves_keeps_the_others_in_order,
        relocking_and_spinning_do_not_pass_a_queued_client,
        lock_passes_among_threads_within_a_turn,
        zero_turn_sends_every_release_to_the_queue,
        busy_client_gives_way_after_one_turn,
    ],
);
