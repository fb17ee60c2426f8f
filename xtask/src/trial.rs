//! What the long trials outside CI share: a release build, root, and a folder of workloads.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::shell::{self, Run, cargo_as_shipped, target_folder, workspace};
use crate::{runtimes, setup};

/// Tells the task, which has run itself again as root, that all is built.
const READY: &str = "OPBPF_XTASK_READY";

pub struct Trial {
    pub opbpf: PathBuf,
    folder: TempDir,
}

/// Builds what `work` needs, and runs it as root.
pub fn run(work: impl FnOnce(&Trial) -> Result<()>) -> Result<()> {
    if std::env::var_os(READY).is_some() {
        return work(&Trial {
            opbpf: target_folder().join("release/opbpf"),
            folder: tempfile::tempdir()?,
        });
    }
    setup::packages(&["gcc", "libc6-dev"])?;
    runtimes::fetch()?;
    cargo_as_shipped().args(["build", "--release", "--locked"]).run()?;
    let mut again = shell::as_root("env");
    again.arg(format!("{READY}=1")).arg(format!("CARGO_TARGET_DIR={}", target_folder().display()));
    again.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).run()
}

impl Trial {
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder());
        command
    }

    pub fn compile(&self, output: &str, source: &str, flags: &[&str]) -> Result<()> {
        let source = workspace().join("tests/workloads").join(source);
        let mut gcc = self.command("gcc");
        gcc.args(["-O2", "-pthread", "-D_GNU_SOURCE", "-o", output]).arg(source).args(flags).run()
    }

    /// Of the last profile.
    pub fn report(&self, arguments: &[&str]) -> Result<Value> {
        let text =
            self.command(&self.opbpf).args(["report", "-f", "json"]).args(arguments).text()?;
        Ok(serde_json::from_str(&text)?)
    }
}

/// A line of `/proc/PID/status`, such as `VmRSS`.
pub fn megabytes(pid: u32, name: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1));
    Ok(value.with_context(|| format!("pid {pid} has no {name}"))?.parse::<f64>()? * 1024.0 / 1e6)
}

/// The CPU time of a running process, with that of its threads that have ended.
pub fn cpu_s(pid: u32) -> Result<f64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are to values of the types that the calls fill.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(is_read, "pid {pid} has no CPU clock");
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

/// Sends SIGINT.
pub fn interrupt(pid: u32) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(pid as i32, libc::SIGINT) };
}
