//! Asking the sentinels, all at once, for the primary and its replicas.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::ProtocolVersion;

use super::{Discovery, Shard};
use crate::backend::redis::failure::unexpected;
use crate::backend::redis::link::{Link, spawn, too_late};
use crate::backend::redis::target::{Dialer, Endpoint};
use crate::clock::Moment;
use crate::error::{Error, Result};

/// How long the other sentinels get once one has answered.
const STRAGGLERS: Duration = Duration::from_millis(100);

pub(super) struct Sentinels {
    sentinels: Vec<Arc<Sentinel>>,
    epoch: u64,
}

struct Sentinel {
    endpoint: Endpoint,
    service: String,
    dialer: Dialer,
    /// Locked while it is being asked.
    link: Mutex<Option<Link>>,
}

/// What one sentinel believes.
struct View {
    /// Rises with each failover.
    epoch: u64,
    primary: Endpoint,
    /// Every node of the service, and whether it is down.
    nodes: HashMap<Endpoint, bool>,
}

type Fields = HashMap<String, String>;

impl Sentinels {
    pub fn new(endpoints: Vec<Endpoint>, service: String, dialer: Dialer) -> Self {
        // One that is listed twice must not vote twice.
        let endpoints: HashSet<_> = endpoints.into_iter().collect();
        let sentinel = |endpoint| {
            let (service, dialer) = (service.clone(), dialer.clone());
            Arc::new(Sentinel { endpoint, service, dialer, link: Mutex::default() })
        };
        Self { sentinels: endpoints.into_iter().map(sentinel).collect(), epoch: 0 }
    }

    fn views(&self, patience: Duration) -> Result<Vec<View>> {
        let mut deadline = Moment::after(patience);
        let (sender, answers) = crossbeam_channel::unbounded();
        for sentinel in self.sentinels.iter().filter(|sentinel| !sentinel.link.is_locked()) {
            let (sentinel, sender) = (sentinel.clone(), sender.clone());
            spawn("distmutex-sentinel", move || drop(sender.send(sentinel.view(deadline))))?;
        }
        drop(sender);

        let (mut views, mut failure) = (Vec::new(), too_late(&self.sentinels[0].endpoint));
        while let Ok(answer) = answers.recv_timeout(deadline.remaining()) {
            match answer {
                Ok(view) => {
                    views.push(view);
                    deadline = deadline.min(Moment::after(STRAGGLERS));
                }
                // A refusal says more than a silence.
                Err(error) if failure.is_transient() => failure = error,
                Err(_) => {}
            }
        }
        if views.is_empty() { Err(failure) } else { Ok(views) }
    }
}

impl Discovery for Sentinels {
    fn discover(&mut self, patience: Duration, _is_suspect: bool) -> Result<Vec<Shard>> {
        let views = self.views(patience)?;
        let newest = views.iter().max_by_key(|view| view.epoch).expect("there is a view");
        if newest.epoch < self.epoch && views.len() < self.sentinels.len() {
            return Err(Error::Unavailable("only sentinels that are behind have answered".into()));
        }
        self.epoch = newest.epoch;

        // A primary that was cut off would also call its replicas gone, so it is not asked.
        let is_down = |node: &Endpoint| {
            let votes = views.iter().filter(|view| view.nodes.get(node) == Some(&true));
            2 * votes.count() > self.sentinels.len()
        };
        let nodes: HashSet<_> = views.iter().flat_map(|view| view.nodes.keys()).collect();
        let replicas = nodes.into_iter().filter(|node| **node != newest.primary && !is_down(node));
        Ok(vec![Shard::whole(newest.primary.clone(), Some(replicas.count() as u32))])
    }
}

impl Sentinel {
    fn view(&self, deadline: Moment) -> Result<View> {
        let mut kept = self.link.lock();
        let open = || Link::open(&self.dialer, &self.endpoint, ProtocolVersion::RESP2, deadline);
        let view = kept.take().map_or_else(open, Ok).and_then(|mut link| {
            let view = self.ask(&mut link, deadline)?;
            *kept = Some(link);
            Ok(view)
        });
        view.map_err(|error| self.explain(error))
    }

    fn ask(&self, link: &mut Link, deadline: Moment) -> Result<View> {
        let mut questions = redis::pipe();
        // During a failover only the last one knows the new primary.
        for question in ["MASTER", "REPLICAS", "GET-MASTER-ADDR-BY-NAME"] {
            questions.cmd("SENTINEL").arg(question).arg(&self.service);
        }
        link.send(&questions.get_packed_pipeline(), deadline)?;
        let service: Fields = link.receive(deadline).and_then(|answer| link.parse(answer))?;
        let replicas: Vec<Fields> = link.receive(deadline).and_then(|answer| link.parse(answer))?;
        let (host, port) = link.receive(deadline).and_then(|answer| link.parse(answer))?;

        let node = |fields: &Fields| {
            let endpoint =
                Endpoint::Tcp(fields.get("ip")?.clone(), fields.get("port")?.parse().ok()?);
            Some((endpoint, fields.get("flags")?.contains("s_down")))
        };
        let epoch = service.get("config-epoch").and_then(|epoch| epoch.parse().ok());
        let nodes = replicas.iter().chain([&service]).map(node).collect::<Option<_>>();
        let (epoch, nodes) = epoch.zip(nodes).ok_or_else(|| unexpected("a sentinel's fields"))?;
        Ok(View { epoch, primary: Endpoint::Tcp(host, port), nodes })
    }

    fn explain(&self, error: Error) -> Error {
        let Self { endpoint, service, .. } = self;
        match error {
            Error::Backend(text) if text.contains("No such master") => Error::InvalidUrl(format!(
                "the sentinel {endpoint} knows no service {service:?}; SENTINEL MASTERS lists them"
            )),
            Error::Backend(text) if text.contains("unknown command") => {
                Error::Unsuitable(format!("{endpoint} is not a sentinel; use redis://{endpoint}"))
            }
            Error::Denied(text) if !text.contains("TLS") => Error::Denied(format!(
                "the sentinel {endpoint} refused this client; give the sentinels' own password with \
                 `sentinel_credentials`, or in the URL as ?sentinel_password="
            )),
            error => error,
        }
    }
}
