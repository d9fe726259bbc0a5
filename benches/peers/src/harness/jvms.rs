//! The Java workers. They live as long as the benchmark, because a JVM is slow until it is warm.

use std::time::Duration;

use super::servers::Servers;
use super::trials::{ask_all, go, tallies};
use crate::protocol::{Job, Library, Request, Work};
use crate::worker::Worker;
use crate::{repository, stock};

/// Each JVM's warm-up for a library, in runs.
const WARM_UP_RUNS: u32 = 8;

#[derive(Default)]
pub struct Jvms {
    workers: Vec<Worker>,
    /// Which library has been warmed up in which worker.
    warm: Vec<(Library, usize)>,
}

impl Jvms {
    pub fn first(&mut self, count: usize) -> &mut [Worker] {
        while self.workers.len() < count {
            let project = repository().join("tests/java");
            self.workers.push(Worker::java(&project));
        }
        &mut self.workers[..count]
    }

    /// Does nothing for a Rust library, or in the workers that are warm.
    pub fn warm_up(&mut self, library: Library, count: usize, servers: &Servers, run: Duration) {
        let Some(library) = library.java_family() else {
            return;
        };
        let warm = self.warm.iter().filter(|it| it.0 == library).count();
        if warm >= count {
            return;
        }
        self.warm.extend((warm..count).map(|index| (library, index)));
        // Calls get code compiled, and a JVM makes the most of them on a name of its own.
        let cold = &mut self.first(count)[warm..];
        for (index, worker) in cold.iter_mut().enumerate() {
            let job = Job {
                library,
                name: format!("warm-up-{index}"),
                // The work of the library's rows: other work would have its code compiled twice.
                work: if library == Library::Redisson { Work::Sell } else { Work::Nothing },
                threads: 4,
                retry: None,
                url: servers.url(),
                stock_url: servers.redis.url(),
            };
            servers.redis.run(&["SET", &job.stock_key(), &stock::FULL.to_string()]);
            worker.send(&Request::Prepare { job });
        }
        for worker in &*cold {
            worker.receive::<u64>();
        }
        for _ in 0..cold.len() {
            go(cold, run * WARM_UP_RUNS);
            tallies(cold);
        }
    }

    /// Waits for the JIT compilers, and returns how long they have worked in all.
    pub fn settle(&mut self, count: usize) -> Duration {
        Duration::from_millis(ask_all(self.first(count), &Request::Settle))
    }

    /// A row's proxies and servers may go away after this.
    pub fn disconnect(&mut self) {
        ask_all(&mut self.workers, &Request::Close);
    }
}
