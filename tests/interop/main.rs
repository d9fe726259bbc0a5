//! Locks shared with the real Redisson and Curator, which run in `tests/java`.

mod worker;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use distmutex::{Client, DistMutex, TryLockError};
use serde_json::{Value, json};
use support::redis::Commands;
use support::{PATIENCE, Redis, wait_until};

use worker::{Worker, now};

const NAME: &str = "widgets";
const STOCK_KEY: &str = "widgets-stock";
const STOCK: u64 = 1_000_000_000;
const THREADS: usize = 3;
const HAND_OVER_LIMIT: Duration = Duration::from_millis(200);

/// A JVM that is connected, and knows one lock.
struct Java {
    worker: Worker,
    job: Value,
}

impl Java {
    fn start(library: &str, url: &str, stock: &Redis) -> Self {
        let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/java");
        let job = json!({
            "library": library, "url": url, "stock_url": stock.url(),
            "name": NAME, "work": "Sell", "threads": THREADS,
        });
        let mut java = Self { worker: Worker::java(&project), job };
        // A first hold loads the classes, which no hand-over should be charged for.
        for command in ["prepare", "lock", "unlock"] {
            java.ask(command);
        }
        java
    }

    fn request(&self, command: &str) -> Value {
        json!({ "command": command, "job": self.job })
    }

    fn ask(&mut self, command: &str) -> u64 {
        self.worker.ask(&self.request(command))
    }

    /// Each thread sells at least once. Returns the number sold.
    fn sell_briefly(&mut self) -> u64 {
        // Starts the tallies from zero.
        self.ask("prepare");
        let window = json!({ "start": now(), "end": now() + 100_000 });
        self.worker.send(&json!({ "command": "go", "window": window }));
        let tallies: Vec<Value> = self.worker.receive();
        let sold = tallies.iter().map(|tally| tally["sold"].as_u64().unwrap());
        sold.sum()
    }
}

/// Sells from both sides until each has sold a good part while the other was selling too.
fn assert_shared_sale_is_exact(library: &str, url: &str, redis: &Redis) {
    const EACH_SIDE: u64 = 300;
    redis.run(&["SET", STOCK_KEY, &STOCK.to_string()]);
    let mut java = Java::start(library, url, redis);
    let mutex = DistMutex::new(&Client::connect(url).unwrap(), NAME);
    let rust_sold = AtomicU64::new(0);
    let mut java_sold = 0;
    thread::scope(|scope| {
        // Dropped by a panic too, so that the sellers always stop.
        let open = Arc::new(());
        for _ in 0..THREADS {
            let (open, mutex, rust_sold) = (Arc::downgrade(&open), &mutex, &rust_sold);
            scope.spawn(move || {
                let mut connection = redis.connection();
                while open.strong_count() > 0 {
                    let guard = mutex.lock().unwrap();
                    let left: String = connection.get(STOCK_KEY).unwrap();
                    let rest = format!("{:010}", left.parse::<u64>().unwrap() - 1);
                    connection.set::<_, _, ()>(STOCK_KEY, rest).unwrap();
                    guard.unlock().unwrap();
                    rust_sold.fetch_add(1, Ordering::Relaxed);
                    // Foreign contenders do not queue, so they need the lock to be free at times.
                    thread::sleep(Duration::from_millis(3));
                }
            });
        }
        wait_until("both sides to sell", || {
            java_sold += java.sell_briefly();
            java_sold.min(rust_sold.load(Ordering::Relaxed)) >= EACH_SIDE
        });
    });
    let left: String = redis.query(&["GET", STOCK_KEY]);
    assert_eq!(STOCK - left.parse::<u64>().unwrap(), java_sold + rust_sold.into_inner());
}

/// Judges the median, so that one stall of a busy machine does not fail the test. A waiter that
/// missed releases would sleep for most of a lease each time.
fn assert_prompt(mut hand_over: impl FnMut() -> (u64, u64)) {
    let mut delays = [(); 5].map(|()| {
        let (released, acquired) = hand_over();
        let micros = acquired.checked_sub(released);
        Duration::from_micros(micros.expect("the waiter got a lock that was held"))
    });
    delays.sort();
    assert!(delays[2] < HAND_OVER_LIMIT, "{delays:?}");
    assert!(delays[4] < Duration::from_secs(5), "{delays:?}");
}

#[test]
fn stock_sold_together_with_redisson_is_exact() {
    let redis = Redis::start();
    assert_shared_sale_is_exact("Redisson", &redis.url(), &redis);
}

#[cfg(feature = "zookeeper")]
#[test]
fn stock_sold_together_with_curator_is_exact() {
    let zookeeper = support::ZooKeeper::start();
    assert_shared_sale_is_exact("Curator", &zookeeper.url("root"), &Redis::start());
}

#[test]
fn our_release_wakes_redisson_promptly() {
    let redis = Redis::start();
    let mut java = Java::start("Redisson", &redis.url(), &redis);
    let mutex = DistMutex::new(&Client::connect(redis.url()).unwrap(), NAME);
    let channel = format!("redisson_lock__channel:{{{NAME}}}");
    let subscribers = || redis.query::<(String, u32)>(&["PUBSUB", "NUMSUB", &channel]).1;
    assert_prompt(|| {
        let guard = mutex.lock().unwrap();
        wait_until("Redisson to end its last wait", || subscribers() == 0);
        java.worker.send(&java.request("lock"));
        wait_until("Redisson to wait", || subscribers() == 1);
        // It tries once more after subscribing, and must be asleep by the release.
        thread::sleep(Duration::from_millis(100));
        let released = now();
        guard.unlock().unwrap();
        let acquired = java.worker.receive();
        java.ask("unlock");
        (released, acquired)
    });
}

#[test]
fn redissons_release_reaches_our_waiter_promptly() {
    let redis = Redis::start();
    let mut java = Java::start("Redisson", &redis.url(), &redis);
    let mutex = DistMutex::new(&Client::connect(redis.url()).unwrap(), NAME);
    assert_prompt(|| {
        java.ask("lock");
        assert!(matches!(mutex.try_lock(), Err(TryLockError::WouldBlock)));
        thread::scope(|scope| {
            let waiter = scope.spawn(|| {
                let _guard = mutex.lock_timeout(PATIENCE).unwrap();
                now()
            });
            // Long enough for the waiter's back-off to reach its longest pause.
            thread::sleep(Duration::from_millis(600));
            (java.ask("unlock"), waiter.join().unwrap())
        })
    });
}
