//! `distmutex status`: holders and waiters, as a table or as JSON.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use distmutex::{Client, Contender, Error, Kind, Status};
use serde::Serialize;

use crate::args;
use crate::exit::{Exit, Outcome};
use crate::text;

const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
const HEADINGS: [&str; 9] =
    ["NAME", "KIND", "STATE", "HOST", "PID", "THREAD", "TOKEN", "HELD", "EXPIRES"];

pub fn show(client: &Client, options: &args::Status) -> Outcome {
    loop {
        let locks = match &options.name {
            Some(name) => client.status(name).map(|lock| vec![lock]),
            None => client.list(options.starts_with.as_deref().unwrap_or_default()),
        };
        match locks {
            Err(error @ Error::Unavailable(_)) if options.watch => text::say(error),
            locks => io::stdout().write_all(page(&locks?, options)?.as_bytes())?,
        }
        if !options.watch {
            return Ok(Exit::SUCCESS);
        }
        thread::sleep(REFRESH);
    }
}

fn page(locks: &[Status], options: &args::Status) -> io::Result<String> {
    if options.json {
        let locks: Vec<_> = locks.iter().map(Lock::from).collect();
        let json = if options.name.is_some() { text::json(&locks[0]) } else { text::json(&locks) };
        return Ok(json + "\n");
    }
    let table = table(locks)?;
    Ok(match rustix::termios::tcgetwinsize(io::stdout()) {
        _ if !options.watch => table,
        Ok(screen) => [CLEAR_SCREEN, &cropped(&table, screen.ws_row.into())].concat(),
        Err(_) => table + "\n",
    })
}

/// Keeps the headings on a screen of `height` lines, which is 0 if the terminal does not say.
fn cropped(table: &str, height: usize) -> String {
    let lines = table.lines().count();
    if lines < height || height < 3 {
        return table.to_owned();
    }
    let shown: String = table.split_inclusive('\n').take(height - 2).collect();
    format!("{shown}... and {} more lines\n", lines - (height - 2))
}

/// One row for each holder and each waiter.
pub fn table(locks: &[Status]) -> io::Result<String> {
    let mut rows = vec![HEADINGS.map(String::from)];
    for lock in locks {
        let kind = match lock.kind {
            Some(Kind::Semaphore { permits }) => format!("semaphore({permits})"),
            kind => kind.map(kind_name).unwrap_or_default().to_owned(),
        };
        let mut add = |state: &str, [host, pid, thread]: [String; 3], hold: [String; 3]| {
            let [token, held, expires] = hold;
            let (name, kind, state) = (lock.name.clone(), kind.clone(), state.to_owned());
            let row = [name, kind, state, host, pid, thread, token, held, expires];
            rows.push(row.map(|cell| if cell.is_empty() { "-".into() } else { cell }));
        };
        let is_reader = |shared: bool| shared && lock.kind == Some(Kind::RwLock);
        let time = |time: Option<Duration>| time.map(text::brief).unwrap_or_default();
        for holder in &lock.holders {
            let state = if is_reader(holder.shared) { "reads" } else { "holds" };
            let hold = [holder.token.to_string(), time(holder.held_for), time(holder.expires_in)];
            add(state, cells(holder.who.as_ref()), hold);
        }
        for waiter in &lock.waiters {
            let state = if is_reader(waiter.shared) { "waits to read" } else { "waits" };
            add(state, cells(waiter.who.as_ref()), Default::default());
        }
        if lock.holders.is_empty() && lock.waiters.is_empty() {
            add("free", Default::default(), Default::default());
        }
    }
    text::table(rows)
}

fn cells(who: Option<&Contender>) -> [String; 3] {
    match who {
        Some(who) => [who.host.clone(), who.pid.to_string(), who.thread.clone()],
        None => ["(foreign)".into(), String::new(), String::new()],
    }
}

fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Mutex => "mutex",
        Kind::RwLock => "rwlock",
        Kind::Semaphore { .. } => "semaphore",
        _ => "other",
    }
}

#[derive(Serialize)]
struct Lock<'a> {
    name: &'a str,
    kind: Option<&'static str>,
    permits: Option<u32>,
    holders: Vec<Holder<'a>>,
    waiters: Vec<Party<'a>>,
}

#[derive(Serialize)]
struct Holder<'a> {
    #[serde(flatten)]
    party: Party<'a>,
    /// A string, since JavaScript and older jq would round the number.
    token: String,
    held_for_ms: Option<u128>,
    expires_in_ms: Option<u128>,
}

#[derive(Serialize)]
struct Party<'a> {
    host: Option<&'a str>,
    pid: Option<u32>,
    thread: Option<&'a str>,
    foreign: bool,
    shared: bool,
}

impl<'a> Party<'a> {
    fn new(who: &'a Option<Contender>, shared: bool) -> Self {
        let who = who.as_ref();
        let (host, thread) = who.map(|who| (&*who.host, &*who.thread)).unzip();
        Self { host, pid: who.map(|who| who.pid), thread, foreign: who.is_none(), shared }
    }
}

impl<'a> From<&'a Status> for Lock<'a> {
    fn from(lock: &'a Status) -> Self {
        let holders = lock.holders.iter().map(|holder| Holder {
            party: Party::new(&holder.who, holder.shared),
            token: holder.token.to_string(),
            held_for_ms: holder.held_for.map(|time| time.as_millis()),
            expires_in_ms: holder.expires_in.map(|time| time.as_millis()),
        });
        Self {
            name: &lock.name,
            kind: lock.kind.map(kind_name),
            permits: match lock.kind {
                Some(Kind::Semaphore { permits }) => Some(permits),
                _ => None,
            },
            holders: holders.collect(),
            waiters: lock.waiters.iter().map(|one| Party::new(&one.who, one.shared)).collect(),
        }
    }
}
