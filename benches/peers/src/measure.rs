//! What is measured, and how it is written.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One run of one contender. Times are in seconds.
pub type Sample = BTreeMap<Metric, f64>;

/// In the order of a table's columns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Metric {
    Rate,
    Median,
    P99,
    WorstWait,
    Commands,
    SentPerSecond,
    Lost,
    AddedThreads,
    BytesPerClaim,
}

impl Metric {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Rate => "Per second",
            Self::Median => "Median",
            Self::P99 => "p99",
            Self::WorstWait => "Worst wait",
            Self::Commands => "Commands each",
            Self::SentPerSecond => "Commands sent per second",
            Self::Lost => "Lost",
            Self::AddedThreads => "Threads added",
            Self::BytesPerClaim => "Bytes per claim",
        }
    }

    /// How many times better `ours` is than `theirs`.
    pub fn advantage(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Self::Rate => ours / theirs,
            _ => theirs / ours,
        }
    }

    pub fn show(self, value: f64) -> String {
        if !matches!(self, Self::Median | Self::P99 | Self::WorstWait) {
            return figure(value);
        }
        let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")].into_iter();
        let mut fitting = units.filter(|(size, _)| value.abs() >= *size);
        let (size, unit) = fitting.next().unwrap_or((1e-9, "ns"));
        format!("{} {unit}", figure(value / size))
    }
}

/// Three digits for a small number, and every digit before the point for a large one.
pub fn figure(value: f64) -> String {
    match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => format!("{value:.0}"),
        size if size >= 10.0 => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

/// By nearest rank.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    let rank = (values.len() as f64 * share).ceil() as usize;
    *values.select_nth_unstable_by(rank - 1, f64::total_cmp).1
}

pub fn spread(mut seconds: Vec<f64>) -> Sample {
    Sample::from([
        (Metric::Median, quantile(&mut seconds, 0.5)),
        (Metric::P99, quantile(&mut seconds, 0.99)),
    ])
}
