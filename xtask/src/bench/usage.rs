//! What a process cost, with all that it waited for.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu_s: f64,
    /// Of the largest single process.
    pub peak_mb: f64,
}

/// A hook makes it start by a fork. After a vfork, its peak memory would start from ours.
pub fn apart(command: &mut Command) -> &mut Command {
    // SAFETY: the hook does nothing.
    unsafe { command.pre_exec(|| Ok(())) }
}

/// Waits for `child`. If its output is piped, that is a workload's, and the CPU time that it
/// reports there is left out.
pub fn wait(mut child: Child) -> Result<Usage> {
    let mut workload_s = 0.0;
    if let Some(mut pipe) = child.stdout.take() {
        let mut text = String::new();
        pipe.read_to_string(&mut text)?;
        let reported = text.lines().find_map(|line| line.strip_prefix("cpu_ns "));
        workload_s =
            reported.context("the workload did not report its time")?.parse::<f64>()? / 1e9;
    }
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to values of the types that the call fills.
    if unsafe { libc::wait4(child.id() as i32, &mut status, 0, &mut usage) } < 0 {
        return Err(io::Error::last_os_error().into());
    }
    ensure!(status == 0, "a measured command ended with wait status {status}");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(Usage {
        cpu_s: seconds(usage.ru_utime) + seconds(usage.ru_stime) - workload_s,
        peak_mb: usage.ru_maxrss as f64 * 1024.0 / 1e6,
    })
}
