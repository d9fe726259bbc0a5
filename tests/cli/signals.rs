//! `run`: signals that are sent to `distmutex` alone.

use std::os::unix::process::ExitStatusExt;

use distmutex::DistMutex;
use nix::sys::signal::Signal::{SIGHUP, SIGTERM, SIGUSR1, SIGUSR2};

use crate::frame::{BINARY, Running, Site, is_alive};

#[test]
fn signals_reach_the_command_while_the_lock_is_kept() {
    let site = Site::files();
    let script = "for s in USR1 USR2 TERM; do trap \"echo > SIG$s\" $s; done; echo > began; hold";
    let job = site.start("job", &format!("{script}; exit 5"));
    site.read("began");
    for signal in [SIGUSR1, SIGUSR2, SIGTERM] {
        job.signal(signal);
        site.read(signal.as_str());
        assert!(!site.is_free("job"));
    }
    site.touch("go");
    job.finish().exits(5);
}

#[test]
fn terminated_shell_leaves_no_child_and_no_lock() {
    let (site, _server) = Site::redis();
    let job = site.start("job", "hold & echo $! > child; wait");
    let child = site.pid("child");
    job.signal(SIGTERM);
    assert_eq!(job.finish().status.signal(), Some(SIGTERM as i32));
    assert!(!is_alive(child));
    assert!(site.is_free("job"));
}

#[test]
fn signal_ends_a_wait_and_gives_up_its_place() {
    Site::on_every_back_end(|site| {
        let client = site.client();
        let _held = DistMutex::new(&client, "job").claim().unwrap();
        let job = site.start("job", ": > ran");
        site.wait_for_waiters("job", 1);
        job.signal(SIGTERM);
        assert_eq!(job.finish().status.signal(), Some(SIGTERM as i32));
        assert_eq!(client.status("job").unwrap().waiters, []);
        assert!(!site.has("ran"));
    });
}

#[test]
fn wait_under_nohup_survives_a_hang_up() {
    let site = Site::files();
    let held = DistMutex::new(&site.client(), "job").claim().unwrap();
    let job = Running::start(site.program("nohup").args([BINARY, "run", "job", "--", "true"]));
    site.wait_for_waiters("job", 1);
    job.signal(SIGHUP);
    drop(held);
    job.finish().exits(0);
}
