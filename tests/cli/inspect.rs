//! `status`, `get` and `unlock`.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::time::Duration;

use distmutex::{DistMutex, DistRwLock, DistSemaphore, Lease};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use support::{PATIENCE, wait_until};

use crate::frame::{Running, Site};

#[test]
fn status_shows_the_holder_and_the_waiters_in_order() {
    Site::on_every_back_end(|site| {
        let holder = site.start("job", "echo $DISTMUTEX_TOKEN > token; hold");
        let token = site.read("token");
        let waiters = [1, 2].map(|count| {
            let waiter = site.start("job", "true");
            site.wait_for_waiters("job", count);
            waiter
        });
        let pids = [&holder, &waiters[0], &waiters[1]].map(|job| job.pid().to_string());

        let table = site.call("status").exits(0);
        let seen: Vec<_> =
            table.rows().iter().map(|row| [row[0], row[2], row[4], row[6]]).collect();
        let expected = [
            ["NAME", "STATE", "PID", "TOKEN"],
            ["job", "holds", &pids[0], &token],
            ["job", "waits", &pids[1], "-"],
            ["job", "waits", &pids[2], "-"],
        ];
        assert_eq!(seen, expected);

        let lock = site.call("status job --json").json();
        assert_eq!(lock["holders"][0]["token"], token);
        assert_eq!(lock["waiters"][1]["pid"].to_string(), pids[2]);
    });
}

#[test]
fn status_tells_kinds_foreign_holders_and_free_locks() {
    let (site, server) = Site::redis();
    assert_eq!(site.call("status --json").json(), json!([]));
    assert_eq!(site.call("status job").exits(0).rows()[1][..3], ["job", "-", "free"]);

    let client = site.client();
    let prices = DistRwLock::new(&client, "b/prices");
    let _held = (prices.read().unwrap(), DistSemaphore::new(&client, "b/pool", 3).acquire());
    server.run(&["HSET", "a/java", &format!("{}:1", uuid::Uuid::new_v4()), "1"]);
    server.run(&["EXPIRE", "a/java", "600"]);
    let table = site.call("status").exits(0);
    assert_eq!(table.rows()[1][..4], ["a/java", "mutex", "holds", "(foreign)"]);
    assert_eq!(table.rows()[2][..3], ["b/pool", "semaphore(3)", "holds"]);
    assert_eq!(table.rows()[3][..3], ["b/prices", "rwlock", "reads"]);

    let some = site.call("status --starts-with b/ --json").json();
    assert_eq!((some.as_array().unwrap().len(), &some[0]["permits"]), (2, &json!(3)));
    assert_eq!(site.call("status a/java --json").json()["holders"][0]["foreign"], true);
}

#[test]
fn status_lists_a_hundred_thousand_locks_without_keys() {
    let (site, server) = Site::redis();
    let client = site.client().with_lease(Lease::fixed(Duration::from_secs(3600)));
    let names: Vec<_> = (0..100_000).map(|number| format!("item/{number:06}")).collect();
    // The server copies a real hold far sooner than a debug build takes that many.
    let _held = DistMutex::new(&client, &names[0]).claim().unwrap();
    let copy = "for n = 1, 99999 do redis.call('COPY', KEYS[1], ('item/%06d'):format(n)) end";
    server.run(&["EVAL", copy, "1", &names[0]]);
    let table = site.call("status").exits(0);
    assert!(table.rows()[1..].iter().map(|row| row[0]).eq(&names));
    assert!(!server.query::<String>(&["INFO", "commandstats"]).contains("cmdstat_keys"));
}

#[test]
fn watch_follows_a_lock_through_an_outage() {
    let (site, server) = Site::redis();
    let watch = Running::start(&mut site.command("status job --watch --json"));
    wait_until("the free lock", || watch.out().contains("\"holders\":[]"));
    server.kill();
    wait_until("the outage", || watch.err().contains("unavailable"));
    server.restart();
    let held = DistMutex::new(&site.client(), "job").claim().unwrap();
    wait_until("the holder", || watch.out().contains(&held.fencing_token().to_string()));
}

fn printed<T: Serialize + DeserializeOwned + Send + 'static>(site: &Site, value: T) -> Value {
    let shared = DistMutex::shared(&site.client(), "value", None);
    shared.remove().unwrap();
    *shared.lock().unwrap() = Some(value);
    let _held = shared.lock().unwrap();
    site.call("get value").json()
}

#[test]
fn get_prints_any_value_even_under_its_lock() {
    #[derive(Serialize, serde::Deserialize)]
    enum Stock {
        Counted { left: u64, price: f32, note: Option<String> },
    }
    let site = Site::files();
    site.call("get value").exits(66).says("no value");
    assert_eq!(
        printed(&site, Stock::Counted { left: u64::MAX, price: 0.1, note: None }),
        json!({"Counted": {"left": u64::MAX, "price": 0.1, "note": null}})
    );
    assert_eq!(printed(&site, BTreeMap::from([(-1, true)])), json!({"-1": true}));
    assert_eq!(printed(&site, BTreeMap::from([((1, "a".to_owned()), 2)])), json!({"[1,\"a\"]": 2}));
    assert_eq!(printed(&site, CString::new([255, 1]).unwrap()), json!([255, 1]));
    assert_eq!(printed(&site, [f64::NAN, f64::NEG_INFINITY]), json!(["NaN", "-inf"]));
}

#[test]
fn unlock_shows_the_holder_and_frees_only_on_yes() {
    let (site, _server) = Site::redis();
    site.call("unlock job").exits(0).says("nobody holds");
    let held = DistMutex::new(&site.client(), "job").claim().unwrap();
    let ask = |answer| Running::with_input(&mut site.command("unlock job")).answer(answer);
    for answer in ["", "\n", "n\n", "yesterday\n"] {
        ask(answer).exits(1).says(&held.fencing_token().to_string()).says("[y/N]");
    }
    site.call("unlock job --yes --token 1").exits(1).says("nothing was freed");
    assert!(!site.is_free("job"));

    ask("y\n").exits(0).says("freed");
    assert!(held.watch_lease().sleep(PATIENCE).is_err());
    assert!(site.is_free("job"));
}

#[test]
fn unlock_spares_a_holder_that_came_after_the_question() {
    let (site, _server) = Site::redis();
    let job = DistMutex::new(&site.client(), "job");
    let first = job.claim().unwrap();
    let unlock = Running::with_input(&mut site.command("unlock job"));
    wait_until("the question", || unlock.err().contains("[y/N]"));
    drop(first);
    let second = job.claim().unwrap();
    unlock.answer("y\n").exits(1).says("nothing was freed");
    second.unlock().unwrap();
}

#[test]
fn unlock_frees_one_permit_or_all() {
    let (site, _server) = Site::redis();
    let client = site.client();
    let pool = DistSemaphore::new(&client, "pool", 3);
    let permits = [(); 3].map(|()| pool.acquire().unwrap());
    site.call(&format!("unlock -y pool --token {}", permits[1].fencing_token())).exits(0);
    assert_eq!(client.status("pool").unwrap().holders.len(), 2);
    site.call("unlock -y pool").exits(0);
    assert_eq!(client.status("pool").unwrap().holders, []);
}

#[test]
fn unlock_on_files_names_the_process_to_stop() {
    let site = Site::files();
    let _held = DistMutex::new(&site.client(), "job").claim().unwrap();
    site.call("unlock -y job").exits(69).says(&format!("stop process {}", std::process::id()));
}
