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

/// The CPU time of `command`, and of the processes that it leaves behind. No other child may be running.
pub fn with_orphans_s(command: &mut Command) -> Result<f64> {
    // SAFETY: the call takes only numbers.
    let adopt = |is_on: libc::c_ulong| unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, is_on) };
    ensure!(adopt(1) == 0, "cannot adopt orphans: {}", io::Error::last_os_error());
    let own = wait(command.spawn()?);
    let orphans_s: f64 = std::iter::from_fn(|| reap(-1).ok()).map(|(_, it)| it.cpu_s).sum();
    adopt(0);
    Ok(own?.cpu_s + orphans_s)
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
    let (status, usage) = reap(child.id() as i32)?;
    ensure!(status == 0, "a measured command ended with wait status {status}");
    Ok(Usage { cpu_s: usage.cpu_s - workload_s, ..usage })
}

/// With the wait status.
fn reap(pid: i32) -> io::Result<(i32, Usage)> {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to values of the types that the call fills.
    if unsafe { libc::wait4(pid, &mut status, 0, &mut usage) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let cpu_s = seconds(usage.ru_utime) + seconds(usage.ru_stime);
    Ok((status, Usage { cpu_s, peak_mb: usage.ru_maxrss as f64 * 1024.0 / 1e6 }))
}
