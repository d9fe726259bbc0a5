//! What a row of the benchmark consists of, and how it is judged.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::measure::{Metric, Sample, figure, quantile};
use crate::protocol::{Library, Work};

pub struct Row {
    pub id: String,
    pub title: String,
    pub place: Place,
    pub trial: Trial,
    pub work: Work,
    /// The size of the stock's value.
    pub bytes: usize,
    /// A run takes this many times the usual length.
    pub stretch: f64,
    pub entries: Vec<Entry>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Loopback,
    /// Redis behind a proxy that adds 1 ms to a round trip.
    Delayed,
    /// Redis behind a proxy that only counts.
    Counted,
    Sentinel,
    Cluster,
    ZooKeeper,
    Files,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trial {
    Rate,
    HandOver,
    IdleWaiters,
    InProcess,
    ManyClaims,
    Command,
}

/// A contender in a row.
#[derive(Clone)]
pub struct Entry {
    pub label: String,
    pub library: Library,
    pub retry: Option<Duration>,
    pub processes: usize,
    pub threads: usize,
}

pub type Pick = fn(&Entry) -> bool;

pub struct Check {
    /// Empty where the row's title says it all.
    pub what: &'static str,
    pub metric: Metric,
    /// The row's last entry of this library is judged.
    pub ours: Library,
    pub goal: Goal,
}

/// A [`Pick`] stands for the best of the entries that it accepts.
#[derive(Clone, Copy)]
pub enum Goal {
    /// At least this many times better.
    Beats(Pick, f64),
    /// The ratio is only shown.
    Beside(Pick),
    /// At most this many times as much.
    Within(Pick, f64),
    /// Under this much more.
    AddsUnder(Pick, f64),
    AtMost(f64),
}

/// An entry's runs so far.
pub struct Standing<'a> {
    pub entry: &'a Entry,
    pub samples: Vec<Sample>,
}

impl Standing<'_> {
    pub fn values(&self, metric: Metric) -> Vec<f64> {
        let values = self.samples.iter().filter_map(|run| run.get(&metric));
        values.copied().collect()
    }

    pub fn median(&self, metric: Metric) -> Option<f64> {
        let mut values = self.values(metric);
        (!values.is_empty()).then(|| quantile(&mut values, 0.5))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub what: String,
    pub target: String,
    pub measured: String,
    pub against: String,
    /// `None` without a target.
    pub met: Option<bool>,
    /// How many times better we are than another library, for the chart.
    pub advantage: Option<f64>,
}

impl Check {
    fn rivals(&self) -> Option<Pick> {
        match self.goal {
            Goal::Beats(pick, _)
            | Goal::Beside(pick)
            | Goal::Within(pick, _)
            | Goal::AddsUnder(pick, _) => Some(pick),
            Goal::AtMost(_) => None,
        }
    }

    fn best_rival<'a>(&self, standings: &'a [Standing]) -> Option<(&'a Entry, f64)> {
        let pick = self.rivals()?;
        let rivals = standings.iter().filter(|rival| pick(rival.entry));
        rivals
            .filter_map(|rival| Some((rival.entry, rival.median(self.metric)?)))
            .max_by(|a, b| self.metric.advantage(a.1, b.1).total_cmp(&1.0))
    }

    /// `None` if a filter has left out one of the two sides.
    pub fn judge(&self, standings: &[Standing]) -> Option<Verdict> {
        let ours = standings.iter().rfind(|it| it.entry.library == self.ours)?;
        let ours = ours.median(self.metric)?;
        let rival = self.best_rival(standings);
        let theirs = rival.map(|(_, value)| value);
        let advantage = theirs.map(|theirs| self.metric.advantage(ours, theirs));
        let times = |ratio| format!("{}x", figure(ratio));
        let show = |value| self.metric.show(value);
        let (target, measured, met) = match self.goal {
            Goal::Beats(_, least) => {
                let met = advantage? >= least;
                (format!("≥ {least}x"), times(advantage?), Some(met))
            }
            Goal::Beside(_) => (String::new(), times(advantage?), None),
            Goal::Within(_, most) => {
                let ratio = ours / theirs?;
                (format!("≤ {most}x"), times(ratio), Some(ratio <= most))
            }
            Goal::AddsUnder(_, most) => {
                let added = ours - theirs?;
                (format!("< {}", show(most)), show(added), Some(added < most))
            }
            Goal::AtMost(most) => (format!("≤ {}", show(most)), show(ours), Some(ours <= most)),
        };
        let charted = matches!(self.goal, Goal::Beats(..) | Goal::Beside(_))
            && rival.is_some_and(|(entry, _)| entry.library != self.ours);
        Some(Verdict {
            what: self.what.to_owned(),
            target,
            measured,
            against: rival.map_or_else(String::new, |(entry, _)| entry.label.clone()),
            met,
            advantage: advantage.filter(|ratio| charted && ratio.is_finite()),
        })
    }
}

impl Row {
    /// Whether, in every comparison that it is part of, even this peer's best run is only half as
    /// good as the best peer's median. More runs of it could then change no verdict.
    pub fn is_hopeless(&self, peer: &Standing, standings: &[Standing]) -> bool {
        let compared = |check: &&Check| check.rivals().is_some_and(|pick| pick(peer.entry));
        let far_behind = |check: &Check| {
            check.best_rival(standings).is_some_and(|(_, best)| {
                let mut runs = peer.values(check.metric).into_iter();
                runs.all(|run| check.metric.advantage(best, run) >= 2.0)
            })
        };
        let mut checks = self.checks.iter().filter(compared).peekable();
        checks.peek().is_some() && checks.all(far_behind)
    }
}
