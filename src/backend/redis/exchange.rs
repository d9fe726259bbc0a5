//! One round trip to one primary: scripts, then the wait for its replicas.

use std::sync::Arc;

use redis::{Cmd, InfoDict, Value};

use super::call::{Call, add_run, runs};
use super::failure::{Failure, Fate, from_server, unexpected};
use super::keys::Keys;
use super::link::too_late;
use super::node::{Greeted, Node};
use super::target::Endpoint;
use super::topology::Tenure;
use crate::clock::Moment;
use crate::error::{Error, Result};

/// A script's answer for one name.
pub(super) struct Answer {
    pub value: Value,
    /// The bytes that the call's errand was answered with.
    pub fetched: Option<Vec<u8>>,
    pub sent_at: Moment,
    /// Whether enough replicas have what the script wrote.
    pub acked: Result<()>,
    pub in_grace: bool,
    pub is_subscribed: bool,
}

/// How to send a call again that did not run.
#[derive(Clone)]
pub(super) enum Detour {
    WithSource,
    Moved(Endpoint),
    Ask(Endpoint),
    /// Its slot is migrating, and its keys are on both sides.
    Later,
}

pub(super) type Outcome = Result<Answer, (Failure, Option<Detour>)>;

/// Where and how a group of calls goes.
#[derive(Clone)]
pub(super) struct Route {
    pub node: Arc<Node>,
    pub with_source: bool,
    pub is_asking: bool,
}

/// Calls that have been sent.
pub(super) struct Exchange {
    route: Route,
    greeted: Greeted,
    sent_at: Moment,
    scripts: Vec<Sent>,
    needs_acks: bool,
    tenure: Option<Tenure>,
    awaited_acks: u32,
    recounts: bool,
}

/// One run of a script.
struct Sent {
    names: usize,
    has_errand: bool,
}

/// What the server said to a script, and the bytes that it gave to the errand before it.
type Replies = (Value, Option<Vec<u8>>);

impl Exchange {
    pub fn send(
        route: &Route,
        calls: &[&Call],
        keys: &Keys,
        deadline: Moment,
    ) -> Result<Self, Failure> {
        let node = &route.node;
        let mut greeted = node.take(deadline)?;
        if let Err(error) = wait_to_send(calls, &greeted, deadline) {
            node.put_back(greeted);
            return Err(error.into());
        }
        let sent_at = Moment::now();
        let mut flags = String::from(if greeted.is_sharded { "sharded" } else { "" });
        if sent_at < greeted.grace.ends {
            flags += &format!(" grace {}", greeted.grace.ends_on_server);
        }
        let channel = keys.channel_suffix(node.home().unwrap_or_default());

        let mut scripts = Vec::new();
        let mut packed = Vec::new();
        let mut command = Cmd::with_capacity(32, 1024);
        let mut loaded = None;
        for run in runs(calls, keys) {
            scripts.push(Sent { names: run.len(), has_errand: run[0].errand.is_some() });
            if let Some(errand) = &run[0].errand {
                errand.command.write_packed_command(&mut packed);
            }
            if route.is_asking {
                redis::cmd("ASKING").write_packed_command(&mut packed);
            }
            command.clear();
            let script = run[0].script;
            let with_source = route.with_source && loaded.replace(script.name) != Some(script.name);
            script.begin(&mut command, with_source);
            add_run(run, keys, &flags, &channel, &mut command);
            command.write_packed_command(&mut packed);
        }

        let needs_acks = calls.iter().any(|call| call.needs_acks);
        let awaited_acks = if needs_acks { node.acks_needed() } else { 0 };
        let tenure = Tenure::ask(node, awaited_acks, &mut packed);
        if awaited_acks > 0 {
            // Half, to leave time for undoing. A timeout of zero would mean none.
            let timeout = (deadline - sent_at).as_millis() as u64 / 2 + 1;
            redis::cmd("WAIT").arg(awaited_acks).arg(timeout).write_packed_command(&mut packed);
        }
        let recounts = needs_acks && node.should_recount(sent_at);
        if recounts {
            redis::cmd("INFO").arg("replication").write_packed_command(&mut packed);
        }
        greeted.link.send(&packed, deadline).map_err(|error| broken(node, error))?;
        let route = route.clone();
        Ok(Self { route, greeted, sent_at, scripts, needs_acks, tenure, awaited_acks, recounts })
    }

    /// An outcome for each call, in order.
    pub fn receive(mut self, deadline: Moment) -> Result<Vec<Outcome>, Failure> {
        let node = self.route.node.clone();
        let (replies, acked) = self.read(deadline).map_err(|error| broken(&node, error))?;
        let in_grace = self.sent_at < self.greeted.grace.ends;
        let is_subscribed = node.is_subscribed.load(std::sync::atomic::Ordering::Relaxed);
        node.put_back(self.greeted);

        let mut outcomes = Vec::with_capacity(self.scripts.iter().map(|sent| sent.names).sum());
        for ((reply, mut fetched), Sent { names, .. }) in replies.into_iter().zip(self.scripts) {
            let failure = match reply {
                Value::Array(values) if values.len() == names => {
                    let (sent_at, acked) = (self.sent_at, &acked);
                    let answer = |value| Answer {
                        value,
                        fetched: fetched.take(),
                        sent_at,
                        acked: acked.clone(),
                        in_grace,
                        is_subscribed,
                    };
                    outcomes.extend(values.into_iter().map(answer).map(Ok));
                    continue;
                }
                Value::ServerError(error) => {
                    (from_server(&node.endpoint, &error), detour(&error, &node))
                }
                _ => (Failure { error: unexpected("a script's reply"), fate: Fate::Aborted }, None),
            };
            outcomes.extend((0..names).map(|_| Err(failure.clone())));
        }
        Ok(outcomes)
    }

    fn read(&mut self, deadline: Moment) -> Result<(Vec<Replies>, Result<()>)> {
        let (node, link) = (&self.route.node, &mut self.greeted.link);
        let mut replies = Vec::with_capacity(self.scripts.len());
        for sent in &self.scripts {
            let fetched = match sent.has_errand.then(|| link.receive(deadline)).transpose()? {
                Some(Value::BulkString(bytes)) => Some(bytes),
                _ => None,
            };
            if self.route.is_asking {
                link.receive(deadline)?;
            }
            let reply = match replies.is_empty() && !sent.has_errand {
                true => link.receive_first(self.sent_at, deadline)?,
                false => link.receive(deadline)?,
            };
            replies.push((reply, fetched));
        }
        if let Some(tenure) = &self.tenure {
            tenure.check(node, link, deadline)?;
        }
        let mut acks = Ok(0);
        if self.awaited_acks > 0 {
            acks = link.receive(deadline).map(|reply| link.parse::<u32>(reply))?;
        }
        if self.recounts
            && let Ok(info) = link.receive(deadline).map(|reply| link.parse::<InfoDict>(reply))?
        {
            node.recount(&info);
        }
        // The number may have risen meanwhile. It must not fall for what was sent before.
        let needed = if self.needs_acks { node.acks_needed().max(self.awaited_acks) } else { 0 };
        let acked = acks.and_then(|acks| {
            if acks >= needed {
                return Ok(());
            }
            node.recount_soon();
            let server = &node.endpoint;
            Err(Error::Unavailable(format!(
                "{acks} of {needed} replicas of {server} acknowledged the write"
            )))
        });
        Ok((replies, acked))
    }
}

fn wait_to_send(calls: &[&Call], greeted: &Greeted, deadline: Moment) -> Result<()> {
    let (server, now) = (&greeted.link.endpoint, Moment::now());
    if now < greeted.grace.ends && calls.iter().any(|call| call.script.waits_out_grace()) {
        if greeted.grace.ends >= deadline {
            let left = greeted.grace.ends - now;
            return Err(Error::Unavailable(format!(
                "{server} has just started, and holders have {left:.1?} more to take their locks back"
            )));
        }
        std::thread::sleep(greeted.grace.ends - now);
    }
    if now >= deadline { Err(too_late(server)) } else { Ok(()) }
}

fn broken(node: &Node, error: Error) -> Failure {
    node.drop_idle();
    Failure { error, fate: Fate::Unanswered }
}

fn detour(error: &redis::ServerError, node: &Node) -> Option<Detour> {
    let target = || Endpoint::parse(error.details()?.split(' ').nth(1)?, &node.endpoint);
    match error.code() {
        "NOSCRIPT" => Some(Detour::WithSource),
        "MOVED" => target().map(Detour::Moved),
        "ASK" => target().map(Detour::Ask),
        "TRYAGAIN" => Some(Detour::Later),
        _ => None,
    }
}
