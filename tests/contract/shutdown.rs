//! Cancelling, flushing, and what is left when a client goes.

use std::fs;
use std::time::Duration;

use distmutex::{DistMutex, Error, Lease, TryLockError};
use support::{PATIENCE, Parent, wait_until};

use crate::frame::{BRIEF, LEASE, MOMENT, SOON, Site, join_all, waiting};

fn cancel_ends_present_and_later_waits(site: &Site) {
    let (holder, client) = (site.contender(), site.client());
    let guard = holder.lock().unwrap();
    let waiters =
        [(); 3].map(|()| site.lock(&client)).map(|lock| waiting(move || lock.lock().err()));
    client.with_lease(Lease::fixed(SOON)).cancel_waits();
    assert_eq!(join_all(waiters), vec![Some(Error::Cancelled); 3]);

    let lock = site.lock(&client);
    assert_matches!(lock.lock(), Err(Error::Cancelled));
    assert_matches!(lock.lock_timeout(PATIENCE), Err(TryLockError::Error(Error::Cancelled)));
    client.flush().unwrap();
    assert_eq!(site.status().waiters, []);
    drop(guard);
    assert!(site.is_free());
}

fn cancel_leaves_live_guards_and_attempts(site: &Site) {
    let client = site.client();
    let (lock, neighbour) = (site.lock(&client), site.lock(&client));
    let guard = lock.lock().unwrap();
    let waiter = waiting(move || neighbour.lock().err());
    client.cancel_waits();
    assert_eq!(waiter.join().unwrap(), Some(Error::Cancelled));
    assert!(!site.is_free());
    assert_eq!(guard.unlock(), Ok(()));
    assert_matches!(lock.try_lock(), Ok(_));
}

fn background_release_ends_by_flush(site: &Site) {
    let client = site.builder().background_release(true).connect().unwrap();
    let lock = site.lock(&client);
    for _ in 0..10 {
        drop(lock.lock().unwrap());
        drop(lock.lock().unwrap());
        assert_eq!(client.flush(), Ok(()));
        assert!(site.is_free());
        lock.lock().unwrap().unlock().unwrap();
        assert!(site.is_free(), "`unlock` never leaves its release to the background");
    }
}

fn background_release_outlives_its_client(site: &Site) {
    let lock = site.lock(&site.builder().background_release(true).connect().unwrap());
    drop(lock.lock().unwrap());
    drop(lock);
    assert_matches!(site.contender().lock_timeout(SOON), Ok(_));
}

exclusive_cases!(
    key [cancel_ends_present_and_later_waits],
    others [
        cancel_leaves_live_guards_and_attempts,
        background_release_ends_by_flush,
        background_release_outlives_its_client,
    ],
);

fn cancel_leaves_reentry(site: &Site) {
    let client = site.client();
    let lock = site.lock(&client);
    let outer = lock.lock().unwrap();
    client.cancel_waits();
    assert_eq!(lock.lock().unwrap().fencing_token(), outer.fencing_token());
}

fn flush_reports_once_what_a_drop_could_not(site: &Site) {
    let client = site.client_with(Lease::fixed(BRIEF));
    let lock = site.lock(&client);
    let guard = lock.lock().unwrap();
    guard.watch_lease().sleep(Duration::MAX).unwrap_err();
    drop(guard);
    assert_eq!([client.flush(), client.flush()], [Err(Error::LeaseLost), Ok(())]);
}

/// The reactor of `async-io`, which ZooKeeper's client library starts once and nothing can stop.
const REACTOR: &str = "async-io";

fn thread_count() -> usize {
    num_threads::num_threads().expect("this system lists threads").get()
}

fn threads_named(name: &str) -> usize {
    let threads = fs::read_dir("/proc/self/task").unwrap();
    let names = threads.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names.filter(|found| found.trim_end() == name).count()
}

/// Counts its own threads, which needs a process that runs nothing else.
fn thread_counter(site: &Site, parent: &Parent) {
    let has_reactor = site.url.starts_with("zookeeper:");
    let lasting = thread_count() + usize::from(has_reactor);
    // The second round shows that what the first leaves does not grow with the clients.
    for _ in 0..2 {
        let client = site.client_with(Lease::renewed(LEASE).max_hold(PATIENCE));
        let claim = DistMutex::new(&client, &site.name).claim().unwrap();
        let watch = claim.watch_lease();
        assert_busy!(site.contender().lock_timeout(MOMENT));
        drop(client);

        assert_eq!(watch.sleep(LEASE), Ok(()), "the claim alone keeps its lease up");
        assert!(thread_count() > lasting);
        drop(claim);
        wait_until("the clients' threads to end", || thread_count() == lasting);
        assert!(!has_reactor || threads_named(REACTOR) == 1);
        assert_eq!(watch.check(), Err(Error::LeaseLost));
    }
    parent.send("ended");
}

fn threads_end_once_the_client_and_its_guards_are_gone(site: &Site) {
    spawn!(site, thread_counter).expect("ended");
}

workers!(thread_counter);

cases!(
    cancel_leaves_reentry,
    flush_reports_once_what_a_drop_could_not,
    threads_end_once_the_client_and_its_guards_are_gone,
);
