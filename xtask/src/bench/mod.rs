//! Measures opbpf beside perf, async-profiler and the kernel's own stack walk. A comparison is made
//! within one round, and judged by the median of the rounds. `docs/benchmark.md` has the method.

mod agent;
pub mod bpf_time;
mod java;
mod peers;
mod reports;
mod runs;
pub mod usage;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use self::java::JavaRound;
use self::reports::{Profiles, ReportRound};
use self::runs::{Bench, Round};
use crate::shell::{self, Run, cargo_as_shipped};
use crate::{browser, collector, ebpf, runtimes, setup};

#[derive(Args)]
pub struct Arguments {
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Run one part only
    #[arg(long)]
    only: Option<Part>,
    /// CPU seconds of each run of Python
    #[arg(long, default_value_t = 10)]
    seconds: u32,
    /// The length of the agent's run
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..100_000))]
    minutes: u32,
    /// Set when the benchmark has built everything and run itself again as root
    #[arg(long, hide = true)]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    peers: peers::Options,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Native,
    Java,
    Reports,
    Peers,
    Agent,
}

struct Figure<R> {
    name: &'static str,
    of: fn(&R) -> f64,
    at_most: Option<f64>,
}

const fn shown<R>(name: &'static str, of: fn(&R) -> f64) -> Figure<R> {
    Figure { name, of, at_most: None }
}

const fn judged<R>(name: &'static str, of: fn(&R) -> f64, at_most: f64) -> Figure<R> {
    Figure { name, of, at_most: Some(at_most) }
}

const JAVA_FIGURES: &[Figure<JavaRound>] = &[
    shown("The JVM's slowdown under async-profiler (%)", |it| 100.0 * it.async_profiler_slowdown),
    shown("The JVM's slowdown under opbpf (%)", |it| 100.0 * it.opbpf_slowdown),
    judged(
        "... less that under async-profiler (points)",
        |it| 100.0 * (it.opbpf_slowdown - it.async_profiler_slowdown),
        0.0,
    ),
    judged("CPU of the recorder once warm (% of the JVM's)", |it| 100.0 * it.recorder_share, 3.0),
    judged("Peak resident memory of the recorder, eight JVMs (MB)", |it| it.crowd_peak_mb, 300.0),
];

const NATIVE_FIGURES: &[Figure<Round>] = &[
    shown("`bpf_get_stack`, 35 frames of C with frame pointers (µs)", |it| it.baseline_us),
    shown("Sampler, the same C without them (µs)", |it| it.c_us),
    judged("... as a ratio", |it| it.c_us / it.baseline_us, 0.6),
    shown("Sampler, python3 (µs)", |it| it.python_us),
    judged("... as a ratio", |it| it.python_us / it.baseline_us, 1.2),
    shown("CPU of `opbpf record` (s)", |it| it.opbpf.recorder.cpu_s),
    shown("CPU of its BPF programs (s)", |it| it.bpf_s),
    shown("CPU of a folded report (s)", |it| it.opbpf.report_s),
    shown("CPU of `perf record --call-graph dwarf` and `perf script` (s)", |it| {
        it.perf_dwarf.cpu_s()
    }),
    judged(
        "... opbpf's three as a ratio",
        |it| (it.opbpf.cpu_s() + it.bpf_s) / it.perf_dwarf.cpu_s(),
        0.05,
    ),
    shown("... and for a first recording, with an empty cache", |it| {
        it.first.cpu_s / it.perf_dwarf.cpu_s()
    }),
    shown("... and with `--no-debug-info --no-code --quiet`", |it| {
        it.plain.cpu_s / it.perf_dwarf.cpu_s()
    }),
    shown("CPU of a recording without samples (s)", |it| it.fixed_s),
    shown("... with the BPF programs', as a ratio", |it| {
        (it.fixed_s + it.bpf_s) / it.perf_dwarf.cpu_s()
    }),
    shown("CPU of the dwarf mode, if `perf script` names inlined functions too (s)", |it| {
        it.perf_dwarf.recorder.cpu_s + it.perf_inlines_s
    }),
    shown("... opbpf's three as a ratio", |it| {
        (it.opbpf.cpu_s() + it.bpf_s) / (it.perf_dwarf.recorder.cpu_s + it.perf_inlines_s)
    }),
    shown("CPU of `perf record -g` and `perf script` (s)", |it| it.perf_g.cpu_s()),
    judged(
        "... opbpf's three as a ratio",
        |it| (it.opbpf.cpu_s() + it.bpf_s) / it.perf_g.cpu_s(),
        1.0,
    ),
    shown("File of opbpf (MB)", |it| it.opbpf.file_mb),
    shown("File of `perf record --call-graph dwarf` (MB)", |it| it.perf_dwarf.file_mb),
    judged("... opbpf's as a ratio", |it| it.opbpf.file_mb / it.perf_dwarf.file_mb, 0.001),
    shown("File of `perf record -g` (MB)", |it| it.perf_g.file_mb),
    judged("... opbpf's as a ratio", |it| it.opbpf.file_mb / it.perf_g.file_mb, 0.05),
    judged(
        "Peak resident memory of `opbpf record` (MB)",
        |it| it.opbpf.recorder.peak_mb.max(it.first.peak_mb),
        60.0,
    ),
    judged("Its BPF maps (MB)", |it| it.maps_mb, 32.0),
    judged(
        "CPU of the recorder once warm, at 1 kHz (% of the work's)",
        |it| 100.0 * it.warm_share,
        0.5,
    ),
    shown("`opbpf record -- true` (s)", |it| it.opbpf_true_s),
    shown("`perf record -- true` (s)", |it| it.perf_true_s),
    judged("... opbpf's as a ratio", |it| it.opbpf_true_s / it.perf_true_s, 0.25),
    shown("Whole stacks in python3 (%)", |it| it.whole_percent),
];

const REPORT_FIGURES: &[Figure<ReportRound>] = &[
    shown("Samples (millions)", |it| it.samples / 1e6),
    shown("Distinct stacks (thousands)", |it| it.stacks / 1e3),
    shown("`perf report --stdio` (s)", |it| it.perf_s),
    judged("`table`, as a ratio", |it| it.seconds[0] / it.perf_s, 0.1),
    judged("`tree`, as a ratio", |it| it.seconds[1] / it.perf_s, 0.1),
    judged("`folded`, as a ratio", |it| it.seconds[2] / it.perf_s, 0.1),
    judged("`json`, as a ratio", |it| it.seconds[3] / it.perf_s, 0.1),
    judged("`svg`, as a ratio", |it| it.seconds[4] / it.perf_s, 0.1),
    judged("`pprof`, as a ratio", |it| it.seconds[5] / it.perf_s, 0.1),
    judged("`firefox`, as a ratio", |it| it.seconds[6] / it.perf_s, 0.1),
    judged("`html`, as a ratio", |it| it.seconds[7] / it.perf_s, 0.1),
    judged("Peak resident memory of any format (MB)", |it| it.peak_mb, 500.0),
    judged("The page (MB)", |it| it.page_mb, 10.0),
    judged("... loaded and drawn in Chromium (s)", |it| it.page_drawn_s, 1.0),
];

pub fn run(arguments: &Arguments) -> Result<()> {
    let has = |part: Part| arguments.only.is_none_or(|only| only == part);
    let Some(baseline) = &arguments.baseline else {
        return prepare_and_become_root(has(Part::Agent));
    };
    let (opbpf, scratch) = (shell::target_folder().join("release/opbpf"), tempfile::tempdir()?);
    let mut missed = 0;
    if has(Part::Native) {
        let bench = Bench::new(std::fs::read(baseline)?, arguments.seconds)?;
        missed += measure(arguments.rounds, NATIVE_FIGURES, || bench.round())?;
    }
    if has(Part::Java) {
        missed += measure(arguments.rounds, JAVA_FIGURES, || java::round(&opbpf, scratch.path()))?;
    }
    if has(Part::Reports) {
        let profiles = Profiles::record(&opbpf, scratch.path())?;
        missed += measure(arguments.rounds, REPORT_FIGURES, || profiles.round())?;
    }
    if has(Part::Peers) {
        missed +=
            peers::run(&arguments.peers, arguments.rounds, &opbpf, &std::fs::read(baseline)?)?;
    }
    if has(Part::Agent) {
        missed += agent::run(&opbpf, arguments.minutes)?;
    }
    ensure!(missed == 0, "{missed} figures missed their limits");
    Ok(())
}

/// Prints a table, and returns how many of its figures missed their limits.
fn measure<R>(count: u32, figures: &[Figure<R>], round: impl Fn() -> Result<R>) -> Result<u32> {
    let mut rounds = Vec::new();
    for number in 1..=count {
        eprintln!("round {number} of {count}");
        rounds.push(round()?);
    }
    println!("| Figure | Median | Range | Limit |\n|---|--:|--:|--:|");
    let mut missed = 0;
    for figure in figures {
        let mut values: Vec<f64> = rounds.iter().map(figure.of).collect();
        let median = median(&mut values);
        let is_met = figure.at_most.is_none_or(|limit| median <= limit);
        missed += u32::from(!is_met);
        let limit = figure.at_most.map(|limit| limit.to_string()).unwrap_or_default();
        let [median, least, most] = [median, values[0], values[values.len() - 1]].map(three_digits);
        let verdict = if is_met { "" } else { " MISSED" };
        println!("| {} | {median} | {least} to {most} | {limit}{verdict} |", figure.name);
    }
    Ok(missed)
}

fn prepare_and_become_root(needs_collector: bool) -> Result<()> {
    if needs_collector {
        collector::fetch().and_then(|()| collector::build())?;
    }
    setup::packages(&["gcc", "libc6-dev", "linux-perf", "python3"])?;
    runtimes::fetch()?;
    browser::fetch()?;
    cargo_as_shipped().args(["build", "--release", "--locked"]).run()?;
    let baseline = tempfile::NamedTempFile::new()?;
    std::fs::write(&baseline, ebpf::build("baseline", std::env::consts::ARCH)?)?;
    let mut again = shell::as_root("env");
    again.arg(format!("CARGO_TARGET_DIR={}", shell::target_folder().display()));
    again.arg(std::env::current_exe()?).args(std::env::args_os().skip(1));
    again.arg("--baseline").arg(baseline.path()).run()
}

/// Leaves `values` sorted.
fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

fn three_digits(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 5.0) as usize)
}
