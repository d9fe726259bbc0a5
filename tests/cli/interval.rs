//! `run --min-interval`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use distmutex::DistMutex;
use support::{Proxy, command};

use crate::frame::Site;

const HOURLY: &str = "--min-interval 1h job";

#[test]
fn one_of_many_runs_and_the_programs_value_stays() {
    Site::on_every_back_end(|site| {
        let value = DistMutex::shared(&site.client(), "job", 0);
        *value.lock().unwrap() = 7;
        let jobs: Vec<_> = (0..5).map(|_| site.start(HOURLY, "echo ran >> log")).collect();
        for job in jobs {
            assert_eq!(job.finish().exits(0).err, "");
        }
        assert_eq!(site.read("log"), "ran");
        assert_eq!(*value.lock().unwrap(), 7);
    });
}

#[test]
fn only_a_recent_success_counts() {
    let site = Site::files();
    site.start(HOURLY, "exit 3").finish().exits(3);
    site.start(HOURLY, "kill -9 $$").finish().exits(137);
    let runs = || site.start(HOURLY, "echo ran").finish().exits(0).out == "ran\n";
    assert!(runs());
    site.call("run -v --min-interval 1h job -- false").exits(0).says("skipped");

    let record = DistMutex::shared(&site.client(), "job#last-success", 0.0);
    for (shift, is_due) in [(-3000.0, false), (-700.0, true), (60.0, false), (1e6, true)] {
        *record.lock().unwrap() += shift;
        assert_eq!(runs(), is_due, "after a shift of {shift} s");
    }
}

#[test]
fn age_is_by_the_servers_clock() {
    let (site, server) = Site::redis();
    let proxy = Proxy::start(server.port());
    for asked in [1, 2] {
        site.call(&format!("run --url {} {HOURLY} -- true", proxy.url())).exits(0);
        assert_eq!(proxy.count(command("TIME")), asked);
    }
}

#[test]
fn record_is_the_time_of_the_success() {
    Site::on_every_back_end(|site| {
        let before = SystemTime::now() - Duration::from_millis(2);
        site.start(HOURLY, "true").finish().exits(0);
        let seconds = site.call("get job#last-success").json().as_f64().unwrap();
        let recorded = UNIX_EPOCH + Duration::from_secs_f64(seconds);
        assert!((before..SystemTime::now()).contains(&recorded));
    });
}
