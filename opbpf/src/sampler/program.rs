//! The bpf engine: loads the BPF programs, and links the sampler to one event on each CPU, whatever
//! runs there. An event of a thread's own would start a fresh period with every thread, and so miss
//! the short ones.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::{CgroupArray, Map};
use aya::programs::{ProgramFd, RawTracePoint};
use opbpf_common::blocks;
use opbpf_common::counts::MAX_EVENTS;
use opbpf_common::settings::{MAX_KERNEL_FRAMES, Settings, Source};

use super::arena::BANK_BYTES;
use super::blocked::{BlockedThreads, scheduler_text};
use super::events::{Events, Rings};
use super::passers::Passers;
use super::plan::Sampled;
use super::tap::Observed;
use super::variants::{self, Variants};
use super::{
    Arena, Config, CountTables, KernelLookup, Ring, SharedWords, TargetSet, btf, loader, orc,
    preflight,
};
use crate::perf::{Builder, Counter};
use crate::target::CpuList;

#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/sampler-aarch64.o");
#[cfg(not(target_arch = "aarch64"))]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/sampler-x86_64.o");

/// The inode number of the initial PID namespace, PROC_PID_INIT_INO.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// Holds the reports of throttling from several visits.
const EVENT_RING_BYTES: usize = 8 << 10;
/// The samples a second that a table is sized for, from each event that is no clock.
const ASSUMED_HZ: u64 = 10_000;

const BPF_LINK_CREATE: i32 = 28;
const BPF_PERF_EVENT: u32 = 41;

/// Programs that no event runs yet.
pub(super) struct Program {
    programs: Ebpf,
    sampler: ProgramFd,
    arena: Arena,
    table_entries: u32,
    /// Those that count.
    cpus: Vec<u32>,
    off_cpu_event: Option<u32>,
    tells_kins: bool,
}

pub struct Bpf {
    pub tables: CountTables,
    pub ring: Ring,
    pub targets: TargetSet,
    /// The table of familiar kins.
    pub familiar: SharedWords,
    pub catalog: SharedWords,
    pub blocked: Option<BlockedThreads>,
    pub attachments: Attachments,
    /// `None` if the kernel refuses it.
    pub lookup: Option<KernelLookup>,
}

/// Keeps the tracepoints attached.
pub struct Attachments {
    pub variants: Variants,
    sampler: ProgramFd,
    on_fork: Option<ProgramFd>,
    /// Those that have a count table.
    cpus: Vec<u32>,
    missed_forks: u64,
}

impl Attachments {
    /// Since this was last asked.
    pub fn has_missed_forks(&mut self) -> bool {
        let missed = self.on_fork.as_ref().map_or(0, skipped_runs);
        std::mem::replace(&mut self.missed_forks, missed) < missed
    }

    /// Gives `cpu` new events, in place of any that it had.
    pub(super) fn sample_on(&mut self, cpu: u32, events: &mut Events) -> Result<()> {
        ensure!(self.cpus.contains(&cpu), "the machine did not have it at the start");
        let mut new = open_events(&self.sampler, &events.plan, &[cpu])?;
        new.set_enabled(events.is_enabled)?;
        events.meters.retain(|meter| meter.account.cpu != cpu);
        events.meters.append(&mut new.meters);
        Ok(())
    }
}

impl Program {
    pub fn load(plan: &[Sampled], config: &Config<'_>) -> Result<Self> {
        preflight::check_kernel(config.allow_risky_kernel)?;
        preflight::check_bpf_rights()?;
        Self::load_checked(plan, config).map_err(preflight::explain_refusal)
    }

    fn load_checked(plan: &[Sampled], config: &Config<'_>) -> Result<Self> {
        let off_cpu_event = config.off_cpu.then_some(plan.len() as u32);
        ensure!(
            plan.len() + usize::from(config.off_cpu) <= MAX_EVENTS,
            "off-cpu makes over {MAX_EVENTS} events"
        );
        // A thread may come back on any CPU.
        let cpus =
            if config.off_cpu { CpuList::present()?.0 } else { config.possible_cpus.to_vec() };
        let (sets, scheduler) =
            if config.off_cpu { (blocks::SETS, scheduler_text()) } else { (1, 0..0) };
        let lanes = cpus.iter().max().map_or(1, |last| last + 1);
        // Room for a slice in which no two samples are alike, and for a late drain.
        let interval_ns =
            |it: &Sampled| if it.event.is_clock() { it.period } else { 1_000_000_000 / ASSUMED_HZ };
        let intervals_ns =
            plan.iter().map(interval_ns).chain(off_cpu_event.map(|_| 1_000_000_000 / ASSUMED_HZ));
        let per_slice: u64 = intervals_ns.map(|it| config.slice_ns / it).sum();
        let table_entries =
            config.limits.table_entries.unwrap_or((per_slice * 3 / 2).clamp(4096, 1 << 18) as u32);
        let ring_bytes = (config.limits.ring_bytes)
            .unwrap_or((config.cpus.len() as u32).clamp(2, 32) << 22)
            .next_power_of_two();
        let layouts = btf::sampler_layouts(config.tells_kins)?;
        let settings = Settings {
            seed: fastrand::u64(..),
            spill_limit_bytes: u64::from(ring_bytes - ring_bytes / 4),
            code_address_mask: crate::unwind::code_address_mask(),
            off_cpu_event: off_cpu_event.unwrap_or(0).into(),
            scheduler_start: scheduler.start,
            scheduler_end: scheduler.end,
            orc: layouts.has_known_orc.then(orc::find).flatten().unwrap_or_default(),
            scope: config.scope,
            pid_namespace: pid_namespace()?,
            table_entries,
            kernel_frames: preflight::sysctl("perf_event_max_stack")
                .map_or(MAX_KERNEL_FRAMES, |limit| MAX_KERNEL_FRAMES.min(limit as usize))
                as u32,
            layout: layouts.kernel,
            kin: layouts.kin,
            areas: layouts.areas,
        };
        let all_entries =
            table_entries.checked_mul(2 * lanes).context("the tables are too large")?;
        let mut programs = loader()?
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
            .map_max_entries("ARENA", config.unwind_bytes().div_ceil(BANK_BYTES))
            .map_max_entries("BLOCKS", (sets * blocks::WAYS) as u32)
            .map_max_entries("HOLDERS", sets as u32)
            .map_max_entries("ENTRIES", all_entries)
            .map_max_entries("LANES", lanes)
            .map_max_entries("RING", ring_bytes)
            // The verifier follows a third more instructions if there is only one.
            .map_max_entries("SCRATCH", lanes.max(2))
            .load(OBJECT)
            .context("cannot create the sampler's maps")?;

        let banks = programs.map("ARENA").context("the BPF object lacks ARENA")?;
        let arena = Arena::shared(config.unwind_bytes(), banks, config.takes_all_memory)?;
        if let Some(cgroup) = config.cgroup {
            let map = programs.map_mut("CGROUP").context("the BPF object lacks CGROUP")?;
            CgroupArray::try_from(map)?.set(0, cgroup.try_clone()?, 0)?;
        }
        if config.names_processes() {
            attach(&mut programs, "on_fork", "sched_process_fork")?;
        }
        attach(&mut programs, "on_unmapped_area", "vm_unmapped_area")?;
        let sampler = variants::load_first(&mut programs, config.expects_java)?;
        if config.off_cpu {
            attach(&mut programs, "on_switch", "sched_switch")?;
            attach_to_arrivals(&mut programs);
        }
        let tells_kins = settings.kin.task_cgroups != 0;
        Ok(Self { programs, sampler, arena, table_entries, cpus, off_cpu_event, tells_kins })
    }

    pub fn attach(&self, plan: &[Sampled], cpus: &[u32]) -> Result<Events> {
        open_events(&self.sampler, plan, cpus)
    }

    pub fn passers(&self) -> Result<Option<Passers>> {
        self.tells_kins.then(|| share(&self.programs, "LAST_SAMPLES").map(Passers::new)).transpose()
    }

    /// The engine, with the process table and the arena that it reads.
    pub fn share(self) -> Result<(Bpf, SharedWords, Arena)> {
        let Self { mut programs, sampler, arena, table_entries, cpus, off_cpu_event, .. } = self;
        let share = |name: &str| share(&programs, name);
        let (turn, lanes, entries) = (share("TURN")?, share("LANES")?, share("ENTRIES")?);
        let processes = share("PROCESSES")?;
        let (holders, blocks, switch) = (share("HOLDERS")?, share("BLOCKS")?, share("SWITCH")?);
        let (targets, familiar) = (TargetSet::new(share("TARGETS")?), share("FAMILIAR")?);
        let catalog = share("CATALOG")?;
        let on_fork = programs.program("on_fork").and_then(|it| it.fd().ok());
        let on_fork = on_fork.map(ProgramFd::try_clone).transpose()?;
        let bpf = Bpf {
            lookup: KernelLookup::load(&mut programs),
            blocked: off_cpu_event.map(|event| BlockedThreads { holders, blocks, switch, event }),
            tables: CountTables::new(turn, lanes, entries, table_entries, &cpus),
            targets,
            familiar,
            catalog,
            ring: Ring::new(take_map(&mut programs, "RING")?)?,
            attachments: Attachments {
                variants: Variants::new(programs),
                sampler,
                on_fork,
                cpus,
                missed_forks: 0,
            },
        };
        Ok((bpf, processes, arena))
    }
}

fn share(programs: &Ebpf, name: &str) -> Result<SharedWords> {
    SharedWords::map(programs.map(name).with_context(|| format!("the BPF object lacks {name}"))?)
}

fn open_events(sampler: &ProgramFd, plan: &[Sampled], cpus: &[u32]) -> Result<Events> {
    let prepare = |sampled: &Sampled, builder: &mut Builder<'static>| {
        if sampled.event.is_clock() {
            builder.exclude_user(false).exclude_kernel(false);
        }
    };
    let rings = Rings { cpus, bytes: EVENT_RING_BYTES, follow_threads: false, prepare: &prepare };
    let mut events = Events::open(plan, &rings).map_err(preflight::explain_locked_memory)?;
    events.observe(Observed::Everything, false).map_err(|(it, cause)| it.event.refusal(cause))?;
    for meter in &mut events.meters {
        let index = meter.account.event as usize;
        let link = link(sampler.as_fd(), &meter.counters[0], plan[index].source(index));
        meter.link = Some(link.context("cannot attach the sampler")?);
    }
    Ok(events)
}

/// aya links a program only to an event that it has opened itself.
fn link(program: BorrowedFd<'_>, event: &Counter, source: Source) -> io::Result<OwnedFd> {
    /// The `link_create` member of `union bpf_attr`.
    #[repr(C)]
    struct Request {
        program: i32,
        target: i32,
        attach_type: u32,
        flags: u32,
        cookie: u64,
    }
    let (program, target) = (program.as_raw_fd(), event.as_fd().as_raw_fd());
    let request =
        Request { program, target, attach_type: BPF_PERF_EVENT, flags: 0, cookie: source.0 };
    // SAFETY: the kernel reads no more than the given size.
    let link =
        unsafe { libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &request, size_of::<Request>()) };
    if link < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(link as i32) })
}

pub fn take_map(programs: &mut Ebpf, name: &str) -> Result<Map> {
    programs.take_map(name).with_context(|| format!("the BPF object lacks {name}"))
}

pub fn attach(programs: &mut Ebpf, name: &str, tracepoint: &str) -> Result<()> {
    let program =
        programs.program_mut(name).with_context(|| format!("the BPF object lacks {name}"));
    let program: &mut RawTracePoint = program?.try_into()?;
    program.load().with_context(|| format!("the kernel refused the program for {tracepoint}"))?;
    program.attach(tracepoint).with_context(|| format!("cannot attach to {tracepoint}"))?;
    Ok(())
}

/// Older kernels lack this tracepoint, and the programs then go by `sched_switch` alone.
pub fn attach_to_arrivals(programs: &mut Ebpf) {
    attach(programs, "on_arrival", "sched_exit_tp").ok();
}

/// The kernel skips a tracepoint's program while another run of it on that CPU is preempted.
pub fn skipped_runs(program: &ProgramFd) -> u64 {
    let read = || {
        let descriptor = program.as_fd().as_raw_fd();
        let facts = fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
        facts.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok())
    };
    read().unwrap_or(0)
}

pub fn pid_namespace() -> Result<u32> {
    let inode = fs::metadata("/proc/self/ns/pid").context("cannot read /proc/self/ns/pid")?.ino();
    Ok(if inode == INITIAL_PID_NAMESPACE { 0 } else { inode.try_into()? })
}
