//! A child process that answers each line of JSON with another. The benchmark uses this file too.

use std::path::Path;
use std::process::Command;
use std::sync::Once;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use support::Child;

pub struct Worker(pub Child);

impl Worker {
    /// Starts the worker of the Maven project in `project`, which the first call builds.
    pub fn java(project: &Path) -> Self {
        static BUILD: Once = Once::new();
        BUILD.call_once(|| {
            let build = Command::new("mvn")
                .args(["--batch-mode", "--quiet", "compile"])
                .current_dir(project)
                .output()
                .expect("Maven is missing: apt-get install maven default-jdk-headless");
            let log = String::from_utf8_lossy(&build.stdout);
            assert!(build.status.success(), "Maven failed:\n{log}");
        });
        Self(Child::spawn(
            Command::new("java")
                .args(["-Xmx1g", "-cp", "classes:dependency/*", "peers.Worker"])
                .current_dir(project.join("target")),
        ))
    }

    pub fn send(&mut self, request: &impl Serialize) {
        let line = serde_json::to_string(request).expect("requests are plain data");
        self.0.send(line);
    }

    pub fn receive<T: DeserializeOwned>(&self) -> T {
        let line = self.0.receive();
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error} in {line:?}"))
    }

    /// Sends a request whose reply is a time, as from [`now`].
    pub fn ask(&mut self, request: &impl Serialize) -> u64 {
        self.send(request);
        self.receive()
    }
}

/// Microseconds since the Unix epoch: the one clock that Rust and Java both read.
pub fn now() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed();
    since_epoch.expect("it is after 1970").as_micros() as u64
}
