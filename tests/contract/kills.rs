//! Readers, writers and permits under random kills.
//!
//! Each process reports the spans in which its lease was valid, on the machine's monotonic clock.

use std::time::Duration;
use std::{iter, thread};

use distmutex::{DistRwLock, DistSemaphore, Lease, LeaseWatch};
use fastrand::Rng;
use nix::time::ClockId;
use support::{Child, Parent, wait_until};

use crate::frame::{BRIEF, Site};

/// How many may hold at once. A reader or a permit takes one place, and a writer takes them all.
const PERMITS: i32 = 3;
const READERS: i32 = 100;

fn now() -> u128 {
    Duration::from(ClockId::CLOCK_MONOTONIC.now().unwrap()).as_nanos()
}

/// Reports in pieces, so that a kill hides little of a hold.
fn hold(parent: &Parent, lease: LeaseWatch, places: i32, random: &mut Rng) {
    for _ in 0..random.u8(1..4) {
        let start = now();
        thread::sleep(Duration::from_millis(1));
        let end = now();
        if lease.check().is_ok() {
            parent.send(format!("{start} {end} {places}"));
        }
    }
}

fn repeat_on_two_threads(parent: &Parent, step: impl Fn(&mut Rng) + Sync) {
    let mut random = Rng::with_seed(parent.receive().parse().unwrap());
    thread::scope(|scope| {
        for mut random in [random.fork(), random.fork()] {
            let step = &step;
            scope.spawn(move || {
                loop {
                    step(&mut random);
                }
            });
        }
    });
}

fn reader_and_writer(site: &Site, parent: &Parent) {
    let lock = DistRwLock::new(&site.client_with(Lease::renewed(BRIEF)), &site.name);
    repeat_on_two_threads(parent, |random| match random.u8(..3) {
        0 => hold(parent, lock.write().unwrap().watch_lease(), READERS, random),
        _ => hold(parent, lock.read().unwrap().watch_lease(), 1, random),
    });
}

fn permit_holder(site: &Site, parent: &Parent) {
    let client = site.client_with(Lease::renewed(BRIEF));
    let semaphore = DistSemaphore::new(&client, &site.name, PERMITS as u32);
    repeat_on_two_threads(parent, |random| {
        hold(parent, semaphore.acquire().unwrap().watch_lease(), 1, random);
    });
}

/// The most places that were taken at one moment, while processes were killed and replaced.
fn most_places_taken(places: i32, spawn: impl Fn() -> Child) -> i32 {
    let mut random = Rng::with_seed(5);
    let mut spans = Vec::new();
    let start = |seed: u64| {
        let mut child = spawn();
        child.send(seed.to_string());
        child
    };
    let mut children = [1, 2, 3].map(start);
    spans.extend(children.iter().map(Child::receive));
    for round in 0..3 {
        thread::sleep(Duration::from_millis(random.u64(10..50)));
        let victim = &mut children[random.usize(..3)];
        victim.kill();
        spans.extend(victim.remaining_lines());
        *victim = start(10 + round);
        spans.extend([(); 10].map(|()| victim.receive()));
    }
    // On a slow back end, short holds may take a while to coincide.
    wait_until("every place to be taken at once", || {
        for child in &children {
            spans.extend(iter::from_fn(|| child.receive_timeout(Duration::ZERO)));
        }
        peak(&spans) >= places
    });
    for mut child in children {
        child.kill();
        spans.extend(child.remaining_lines());
    }
    peak(&spans)
}

fn peak(spans: &[String]) -> i32 {
    let mut changes = Vec::new();
    for span in spans {
        let span: Vec<i128> = span.split(' ').map(|number| number.parse().unwrap()).collect();
        changes.extend([(span[0], span[2] as i32), (span[1], -span[2] as i32)]);
    }
    changes.sort_unstable();
    let taken = changes.into_iter().scan(0, |taken, (_, change)| {
        *taken += change;
        Some(*taken)
    });
    taken.max().unwrap()
}

fn writer_is_never_beside_another_holder(site: &Site) {
    assert_eq!(most_places_taken(READERS, || spawn!(site, reader_and_writer)), READERS);
}

fn permits_are_never_exceeded(site: &Site) {
    assert_eq!(most_places_taken(PERMITS, || spawn!(site, permit_holder)), PERMITS);
}

workers!(reader_and_writer, permit_holder);

cases!(writer_is_never_beside_another_holder, permits_are_never_exceeded);
