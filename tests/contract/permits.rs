//! Semaphores of several permits, and names that are used as two kinds.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use distmutex::{Client, DistSemaphore, Error, Kind, Lease, TryLockError};
use support::Parent;

use crate::frame::{LEASE, Lock, MARGIN, MOMENT, Primitive, SOON, Site, elsewhere, waiting};

fn semaphore(site: &Site, permits: u32) -> DistSemaphore {
    DistSemaphore::new(&site.client(), &site.name, permits)
}

fn permits_run_out_and_come_back_from_any_thread(site: &Site) {
    let (here, there) = (semaphore(site, 3), semaphore(site, 3));
    let (first, _second) = (here.acquire().unwrap(), here.try_acquire().unwrap());
    let _third = there.acquire_timeout(Duration::ZERO).unwrap();
    assert_busy!(here.try_acquire());
    assert_busy!(there.acquire_timeout(MOMENT));
    assert_eq!(elsewhere(|| first.unlock()), Ok(()));
    let _fourth = there.try_acquire().unwrap();
    assert_busy!(here.try_acquire());
}

fn one_client_gets_every_permit_that_comes_free(site: &Site) {
    let (holder, client) = (semaphore(site, 3), site.client());
    let held = [(); 3].map(|()| holder.acquire().unwrap());
    let waiters = [(); 3].map(|()| {
        let semaphore = DistSemaphore::new(&client, &site.name, 3);
        waiting(move || semaphore.acquire_timeout(SOON))
    });
    drop(held);
    let _permits = waiters.map(|waiter| waiter.join().unwrap().unwrap());
    assert_busy!(holder.try_acquire());
}

fn threads_of_many_clients_never_exceed_the_permits(site: &Site) {
    let semaphores = [(); 3].map(|()| semaphore(site, 3));
    let (inside, most) = (AtomicU32::new(0), AtomicU32::new(0));
    thread::scope(|scope| {
        for semaphore in semaphores.iter().cycle().take(12) {
            scope.spawn(|| {
                for _ in 0..15 {
                    let _permit = semaphore.acquire().unwrap();
                    most.fetch_max(inside.fetch_add(1, SeqCst) + 1, SeqCst);
                    thread::sleep(Duration::from_millis(2));
                    inside.fetch_sub(1, SeqCst);
                }
            });
        }
    });
    assert_eq!(most.into_inner(), 3);
}

fn holder_of_two(site: &Site, parent: &Parent) {
    let semaphore = DistSemaphore::new(&site.client_with(Lease::renewed(LEASE)), &site.name, 3);
    let _permits = [(); 2].map(|()| semaphore.acquire().unwrap());
    parent.send("holding");
    parent.receive();
}

fn dead_holders_permits_come_back_and_only_those(site: &Site) {
    let (survivor, next) = (semaphore(site, 3), semaphore(site, 3));
    let kept = survivor.acquire().unwrap();
    let mut doomed = spawn!(site, holder_of_two);
    doomed.expect("holding");
    doomed.kill();
    let killed = Instant::now();
    let _returned = [(); 2].map(|()| next.acquire_timeout(SOON).unwrap());
    assert!(killed.elapsed() < LEASE + MARGIN, "it took {:?}", killed.elapsed());
    assert_busy!(next.try_acquire());
    assert_eq!(kept.unlock(), Ok(()));
}

fn zero_permits_is_an_error_and_the_most_work(site: &Site) {
    let error = semaphore(site, 0).acquire().unwrap_err();
    assert_matches!(error, Error::InvalidSetting(why) if why.contains("permit"));
    let boundless = semaphore(site, u32::MAX);
    let _permits = [(); 2].map(|()| boundless.try_acquire().unwrap());
    assert_eq!(site.status().kind, Some(Kind::Semaphore { permits: u32::MAX }));
}

fn name_has_one_kind_and_one_count_while_in_use(site: &Site) {
    let semaphore_of = |permits| Kind::Semaphore { permits };
    let kinds = [Kind::Mutex, Kind::RwLock, semaphore_of(1), semaphore_of(2)];
    let lock_as = |kind, client: &Client| match kind {
        Kind::Semaphore { permits } => {
            Lock::Permit(DistSemaphore::new(client, &site.name, permits))
        }
        Kind::RwLock => Primitive::Write.bare(client, &site.name),
        _ => Primitive::Mutex.bare(client, &site.name),
    };
    let clients = [site.client(), site.client()];
    for found in kinds {
        let holder = lock_as(found, &clients[0]);
        let guard = holder.try_lock().unwrap();
        for wanted in kinds.into_iter().filter(|&wanted| wanted != found) {
            let mismatch = Error::KindMismatch { name: site.name.clone(), found, wanted };
            for lock in clients.iter().map(|client| lock_as(wanted, client)) {
                assert_eq!(lock.try_lock().unwrap_err(), TryLockError::Error(mismatch.clone()));
                assert_eq!(lock.lock().unwrap_err(), mismatch);
            }
        }
        clients[1].flush().unwrap();
        assert_eq!(guard.unlock(), Ok(()));
    }
}

workers!(holder_of_two);

cases!(
    permits_run_out_and_come_back_from_any_thread,
    one_client_gets_every_permit_that_comes_free,
    threads_of_many_clients_never_exceed_the_permits,
    dead_holders_permits_come_back_and_only_those,
    zero_permits_is_an_error_and_the_most_work,
    name_has_one_kind_and_one_count_while_in_use,
);
