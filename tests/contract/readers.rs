//! The read side of the read-write lock. The write side runs the mutex's cases.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use distmutex::{Client, DistMutex, DistRwLock, Error, Lease, TryLockError};
use support::{PATIENCE, Parent, wait_until};

use crate::frame::{BRIEF, LEASE, MARGIN, MOMENT, SOON, Site};
use crate::frame::{elsewhere, join_all, panic_under, waiting};

fn rwlock(site: &Site) -> DistRwLock {
    DistRwLock::new(&site.client(), &site.name)
}

fn readers_share_and_exclude_a_writer(site: &Site) {
    let [first, second, writer] = [(); 3].map(|()| rwlock(site));
    let (first_guard, second_guard) = (first.read().unwrap(), second.try_read().unwrap());
    assert_eq!(elsewhere(|| first.try_read().map(drop)), Ok(()));
    assert_busy!(elsewhere(|| first.try_write().map(drop)));
    let tokens = [first_guard.fencing_token(), second_guard.fencing_token()];
    for guard in [first_guard, second_guard] {
        assert_busy!(writer.write_timeout(MOMENT));
        assert_eq!(guard.unlock(), Ok(()));
    }
    let writing = writer.try_write().unwrap();
    assert!(tokens.iter().all(|&token| token < writing.fencing_token()));
    assert_busy!(first.try_read());
    assert_busy!(first.read_timeout(MOMENT));
    assert_busy!(elsewhere(|| writer.try_read().map(drop)));
}

fn release_admits_all_readers_at_the_head_together(site: &Site) {
    let (writer, client) = (rwlock(site), site.client());
    let guard = writer.write().unwrap();
    let (enter, entered) = mpsc::channel();
    let readers = [client.clone(), client, site.client()].map(|client| {
        let (lock, enter) = (DistRwLock::new(&client, &site.name), enter.clone());
        waiting(move || {
            let (_guard, (stay, leave)) = (lock.read().unwrap(), mpsc::channel::<()>());
            enter.send(stay).unwrap();
            leave.recv().unwrap_err();
        })
    });
    drop(guard);
    drop([(); 3].map(|()| entered.recv_timeout(SOON).expect("a reader is left outside")));
    join_all(readers);
}

fn waiting_writer_stops_new_readers_but_not_reentry(site: &Site) {
    let (reader, writer) = (rwlock(site), rwlock(site));
    let outer = reader.read().unwrap();
    let writer = site.queued(move || writer.write().map(drop));
    assert_busy!(rwlock(site).try_read());
    // Until its turn is over, the reader's client lets its other threads in.
    thread::sleep(MOMENT);
    assert_busy!(elsewhere(|| reader.try_read().map(drop)));
    let inner = reader.try_read().unwrap();
    drop(outer);
    assert_eq!(site.status().waiters.len(), 1);
    drop(inner);
    assert_eq!(writer.join().unwrap(), Ok(()));
}

fn read_within_write_reenters_and_keeps_others_out(site: &Site) {
    let lock = DistRwLock::shared(&site.client(), &site.name, 0);
    let mut writing = lock.write().unwrap();
    *writing = 1;
    let reading = writing.lend(|| lock.try_read().unwrap());
    drop(writing);
    assert_eq!(*reading, 1);
    assert_busy!(rwlock(site).try_read());
    drop(reading);
    assert_eq!(site.stored(), Some(1));
}

fn write_within_read_is_an_error(site: &Site) {
    let lock = rwlock(site);
    let reading = lock.read().unwrap();
    let deadlock = Error::Deadlock(site.name.clone());
    assert_eq!(lock.write().unwrap_err(), deadlock);
    assert_eq!(lock.try_write().unwrap_err(), TryLockError::Error(deadlock.clone()));
    assert_eq!(lock.write_timeout(PATIENCE).unwrap_err(), TryLockError::Error(deadlock));
    assert_eq!(reading.unlock(), Ok(()));
    assert_matches!(lock.try_write(), Ok(_));
}

fn readers_see_the_last_stored_value_and_store_nothing(site: &Site) {
    let [reader, writer] =
        [(); 2].map(|()| DistRwLock::shared(&site.client(), &site.name, std::cell::Cell::new(0)));
    for round in 1..=3 {
        writer.write().unwrap().set(round);
        assert_eq!(reader.read().unwrap().replace(-1), round);
        assert_eq!(site.stored(), Some(round));
    }
}

fn reading_threads_share_local_data_and_never_poison_it(site: &Site) {
    let lock = DistRwLock::local(&site.client(), &site.name, 4);
    let guard = lock.read().unwrap();
    let value = &*guard;
    assert_eq!(elsewhere(|| *lock.read().unwrap() + value), 8);
    panic_under(guard);
    assert_eq!(*lock.try_write().unwrap(), 4);
}

fn reader_can_be_cancelled_and_can_lose_its_lease(site: &Site) {
    let (client, writer) = (site.client_with(Lease::fixed(BRIEF)), rwlock(site));
    let reader = DistRwLock::new(&client, &site.name);
    let reading = reader.read().unwrap();
    let _writing = writer.write_timeout(SOON).unwrap();
    assert_eq!(reading.watch_lease().check(), Err(Error::LeaseLost));
    assert_eq!(reading.unlock(), Err(Error::LeaseLost));

    let waiter = site.queued(move || reader.read().map(drop));
    client.cancel_waits();
    assert_eq!(waiter.join().unwrap(), Err(Error::Cancelled));
    assert_eq!(site.status().waiters, []);
}

/// Runs `attempt` while six threads of two clients take the lock by `hold` without a pause.
fn amid_a_stream(site: &Site, hold: fn(&DistRwLock, &dyn Fn()), attempt: impl FnOnce()) {
    let (clients, is_over) = ([site.client(), site.client()], Arc::new(AtomicBool::new(false)));
    let start = |client: &Client| {
        let (lock, is_over) = (DistRwLock::new(client, &site.name), is_over.clone());
        let end = Instant::now() + 2 * SOON;
        thread::spawn(move || {
            while !is_over.load(SeqCst) && Instant::now() < end {
                hold(&lock, &|| thread::sleep(Duration::from_millis(5)));
            }
        })
    };
    let stream: Vec<_> = clients.iter().cycle().take(6).map(start).collect();
    wait_until("the stream", || clients.iter().all(|client| client.stats().acquired > 3));
    attempt();
    is_over.store(true, SeqCst);
    join_all(stream);
}

fn overlapping_readers_do_not_starve_a_writer(site: &Site) {
    let writer = rwlock(site);
    amid_a_stream(
        site,
        |lock, work| lock.read().map(|_guard| work()).unwrap(),
        || (0..3).for_each(|_| drop(writer.write_timeout(SOON).unwrap())),
    );
}

fn writers_do_not_starve_a_reader(site: &Site) {
    let reader = rwlock(site);
    amid_a_stream(
        site,
        |lock, work| lock.write().map(|_guard| work()).unwrap(),
        || (0..3).for_each(|_| drop(reader.read_timeout(SOON).unwrap())),
    );
}

fn reader(site: &Site, parent: &Parent) {
    let lock = DistRwLock::new(&site.client_with(Lease::renewed(LEASE)), &site.name);
    let guard = lock.read().unwrap();
    parent.send("reading");
    parent.receive();
    parent.send(format!("{:?}", guard.unlock()));
}

fn killed_readers_share_lapses_though_another_renews(site: &Site) {
    let [mut doomed, mut survivor] = [(); 2].map(|()| spawn!(site, reader));
    doomed.expect("reading");
    survivor.expect("reading");
    doomed.kill();
    let killed = Instant::now();
    wait_until("one share to lapse", || site.status().holders.len() == 1);
    assert!(killed.elapsed() < LEASE + MARGIN, "it took {:?}", killed.elapsed());

    let writer = rwlock(site);
    assert_busy!(writer.try_write());
    survivor.send("unlock");
    survivor.expect("Ok(())");
    assert_matches!(writer.try_write(), Ok(_));
}

fn exclusive_mutex_excludes_a_mutex_readers_and_writers(site: &Site) {
    let tool = DistMutex::exclusive(&site.client(), &site.name);
    let (mutex, lock) = (site.contender(), rwlock(site));
    mutex.lock().map(|_guard| assert_busy!(tool.try_lock())).unwrap();
    lock.write().map(|_guard| assert_busy!(tool.try_lock())).unwrap();

    let reading = lock.read().unwrap();
    let waiter = site.queued(move || tool.claim());
    drop(reading);
    let _claim = waiter.join().unwrap().unwrap();
    assert_busy!(mutex.try_lock());
    assert_busy!(lock.try_read());
    assert_busy!(lock.try_write());
}

workers!(reader);

cases!(
    readers_share_and_exclude_a_writer,
    release_admits_all_readers_at_the_head_together,
    waiting_writer_stops_new_readers_but_not_reentry,
    read_within_write_reenters_and_keeps_others_out,
    write_within_read_is_an_error,
    readers_see_the_last_stored_value_and_store_nothing,
    reading_threads_share_local_data_and_never_poison_it,
    reader_can_be_cancelled_and_can_lose_its_lease,
    overlapping_readers_do_not_starve_a_writer,
    writers_do_not_starve_a_reader,
    killed_readers_share_lapses_though_another_renews,
    exclusive_mutex_excludes_a_mutex_readers_and_writers,
);
