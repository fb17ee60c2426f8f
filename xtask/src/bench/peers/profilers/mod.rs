//! The profilers, each behind one interface: attach, switch sampling on and off, and report.

mod async_profiler;
mod bpftrace;
mod floor;
mod opbpf;
mod perf;
mod recorder;
mod sampler_alone;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::stacks::Tally;
use super::tables::JUDGED_HZ;
use super::work::{Work, Worker};
use crate::bench::bpf_time::Programs;
use crate::bench::usage::Usage;

pub struct Profiler {
    pub name: &'static str,
    runs: Runs,
    /// Returns when it is ready, and paused.
    pub attach: for<'a> fn(Target<'a>) -> Result<Box<dyn Session + 'a>>,
}

enum Runs {
    Always,
    OnJvm,
    AtJudgedRate,
}

pub const OPBPF: &str = "opbpf";
pub const PERF_G: &str = "perf -g";
pub const FLOORS: [&str; 3] = ["sampler alone", "stack read", "empty BPF"];

pub static PROFILERS: [Profiler; 8] = [
    Profiler { name: OPBPF, runs: Runs::Always, attach: opbpf::attach },
    Profiler { name: PERF_G, runs: Runs::Always, attach: |it| perf::attach(it, "-g") },
    Profiler {
        name: "perf dwarf",
        runs: Runs::Always,
        attach: |it| perf::attach(it, "--call-graph=dwarf"),
    },
    Profiler { name: "bpftrace", runs: Runs::Always, attach: bpftrace::attach },
    Profiler { name: "async-profiler", runs: Runs::OnJvm, attach: async_profiler::attach },
    Profiler { name: FLOORS[0], runs: Runs::AtJudgedRate, attach: sampler_alone::attach },
    Profiler { name: FLOORS[1], runs: Runs::Always, attach: |it| floor::attach(it, "read_stack") },
    Profiler { name: FLOORS[2], runs: Runs::Always, attach: |it| floor::attach(it, "empty") },
];

pub fn of(work: &Work, rate_hz: u32) -> Vec<&'static Profiler> {
    let runs = |profiler: &&Profiler| match profiler.runs {
        Runs::Always => true,
        Runs::OnJvm => work.is_jvm,
        Runs::AtJudgedRate => rate_hz == JUDGED_HZ,
    };
    PROFILERS.iter().filter(runs).collect()
}

/// What is the same for all runs.
pub struct Tools<'a> {
    pub opbpf: &'a Path,
    /// The object with the programs that are floors.
    pub baseline: &'a [u8],
    /// Has the profilers' folders, and is the home in which they keep their caches.
    pub stage: &'a Path,
}

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub tools: &'a Tools<'a>,
    pub worker: &'a Worker,
    pub rate_hz: u32,
}

impl Target<'_> {
    fn period_ns(&self) -> u64 {
        1_000_000_000 / u64::from(self.rate_hz)
    }
}

/// Dropping one ends it without a report.
pub trait Session {
    /// Returns when the change has taken effect.
    fn set_sampling(&mut self, is_on: bool) -> Result<()>;
    /// Its BPF programs, which may be none.
    fn programs(&self) -> Result<Programs>;
    /// The process that has its perf rings.
    fn pid(&self) -> u32;
    /// A floor has nothing to report.
    fn finish(self: Box<Self>) -> Result<Option<Report>>;
}

pub struct Report {
    /// `None` where no process of its own records.
    pub recorder: Option<Usage>,
    pub file_bytes: u64,
    /// From the request to stop until the stacks are in a file as text.
    pub time: Duration,
    pub tally: Tally,
    /// The records, table entries or signals in which the samples left the kernel.
    pub entries: f64,
}
