//! Sums the time for which targets are blocked. A stack is unwound as its thread leaves the CPU, and
//! counted when the thread is back. A block that outlasts its slice is the recorder's to count.

use core::arch::asm;
use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use opbpf_common::blocks::{self, Block, Holder, WAYS};
use opbpf_common::counts::{Detail, Ledger, MAX_EVENTS};
use opbpf_common::messages::{Head, Kind, Wake};
use opbpf_common::settings::MAX_KERNEL_FRAMES;

use crate::maps::{BLOCKS, HOLDERS, SWITCH, Scratch, setting};
use crate::primitives::{Urgency, atomic_fetch_and, now_ns, opaque, read_kernel, send};
use crate::task::{Current, Task};
use crate::{count, news, sampler};

const TASK_DEAD: u32 = 0x80;
/// A kernel thread that waits for work.
const TASK_NOLOAD: u32 = 0x400;
/// The most frames that the tracepoint puts on top of the scheduler's.
const MAX_OWN_FRAMES: usize = 8;

#[raw_tracepoint(tracepoint = "sched_switch")]
fn on_switch(context: RawTracePointContext) -> u32 {
    let (is_preempted, next): (u64, u64) = (context.arg(0), context.arg(2));
    sampler::in_lane(|scratch, ledger| {
        come_back(Task(next).tid(), scratch, ledger);
        let task = Task::current();
        let state: u32 = read_kernel(task.0 + u64::from(setting!(layout.task_state)));
        if is_preempted == 0 && state != 0 && state & (TASK_DEAD | TASK_NOLOAD) == 0 {
            let pid = Current::get().pid();
            if sampler::is_sampled(Current::get(), pid) {
                leave(context.as_ptr(), pid, scratch, ledger);
            }
        }
    });
    0
}

/// Some kernels leave a few switches out of `sched_switch`. A block that ends in one ends here.
#[raw_tracepoint(tracepoint = "sched_exit_tp")]
fn on_arrival(_: RawTracePointContext) -> u32 {
    let tid = Current::get().tid();
    if tid != 0 && way_of(tid) < WAYS {
        sampler::in_lane(|scratch, ledger| come_back(tid, scratch, ledger));
    }
    0
}

#[inline(always)]
fn place(tid: u32, way: usize) -> Option<&'static mut Block> {
    // SAFETY: a map value, which only the thread that holds the place uses.
    BLOCKS.get_ptr_mut(blocks::set_of(tid) * WAYS as u32 + way as u32).map(|it| unsafe { &mut *it })
}

#[inline(always)]
fn leave(context: *mut c_void, pid: u32, scratch: &mut Scratch, ledger: &mut Ledger) {
    let event = setting!(off_cpu_event) as usize % MAX_EVENTS;
    let task = Current::get();
    sampler::describe(task, pid, &mut scratch.sample);
    task.read_user_registers(&mut scratch.sample.registers);
    let (tid, slice) = (scratch.sample.key.tid, scratch.sample.turn.slice());
    if tid == 0 {
        return;
    }
    let way = take_way(tid, slice);
    let Some(block) = place(tid, way).filter(|_| way < WAYS) else {
        ledger.counters[event].taken += 1;
        ledger.counters[event].dropped_table_full += 1;
        return;
    };
    scratch.sample.key.event = event as u8;
    read_kernel_frames(context, scratch);
    block.is_spilled = sampler::finish_key::<true>(scratch).into();
    if scratch.sample.key.detail == Detail::CHAIN && !news::send::<true>(scratch) {
        count::coarsen(scratch, Detail::LEAF);
    }
    let sample = &scratch.sample;
    (block.key, block.start_ns) = (sample.key, sample.time_ns);
    (block.incarnation, block.cpu) = (sample.incarnation, sample.cpu);
}

/// Writes `holder` to a word that is 0, and returns whether it was.
///
/// # Safety
/// `word` must point into a map value.
#[inline(always)]
unsafe fn claim(word: *mut u64, holder: u64) -> bool {
    let before: u64;
    // SAFETY: the caller vouches for the pointer.
    unsafe {
        asm!("r0 = cmpxchg_64({0} + 0, r0, {1})", in(reg) word, in(reg) holder, inout("r0") 0_u64 => before)
    };
    before == 0
}

/// The way of its set that `tid` holds, or [`WAYS`].
#[inline(never)]
fn way_of(tid: u32) -> usize {
    let set = HOLDERS.get(blocks::set_of(tid));
    set.and_then(|set| set.iter().position(|holder| holder.tid() == tid)).unwrap_or(WAYS)
}

/// Likewise, once it has taken one. It holds one already if the recorder took it for blocked.
#[inline(never)]
fn take_way(tid: u32, slice: u32) -> usize {
    let Some(set) = HOLDERS.get_ptr_mut(blocks::set_of(tid)) else { return WAYS };
    // SAFETY: words of a map value.
    unsafe {
        if let Some(stale) = (*set).get_mut(opaque(way_of(tid) as u64) as usize) {
            *stale = Holder(0);
        }
        (0..WAYS)
            .find(|way| claim(&raw mut (*set)[*way].0, Holder::new(tid, slice).0))
            .unwrap_or(WAYS)
    }
}

/// Leaves out the frames of the tracepoint itself, of which there are mostly as many as last time.
#[inline(always)]
fn read_kernel_frames(context: *mut c_void, scratch: &mut Scratch) {
    let read = |scratch: &mut Scratch| {
        let (frames, skip) = (scratch.chain.frames.as_mut_ptr().cast(), scratch.own_frames);
        // SAFETY: a chain has room for far more frames than this.
        let bytes =
            unsafe { helpers::bpf_get_stack(context, frames, MAX_KERNEL_FRAMES as u32 * 8, skip) };
        scratch.sample.kernel_depth = bytes.max(8) as u32 / 8;
    };
    let scheduler = setting!(scheduler_start)..setting!(scheduler_end);
    read(scratch);
    if !scheduler.is_empty() && !scheduler.contains(&scratch.chain.frames[0]) {
        scratch.own_frames = 0;
        read(scratch);
        let first =
            scratch.chain.frames[..MAX_OWN_FRAMES].iter().position(|it| scheduler.contains(it));
        scratch.own_frames = first.unwrap_or(0) as u64;
        read(scratch);
    }
    scratch.sample.key.leaf = scratch.chain.frames[0];
}

#[inline(never)]
fn come_back(tid: u32, scratch: &mut Scratch, ledger: &mut Ledger) {
    let way = opaque(way_of(tid) as u64) as usize;
    if tid == 0 || way >= WAYS {
        return;
    }
    let (Some(set), Some(block), Some(switch)) =
        (HOLDERS.get_ptr_mut(blocks::set_of(tid)), place(tid, way), SWITCH.get(0))
    else {
        return;
    };
    // SAFETY: a word of a map value.
    let holder = unsafe { &mut (*set)[opaque(way as u64) as usize % WAYS] };
    let (sample, end_ns) = (&mut scratch.sample, now_ns());
    if block.is_spilled != 0 || holder.slice() != sample.turn.slice() || block.start_ns < switch.0 {
        let wake = Wake { head: Head { kind: Kind::WAKE, time_ns: end_ns }, block: *block };
        if !send(&wake, size_of::<Wake>() as u64, Urgency::Later) {
            let counters = &mut ledger.counters[usize::from(block.key.event) % MAX_EVENTS];
            counters.taken += 1;
            counters.dropped_ring_full += 1;
        }
    } else if switch.is_on() {
        (sample.key, sample.incarnation) = (block.key, block.incarnation);
        (sample.time_ns, sample.period) = (block.start_ns, end_ns - block.start_ns);
        ledger.counters[usize::from(sample.key.event) % MAX_EVENTS].taken += 1;
        count::add::<true>(scratch, ledger, true);
    }
    // SAFETY: as above. This is a barrier, so the place is read before another thread can take it.
    unsafe { atomic_fetch_and(&raw mut holder.0, 0) };
}
