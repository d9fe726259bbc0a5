//! The rows of the benchmark and their targets.

use std::time::Duration;

use crate::measure::Metric::{self, *};
use crate::protocol::Library::{self, *};
use crate::protocol::Work;
use crate::row::Goal::{self, *};
use crate::row::{Check, Entry, Pick, Place, Row, Trial};
use crate::stock;

const POLLERS: [Library; 4] = [Rlock, Rslock, Distkit, Recipe];
const REDISSONS: [Library; 2] = [Redisson, RedissonFair];

const PEERS: Pick = |entry| !entry.library.is_ours() && !matches!(entry.library, Floor | Ping);
const LIBRARIES: Pick = |entry| PEERS(entry) && entry.library != Recipe;
const DEFAULT_POLLERS: Pick = |entry| POLLERS.contains(&entry.library) && entry.retry.is_none();
const REDISSON: Pick = |entry| REDISSONS.contains(&entry.library);
const FLOOR: Pick = |entry| entry.library == Floor;
const CURATOR: Pick = |entry| entry.library == Curator;

/// Those that keep eight JVMs busy come first, so that they warm them up for the rest.
pub fn all() -> Vec<Row> {
    let groups = [
        contended(),
        free(),
        waiting(),
        other_primitives(),
        topologies(),
        zookeeper(),
        sizes(),
        local(),
    ];
    groups.into_iter().flatten().collect()
}

fn contended() -> Vec<Row> {
    let sale = |id: &str, place, shape: Shape| {
        Row::new(id, &format!("Stock, {}{}", shape.text(), at(place)), place, Work::Sell)
            .with(shape, &[OursShared, Ours])
            .with(shape, &REDISSONS)
            .with_pollers(shape, &POLLERS)
    };
    // Longer, because a run's length caps the waits of those who starve.
    let crowded = |id, place, times| {
        Row { stretch: 2.0, ..sale(id, place, Shape(4, 8)) }
            .check("shared value", Rate, OursShared, Beats(PEERS, times))
            .check("own GET and SET", Rate, Ours, Beats(PEERS, 1.8))
            .check("worst wait", WorstWait, Ours, Beats(PEERS, 5.0))
    };
    let single = |id, place, times| {
        sale(id, place, Shape(8, 1)).check("shared value", Rate, OursShared, Beats(PEERS, times))
    };
    vec![
        crowded("stock-4x8", Place::Loopback, 10.0),
        crowded("stock-4x8-1ms", Place::Delayed, 15.0),
        single("stock-8x1", Place::Loopback, 1.5),
        single("stock-8x1-1ms", Place::Delayed, 3.0),
    ]
}

fn free() -> Vec<Row> {
    let uncontended = |id: &str, title: &str, place, work, shape, ours: &[Library]| {
        Row::new(id, title, place, work)
            .with(shape, ours)
            .with(shape, &REDISSONS)
            .with(shape, &POLLERS)
            .with(shape, &[Floor])
    };
    let new_names = |id, place, shape: Shape, ours: &[Library]| {
        let title = format!("New names, {}{}", shape.text(), at(place));
        uncontended(id, &title, place, Work::NewNames, shape, ours)
    };
    let batch = "in batches of 1,000";
    vec![
        uncontended("free", "Free lock, 1 × 1", Place::Loopback, Work::Nothing, ONE, &[Ours])
            .check("beside the libraries", Rate, Ours, Beats(LIBRARIES, 1.5))
            .check("beside the floor", Rate, Ours, Beats(FLOOR, 0.9)),
        new_names("names-1x1", Place::Loopback, ONE, &[OursBatch, Ours]).check(
            batch,
            Rate,
            OursBatch,
            Beats(LIBRARIES, 10.0),
        ),
        new_names("names-1x1-1ms", Place::Delayed, ONE, &[OursBatch, OursBackground, Ours])
            .check("background release", Rate, OursBackground, Beats(PEERS, 1.9))
            .check(batch, Rate, OursBatch, Beats(LIBRARIES, 10.0)),
        new_names("names-1x16", Place::Loopback, Shape(1, 16), &[Ours]).check(
            "",
            Rate,
            Ours,
            Beats(PEERS, 1.0),
        ),
        new_names("names-1x64", Place::Loopback, Shape(1, 64), &[Ours]).check(
            "",
            Rate,
            Ours,
            Beats(PEERS, 1.0),
        ),
    ]
}

fn waiting() -> Vec<Row> {
    let (pair, crowd) = (Shape(2, 1), Shape(2, 32));
    let hand_over = Row::new("hand-over", "Hand-over at 1 ms", Place::Delayed, Work::Nothing);
    let idle = Row::new("idle", "32 idle waiters", Place::Counted, Work::Nothing);
    vec![
        Row { trial: Trial::HandOver, ..hand_over }
            .with(pair, &[Ours])
            .with(pair, &REDISSONS)
            .with_pollers(pair, &POLLERS)
            .with(ONE, &[Ping])
            .check("in round trips", Median, Ours, Within(|entry| entry.library == Ping, 1.2))
            .check("beside Redisson", Median, Ours, Beats(REDISSON, 2.0))
            .check("beside default pollers", Median, Ours, Beats(DEFAULT_POLLERS, 20.0))
            .check("beside every peer", Median, Ours, Beside(PEERS)),
        Row { trial: Trial::IdleWaiters, ..idle }
            .with(crowd, &[Ours, Redisson])
            .with(crowd, &POLLERS)
            .check("commands sent", SentPerSecond, Ours, Beats(DEFAULT_POLLERS, 100.0)),
    ]
}

fn other_primitives() -> Vec<Row> {
    let shape = Shape(4, 8);
    let title = "Read-write lock, 95% reads, 4 × 8";
    vec![
        Row::new("rwlock", title, Place::Loopback, Work::MostlyRead)
            .with(shape, &[OursRw, RedissonRw])
            .with_pollers(shape, &[RlockRw, DistkitRw])
            .check("", Rate, OursRw, Beats(PEERS, 2.0)),
        Row::new("semaphore", "Semaphore of 4, 4 × 8", Place::Loopback, Work::CountHolders)
            .with(shape, &[OursSemaphore, RedissonSemaphore])
            .check("", Rate, OursSemaphore, Beats(PEERS, 2.0)),
    ]
}

fn topologies() -> Vec<Row> {
    let both = |(name, place): (&str, Place)| {
        let id = name.to_lowercase();
        [
            Row::new(
                &format!("{id}-free"),
                &format!("{name}, free lock, 1 × 1"),
                place,
                Work::Nothing,
            )
            .with(ONE, &[Ours, Redisson])
            .check("", Rate, Ours, Beside(PEERS)),
            Row::new(&format!("{id}-4x8"), &format!("{name}, stock, 4 × 8"), place, Work::Sell)
                .with(Shape(4, 8), &[OursShared, Ours, Redisson])
                .check("shared value", Rate, OursShared, Beside(PEERS))
                .check("own GET and SET", Rate, Ours, Beside(PEERS)),
        ]
    };
    let places = [("Sentinel", Place::Sentinel), ("Cluster", Place::Cluster)];
    places.into_iter().flat_map(both).collect()
}

fn zookeeper() -> Vec<Row> {
    let row = |(shape @ Shape(processes, threads), times): (Shape, f64)| {
        let id = format!("zookeeper-{processes}x{threads}");
        let title = format!("ZooKeeper, {}", shape.text());
        Row::new(&id, &title, Place::ZooKeeper, Work::Nothing)
            .with(shape, &[Ours, Curator, CreateAndRetry])
            .check("", Rate, Ours, Beats(CURATOR, times))
    };
    [(Shape(8, 1), 1.0), (Shape(4, 8), 10.0), (ONE, 1.0)].map(row).into()
}

fn sizes() -> Vec<Row> {
    let value = |id, size: &str, bytes, stretch| {
        let row = Row::new(id, &format!("Value of {size}, 1 × 1"), Place::Loopback, Work::Sell);
        Row { bytes, stretch, ..row }.with(ONE, &[OursShared, Redisson, Floor]).check(
            "",
            Rate,
            OursShared,
            Beside(|entry| !entry.library.is_ours()),
        )
    };
    let threads = Row::new("growth-threads", "Waiting threads", Place::Loopback, Work::Nothing);
    let clients = Row::new("growth-clients", "Waiting clients", Place::Loopback, Work::Sell);
    let claims =
        Row::new("claims", "100,000 claims through three leases", Place::Loopback, Work::Nothing);
    vec![
        value("value-100B", "100 B", 100, 1.0),
        value("value-100KiB", "100 KiB", 100 << 10, 1.0),
        value("value-10MiB", "10 MiB", 10 << 20, 2.0),
        threads.growing(Ours, "threads", &[Shape(1, 10), Shape(1, 100), Shape(1, 1000)]).check(
            "rate of 1,000 beside 100",
            Rate,
            Ours,
            Beats(|entry| entry.threads == 100, 0.5),
        ),
        clients.growing(OursClients, "clients", &[Shape(4, 1), Shape(4, 5), Shape(4, 50)]).check(
            "rate of 200 beside 20",
            Rate,
            OursClients,
            Beats(|entry| entry.threads == 5, 0.5),
        ),
        Row { trial: Trial::ManyClaims, ..claims }
            .with(ONE, &[Ours])
            .check("lost", Lost, Ours, AtMost(0.0))
            .check("threads added", AddedThreads, Ours, AtMost(0.0))
            .check("bytes each", BytesPerClaim, Ours, AtMost(600.0)),
    ]
}

fn local() -> Vec<Row> {
    let in_process = |id, title| {
        Row { trial: Trial::InProcess, ..Row::new(id, title, Place::Loopback, Work::Nothing) }
            .with(ONE, &[Ours, Recipe])
            .check("", Median, Ours, Beats(PEERS, 500.0))
    };
    let files = |id, shape: Shape| {
        Row::new(id, &format!("Files, {}", shape.text()), Place::Files, Work::Nothing)
            .with(shape, &[Ours, FileLock])
            .check("", Rate, Ours, Beside(PEERS))
    };
    let command = Row::new("command", "distmutex run", Place::Loopback, Work::Nothing);
    vec![
        in_process(crate::in_process::NESTED, "Nested lock"),
        in_process(crate::in_process::REFUSED, "try_lock refused locally"),
        files("files-1x1", ONE),
        files("files-4x8", Shape(4, 8)),
        Row { trial: Trial::Command, ..command }.with(ONE, &[Ours, Flock]).check(
            "time added",
            Median,
            Ours,
            AddsUnder(PEERS, 0.010),
        ),
    ]
}

/// Processes, and threads in each.
#[derive(Clone, Copy)]
struct Shape(usize, usize);

const ONE: Shape = Shape(1, 1);

impl Shape {
    fn text(self) -> String {
        format!("{} × {}", self.0, self.1)
    }

    fn entry(self, library: Library, label: String, retry: Option<Duration>) -> Entry {
        let Self(processes, threads) = self;
        Entry { label, library, retry, processes, threads }
    }
}

fn at(place: Place) -> &'static str {
    if place == Place::Delayed { " at 1 ms" } else { "" }
}

impl Row {
    fn new(id: &str, title: &str, place: Place, work: Work) -> Self {
        Self {
            id: id.to_owned(),
            title: title.to_owned(),
            place,
            trial: Trial::Rate,
            work,
            bytes: stock::DIGITS,
            stretch: 1.0,
            entries: Vec::new(),
            checks: Vec::new(),
        }
    }

    fn with(mut self, shape: Shape, libraries: &[Library]) -> Self {
        let entry = |library: &Library| shape.entry(*library, library.label().to_owned(), None);
        self.entries.extend(libraries.iter().map(entry));
        self
    }

    /// Each at its default, and at a retry of 1 ms.
    fn with_pollers(mut self, shape: Shape, libraries: &[Library]) -> Self {
        for &library in libraries {
            self = self.with(shape, &[library]);
            let label = format!("{}, 1 ms retry", library.label());
            self.entries.push(shape.entry(library, label, Some(Duration::from_millis(1))));
        }
        self
    }

    fn growing(mut self, library: Library, unit: &str, shapes: &[Shape]) -> Self {
        for &shape in shapes {
            let label = format!("distmutex, {} {unit}", shape.0 * shape.1);
            self.entries.push(shape.entry(library, label, None));
        }
        self
    }

    fn check(mut self, what: &'static str, metric: Metric, ours: Library, goal: Goal) -> Self {
        self.checks.push(Check { what, metric, ours, goal });
        self
    }
}
