//! What the recorder tells the sampler once, before it is loaded. The verifier sees these values
//! as constants and removes the branches that they rule out.

use bytemuck::{Pod, Zeroable};

use crate::catalog::AreaLayout;
use crate::counts::MAX_EVENTS;
use crate::kin::KinLayout;
use crate::orc;

/// The kernel's PID_MAX_LIMIT on 64-bit machines. The target set has one bit for each pid.
pub const PID_LIMIT: u32 = 1 << 22;

/// The word after those bits has the pid of a launched command, which is a target only from its `exec` on.
pub const COMMAND_WORD: u32 = PID_LIMIT / 64;

/// The most frames that the kernel's own unwinder returns by default.
pub const MAX_KERNEL_FRAMES: usize = 127;

/// Which processes of the recorder's PID namespace are targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Scope(u32);

impl Scope {
    /// Those in the target set.
    pub const LISTED: Self = Self(0);
    /// Those in the target set, which a child joins when its parent is in it.
    pub const FAMILIES: Self = Self(1);
    /// Those in one cgroup or below it.
    pub const CGROUP: Self = Self(2);
    /// All of them.
    pub const EVERYTHING: Self = Self(3);
}

/// What the sampler knows of the event that runs it. It is the cookie of their link.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Source(pub u64);

impl Source {
    /// A clock runs on in a mode that it excludes, so the sampler does the excluding and counts it.
    pub const SKIPS_USER: u64 = 1 << 8;
    pub const SKIPS_KERNEL: u64 = 1 << 9;
    /// Its context has the registers as the interrupt found them, which a precise event's has not.
    pub const IS_TIMER: u64 = 1 << 10;

    pub const fn event(self) -> usize {
        self.0 as usize % MAX_EVENTS
    }

    pub const fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// Random, so that a target cannot choose stacks whose ids collide.
    pub seed: u64,
    /// Spills leave the ring alone once it holds this much, which keeps room for new chains.
    pub spill_limit_bytes: u64,
    /// See [`crate::unwind::Thread::code_address_mask`].
    pub code_address_mask: u64,
    /// The number of `off-cpu` among the events, and the scheduler's code if that is known.
    pub off_cpu_event: u64,
    pub scheduler_start: u64,
    pub scheduler_end: u64,
    pub orc: orc::Tables,
    pub scope: Scope,
    /// The inode number of the recorder's PID namespace, or 0 for the initial one.
    pub pid_namespace: u32,
    /// Entries in each buffer of a CPU's count table.
    pub table_entries: u32,
    /// `kernel.perf_event_max_stack`, or [`MAX_KERNEL_FRAMES`] if that is less.
    pub kernel_frames: u32,
    pub layout: KernelLayout,
    pub kin: KinLayout,
    pub areas: AreaLayout,
}

/// Byte offsets of the kernel's struct members, named `struct_member`, from its BTF.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct KernelLayout {
    pub task_flags: u32,
    pub task_state: u32,
    pub task_comm: u32,
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_mm: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_signal: u32,
    pub task_start_time: u32,
    pub task_self_exec_id: u32,
    /// The thread's TLS pointer.
    pub task_thread_pointer: u32,
    pub signal_pids: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inum: u32,
    pub mm_start_stack: u32,
    pub unmapped_area_length: u32,
}
