//! Turns a row's runs into tables, and keeps `docs/performance.md` and its chart up to date.

mod chart;
mod machine;

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tabled::builder::Builder;
use tabled::settings::Style;

use crate::measure::Metric;
use crate::row::{Row, Standing, Verdict};
use crate::{repository, rows};

/// A finished row. `benches/results.json` keeps them, so that one row can be run again alone.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    id: String,
    title: String,
    machine: String,
    verdicts: Vec<Verdict>,
    /// The headings, then a line for each contender.
    details: Vec<Vec<String>>,
}

impl Outcome {
    pub fn new(row: &Row, standings: &[Standing], length: Duration) -> Self {
        let samples = standings.iter().flat_map(|standing| &standing.samples);
        let metrics: BTreeSet<_> = samples.flat_map(|sample| sample.keys()).collect();
        let mut headings = vec!["Contender".to_owned()];
        headings.extend(metrics.iter().map(|metric| metric.heading().to_owned()));
        headings.extend(["Runs", "Their range"].map(str::to_owned));
        let mut details = vec![headings];
        for standing in standings {
            let mut line = vec![standing.entry.label.clone()];
            for &&metric in &metrics {
                let value = standing.median(metric);
                line.push(value.map(|value| metric.show(value)).unwrap_or_default());
            }
            line.push(standing.samples.len().to_string());
            line.extend(metrics.first().map(|&&metric| range(standing, metric)));
            details.push(line);
        }
        let verdicts = row.checks.iter().filter_map(|check| check.judge(standings));
        Self {
            id: row.id.clone(),
            title: row.title.clone(),
            machine: format!("{}; runs of {length:?}", machine::describe()),
            verdicts: verdicts.collect(),
            details,
        }
    }

    pub fn printed(&self, took: Duration) -> String {
        let (title, id) = (&self.title, &self.id);
        let (summary, details) = (summary([self]), table(self.details.clone()));
        format!("## {title} ({id}, {took:.0?})\n\n{summary}\n\n{details}\n")
    }

    fn case(&self, verdict: &Verdict) -> String {
        match verdict.what.as_str() {
            "" => self.title.clone(),
            what => format!("{}: {what}", self.title),
        }
    }

    fn section(&self) -> String {
        let (title, id, details) = (&self.title, &self.id, table(self.details.clone()));
        format!("### {title} (`{id}`)\n\n{details}")
    }
}

/// From the lowest run to the highest, which shows how far the median can be trusted.
fn range(standing: &Standing, metric: Metric) -> String {
    let mut values = standing.values(metric);
    values.sort_by(f64::total_cmp);
    match values[..] {
        [low, .., high] => format!("{} to {}", metric.show(low), metric.show(high)),
        _ => String::new(),
    }
}

/// Replaces one row in the page and the chart.
pub fn publish(outcome: Outcome) -> Result<()> {
    let results = repository().join("benches/results.json");
    let mut known: Vec<Outcome> = serde_json::from_str(&fs::read_to_string(&results)?)?;
    known.push(outcome);
    let latest = |row: &Row| known.iter().rfind(|outcome| outcome.id == row.id);
    let outcomes: Vec<_> = rows::all().iter().filter_map(latest).collect();
    fs::write(results, serde_json::to_string_pretty(&outcomes)? + "\n")?;

    let machines: BTreeSet<_> = outcomes.iter().map(|it| it.machine.clone() + ".").collect();
    let sections: Vec<_> = outcomes.iter().map(|outcome| outcome.section()).collect();
    let path = repository().join("docs/performance.md");
    let mut page = fs::read_to_string(&path)?;
    fill(&mut page, "machine", &Vec::from_iter(machines).join("\n\n"))?;
    fill(&mut page, "summary", &summary(outcomes.iter().copied()))?;
    fill(&mut page, "details", &sections.join("\n\n"))?;
    fs::write(&path, page)?;
    Ok(fs::write(path.with_extension("svg"), chart::draw(&outcomes))?)
}

fn fill(page: &mut String, block: &str, text: &str) -> Result<()> {
    let find = |marker: String| {
        let start = page.find(&marker);
        let start = start.with_context(|| format!("docs/performance.md lacks {marker}"))?;
        anyhow::Ok(start..start + marker.len())
    };
    let opening = find(format!("<!-- generated: {block} -->"))?;
    let closing = find(format!("<!-- end: {block} -->"))?;
    page.replace_range(opening.end..closing.start, &format!("\n\n{text}\n\n"));
    Ok(())
}

fn summary<'a>(outcomes: impl IntoIterator<Item = &'a Outcome>) -> String {
    let headings = ["Case", "Target", "Measured", "Against", "Met"];
    let mut lines = vec![headings.map(str::to_owned).to_vec()];
    for outcome in outcomes {
        lines.extend(outcome.verdicts.iter().map(|verdict| {
            let met = verdict.met.map_or("", |met| if met { "yes" } else { "**no**" });
            let cells =
                [&outcome.case(verdict), &verdict.target, &verdict.measured, &verdict.against, met];
            cells.map(str::to_owned).to_vec()
        }));
    }
    table(lines)
}

fn table(lines: Vec<Vec<String>>) -> String {
    Builder::from(lines).build().with(Style::markdown()).to_string()
}
