//! Finds out what this machine lets this user do, and what would mend the rest. Where it can, a
//! check does what a recording would, and does not judge by a setting.

use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use opbpf_common::settings::{MAX_KERNEL_FRAMES, Scope};

use crate::event::{Catalog, Purpose};
use crate::sampler::{Config, Engine, Limits, Sampler, btf, preflight};
use crate::symbols::kallsyms;
use crate::target::{CpuList, raise_limits};
use crate::text::count;

const CAP_SYS_PTRACE: u64 = 1 << 19;
const LEAST_OPEN_FILES: u64 = 4096;
/// For each CPU: 64 samples of the perf engine.
const LEAST_RING_BYTES: u64 = 2 << 20;
/// Twice 10 kHz: see [`preflight::check_rate`].
const LEAST_SAMPLE_RATE: u64 = 20_000;

pub struct Finding {
    pub topic: &'static str,
    pub state: String,
    /// What to do, if all is not well.
    pub fix: Option<String>,
}

pub struct Examination {
    pub findings: Vec<Finding>,
    /// What `record` would use for a command.
    pub engine: Option<Engine>,
}

/// Each gives the state, or an error whose first sentence is the state and whose rest is the fix.
type Check = fn() -> Result<String>;

const CHECKS: [(&str, Check); 11] = [
    ("Kernel", kernel),
    ("BTF", || btf::kernel_layout().map(|_| "has all that the sampler reads".into())),
    ("BPF rights", || preflight::check_bpf_rights().map(|()| "CAP_BPF and CAP_PERFMON".into())),
    ("Perf rights", perf_rights),
    ("PMU", pmu),
    ("Kernel names", kernel_names),
    ("Attaching", attaching),
    ("Sample rate", sample_rate),
    ("Kernel depth", kernel_depth),
    ("Open files", open_files),
    ("Locked memory", locked_memory),
];

pub fn examine() -> Examination {
    raise_limits();
    let mut findings: Vec<Finding> =
        CHECKS.iter().map(|(topic, check)| finding(topic, check())).collect();
    let mut working = None;
    for (topic, engine) in [("bpf engine", Engine::Bpf), ("perf engine", Engine::Perf)] {
        let trial = try_engine(engine);
        working = working.or(trial.is_ok().then_some(engine));
        findings.push(finding(topic, trial.map(|()| "works".into())));
    }
    Examination { findings, engine: working }
}

fn finding(topic: &'static str, result: Result<String>) -> Finding {
    let trouble = |error: Error| {
        let text = error.to_string();
        match text.split_once(". ") {
            Some((state, fix)) => (state.into(), Some(fix.into())),
            None => (format!("{error:#}"), Some("Report this, with the kernel's version".into())),
        }
    };
    let (state, fix) = result.map_or_else(trouble, |state| (state, None));
    Finding { topic, state, fix }
}

/// Opens all that a recording of a command would, and enables none of it.
fn try_engine(engine: Engine) -> Result<()> {
    let cpus = &CpuList::online()?.0;
    let sampler = Sampler::open(&Config {
        engine,
        scope: Scope::FAMILIES,
        cgroup: None,
        cpus,
        possible_cpus: cpus,
        events: &Catalog::of_host()?.parse("cpu-clock", Purpose::Sampling)?,
        frequency_hz: 1,
        off_cpu: false,
        tells_kins: false,
        expects_java: true,
        takes_all_memory: false,
        slice_ns: Duration::from_secs(1).as_nanos() as u64,
        limits: Limits::default(),
        allow_risky_kernel: false,
    });
    sampler.map(drop)
}

fn kernel() -> Result<String> {
    preflight::check_basics()?;
    preflight::check_kernel(false)?;
    let system = nix::sys::utsname::uname()?;
    Ok(format!("Linux {} on {}", system.release().display(), system.machine().display()))
}

fn perf_rights() -> Result<String> {
    preflight::check_perf_rights(true)?;
    ensure!(
        preflight::check_perf_rights(false).is_ok(),
        "your own processes only. For -a, --cgroup and time in the kernel, run opbpf with sudo, or: \
         sysctl kernel.perf_event_paranoid=0"
    );
    Ok("every process, and the kernel".into())
}

fn pmu() -> Result<String> {
    ensure!(
        Catalog::of_host()?.has_pmu(),
        "none, so there are only software events. In a virtual machine, have the host pass its PMU \
         through (QEMU: -cpu host), or choose a cloud instance type that has one"
    );
    Ok("hardware events can be used; `opbpf events` lists them".into())
}

fn kernel_names() -> Result<String> {
    ensure!(
        kallsyms::are_visible(),
        "/proc/kallsyms hides its addresses. Run opbpf with sudo or CAP_SYSLOG, and with \
         kernel.kptr_restrict below 2"
    );
    Ok("readable".into())
}

/// A JVM is named from its memory, which takes the right to trace it.
fn attaching() -> Result<String> {
    let is_capable = preflight::has_capability(CAP_SYS_PTRACE);
    match preflight::sysctl("yama/ptrace_scope").unwrap_or(0) {
        3.. => bail!(
            "kernel.yama.ptrace_scope is 3, so no JVM can be read. Lower it in /etc/sysctl.d, and reboot"
        ),
        _ if is_capable => Ok("any process can be read".into()),
        0 => Ok("your own processes can be read".into()),
        scope => bail!(
            "kernel.yama.ptrace_scope is {scope}, so a JVM that runs already cannot be read. Run \
             opbpf with sudo, or: sysctl kernel.yama.ptrace_scope=0"
        ),
    }
}

fn sample_rate() -> Result<String> {
    let limit = preflight::sysctl("perf_event_max_sample_rate").unwrap_or(0);
    let state = format!("up to {} Hz", count(limit / 2));
    ensure!(
        limit >= LEAST_SAMPLE_RATE,
        "{state}; the kernel lowers this by itself when samples are slow. sysctl \
         kernel.perf_event_max_sample_rate=100000"
    );
    Ok(state)
}

fn kernel_depth() -> Result<String> {
    let frames = preflight::sysctl("perf_event_max_stack").unwrap_or(0);
    ensure!(
        frames >= MAX_KERNEL_FRAMES as u64,
        "kernel stacks are cut at {frames} frames. sysctl kernel.perf_event_max_stack={MAX_KERNEL_FRAMES}"
    );
    Ok(format!("{MAX_KERNEL_FRAMES} frames"))
}

fn open_files() -> Result<String> {
    let limit = getrlimit(Resource::RLIMIT_NOFILE)?.1;
    ensure!(
        limit >= LEAST_OPEN_FILES,
        "{limit}, and each mapped file takes one. Raise the hard limit (ulimit -Hn) to \
         {LEAST_OPEN_FILES} or more, in /etc/security/limits.conf or with LimitNOFILE"
    );
    Ok(count(limit))
}

fn locked_memory() -> Result<String> {
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK)?.1;
    let state = if limit == RLIM_INFINITY {
        "unlimited".into()
    } else {
        format!("{} KiB", count(limit >> 10))
    };
    let wanted = CpuList::online()?.0.len() as u64 * LEAST_RING_BYTES;
    ensure!(
        preflight::can_lock(wanted),
        "{state}, so the rings are small and may overflow. Raise the hard limit (ulimit -Hl) to {} \
         or more, in /etc/security/limits.conf or with LimitMEMLOCK",
        wanted >> 10
    );
    Ok(state)
}
