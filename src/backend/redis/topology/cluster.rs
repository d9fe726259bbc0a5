//! Reading a cluster's primaries, replicas and slots from one of its nodes.

use std::collections::VecDeque;
use std::time::Duration;

use redis::ProtocolVersion;

use super::{Discovery, Shard};
use crate::backend::redis::failure::unexpected;
use crate::backend::redis::link::Link;
use crate::backend::redis::target::{Dialer, Endpoint};
use crate::clock::Moment;
use crate::error::{Error, Result};

pub(super) struct Cluster {
    dialer: Dialer,
    /// From the URL. They stay, since the addresses behind them may change.
    seeds: Vec<Endpoint>,
    /// Whom to ask, in order.
    informants: VecDeque<Endpoint>,
    /// To the first of them.
    link: Option<Link>,
}

/// A line of `CLUSTER NODES`.
struct Member<'a> {
    id: &'a str,
    endpoint: Endpoint,
    flags: Vec<&'a str>,
    primary: &'a str,
    slots: Vec<std::ops::RangeInclusive<u16>>,
}

impl Cluster {
    pub fn new(seeds: Vec<Endpoint>, dialer: Dialer) -> Self {
        Self { dialer, informants: seeds.iter().cloned().collect(), seeds, link: None }
    }

    fn turn_to_next(&mut self) {
        self.link = None;
        self.informants.rotate_left(1);
    }

    fn ask(&mut self, deadline: Moment) -> Result<Vec<Shard>> {
        let informant = self.informants[0].clone();
        let open = || Link::open(&self.dialer, &informant, ProtocolVersion::RESP2, deadline);
        let mut link = self.link.take().map_or_else(open, Ok)?;
        let text = link.query::<String>(redis::cmd("CLUSTER").arg("NODES"), deadline).map_err(
            |error| match error {
                Error::Backend(text) if text.contains("cluster support disabled") => {
                    Error::Unsuitable(format!(
                        "{informant} is not in a cluster; use redis://{informant}"
                    ))
                }
                error => error,
            },
        )?;
        self.link = Some(link);

        let members = text.lines().map(|line| member(line, &informant, self.dialer.uses_tls()));
        let members: Vec<_> = members.collect::<Option<_>>().ok_or_else(|| unexpected(&text))?;
        let is_member = |node: &Endpoint| members.iter().any(|member| member.endpoint == *node);
        self.informants.retain(|node| self.seeds.contains(node) || is_member(node));
        for member in members.iter().filter(|member| !member.flags.contains(&"noaddr")) {
            if !self.informants.contains(&member.endpoint) {
                self.informants.push_back(member.endpoint.clone());
            }
        }
        // A node that cannot reach others may be the one that is cut off, and out of date.
        if members.iter().any(|member| member.flags.contains(&"fail?")) {
            self.turn_to_next();
        }
        Ok(shards(&members))
    }
}

impl Discovery for Cluster {
    fn discover(&mut self, patience: Duration, is_suspect: bool) -> Result<Vec<Shard>> {
        if is_suspect {
            self.turn_to_next();
        }
        let mut others = self.informants.len() - 1;
        loop {
            match self.ask(Moment::after(patience)) {
                Err(error) => {
                    self.turn_to_next();
                    if others == 0 || !error.is_transient() {
                        return Err(error);
                    }
                    others -= 1;
                }
                shards => return shards,
            }
        }
    }
}

/// `<id> <ip:port@bus[,hostname]> <flags> <primary> <ping> <pong> <epoch> <link> <slots>...`
fn member<'a>(line: &'a str, speaker: &Endpoint, wants_hostname: bool) -> Option<Member<'a>> {
    let fields: Vec<_> = line.split(' ').collect();
    let ([id, address, flags, primary, ..], slots) = fields.split_first_chunk::<8>()?;
    let mut endpoint = Endpoint::parse(address.split('@').next()?, speaker)?;
    // Certificates are made out to names.
    let hostname = address.split(',').nth(1).filter(|name| wants_hostname && !name.is_empty());
    if let (Endpoint::Tcp(host, _), Some(hostname)) = (&mut endpoint, hostname) {
        hostname.clone_into(host);
    }
    // A migration, in brackets, does not parse and is passed over.
    let range = |text: &&str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let slots = slots.iter().filter_map(range).collect();
    Some(Member { id, endpoint, flags: flags.split(',').collect(), primary, slots })
}

fn shards(members: &[Member<'_>]) -> Vec<Shard> {
    let shard = |primary: &Member<'_>| {
        let replicas =
            members.iter().filter(|it| it.primary == primary.id && !it.flags.contains(&"fail"));
        let replicas = Some(replicas.count() as u32);
        Shard { primary: primary.endpoint.clone(), replicas, slots: primary.slots.clone() }
    };
    let mut shards: Vec<_> = members.iter().filter(|it| !it.slots.is_empty()).map(shard).collect();
    shards.sort_unstable_by_key(|shard| *shard.slots[0].start());
    shards
}
