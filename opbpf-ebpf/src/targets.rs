//! Decides whose samples count.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use opbpf_common::settings::Scope;

use crate::maps::{CGROUP, TARGETS, setting};
use crate::primitives::{atomic_fetch_and, atomic_fetch_or};
use crate::task::Task;

/// Whether the current process, which has `pid` in the recorder's namespace, is a target.
#[inline(always)]
pub fn is_target(pid: u32) -> bool {
    pid != 0
        && match setting!(scope) {
            Scope::EVERYTHING => true,
            Scope::CGROUP => CGROUP.current_task_under_cgroup(0) == Ok(true),
            _ => is_listed(pid),
        }
}

#[inline(always)]
fn is_listed(pid: u32) -> bool {
    TARGETS.get(pid / 64).is_some_and(|bits| bits >> (pid % 64) & 1 != 0)
}

/// Writes the bit of every new process before it first runs. So a target stays one to the very end
/// of its exit, its pid is safe to reuse, and the set can neither fill up nor leak.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn on_fork(context: RawTracePointContext) -> u32 {
    let (parent, child) = (Task(context.arg(0)), Task(context.arg(1)));
    if !child.is_main_thread() {
        return 0;
    }
    let pid = child.pid();
    let Some(bits) = TARGETS.get_ptr_mut(pid / 64) else { return 0 };
    let bit = 1 << (pid % 64);
    if setting!(scope) == Scope::FAMILIES && is_listed(parent.pid()) {
        // SAFETY: `bits` is a map value.
        unsafe { atomic_fetch_or(bits, bit) };
    } else if is_listed(pid) {
        // SAFETY: `bits` is a map value.
        unsafe { atomic_fetch_and(bits, !bit) };
    }
    0
}
