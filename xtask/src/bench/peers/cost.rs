//! One recording by one profiler alone, from its start to its report.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::profilers::{Profiler, Report, Target};
use crate::bench::bpf_time;

pub struct Cost {
    /// The work's CPU time multiplied by the rate.
    pub due: f64,
    /// `None` without a BPF program.
    pub bpf_s: Option<f64>,
    pub kernel_bytes: f64,
    pub report: Option<Report>,
}

pub fn measure(profiler: &Profiler, target: Target, length: Duration) -> Result<Cost> {
    // Keeping this account takes time too, so it is off during the turns.
    let _statistics = bpf_time::enable()?;
    let mut session = (profiler.attach)(target)?;
    let programs = session.programs()?;
    let clocks = || anyhow::Ok((target.worker.cgroup.cpu_s()?, programs.seconds()?));

    let before = clocks()?;
    session.set_sampling(true)?;
    target.worker.keep_busy(length)?;
    let ring_bytes = ring_bytes(session.pid())?;
    session.set_sampling(false)?;
    let after = clocks()?;

    let kernel_bytes = ring_bytes + programs.map_bytes()?;
    let report = session.finish()?;
    ensure!(report.as_ref().is_none_or(|it| it.tally.samples > 0.0), "it reported no samples");
    Ok(Cost {
        due: (after.0 - before.0) * f64::from(target.rate_hz),
        bpf_s: (!programs.is_empty()).then_some(after.1 - before.1),
        kernel_bytes,
        report,
    })
}

/// Of the perf rings that a process has mapped.
fn ring_bytes(pid: u32) -> Result<f64> {
    let size = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
    };
    let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    Ok(maps.lines().filter(|it| it.ends_with("[perf_event]")).filter_map(size).sum::<u64>() as f64)
}
