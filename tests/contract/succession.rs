//! A thread that comes to the head of its client's line while it sleeps.

use std::sync::Arc;

use distmutex::DistRwLock;

use crate::frame::{BRIEF, LEASE, SOON, Site, events, waiting};

fn reader_behind_a_writer_that_gives_up_is_let_in(site: &Site) {
    let rwlock = || Arc::new(DistRwLock::new(&site.client(), &site.name));
    let (writer, elsewhere) = (rwlock(), rwlock());
    let reader = writer.clone();
    let _reading = elsewhere.read().unwrap();
    let writer = waiting(move || writer.write_timeout(LEASE).map(drop));
    assert_matches!(reader.read(), Ok(_));
    assert_busy!(writer.join().unwrap());
}

fn long_wait_warns_after_a_handover(site: &Site) {
    let lock = Arc::new(site.lock(&site.builder().warn_after(BRIEF).turn(SOON).connect().unwrap()));
    let guard = lock.lock().unwrap();
    let (same_lock, name) = (lock.clone(), site.name.clone());
    let second = waiting(move || {
        let _guard = same_lock.lock().unwrap();
        events::wait_for(&name, "still waiting");
    });
    let same_lock = lock.clone();
    let third = waiting(move || same_lock.lock().map(drop));
    drop(guard);
    second.join().unwrap();
    assert_eq!(third.join().unwrap(), Ok(()));
}

cases!(Mutex on [file redis zookeeper]: [
    reader_behind_a_writer_that_gives_up_is_let_in,
    long_wait_warns_after_a_handover,
]);
