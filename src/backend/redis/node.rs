//! One primary: its idle connections, and what its greeting said.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, InfoDict, ProtocolVersion, Value};

use super::Shared;
use super::carpool::Carpool;
use super::link::Link;
use super::scripts::GREET;
use super::target::Endpoint;
use super::topology::Topology;
use crate::clock::{Moment, nanos};
use crate::error::{Error, Result};

const MOST_IDLE_LINKS: usize = 32;

/// How long a count of connected replicas is believed.
const RECOUNT: Duration = Duration::from_secs(5);

pub(super) struct Node {
    pub endpoint: Endpoint,
    /// Its place among all the nodes that the client has used.
    pub index: usize,
    pub has_listener: AtomicBool,
    pub is_subscribed: AtomicBool,
    pub carpool: Carpool,
    shared: Arc<Shared>,
    topology: Weak<Topology>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    idle: Vec<Greeted>,
    /// The run of the server that was last greeted.
    run: Option<(String, Grace)>,
    /// The first and the last slot that it serves. They place our marker and channel on it.
    homes: Vec<u16>,
    /// As Sentinel or the cluster lists them.
    listed_replicas: Option<u32>,
    /// Behind Sentinel, how many of those seem to keep up.
    replicas_in_step: Option<u32>,
    connected_replicas: u32,
    recount_at: Moment,
}

/// A connection to a server that has been checked. A restart breaks it, so what it knows holds.
pub(super) struct Greeted {
    pub link: Link,
    pub grace: Grace,
    pub is_sharded: bool,
}

/// The time after a server's start in which holders take their locks back. The default is over.
#[derive(Clone, Copy, Default)]
pub(super) struct Grace {
    pub ends: Moment,
    /// In microseconds of the server's clock.
    pub ends_on_server: u64,
}

impl Grace {
    /// `since` and `now` are on the server's clock.
    fn of(length: Duration, since: u64, now: u64) -> Self {
        let ends_on_server = since + nanos(length) / 1000;
        let left = Duration::from_micros(ends_on_server.saturating_sub(now));
        Self { ends: Moment::after(left), ends_on_server }
    }
}

pub(super) fn version_in(info: &InfoDict) -> Vec<u32> {
    let version: String = info.get("redis_version").unwrap_or_default();
    version.split('.').flat_map(str::parse).collect()
}

pub(super) fn is_too_old(version: &[u32]) -> bool {
    version < [6, 2].as_slice()
}

impl Node {
    pub fn new(
        endpoint: Endpoint,
        index: usize,
        shared: Arc<Shared>,
        topology: Weak<Topology>,
    ) -> Self {
        let (has_listener, is_subscribed, carpool, state) = Default::default();
        Self { endpoint, index, has_listener, is_subscribed, carpool, shared, topology, state }
    }

    pub fn topology(&self) -> Result<Arc<Topology>> {
        self.topology.upgrade().ok_or_else(|| Error::Unavailable("the client has ended".into()))
    }

    pub fn assign(&self, homes: Vec<u16>, listed_replicas: Option<u32>, in_step: Option<u32>) {
        let mut state = self.state.lock();
        // On a cluster a connection outlives a demotion, and would miss the next promotion's grace.
        if state.homes.is_empty() {
            state.idle.clear();
        }
        (state.homes, state.listed_replicas) = (homes, listed_replicas);
        state.replicas_in_step = in_step;
    }

    /// The number of replicas stays: a call on its way here must not get by with fewer.
    pub fn depose(&self) {
        let mut state = self.state.lock();
        state.idle.clear();
        state.homes.clear();
    }

    /// `None` once it is no primary of ours.
    pub fn home(&self) -> Option<u16> {
        self.state.lock().homes.first().copied()
    }

    /// How many replicas make a majority with the primary.
    pub fn acks_needed(&self) -> u32 {
        self.shared.context.settings.replica_acks.unwrap_or_else(|| {
            let state = self.state.lock();
            state.listed_replicas.unwrap_or(state.connected_replicas).div_ceil(2)
        })
    }

    /// How many replicas Sentinel could promote behind our back, and how many of them keep up.
    pub fn witnesses(&self) -> Option<(u32, u32)> {
        let state = self.state.lock();
        let is_default = self.shared.context.settings.replica_acks.is_none();
        state.listed_replicas.zip(state.replicas_in_step).filter(|_| is_default)
    }

    /// Whether only the server can say how many replicas it has, and it is time to ask again.
    pub fn should_recount(&self, now: Moment) -> bool {
        let state = self.state.lock();
        let is_known =
            self.shared.context.settings.replica_acks.or(state.listed_replicas).is_some();
        !is_known && now >= state.recount_at
    }

    pub fn recount_soon(&self) {
        self.state.lock().recount_at = Moment::START;
    }

    pub fn recount(&self, info: &InfoDict) {
        let is_online = |number: &u32| {
            let replica = info.get::<String>(&format!("slave{number}"));
            replica.is_some_and(|replica| replica.contains("state=online"))
        };
        let connected =
            (0..info.get("connected_slaves").unwrap_or(0_u32)).filter(is_online).count();
        let mut state = self.state.lock();
        (state.connected_replicas, state.recount_at) = (connected as u32, Moment::after(RECOUNT));
    }

    pub fn take(&self, deadline: Moment) -> Result<Greeted> {
        self.take_idle().map_or_else(|| self.greet(deadline), Ok)
    }

    /// One plain command, on a connection of the pool.
    pub fn query<T: FromRedisValue>(&self, command: &Cmd, deadline: Moment) -> Result<T> {
        let mut greeted = self.take(deadline)?;
        let answer = greeted.link.query(command, deadline).inspect_err(|_| self.drop_idle())?;
        self.put_back(greeted);
        Ok(answer)
    }

    pub fn take_idle(&self) -> Option<Greeted> {
        self.state.lock().idle.pop()
    }

    pub fn put_back(&self, link: Greeted) {
        let mut state = self.state.lock();
        if state.idle.len() < MOST_IDLE_LINKS {
            state.idle.push(link);
        }
    }

    /// What broke one connection has most likely broken the others.
    pub fn drop_idle(&self) {
        self.state.lock().idle.clear();
    }

    pub fn open(&self, protocol: ProtocolVersion, deadline: Moment) -> Result<Link> {
        Link::open(&self.shared.dialer, &self.endpoint, protocol, deadline)
    }

    fn greet(&self, deadline: Moment) -> Result<Greeted> {
        let mut link = self.open(ProtocolVersion::RESP2, deadline)?;
        let info: InfoDict = link.query(&redis::cmd("INFO"), deadline)?;
        let field = |name: &str| info.get::<String>(name).unwrap_or_default();
        let version = version_in(&info);
        self.check(&version, &field)?;
        self.recount(&info);

        // The second part changes when a replica is promoted, which also loses writes.
        let run = [field("run_id"), field("master_replid2")].concat();
        let known = self.state.lock().run.clone();
        let grace = match &known {
            Some((known, grace)) if *known == run => *grace,
            _ => {
                let grace = self.grace(&mut link, &run, deadline)?;
                // Before another thread can find the run known, and read from it.
                self.shared.context.new_server.raise();
                self.state.lock().run = Some((run, grace));
                if known.is_some() {
                    self.shared.context.alarm.raise();
                }
                grace
            }
        };
        Ok(Greeted { link, grace, is_sharded: self.shared.keys.is_cluster && version[0] >= 7 })
    }

    fn check(&self, version: &[u32], field: &dyn Fn(&str) -> String) -> Result<()> {
        let server = &self.endpoint;
        let policy = field("maxmemory_policy");
        let may_evict = !["", "0"].contains(&&*field("maxmemory")) && policy != "noeviction";
        let was_admitted = self.state.lock().run.is_some();
        let fault = if is_too_old(version) {
            format!("{server} is Redis {:?}; 6.2 or later is needed", field("redis_version"))
        } else if [field("redis_mode"), field("server_mode")].contains(&"sentinel".into()) {
            format!("{server} is a sentinel; use redis+sentinel://{server}/<service>")
        } else if field("cluster_enabled") == "1" && !self.shared.keys.is_cluster {
            format!("{server} is a node of a cluster; use redis+cluster://{server}")
        } else if field("role") != "master" {
            let primary = format!("{}:{}", field("master_host"), field("master_port"));
            let fault =
                format!("{server} is a replica; use its primary {primary}, or redis+sentinel://");
            // In a failover, the right server is a replica for a while.
            if was_admitted || self.shared.fails_over {
                return Err(Error::Unavailable(fault));
            }
            fault
        } else if may_evict && !self.shared.context.settings.allow_eviction {
            let fault = format!(
                "{server} may evict held locks, since its maxmemory-policy is {policy}; set that to \
                 noeviction, or accept the risk with `allow_eviction`"
            );
            // Refusing a server that is already in use would cost its holders their locks.
            if was_admitted {
                tracing::warn!("{fault}");
                return Ok(());
            }
            fault
        } else {
            return Ok(());
        };
        Err(Error::Unsuitable(fault))
    }

    fn grace(&self, link: &mut Link, run: &str, deadline: Moment) -> Result<Grace> {
        let length = self.shared.context.settings.restart_grace;
        if length.is_zero() {
            return Ok(Grace::default());
        }
        let mut homes = self.state.lock().homes.clone();
        if homes.is_empty() && self.shared.keys.is_cluster {
            // A redirection can be the first news of a promotion.
            homes = self.topology()?.homes_at(link, deadline)?;
            if homes.is_empty() {
                return Ok(Grace::default());
            }
        }
        for home in homes {
            let mut command = Cmd::new();
            GREET.begin(&mut command, true);
            command.arg(1).arg(self.shared.keys.common("server", home)).arg(GREET.name).arg(run);
            link.send(&command.get_packed_command(), deadline)?;
            match link.receive(deadline)? {
                // That slot is migrating.
                Value::ServerError(error) if error.code() == "ASK" => {}
                answer => {
                    let (since, now): (u64, u64) = link.parse(answer)?;
                    return Ok(Grace::of(length, since, now));
                }
            }
        }
        // With no marker to say since when it answers, it may be since now.
        let (seconds, micros): (u64, u64) = link.query(&redis::cmd("TIME"), deadline)?;
        let now = seconds * 1_000_000 + micros;
        Ok(Grace::of(length, now, now))
    }
}
