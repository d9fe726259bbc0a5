//! What may and may not be printed.

use std::process::Stdio;
use std::thread;

use distmutex::DistMutex;
use support::{Port, Redis};

use crate::frame::{Running, Site};

const NASTY: &str = "a\x1b[2J\r\n\t\x07\x7f\u{9b}\u{202e}z";

#[test]
fn control_characters_print_harmlessly() {
    let (site, _server) = Site::redis();
    let value = DistMutex::shared(&site.client(), NASTY, String::new());
    *value.lock().unwrap() = NASTY.to_owned();
    let claim = move || value.claim().unwrap();
    let _held = thread::Builder::new().name(NASTY.into()).spawn(claim).unwrap().join().unwrap();

    let call = |words: &[&str]| Running::start(site.command("").args(words)).finish();
    let flag = format!("--{NASTY}");
    for words in [
        &["status"][..],
        &["status", "--json"],
        &["get", NASTY],
        &["unlock", NASTY],
        &["run", "-vn", NASTY, "--", "true"],
        &["run", "--permits", "2", NASTY, "--", "true"],
        &["run", "job", "--", NASTY],
        &["run", "-w", NASTY, "job", "--", "true"],
        &["status", &flag],
        &[NASTY],
    ] {
        let finished = call(words);
        let all = finished.out + &finished.err;
        assert!(all.contains("[2J\\r\\n\\t"), "{words:?}: {all:?}");
        assert!(all.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{words:?}: {all:?}");
    }
    assert_eq!(call(&["get", NASTY]).json(), NASTY);
    let lock = call(&["status", NASTY, "--json"]).json();
    assert_eq!([&lock["name"], &lock["holders"][0]["thread"]], [NASTY; 2]);
}

#[test]
fn no_output_shows_a_password() {
    let server = Redis::builder().password("hunter2").start();
    let (port, closed) = (server.port(), Port::reserve());
    for url in [
        server.url(),
        server.unix_url(),
        format!("redis://:hunter2x@127.0.0.1:{port}"),
        format!("redis://:hunter2@127.0.0.1:{}", closed.number()),
        format!("redis://:hunter2@127.0.0.1:{port}/hunter2"),
        format!("resid://:hunter2@127.0.0.1:{port}"),
    ] {
        let site = Site::at(url.clone());
        for words in [
            "",
            "--help",
            "run --help",
            "help status",
            "completions zsh",
            "doctor",
            "status",
            "get job",
            "unlock job",
            "run -n job -- true",
            "URL status",
            "help URL",
            "doctor URL",
            "doctor --ulr=URL",
            "doctor --url:URL",
            "status --json=URL",
            "status --url URL --url URL",
            "completions URL",
            "run job URL",
            "run -w URL job -- true",
            "run -E URL job -- true",
            "run --permits URL job -- true",
        ] {
            let finished = site.call(&words.replace("URL", &url));
            let all = finished.out + &finished.err;
            assert!(!all.is_empty() || finished.status.success(), "{words} failed in silence");
            assert!(!all.contains("hunter2"), "{words}: {all}");
        }
    }
}

#[test]
fn closed_pipe_ends_quietly() {
    let site = Site::files();
    *DistMutex::shared(&site.client(), "value", 0).lock().unwrap() = 1;
    for words in ["status", "status --watch", "get value", "doctor", "completions bash", "--help"] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = site.command(words).stdout(closed).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{words}: {output:?}");
    }
}

#[test]
fn every_help_has_an_example() {
    let site = Site::at(String::new());
    for action in ["", "run", "status", "get", "unlock", "doctor", "completions"] {
        let help = site.call(&format!("{action} --help")).exits(0).out;
        let (_, examples) = help.split_once("\nExample").unwrap();
        assert!(examples.contains(&format!("distmutex {action}")), "{help}");
    }
}

#[test]
fn bash_completes_an_option() {
    let site = Site::at(String::new());
    let script = site.call("completions bash").exits(0).out
        + "COMP_WORDS=(distmutex run --min); COMP_CWORD=2; _distmutex distmutex --min run
           echo ${COMPREPLY[@]}";
    let completed = Running::with_input(&mut site.program("bash")).answer(&script);
    assert_eq!(completed.exits(0).out, "--min-interval\n");
}
