//! The nice values and time slices of opbpf's threads. On Linux each thread has its own, which all
//! that it starts inherit.

use std::sync::OnceLock;

const HEAD_START: libc::c_int = 10;
/// The least that the kernel allows. A thread that wakes with a shorter slice than the running one's
/// need not wait for the end of that. Kernels before 6.12 ignore it.
const SHORT_SLICE_NS: u64 = 100_000;

/// That with which opbpf was started, once a thread has left it.
static ORDINARY: OnceLock<Priority> = OnceLock::new();

#[derive(Clone, Copy)]
struct Priority {
    nice: libc::c_int,
    slice_ns: u64,
}

/// Puts the calling thread ahead of busy targets, if it has the right to. A second call adds nothing.
pub fn raise() {
    let ordinary = ORDINARY.get_or_init(|| Priority {
        // SAFETY: the call takes no pointers, and cannot fail for the calling thread.
        nice: unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) },
        slice_ns: attributes().map_or(0, |it| it.sched_runtime),
    });
    set(Priority { nice: ordinary.nice - HEAD_START, slice_ns: SHORT_SLICE_NS });
}

/// Gives up what the calling thread has inherited from a raised one. It is safe after a `fork`.
pub fn restore() {
    ORDINARY.get().copied().into_iter().for_each(set);
}

/// Each part is set on its own, since only a lower nice value takes a right.
fn set(priority: Priority) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, priority.nice) };
    if let Some(attributes) = attributes() {
        let attributes = libc::sched_attr { sched_runtime: priority.slice_ns, ..attributes };
        // SAFETY: the call only reads the structure, which has the size that it states.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    }
}

/// The calling thread's, unless the user has chosen another policy for it.
fn attributes() -> Option<libc::sched_attr> {
    // SAFETY: all zeros is a valid `sched_attr`.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    let bytes = size_of_val(&attributes);
    // SAFETY: the call writes no more than `bytes`.
    let result =
        unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, bytes, 0) };
    (result == 0 && attributes.sched_policy == libc::SCHED_OTHER as u32).then_some(attributes)
}
