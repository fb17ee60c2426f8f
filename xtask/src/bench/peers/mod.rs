//! Measures opbpf beside other profilers, on each work at each rate. `docs/peers.md` has the method.

mod cgroup;
mod chart;
mod cost;
mod profilers;
mod results;
mod stacks;
mod tables;
mod turns;
mod work;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::PossibleValuesParser;

use self::profilers::{Target, Tools};
use self::results::{Round, Row};
use self::work::{BYSTANDER, WORKS, Work, Worker};
use crate::{setup, software};

const RECORDING: Duration = Duration::from_secs(1);
const TURNS: Duration = Duration::from_secs(3);
const JUDGED_TURNS: Duration = Duration::from_secs(12);

#[derive(Args)]
#[command(next_help_heading = "Peers")]
pub struct Options {
    /// Only these kinds of work
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(WORKS.iter().map(|it| it.name)))]
    work: Vec<String>,
    /// The rates
    #[arg(long, value_name = "HZ", value_delimiter = ',', default_value = "99,1000,10000")]
    #[arg(value_parser = clap::value_parser!(u32).range(10..=50_000))]
    rate: Vec<u32>,
    /// Make the recordings and the turns this long, in percent of the usual
    #[arg(long, value_name = "PERCENT", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(10..))]
    length: u32,
    /// Draw the highest rate into this SVG file
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "docs/benchmark.svg")]
    chart: Option<PathBuf>,
}

/// Needs root.
fn install() -> Result<()> {
    setup::packages(&["bpftrace", "libc6-dbg", "make"])?;
    software::install()
}

/// Prints the tables, and returns how many figures missed their limits.
pub fn run(options: &Options, rounds: u32, opbpf: &Path, baseline: &[u8]) -> Result<u32> {
    install()?;
    let stage = work::stage()?;
    let tools = Tools { opbpf, baseline, stage: stage.path() };
    let mut rates = options.rate.clone();
    rates.sort_unstable();
    rates.dedup();
    let is_chosen = |name| options.work.is_empty() || options.work.iter().any(|it| it == name);
    let mut rows = Vec::new();
    for work in WORKS.iter().filter(|it| is_chosen(it.name)) {
        for &rate_hz in &rates {
            let row = |profiler| Row { work, rate_hz, profiler, rounds: Vec::new() };
            rows.extend(profilers::of(work, rate_hz).iter().map(|it| row(it.name)));
        }
    }

    let start = Instant::now();
    for round in 1..=rounds {
        for rows in rows.chunk_by_mut(|a, b| a.work.name == b.work.name) {
            let work = rows[0].work;
            let cast = Cast::start(work, &tools).context(work.title)?;
            for rows in rows.chunk_by_mut(|a, b| a.rate_hz == b.rate_hz) {
                let cell = format!("{} at {}", work.title, results::rate(rows[0].rate_hz));
                eprintln!("{:4} s: round {round} of {rounds}, {cell}", start.elapsed().as_secs());
                let found = cast.round(rows[0].rate_hz, options.length).context(cell)?;
                rows.iter_mut().zip(found).for_each(|(row, round)| row.rounds.push(round));
            }
        }
    }

    let missed = tables::print_verdicts(&rows);
    tables::print_figures(&rows);
    if let (Some(path), Some(&highest)) = (&options.chart, rates.last()) {
        fs::write(path, chart::draw(&rows, highest))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(missed)
}

/// The processes of one work in one round.
struct Cast<'a> {
    work: &'static Work,
    tools: &'a Tools<'a>,
    /// One for all, or one for each profiler and a last for none.
    copies: Vec<Worker>,
    bystander: Worker,
}

impl<'a> Cast<'a> {
    fn start(work: &'static Work, tools: &'a Tools<'a>) -> Result<Self> {
        let count = if work.forks { profilers::of(work, tables::JUDGED_HZ).len() + 1 } else { 1 };
        let copies = (0..count).map(|_| Worker::start(work, tools.stage)).collect::<Result<_>>()?;
        Ok(Self { work, tools, copies, bystander: Worker::start(&BYSTANDER, tools.stage)? })
    }

    /// In the order of the work's profilers.
    fn round(&self, rate_hz: u32, length_percent: u32) -> Result<Vec<Round>> {
        let scaled = |time: Duration| time * length_percent / 100;
        let targets =
            self.copies.iter().map(|worker| Target { tools: self.tools, worker, rate_hz });
        let entrants: Vec<_> =
            profilers::of(self.work, rate_hz).into_iter().zip(targets.cycle()).collect();
        let unprofiled = &self.copies[self.copies.len() - 1];

        let mut costs = Vec::new();
        for &(profiler, target) in &entrants {
            costs.push(cost::measure(profiler, target, scaled(RECORDING)).context(profiler.name)?);
        }
        // All copies have then done as much, which matters to a database.
        if self.work.forks {
            unprofiled.keep_busy(scaled(RECORDING))?;
        }
        let length = scaled(if rate_hz == tables::JUDGED_HZ { JUDGED_TURNS } else { TURNS });
        let slowdowns = turns::measure(&entrants, unprofiled, &self.bystander, length)?;
        Ok(costs
            .into_iter()
            .zip(slowdowns)
            .map(|(cost, slowdowns)| Round { cost, slowdowns })
            .collect())
    }
}
