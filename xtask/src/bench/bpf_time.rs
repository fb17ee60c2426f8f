//! The kernel's own account of the time spent in BPF programs, and of the memory of their maps.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::maps::{ArrayOfMaps, Map, MapData, MapInfo, MapType};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{PerfEvent, ProgramFd, ProgramInfo, loaded_programs};

/// The kernel keeps the account while this is open. No sysctl changes.
pub fn enable() -> Result<OwnedFd> {
    Ok(aya::sys::enable_stats(aya::sys::Stats::RunTime)?)
}

/// The programs of a recorder, held so that their account outlives it.
#[derive(Default)]
pub struct Programs(Vec<(ProgramInfo, ProgramFd)>);

impl Programs {
    /// Waits until `recorder` has loaded its sampler, which follows its tracepoints.
    pub fn of(recorder: &Child) -> Result<Self> {
        for _ in 0..50 {
            std::thread::sleep(Duration::from_millis(200));
            let own = Self::held_by(recorder.id())?;
            let mut names = own.0.iter().filter_map(|(program, _)| program.name_as_str());
            if names.any(|name| name.starts_with("sample")) {
                return Ok(own);
            }
        }
        anyhow::bail!("the recorder did not load its sampler")
    }

    pub fn held_by(pid: u32) -> Result<Self> {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))?.flatten();
        let ids: Vec<f64> = descriptors.filter_map(|it| field(it.path(), "prog_id")).collect();
        let own = loaded_programs().flatten().filter(|it| ids.contains(&it.id().into()));
        Ok(Self(own.map(|it| it.fd().map(|fd| (it, fd))).collect::<Result<_, _>>()?))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The memory of all maps that they use.
    pub fn map_bytes(&self) -> Result<f64> {
        self.maps()?.iter().map(|map| account(&map.fd()?, "memlock")).sum()
    }

    /// With those that are in others.
    pub fn maps(&self) -> Result<Vec<MapInfo>> {
        let mut ids = BTreeSet::new();
        for (program, _) in &self.0 {
            ids.extend(program.map_ids()?.context("the kernel lists no maps of a program")?);
        }
        let mut maps = Vec::new();
        for id in ids {
            let map = MapInfo::from_id(id)?;
            if map.map_type()? == MapType::ArrayOfMaps {
                let list: ArrayOfMaps<MapData> =
                    Map::ArrayOfMaps(MapData::from_id(id)?).try_into()?;
                for inner in (0..list.len()).map_while(|index| list.get(&index, 0).ok()) {
                    maps.push(inner.info()?);
                }
            }
            maps.push(map);
        }
        Ok(maps)
    }

    pub fn seconds(&self) -> Result<f64> {
        self.0.iter().map(|(_, program)| Ok(account(program, "run_time_ns")? / 1e9)).sum()
    }
}

/// Microseconds for each run of the baseline program, sampling `workload` until it exits.
pub fn baseline_us(object: &[u8], mut workload: Child, frequency_hz: u64) -> Result<f64> {
    let mut loaded = aya::Ebpf::load(object)?;
    let program = loaded.program_mut("frame_pointers").context("the baseline has no program")?;
    let program: &mut PerfEvent = program.try_into()?;
    program.load()?;
    let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
    let scope = PerfEventScope::OneProcess { pid: workload.id(), cpu: None };
    program.attach(clock, scope, SamplePolicy::Period(1_000_000_000 / frequency_hz), false)?;
    ensure!(workload.wait()?.success(), "the workload failed");
    Ok(account(program.fd()?, "run_time_ns")? / account(program.fd()?, "run_cnt")? / 1e3)
}

fn account(object: &impl AsFd, name: &str) -> Result<f64> {
    let path = format!("/proc/self/fdinfo/{}", object.as_fd().as_raw_fd());
    field(path, name).with_context(|| format!("the kernel gives no {name}"))
}

fn field(path: impl AsRef<std::path::Path>, name: &str) -> Option<f64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse().ok())
}
