//! One run of the sampler, from the perf event's overflow to a count, a spill or a drop.

use core::mem::offset_of;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use opbpf_common::arena::Space;
use opbpf_common::counts::{Detail, Key, Ledger, TICK_BITS, Turn};
use opbpf_common::hash::mix;
use opbpf_common::orc::Frame;
use opbpf_common::settings::{COMMAND_WORD, Source};
use opbpf_common::unwind::{End, Registers, is_kernel_address, x86_64};

use crate::maps::{LANES, SCRATCH, SUCCESSOR, Scratch, TARGETS, TURN, setting};
use crate::primitives::{atomic_fetch_add, finish_increment, now_ns, opaque};
use crate::task::{Current, Task};
use crate::{count, kernel, kin, spaces, spill, targets, walk, young};

/// The sample in hand.
#[repr(C)]
pub struct Sample {
    pub key: Key,
    pub turn: Turn,
    pub period: u64,
    pub time_ns: u64,
    pub incarnation: u64,
    pub cpu: u32,
    pub kernel_depth: u32,
    /// The position in the arena of the process's JVM, if user frames were unwound with one.
    pub jvm: u32,
    /// Of user mode, also when the sample is in the kernel.
    pub registers: Registers,
}

/// The kernel's `struct bpf_perf_event_data`.
#[repr(C)]
struct Overflow {
    interrupted: [u64; Registers::USER_WORDS],
    period: u64,
}

/// Returns 0, so that perf writes no sample of its own.
#[perf_event]
fn sample(context: PerfEventContext) -> u32 {
    in_lane(|scratch, ledger| take::<true>(&context, scratch, ledger));
    0
}

/// The same without the code for Java and for 32-bit programs, so the kernel takes far less time to
/// check it. When one appears, the recorder makes [`sample`] its successor, and no event misses a run.
#[perf_event]
fn sample_native(context: PerfEventContext) -> u32 {
    // SAFETY: nothing is under way that a jump could leave undone.
    unsafe { SUCCESSOR.tail_call(&context, 0) };
    in_lane(|scratch, ledger| take::<false>(&context, scratch, ledger));
    0
}

/// Runs `work` with this CPU's memory, unless that is in use: a PMU can interrupt a tracepoint.
#[inline(always)]
pub fn in_lane(work: impl FnOnce(&mut Scratch, &mut Ledger)) {
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { helpers::bpf_get_smp_processor_id() };
    let (Some(lane), Some(turn), Some(slot)) =
        (LANES.get_ptr_mut(cpu), TURN.get_ptr(0), SCRATCH.get_ptr_mut(cpu))
    else {
        return;
    };
    // SAFETY: all are map values. Only this CPU uses its scratch, and only while its sequence is odd.
    // The recorder keeps off the turn's ledger until the sequence has moved on.
    unsafe {
        if (&raw const (*lane).sequence).read_volatile() % 2 == 1 {
            return;
        }
        atomic_fetch_add(&raw mut (*lane).sequence, 1);
        let scratch = &raw mut (*slot).scratch;
        let turn = turn.read_volatile();
        (*scratch).sample.turn = turn;
        (*scratch).sample.cpu = cpu;
        work(&mut *scratch, &mut (*lane).ledgers[turn.buffer()]);
        finish_increment(&raw mut (*lane).sequence);
    }
}

#[inline(always)]
fn take<const WHOLE: bool>(context: &PerfEventContext, scratch: &mut Scratch, ledger: &mut Ledger) {
    // SAFETY: this is the context of a perf event program. The verifier allows only whole-word
    // loads from it, which volatile ones stay.
    let (source, leaf, period) = unsafe {
        let overflow = context.as_ptr().cast::<Overflow>();
        (
            Source(helpers::bpf_get_attach_cookie(context.as_ptr())),
            (&raw const (*overflow).interrupted[offset_of!(Registers, ip) / 8]).read_volatile(),
            (&raw const (*overflow).period).read_volatile(),
        )
    };
    let counters = &mut ledger.counters[source.event()];
    let task = Current::get();
    let pid = task.pid();
    let skip = if is_kernel_address(leaf) { Source::SKIPS_KERNEL } else { Source::SKIPS_USER };
    if source.has(skip) || !is_sampled(task, pid) {
        if task.is_idle() {
            counters.idle += 1;
        } else {
            counters.bystanders += 1;
        }
        return;
    }
    counters.taken += 1;
    let sample = &mut scratch.sample;
    (sample.key.event, sample.key.leaf, sample.period) = (source.event() as u8, leaf, period);
    describe(task, pid, sample);
    read_user_registers(context, source, task, sample);
    read_kernel_frames(context, source, scratch);
    if finish_key::<WHOLE>(scratch) {
        counters.spilled += 1;
    } else {
        if WHOLE && scratch.sample.jvm != 0 {
            scratch.wakes.earn(scratch.sample.time_ns);
        }
        count::add::<WHOLE>(scratch, ledger, false);
    }
}

/// Until its `exec`, a launched command is a copy of the recorder.
#[inline(always)]
pub fn is_sampled(task: Current, pid: u32) -> bool {
    let is_command = || TARGETS.get(COMMAND_WORD).is_some_and(|it| *it == u64::from(pid));
    targets::is_target(pid) && !(task.is_only_forked() && is_command())
}

/// Unwinds a sample that has its kernel frames, or else spills it. Returns whether it has spilled.
#[inline(always)]
pub fn finish_key<const WHOLE: bool>(scratch: &mut Scratch) -> bool {
    let end = unwind::<WHOLE>(scratch);
    let key = &mut scratch.sample.key;
    if End::calls_for_spill(end) {
        key.chain = scratch.sample.incarnation;
        key.generation = 0;
        key.detail = Detail::LEAF;
        spill::send_stack(Task::current(), scratch)
    } else {
        key.chain = mix(scratch.walker.chain_id, end.into());
        key.detail = Detail::CHAIN;
        scratch.chain.chain.end = end;
        let walk = &scratch.walker.walk;
        if scratch.sample.kernel_depth == 0 && walk.depth != 0 {
            key.set_leaf(scratch.chain.frames[0], scratch.sample.registers.ip);
        }
        if walk.met_generated_code != 0 {
            key.tick = (scratch.sample.time_ns >> TICK_BITS) as u16;
        }
        false
    }
}

#[inline(always)]
pub fn describe(task: Current, pid: u32, sample: &mut Sample) {
    sample.time_ns = now_ns();
    if kin::is_wanted() {
        kin::note_sample(pid, sample.time_ns);
    }
    sample.incarnation = task.incarnation();
    sample.jvm = 0;
    sample.key.tick = 0;
    sample.key.pid = pid;
    sample.key.tid = task.tid();
    sample.key.name = task.name();
}

/// Takes them from the context where that has them all, which saves two helpers.
#[inline(always)]
fn read_user_registers(
    context: &PerfEventContext,
    source: Source,
    task: Current,
    sample: &mut Sample,
) {
    let words: &mut [u64] =
        bytemuck::must_cast_slice_mut(core::slice::from_mut(&mut sample.registers));
    if words.len() != Registers::USER_WORDS
        || !source.has(Source::IS_TIMER)
        || is_kernel_address(sample.key.leaf)
    {
        return task.read_user_registers(&mut sample.registers);
    }
    for (index, word) in words.iter_mut().enumerate() {
        // SAFETY: as in `take`.
        *word = unsafe { context.as_ptr().cast::<u64>().add(index).read_volatile() };
    }
}

#[inline(always)]
fn read_kernel_frames(context: &PerfEventContext, source: Source, scratch: &mut Scratch) {
    scratch.sample.kernel_depth = 0;
    if !is_kernel_address(scratch.sample.key.leaf) {
        return;
    }
    if cfg!(bpf_target_arch = "x86_64") && source.has(Source::IS_TIMER) {
        // SAFETY: as in `take`.
        let word =
            |index: usize| unsafe { context.as_ptr().cast::<u64>().add(index).read_volatile() };
        let (sp, bp) = (word(offset_of!(Registers, sp) / 8), word(x86_64::Registers::INDEX_OF_RBP));
        if kernel::walk(Frame { address: scratch.sample.key.leaf, sp, bp }, scratch) {
            return;
        }
    }
    kernel::ask(context, scratch);
}

/// Completes the chain in `scratch`, and returns its [`End`].
#[inline(always)]
fn unwind<const WHOLE: bool>(scratch: &mut Scratch) -> u32 {
    let sample = &scratch.sample;
    let registers = &sample.registers;
    let without_user_frames = if sample.kernel_depth == 0 {
        None
    } else if sample.kernel_depth >= setting!(kernel_frames) {
        Some(End::TooDeep)
    } else if registers.never_ran_user_code()
        || registers.is_leaving_program()
        || Task::current().is_exiting()
    {
        Some(End::Root)
    } else {
        None
    };
    let (pid, incarnation, mut space) = (sample.key.pid, sample.incarnation, 0);
    scratch.sample.key.generation = 0;
    let mappings = if without_user_frames.is_some() {
        0
    } else if let Some((position, bank)) = spaces::find(pid, incarnation) {
        let Space { generation, jvm, common, .. } = Space::read(bank, position);
        space = position;
        if !WHOLE && jvm != 0 {
            scratch.walker.walk.cursor.address = scratch.sample.registers.ip;
            return End::UnreadableJvm as u32;
        }
        (scratch.sample.key.generation, scratch.sample.jvm) = (generation, jvm);
        scratch.rules.common = common;
        generation.into()
    } else if young::start_walk(scratch) {
        scratch.young.stamp
    } else {
        scratch.walker.walk.cursor.address = scratch.sample.registers.ip;
        return End::UnknownCode as u32;
    };
    walk::start(scratch, mappings);
    // Or the compiler would copy the walk into each case above, and the verifier check each copy.
    match opaque(without_user_frames.map_or(u64::MAX, |end| end as u64)) {
        u64::MAX => walk::user_frames::<WHOLE>(space, scratch),
        end => end as u32,
    }
}
