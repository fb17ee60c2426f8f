//! Reads the kernel's `task_struct`, at the offsets that the recorder found in its BTF.

use aya_ebpf::helpers::generated as helpers;
use opbpf_common::hash::mix;
use opbpf_common::unwind::Registers;

use crate::maps::setting;
use crate::primitives::{copy_kernel, read_kernel};

const PF_EXITING: u32 = 0x4;
const PF_FORKNOEXEC: u32 = 0x40;
/// The index of the process's own id in `signal_struct::pids`.
const PIDTYPE_TGID: u64 = 1;
const MAX_PID_NS_LEVEL: u64 = 32;
/// `struct upid` is a number, then a pointer to its namespace.
const UPID_BYTES: u64 = 16;
const UPID_NAMESPACE: u64 = 8;

macro_rules! member {
    ($address:expr, $offset:ident) => {
        read_kernel($address + u64::from(setting!(layout.$offset)))
    };
}

/// The address of a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { helpers::bpf_get_current_task() })
    }

    /// The task's process as the recorder's PID namespace sees it, or 0 if it does not.
    #[inline(always)]
    pub fn pid(self) -> u32 {
        if setting!(pid_namespace) == 0 {
            return member!(self.0, task_tgid);
        }
        let signal: u64 = member!(self.0, task_signal);
        visible_number(member!(signal + 8 * PIDTYPE_TGID, signal_pids))
    }

    /// The thread's id likewise. Outside the initial namespace, an exiting thread loses it early.
    #[inline(always)]
    pub fn tid(self) -> u32 {
        if setting!(pid_namespace) == 0 {
            return member!(self.0, task_pid);
        }
        visible_number(member!(self.0, task_thread_pid))
    }

    #[inline(always)]
    pub fn is_main_thread(self) -> bool {
        let leader: u64 = member!(self.0, task_group_leader);
        leader == self.0
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        let flags: u32 = member!(self.0, task_flags);
        flags & PF_EXITING != 0
    }

    /// The address of its `mm_struct`.
    #[inline(always)]
    pub fn memory(self) -> u64 {
        member!(self.0, task_mm)
    }

    /// Where the main thread's stack pointer was when the program started.
    #[inline(always)]
    pub fn initial_stack_pointer(self) -> u64 {
        member!(self.memory(), mm_start_stack)
    }

    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        member!(self.0, task_thread_pointer)
    }
}

/// The running task. The verifier knows its type, so its members take one load and no helper.
#[derive(Clone, Copy)]
pub struct Current(*mut u8);

macro_rules! typed_member {
    ($task:expr, $offset:ident as $type:ty) => {{
        let offset = setting!(layout.$offset) as usize;
        // SAFETY: the verifier checks the offset and the size against the kernel's types.
        unsafe { $task.add(offset).cast::<$type>().read_volatile() }
    }};
}

impl Current {
    #[inline(always)]
    pub fn get() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { helpers::bpf_get_current_task_btf() }.cast())
    }

    /// See [`Task::pid`].
    #[inline(always)]
    pub fn pid(self) -> u32 {
        match setting!(pid_namespace) {
            0 => typed_member!(self.0, task_tgid as u32),
            _ => Task::current().pid(),
        }
    }

    /// See [`Task::tid`].
    #[inline(always)]
    pub fn tid(self) -> u32 {
        match setting!(pid_namespace) {
            0 => typed_member!(self.0, task_pid as u32),
            _ => Task::current().tid(),
        }
    }

    /// The idle task of every CPU has id 0.
    #[inline(always)]
    pub fn is_idle(self) -> bool {
        typed_member!(self.0, task_pid as u32) == 0
    }

    /// Whether it is a main thread that has run no `exec`.
    #[inline(always)]
    pub fn is_only_forked(self) -> bool {
        typed_member!(self.0, task_pid as u32) == typed_member!(self.0, task_tgid as u32)
            && typed_member!(self.0, task_flags as u32) & PF_FORKNOEXEC != 0
    }

    /// The thread's name, which the kernel pads with NULs.
    #[inline(always)]
    pub fn name(self) -> [u64; 2] {
        // SAFETY: `comm` has two words, and the verifier checks that.
        let second_half = unsafe { self.0.add(8) };
        [typed_member!(self.0, task_comm as u64), typed_member!(second_half, task_comm as u64)]
    }

    /// When its process started, in CLOCK_MONOTONIC.
    #[inline(always)]
    pub fn start_ns(self) -> u64 {
        let leader = typed_member!(self.0, task_group_leader as *mut u8);
        typed_member!(leader, task_start_time as u64)
    }

    /// Differs between any two programs that have run under one pid. `self_exec_id` rises in every
    /// exec, before the new program is mapped.
    #[inline(always)]
    pub fn incarnation(self) -> u64 {
        mix(mix(0, self.start_ns()), typed_member!(self.0, task_self_exec_id as u64))
    }

    /// Its `mm_struct`, whose type the verifier knows too. It may be null.
    #[inline(always)]
    pub fn memory(self) -> *mut u8 {
        typed_member!(self.0, task_mm as *mut u8)
    }

    /// The registers with which it last entered the kernel from user mode.
    #[inline(always)]
    pub fn read_user_registers(self, registers: &mut Registers) {
        copy_kernel(registers, self.user_registers() as *const _);
    }

    /// Their address, which is the end of its stack in the kernel.
    #[inline(always)]
    pub fn user_registers(self) -> u64 {
        // SAFETY: the helper wants this typed pointer.
        unsafe { helpers::bpf_task_pt_regs(self.0.cast()) as u64 }
    }
}

/// A `struct pid` has one number for each namespace from the initial one down to its own.
#[inline(never)]
fn visible_number(pid: u64) -> u32 {
    let deepest: u32 = member!(pid, pid_level);
    for level in 1..=MAX_PID_NS_LEVEL {
        if level > u64::from(deepest) {
            break;
        }
        let namespace: u64 = member!(pid + level * UPID_BYTES + UPID_NAMESPACE, pid_numbers);
        let inode: u32 = member!(namespace, pid_namespace_inum);
        if inode == setting!(pid_namespace) {
            return member!(pid + level * UPID_BYTES, pid_numbers);
        }
    }
    0
}
