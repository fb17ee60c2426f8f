//! The kernel's frames of a sample. Its own unwinder searches the ORC tables anew for each, which
//! takes longer than all the rest of a sample. So where it can, the sampler walks them with a cache.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::programs::PerfEventContext;
use opbpf_common::orc::{Entry, Frame, Rule};
use opbpf_common::settings::MAX_KERNEL_FRAMES;
use opbpf_common::unwind::MAX_DEPTH;

use crate::maps::{Scratch, setting};
use crate::primitives::{CONTINUE, STOP, anew, opaque, read_kernel, repeat};
use crate::task::Current;

const PERF_CONTEXT_KERNEL: u64 = -128_i64 as u64;

/// With a tag, they tell apart all addresses in [`opbpf_common::orc::MAX_CODE_BYTES`].
const SLOT_BITS: u32 = 12;

#[repr(C)]
pub struct KernelWalk {
    frame: Frame,
    /// Where the thread's registers were saved when it entered the kernel.
    end: u64,
    model: Entry,
    /// By the low bits of an address.
    rules: [CachedRule; 1 << SLOT_BITS],
}

#[repr(C)]
struct CachedRule {
    /// The next bits of the address. Where those are 0, an empty slot only leaves the stack to the kernel.
    tag: u16,
    rule: Rule,
}

/// Returns whether the chain has all frames now. That is so only if the walk ends exactly where the
/// stack does, with each return address in the kernel's code.
#[inline(always)]
pub fn walk(leaf: Frame, scratch: &mut Scratch) -> bool {
    if !setting!(orc.code).has_frame_at(leaf.address) {
        return false;
    }
    (scratch.kernel.frame, scratch.kernel.end) = (leaf, Current::get().user_registers());
    // Read back, the end is a number to the verifier, and no longer a pointer.
    let end = anew(&mut scratch.kernel).end;
    if !scratch.walker.window.show_kernel_stack(leaf.sp, end) {
        return false;
    }
    (scratch.chain.frames[0], scratch.sample.kernel_depth) = (leaf.address, 0);
    repeat(setting!(kernel_frames).saturating_sub(1), add_caller, scratch);
    scratch.sample.kernel_depth != 0
}

extern "C" fn add_caller(callers: u32, scratch: &mut &mut Scratch) -> u64 {
    let Scratch { kernel: walk, walker, chain, sample, .. } = scratch;
    let rule = rule(walk);
    let caller = walk.frame.leave(rule, |at| walker.window.word(at));
    let Some(caller) = caller.filter(|it| setting!(orc.code).has_frame_at(*it)) else {
        return STOP;
    };
    chain.frames[(opaque(callers.into()) as usize + 1) % MAX_DEPTH] = caller;
    if walk.frame.sp != walk.end {
        return CONTINUE;
    }
    sample.kernel_depth = callers + 2;
    STOP
}

#[inline(always)]
fn rule(walk: &mut KernelWalk) -> Rule {
    let address = walk.frame.address;
    let (slot, tag) = (address as usize % (1 << SLOT_BITS), (address >> SLOT_BITS) as u16);
    if walk.rules[slot].tag != tag {
        if walk.model == Entry(0) {
            walk.model = search(setting!(orc.model));
        }
        walk.rules[slot] = CachedRule { tag, rule: search(address).rule(walk.model) };
    }
    walk.rules[slot].rule
}

#[inline(never)]
fn search(address: u64) -> Entry {
    setting!(orc).entry(address, read_kernel)
}

/// Has the kernel's own unwinder fill the chain.
#[inline(always)]
pub fn ask(context: &PerfEventContext, scratch: &mut Scratch) {
    let frames = scratch.chain.frames.as_mut_ptr().cast();
    // SAFETY: a chain has room for far more frames than this.
    let read = |skipped: u64| unsafe {
        helpers::bpf_get_stack(context.as_ptr(), frames, MAX_KERNEL_FRAMES as u32 * 8, skipped)
    };
    let mut bytes = read(0);
    // A precise event brings its own chain, which starts with a marker.
    if scratch.chain.frames[0] == PERF_CONTEXT_KERNEL {
        bytes = read(1);
    }
    // The first frame is the leaf, which is known even if the helper fails.
    scratch.sample.kernel_depth = bytes.max(8) as u32 / 8;
}
