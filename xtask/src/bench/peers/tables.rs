//! Prints the results as Markdown.

use super::profilers::{FLOORS, OPBPF, PERF_G};
use super::results::{self, FIGURES, Figure, Row, SLOWDOWN, Spread};

pub const JUDGED_HZ: u32 = 10_000;

/// A table for each work.
pub fn print_figures(rows: &[Row]) {
    for rows in results::by_work(rows) {
        println!("### {}\n", rows[0].work.title);
        println!("| Rate | Profiler | {} |", FIGURES.map(|it| it.heading).join(" | "));
        println!("|---|---|{}", "--:|".repeat(FIGURES.len()));
        for rows in rows.chunk_by(|a, b| a.rate_hz == b.rate_hz) {
            let mut rate = results::rate(rows[0].rate_hz);
            for row in rows {
                let cells = FIGURES.map(|figure| cell(row, &figure)).join(" | ");
                println!("| {} | {} | {cells} |", std::mem::take(&mut rate), row.profiler);
            }
        }
        println!();
    }
}

/// Compares the target's slowdown under opbpf with that under `perf record -g`, and returns on how
/// many works it is greater by more than the spread.
pub fn print_verdicts(rows: &[Row]) -> u32 {
    let under = |name| rows.iter().filter(move |it| it.rate_hz == JUDGED_HZ && it.profiler == name);
    if under(OPBPF).next().is_none() {
        return 0;
    }
    println!("### The target's slowdown at {}\n", results::rate(JUDGED_HZ));
    let floors = FLOORS.map(|name| format!("Difference of {name}")).join(" | ");
    println!(
        "| Work | {OPBPF} (%) | {PERF_G} (%) | Difference (points) | Range | Limit | {floors} |"
    );
    println!("|---|{}", "--:|".repeat(5 + FLOORS.len()));
    let mut missed = 0;
    for (ours, theirs) in under(OPBPF).zip(under(PERF_G)) {
        let excess = difference(ours, theirs);
        let (Spread { median, least, most }, width) = (excess, excess.width());
        // One round has no spread to judge by.
        let limit = match (ours.rounds.len() > 1, median <= width) {
            (false, _) => String::new(),
            (true, true) => format!("{width:.1}"),
            (true, false) => {
                missed += 1;
                format!("{width:.1} MISSED")
            }
        };
        let slowdowns = [ours, theirs].map(|row| cell(row, &SLOWDOWN)).join(" | ");
        let title = ours.work.title;
        let floors = FLOORS.into_iter().flat_map(under).filter(|it| it.work.title == title);
        let floors =
            Vec::from_iter(floors.map(|it| with_range(difference(it, theirs), 1))).join(" | ");
        println!(
            "| {title} | {slowdowns} | {median:.1} | {least:.1} to {most:.1} | {limit} | {floors} |"
        );
    }
    println!();
    missed
}

/// Of the targets' slowdowns, in points.
fn difference(ours: &Row, theirs: &Row) -> Spread {
    let rounds = ours.rounds.iter().zip(&theirs.rounds);
    Spread::of(rounds.map(|(a, b)| 100.0 * a.slowdowns.target_above(&b.slowdowns)).collect())
}

fn cell(row: &Row, figure: &Figure) -> String {
    row.spread(figure).map_or("–".into(), |it| with_range(it, decimals(figure, it.median)))
}

/// The median, and half the range unless that rounds to nothing.
fn with_range(spread: Spread, decimals: usize) -> String {
    let (median, half) = (number(spread.median, decimals), number(spread.width() / 2.0, decimals));
    if half.parse() == Ok(0.0) { median } else { format!("{median} ±{half}") }
}

pub fn decimals(figure: &Figure, value: f64) -> usize {
    figure.decimals.unwrap_or((2.0 - value.abs().log10().floor()).clamp(0.0, 2.0) as usize)
}

/// With no sign on a zero.
pub fn number(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$}");
    if text.parse() == Ok(0.0) { text.replace('-', "") } else { text }
}
