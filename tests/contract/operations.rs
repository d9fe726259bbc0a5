//! What an operator sees and does: status, lists, forced unlocks, counts and events.

use std::time::{Duration, Instant};
use std::{process, thread};

use distmutex::{Contender, DistMutex, DistRwLock, DistSemaphore, Error, Kind, Lease, Stats};
use support::{PATIENCE, Parent};

use crate::frame::{BRIEF, MARGIN, MOMENT, Primitive, SOON, Site, events, waiting};

fn on_thread<T: Send + 'static>(
    name: &str,
    call: impl FnOnce() -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    thread::Builder::new().name(name.to_owned()).spawn(call).unwrap()
}

fn is_own_thread(who: &Option<Contender>, thread: &str) -> bool {
    let host = nix::unistd::gethostname().unwrap();
    who.as_ref().is_some_and(|who| {
        (who.pid, &*who.thread) == (process::id(), thread) && host == who.host.as_str()
    })
}

fn status_of_a_free_name_is_empty(site: &Site) {
    let never_used = site.status();
    assert_eq!((&never_used.name, never_used.kind), (&site.name, None));
    assert!(never_used.holders.is_empty() && never_used.waiters.is_empty());
    assert!(site.is_free());
    assert_eq!(site.status(), never_used);
}

fn status_shows_the_holder_and_the_waiters_in_order(site: &Site) {
    const HOLDER: &str = "night shift: \"库存\"\n";
    let mutex = DistMutex::new(&site.client(), &site.name);
    let start = Instant::now();
    let claim = on_thread(HOLDER, move || mutex.claim()).join().unwrap().unwrap();
    let waiters = [(1, "second"), (2, "first")].map(|(place, name)| {
        let lock = site.contender();
        let waiter = on_thread(name, move || lock.lock().map(drop));
        site.wait_for_waiters(place);
        waiter
    });
    thread::sleep(MOMENT);

    let status = site.status();
    assert_eq!(status.kind, Some(Kind::Mutex));
    let [holder] = &status.holders[..] else { panic!("{status:?}") };
    assert!(is_own_thread(&holder.who, HOLDER) && !holder.is_foreign(), "{holder:?}");
    assert_eq!((holder.token, holder.shared), (claim.fencing_token(), false));
    let held_for = holder.held_for.unwrap();
    assert!((MOMENT / 2..start.elapsed() + MOMENT).contains(&held_for), "{held_for:?}");
    assert!(holder.expires_in.is_none_or(|left| (SOON..=3 * SOON).contains(&left)), "{holder:?}");
    for (waiter, name) in status.waiters.iter().zip(["second", "first"]) {
        assert!(is_own_thread(&waiter.who, name) && !waiter.shared, "{waiter:?}");
    }
    drop(claim);
    assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [Ok(()), Ok(())]);
}

fn list_gives_the_locks_in_use_under_a_prefix(site: &Site) {
    let client = site.client();
    let (lock, semaphore) = (DistRwLock::new(&client, "a/2"), DistSemaphore::new(&client, "a*", 4));
    let _held = (client.claim_all(["b", "a/1"]), lock.read(), semaphore.acquire());
    *DistMutex::shared(&client, "a/free", 0).lock().unwrap() += 1;

    let listed = |prefix| -> Vec<_> {
        let locks = site.observer().list(prefix).unwrap().into_iter();
        locks.map(|lock| (lock.name, lock.kind.unwrap(), lock.holders[0].shared)).collect()
    };
    let in_folder = [("a/1".into(), Kind::Mutex, false), ("a/2".into(), Kind::RwLock, true)];
    assert_eq!(listed("a/"), in_folder);
    assert_eq!(listed("a*"), [("a*".into(), Kind::Semaphore { permits: 4 }, true)]);
    assert_eq!((listed("").len(), listed("c").len()), (4, 0));
}

fn stats_count_and_time_the_holds(site: &Site) {
    let (client, rival) = (site.client(), site.contender());
    let lock = site.lock(&client);
    assert_eq!(client.stats(), Stats::default());

    let blocking = rival.lock().unwrap();
    assert_busy!(lock.try_lock());
    assert_busy!(lock.lock_timeout(MOMENT));
    DistMutex::new(&client, "").lock().unwrap_err();
    let start = Instant::now();
    let waiter = site.queued(move || {
        let _nested = (lock.lock().unwrap(), lock.lock().unwrap());
        thread::sleep(2 * MOMENT);
    });
    thread::sleep(MOMENT);
    drop(blocking);
    waiter.join().unwrap();
    let _held = client.claim_all(["still held"]).unwrap();

    let (stats, elapsed) = (client.stats(), start.elapsed());
    assert_eq!((stats.acquired, stats.released, stats.refused), (2, 1, 2));
    assert_eq!((stats.failed, stats.lost, stats.failed_renewals), (1, 0, 0));
    assert!((MOMENT..stats.total_wait).contains(&stats.longest_wait), "{stats:?}");
    assert!(stats.longest_hold >= 2 * MOMENT && stats.longest_hold == stats.total_hold);
    assert!(stats.total_wait + stats.total_hold < elapsed, "{stats:?}");
}

fn events_tell_of_waits_grants_releases_and_losses(site: &Site) {
    let brief = site.lock(&site.client_with(Lease::fixed(BRIEF)));
    let (holder, next) = (site.contender(), site.contender());
    let guard = holder.lock().unwrap();
    let waiter = waiting(move || next.lock().unwrap().fencing_token());
    drop(guard);
    let token = waiter.join().unwrap().to_string();

    events::wait_for(&site.name, "waiting");
    for (message, duration) in [("granted", "waited"), ("released", "held")] {
        let fields = events::wait_for(&site.name, message).fields;
        assert!(fields["token"] == token && fields[duration].ends_with('s'), "{fields:?}");
    }
    let _lapsing = brief.lock().unwrap();
    events::wait_for(&site.name, "lease lost");
}

fn holder(site: &Site, parent: &Parent) {
    let lock = site.contender();
    let guard = lock.lock().unwrap();
    parent.send(guard.fencing_token().to_string());
    parent.receive();
}

fn long_wait_warns_and_names_the_holder(site: &Site) {
    let mut holder = spawn!(site, holder);
    holder.receive();
    let lock = site.lock(&site.builder().warn_after(Duration::from_millis(100)).connect().unwrap());
    let waiter = thread::spawn(move || lock.lock_timeout(BRIEF + MARGIN).map(drop));
    let fields = events::wait_for(&site.name, "still waiting").fields;
    assert!(fields["holder"].contains(&format!("process {} ", holder.id())), "{fields:?}");
    assert!(fields["waited"].ends_with('s'), "{fields:?}");
    holder.send("unlock");
    assert_eq!(waiter.join().unwrap(), Ok(()));
}

workers!(holder);

cases!(
    status_of_a_free_name_is_empty,
    status_shows_the_holder_and_the_waiters_in_order,
    list_gives_the_locks_in_use_under_a_prefix,
    stats_count_and_time_the_holds,
    events_tell_of_waits_grants_releases_and_losses,
    long_wait_warns_and_names_the_holder,
);

mod forced {
    use super::*;

    fn unlock_serves_the_waiter_and_tells_the_holder(site: &Site) {
        for primitive in Primitive::ALL {
            let lock = primitive.bare(&site.client(), &site.name);
            let next = primitive.bare(&site.client(), &site.name);
            let guard = lock.lock().unwrap();
            let waiter = site.queued(move || next.lock_timeout(SOON).unwrap().fencing_token());
            let (token, start) = (site.status().holders[0].token, Instant::now());
            assert_eq!(site.observer().force_unlock(&site.name, token), Ok(true));
            assert_eq!(guard.watch_lease().sleep(PATIENCE), Err(Error::LeaseLost));
            assert!(start.elapsed() < MARGIN, "the holder learned after {:?}", start.elapsed());
            assert!(waiter.join().unwrap() > token);
            assert_eq!(guard.unlock(), Err(Error::LeaseLost));
        }
    }

    fn unlock_with_an_old_token_frees_nothing(site: &Site) {
        let lock = site.contender();
        let old_token = lock.lock().unwrap().fencing_token();
        assert_eq!(site.observer().force_unlock(&site.name, old_token), Ok(false));
        let guard = lock.lock().unwrap();
        for token in [old_token, 0, u64::MAX] {
            assert_eq!(site.observer().force_unlock(&site.name, token), Ok(false));
        }
        assert!(!site.is_free());
        assert_eq!(guard.unlock(), Ok(()));
    }

    fn unlock_frees_one_permit_of_many(site: &Site) {
        let semaphore = DistSemaphore::new(&site.client(), &site.name, 2);
        let [kept, broken] = [(); 2].map(|()| semaphore.acquire().unwrap());
        assert_eq!(site.observer().force_unlock(&site.name, broken.fencing_token()), Ok(true));
        assert_eq!(broken.watch_lease().sleep(SOON), Err(Error::LeaseLost));
        assert_matches!(&site.status().holders[..], [only] if only.token == kept.fencing_token());
        assert_eq!(kept.unlock(), Ok(()));
    }

    fn unlock_keeps_the_holder_from_storing(site: &Site) {
        let lock = site.shared(&site.client(), 0);
        let mut guard = lock.lock().unwrap();
        *guard = 1;
        assert_eq!(site.observer().force_unlock(&site.name, guard.fencing_token()), Ok(true));
        assert_eq!(guard.unlock(), Err(Error::LeaseLost));
        assert_eq!(site.stored::<i32>(), None);
    }

    fn unlock_is_unsupported_and_names_the_process(site: &Site) {
        let holder = spawn!(site, holder);
        let forced = site.observer().force_unlock(&site.name, holder.receive().parse().unwrap());
        let process = format!("process {}", holder.id());
        assert_matches!(forced, Err(Error::Unsupported(why)) if why.contains(&process));
        assert!(!site.is_free());
    }

    workers!(holder);

    cases!(Mutex on [file]: [unlock_is_unsupported_and_names_the_process]);
    cases!(Mutex on [redis sentinel cluster tls zookeeper]: [
        unlock_serves_the_waiter_and_tells_the_holder,
        unlock_with_an_old_token_frees_nothing,
        unlock_frees_one_permit_of_many,
        unlock_keeps_the_holder_from_storing,
    ]);
}
