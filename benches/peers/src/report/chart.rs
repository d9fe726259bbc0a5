//! The chart for the README: a bar for each comparison, wins and losses alike.

use super::Outcome;

const WIDTH: f64 = 900.0;
const LINE: f64 = 20.0;
const TOP: f64 = 56.0;

/// Where a ratio of 1 lies, and how far a factor of ten reaches.
const PARITY: f64 = 450.0;
const DECADE: f64 = 80.0;
const RANGE: (f64, f64) = (0.1, 1000.0);

fn position(ratio: f64) -> f64 {
    PARITY + DECADE * ratio.clamp(RANGE.0, RANGE.1).log10()
}

pub fn draw(outcomes: &[&Outcome]) -> String {
    let mut bars = String::new();
    let mut y = TOP;
    for outcome in outcomes {
        for verdict in &outcome.verdicts {
            let Some(ratio) = verdict.advantage else {
                continue;
            };
            let end = position(ratio);
            let (left, right) = (end.min(PARITY), end.max(PARITY));
            let colour = if ratio >= 1.0 { "#2a7ab0" } else { "#d0742c" };
            bars += &format!(
                r#"<g transform="translate(0 {y})"><text x="{label_end}" y="11" text-anchor="end">{case}</text><rect x="{left:.1}" width="{width:.1}" height="14" fill="{colour}"/><text x="{value_start:.1}" y="11">{measured} <tspan fill="dimgray">{against}</tspan></text></g>
"#,
                label_end = position(RANGE.0) - 10.0,
                case = outcome.case(verdict),
                width = right - left,
                value_start = right + 6.0,
                measured = verdict.measured,
                against = verdict.against,
            );
            y += LINE;
        }
    }
    let gridline = |ratio: f64| {
        let stroke = if ratio == 1.0 { "dimgray" } else { "gainsboro" };
        format!(
            r#"<g transform="translate({x} 0)"><text y="46" text-anchor="middle" fill="dimgray">{ratio}x</text><path d="M0 50V{y}" stroke="{stroke}"/></g>
"#,
            x = position(ratio),
        )
    };
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="{PARITY}" y="22" text-anchor="middle" font-size="15" font-weight="bold">How many times better distmutex does than the best peer of each case</text>
{grid}{bars}</svg>
"#,
        height = y + 10.0,
        grid = [0.1, 1.0, 10.0, 100.0, 1000.0].map(gridline).concat(),
    )
}
