//! What the sampler is measured against: the kernel's own frame-pointer walk of one process, a program
//! that only reads what an unwinder needs, and one that does nothing. None counts or keeps anything.

#![no_std]
#![no_main]

mod runtime;

use core::mem::offset_of;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_USER_STACK;
use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_get_stack, bpf_probe_read_user, bpf_task_pt_regs,
};
use aya_ebpf::macros::{btf_map, perf_event};
use aya_ebpf::programs::PerfEventContext;
use opbpf_common::messages::PAGE_BYTES;
use opbpf_common::unwind::{Registers, is_kernel_address};

type Frames = [u64; opbpf_common::settings::MAX_KERNEL_FRAMES];

#[btf_map]
static FRAMES: PerCpuArray<Frames, 1> = PerCpuArray::new();

#[btf_map]
static STACK: PerCpuArray<[u8; PAGE_BYTES], 1> = PerCpuArray::new();

/// The benchmark attaches this to an event of the one thread that it measures.
#[perf_event]
fn frame_pointers(context: PerfEventContext) -> u32 {
    if let Some(frames) = FRAMES.get_ptr_mut(0) {
        let size = size_of::<Frames>() as u32;
        // SAFETY: `frames` has room for `size` bytes.
        unsafe { bpf_get_stack(context.as_ptr(), frames.cast(), size, BPF_F_USER_STACK.into()) };
    }
    0
}

/// What a profiler without frame pointers does before it unwinds: it asks the kernel for its frames,
/// and reads the innermost 4 KiB of the user stack.
#[perf_event]
fn read_stack(context: PerfEventContext) -> u32 {
    let (Some(frames), Some(stack)) = (FRAMES.get_ptr_mut(0), STACK.get_ptr_mut(0)) else {
        return 0;
    };
    let word = |registers: *const u8, offset: usize| {
        // SAFETY: the verifier checks each load of a whole word from the context or from `pt_regs`.
        unsafe { registers.add(offset).cast::<u64>().read_volatile() }
    };
    // SAFETY: the sizes are at most those of the maps' values.
    unsafe {
        let user = bpf_task_pt_regs(bpf_get_current_task_btf()) as *const u8;
        let sp = word(user, offset_of!(Registers, sp));
        // An idle CPU has none.
        if sp == 0 {
            return 0;
        }
        if is_kernel_address(word(context.as_ptr().cast(), offset_of!(Registers, ip))) {
            bpf_get_stack(context.as_ptr(), frames.cast(), size_of::<Frames>() as u32, 0);
        }
        bpf_probe_read_user(stack.cast(), PAGE_BYTES as u32, sp as *const _);
    }
    0
}

/// The floor of every profiler that samples in BPF: the interrupt, and the way into a program.
#[perf_event]
fn empty(_: PerfEventContext) -> u32 {
    0
}
