//! The kernel boundary: chooses an engine, opens its perf events, and hands out the memory that it
//! shares with the recorder. Everything is held by descriptors, so nothing stays in the kernel when
//! the recorder dies.

mod arena;
mod blocked;
pub(crate) mod btf;
mod change;
mod counts;
mod cpus;
mod events;
mod loader;
mod lookup;
mod meter;
mod orc;
mod passers;
mod plain;
mod plan;
pub(crate) mod preflight;
mod program;
mod ring;
mod shared;
mod sideband;
mod tap;
mod target_set;
mod variants;

use std::fs::File;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use opbpf_common::arena::{PROCESS_SETS, PROCESS_WAYS};
use opbpf_common::settings::Scope;

pub use self::arena::Arena;
pub use self::blocked::BlockedThreads;
pub use self::change::{Change, KernelCode};
pub use self::counts::{CountTables, Drained};
pub use self::cpus::CpuWatch;
pub use self::events::Events;
pub use self::loader::loader;
pub use self::lookup::KernelLookup;
pub use self::meter::Account;
pub use self::plain::{PlainSample, UserSide};
pub use self::plan::Sampled;
use self::program::Program;
pub use self::program::{
    Attachments, Bpf, attach, attach_to_arrivals, pid_namespace, skipped_runs, take_map,
};
pub use self::ring::{Message, Ring};
pub use self::shared::SharedWords;
pub use self::sideband::Sideband;
pub use self::target_set::TargetSet;
use crate::event::Event;
use crate::units::Pid;

const DEFAULT_UNWIND_BYTES: u32 = 8 << 20;

/// What takes the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Engine {
    /// bpf where it can run, and otherwise perf
    #[default]
    Auto,
    /// Unwinds and counts inside the kernel
    Bpf,
    /// Copies each sample's stack to the recorder; needs no rights for your own processes
    Perf,
}

/// The sizes of the kernel's buffers. `None` picks one from the rate and the number of CPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Distinct samples that one CPU can count in one slice.
    pub table_entries: Option<u32>,
    /// For new stacks and spilled samples on their way to the recorder.
    pub ring_bytes: Option<u32>,
    /// For unwind tables and address spaces.
    pub unwind_bytes: Option<u32>,
    /// Of each sample's stack that the perf engine copies. With 0, it follows frame pointers.
    pub stack_bytes: Option<u32>,
}

pub struct Config<'a> {
    pub engine: Engine,
    pub scope: Scope,
    pub cgroup: Option<&'a File>,
    pub cpus: &'a [u32],
    /// With those that may join them.
    pub possible_cpus: &'a [u32],
    pub events: &'a [Event],
    pub frequency_hz: u32,
    /// Whether `off-cpu` follows those events.
    pub off_cpu: bool,
    /// Whether spills say which kin they are of, and hold the environment; and whether passers are left out.
    pub tells_kins: bool,
    /// Otherwise the code for Java and for 32-bit programs is loaded when one appears.
    pub expects_java: bool,
    /// Otherwise unwind memory is taken as it is needed.
    pub takes_all_memory: bool,
    pub slice_ns: u64,
    pub limits: Limits,
    pub allow_risky_kernel: bool,
}

impl Config<'_> {
    fn names_processes(&self) -> bool {
        matches!(self.scope, Scope::LISTED | Scope::FAMILIES)
    }

    fn unwind_bytes(&self) -> u32 {
        self.limits.unwind_bytes.unwrap_or(DEFAULT_UNWIND_BYTES)
    }
}

/// An engine whose events are not enabled yet.
pub struct Sampler {
    pub events: Events,
    pub sideband: Sideband,
    pub processes: SharedWords,
    pub arena: Arena,
    /// `None` for the perf engine.
    pub bpf: Option<Bpf>,
    /// Warnings for the user.
    pub notes: Vec<String>,
    /// Whether its events belong to the targets' threads, and not to CPUs.
    pub follows_threads: bool,
    with_children: bool,
}

impl Sampler {
    pub fn open(config: &Config<'_>) -> Result<Self> {
        preflight::check_basics()?;
        let mut plan = plan::of(config.events, config.frequency_hz)?;
        let program = match config.engine {
            Engine::Perf if config.off_cpu => bail!("--off-cpu needs the bpf engine"),
            Engine::Auto if config.off_cpu => {
                Ok(Program::load(&plan, config).context("--off-cpu needs the bpf engine")?)
            }
            Engine::Auto => Program::load(&plan, config).map_err(Some),
            Engine::Bpf => Ok(Program::load(&plan, config)?),
            Engine::Perf => Err(None),
        };
        let follows_threads = program.is_err() && config.names_processes();
        if program.is_err() {
            preflight::check_perf_rights(follows_threads)?;
        }
        let mut notes = Vec::new();
        for sampled in &mut plan {
            notes.extend(sampled.settle(config.cpus)?);
        }
        let mut sideband = Sideband::open(follows_threads, program.is_err())?;
        let (events, processes, arena, bpf) = match program {
            Ok(program) => {
                let events = program.attach(&plan, config.cpus)?;
                sideband.passers = program.passers()?;
                let (bpf, processes, arena) = program.share()?;
                (events, processes, arena, Some(bpf))
            }
            Err(obstacle) => {
                notes.insert(0, cost_of_perf(obstacle, &plan, config));
                let processes = SharedWords::private(8 * PROCESS_WAYS * PROCESS_SETS)?;
                let arena = Arena::private(config.unwind_bytes())?;
                (plain::open(&plan, config)?, processes, arena, None)
            }
        };
        let with_children = config.scope == Scope::FAMILIES;
        Ok(Self { events, sideband, processes, arena, bpf, notes, follows_threads, with_children })
    }

    /// Makes a target of a process, and of those that it starts if the scope says so.
    pub fn follow(&mut self, pid: Pid) -> Result<()> {
        match &self.bpf {
            Some(bpf) => bpf.targets.insert(pid),
            None => plain::follow(pid, self.with_children, &mut self.events, &mut self.sideband)?,
        }
        Ok(())
    }
}

/// One line on why the perf engine samples, and on what it lacks.
fn cost_of_perf(obstacle: Option<anyhow::Error>, plan: &[Sampled], config: &Config<'_>) -> String {
    let why = obstacle.map_or(String::new(), |error| {
        format!(", since {}", error.to_string().split(". ").next().unwrap_or_default())
    });
    let lost_kernel =
        plan.iter().zip(config.events).any(|(now, asked)| now.event.in_kernel != asked.in_kernel);
    let overhead = match plain::stack_bytes(config).div_ceil(1024) {
        0 => "stacks need frame pointers".into(),
        size => format!("overhead is higher, as each sample copies {size} KiB of stack"),
    };
    let costs = [
        config.names_processes().then_some("short threads are missed"),
        lost_kernel.then_some("the kernel is not sampled"),
        Some(&overhead),
    ];
    let costs: Vec<&str> = costs.into_iter().flatten().collect();
    format!("the perf engine samples{why}: {}. See `opbpf doctor`", costs.join("; "))
}
