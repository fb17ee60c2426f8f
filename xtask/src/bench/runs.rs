//! The runs of one round.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::bpf_time::{self, Programs};
use super::median;
use super::usage::{self, Usage};
use crate::shell::{Run, target_folder, workspace};
use crate::trial::cpu_s;

const FREQUENCY_HZ: u64 = 10_000;
/// Leaves out what perf does not do here: source lines, hot code, and a table at the end.
const PLAIN: &[&str] = &["--no-debug-info", "--no-code", "--quiet"];
/// With `main`, the three frames above it and the leaf, this makes 35.
const C_DEPTH: &str = "30";
const C_MILLISECONDS: &str = "1000";
/// A busy host changes either time by half within seconds, so they take turns.
const C_PAIRS: usize = 7;
const WARMING: Duration = Duration::from_secs(3);
const WARM: Duration = Duration::from_secs(5);
const START_UP_RUNS: usize = 5;

pub struct Round {
    pub baseline_us: f64,
    pub c_us: f64,
    pub python_us: f64,
    pub bpf_s: f64,
    pub maps_mb: f64,
    pub warm_share: f64,
    pub whole_percent: f64,
    pub opbpf: Profiled,
    /// Of a recording that finds the cache empty, with the CPU time of its programs and its report.
    pub first: Usage,
    /// Likewise, of a later one with [`PLAIN`].
    pub plain: Usage,
    pub perf_dwarf: Profiled,
    /// The CPU time of a plain `perf script` on that, which has `addr2line` find inlined functions.
    pub perf_inlines_s: f64,
    pub perf_g: Profiled,
    /// The CPU time of a recording of nothing.
    pub fixed_s: f64,
    pub opbpf_true_s: f64,
    pub perf_true_s: f64,
}

/// The cost of recording Python, and of turning that into stacks as text.
pub struct Profiled {
    pub recorder: Usage,
    pub report_s: f64,
    pub file_mb: f64,
}

impl Profiled {
    pub fn cpu_s(&self) -> f64 {
        self.recorder.cpu_s + self.report_s
    }
}

pub struct Bench {
    folder: TempDir,
    opbpf: PathBuf,
    baseline: Vec<u8>,
    python: Vec<String>,
    _statistics: OwnedFd,
}

impl Bench {
    pub fn new(baseline: Vec<u8>, seconds: u32) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        for (name, flag) in
            [("with", "-fno-omit-frame-pointer"), ("without", "-fomit-frame-pointer")]
        {
            let source = workspace().join("tests/workloads/deep.c");
            Command::new("gcc")
                .args(["-O2", flag, "-o"])
                .arg(folder.path().join(name))
                .arg(source)
                .run()?;
        }
        let script = workspace().join("examples/json_work.py").display().to_string();
        Ok(Self {
            folder,
            opbpf: target_folder().join("release/opbpf"),
            baseline,
            python: vec!["/usr/bin/python3".into(), script, seconds.to_string()],
            _statistics: bpf_time::enable()?,
        })
    }

    pub fn round(&self) -> Result<Round> {
        let (baseline_us, c_us) = self.c_pairs_us()?;
        let python_us = self.sampler_us(&self.python)?;

        fs::remove_dir_all(self.folder.path().join(".cache/opbpf"))?;
        let (first, plain) = (self.all_for_python(&[])?, self.all_for_python(PLAIN)?);

        let (recorder, programs, totals) = self.record(&[], &self.python)?;
        let (bpf_s, maps_mb) = (programs.seconds()?, programs.map_bytes()? / 1e6);
        Ok(Round {
            baseline_us,
            c_us,
            python_us,
            bpf_s,
            maps_mb,
            whole_percent: 100.0 * number(&totals, "whole")? / number(&totals, "taken")?,
            opbpf: Profiled {
                recorder,
                report_s: self.folded_s()?,
                file_mb: self.file_mb("opbpf.data")?,
            },
            first,
            plain,
            warm_share: self.warm_share()?,
            perf_dwarf: self.perf("--call-graph=dwarf")?,
            perf_inlines_s: usage::with_orphans_s(self.command("perf").arg("script"))?,
            perf_g: self.perf("-g")?,
            fixed_s: self.fixed_s()?,
            opbpf_true_s: self.start_up_s(&self.opbpf.display().to_string())?,
            perf_true_s: self.start_up_s("perf")?,
        })
    }

    /// The mean times of the baseline and of the sampler.
    fn c_pairs_us(&self) -> Result<(f64, f64)> {
        let (mut baseline_us, mut c_us) = (0.0, 0.0);
        for _ in 0..C_PAIRS {
            let with = self
                .command("taskset")
                .args(["-c", "0", "./with", C_DEPTH, C_MILLISECONDS])
                .spawn()?;
            baseline_us += bpf_time::baseline_us(&self.baseline, with, FREQUENCY_HZ)?;
            c_us += self.sampler_us(&["./without", C_DEPTH, C_MILLISECONDS].map(String::from))?;
        }
        Ok((baseline_us / C_PAIRS as f64, c_us / C_PAIRS as f64))
    }

    /// In the scratch folder, which is also the home in which both profilers keep their caches.
    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.folder)
            .env("HOME", self.folder.path())
            .env_remove("XDG_CACHE_HOME");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// Returns the recorder's usage, its BPF programs, and the sample totals.
    fn record(&self, options: &[&str], workload: &[String]) -> Result<(Usage, Programs, Value)> {
        let mut recorder = self.command(&self.opbpf);
        recorder
            .args(["record", "-F", &FREQUENCY_HZ.to_string()])
            .args(options)
            .arg("--")
            .args(workload);
        let recorder = usage::apart(&mut recorder).stdout(Stdio::piped()).spawn()?;
        let programs = Programs::of(&recorder)?;
        let usage = usage::wait(recorder)?;
        let report = self
            .command(&self.opbpf)
            .args(["report", "--format=json"])
            .stdout(Stdio::piped())
            .text()?;
        Ok((usage, programs, serde_json::from_str::<Value>(&report)?["totals"].take()))
    }

    fn all_for_python(&self, options: &[&str]) -> Result<Usage> {
        let (recorder, programs, _) = self.record(options, &self.python)?;
        Ok(Usage { cpu_s: recorder.cpu_s + programs.seconds()? + self.folded_s()?, ..recorder })
    }

    /// The CPU time of a folded report of the last recording.
    fn folded_s(&self) -> Result<f64> {
        Ok(usage::wait(self.command(&self.opbpf).args(["report", "--format=folded"]).spawn()?)?
            .cpu_s)
    }

    /// All BPF time, spills included, over the samples taken. The workload and the event are on one
    /// CPU, so that runs on an idle one do not count.
    fn sampler_us(&self, workload: &[String]) -> Result<f64> {
        let pinned = [&["taskset", "-c", "0"].map(String::from), workload].concat();
        let (_, programs, totals) = self.record(&["-C", "0"], &pinned)?;
        Ok(programs.seconds()? * 1e6 / number(&totals, "taken")?)
    }

    /// The recorder's CPU time at its default rate, over that of the Python that it samples.
    fn warm_share(&self) -> Result<f64> {
        let mut work = self.command(&self.python[0]).args([&self.python[1], "600"]).spawn()?;
        let mut recorder = self.command(&self.opbpf);
        let mut recorder = recorder.args(["record", "--pid", &work.id().to_string()]).spawn()?;
        let after = |span: Duration| {
            std::thread::sleep(span);
            cpu_s(recorder.id()).and_then(|it| Ok((it, cpu_s(work.id())?)))
        };
        let (warm, end) = (after(WARMING), after(WARM));
        work.kill()?;
        work.wait()?;
        ensure!(recorder.wait()?.success(), "the recorder failed");
        let (warm, end) = (warm?, end?);
        Ok((end.0 - warm.0) / (end.1 - warm.1))
    }

    fn perf(&self, call_graph: &str) -> Result<Profiled> {
        // perf would keep the last one under another name.
        fs::remove_file(self.folder.path().join("perf.data")).ok();
        let mut recorder = self.command("perf");
        recorder.args(["record", "--output=perf.data", "--event=cpu-clock", call_graph]);
        recorder.args(["-F", &FREQUENCY_HZ.to_string(), "--"]);
        let recorder = usage::wait(recorder.args(&self.python).stdout(Stdio::piped()).spawn()?)?;
        let report = usage::wait(self.command("perf").args(["script", "--no-inline"]).spawn()?)?;
        Ok(Profiled { recorder, report_s: report.cpu_s, file_mb: self.file_mb("perf.data")? })
    }

    fn fixed_s(&self) -> Result<f64> {
        let mut seconds = Vec::new();
        for _ in 0..START_UP_RUNS {
            let mut recorder = self.command(&self.opbpf);
            recorder.args(["record", "--paused", "-F", &FREQUENCY_HZ.to_string(), "--", "true"]);
            seconds.push(usage::wait(recorder.spawn()?)?.cpu_s);
        }
        Ok(median(&mut seconds))
    }

    fn start_up_s(&self, profiler: &str) -> Result<f64> {
        let mut seconds = Vec::new();
        for _ in 0..START_UP_RUNS {
            let start = Instant::now();
            self.command(profiler).args(["record", "--", "true"]).run()?;
            seconds.push(start.elapsed().as_secs_f64());
        }
        Ok(median(&mut seconds))
    }

    fn file_mb(&self, name: &str) -> Result<f64> {
        Ok(fs::metadata(self.folder.path().join(name))?.len() as f64 / 1e6)
    }
}

fn number(totals: &Value, name: &str) -> Result<f64> {
    totals[name].as_f64().with_context(|| format!("the report has no total {name}"))
}
