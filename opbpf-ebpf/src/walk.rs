//! Runs the unwinder on the live stack. Four things make it fast: a cache from address to rule,
//! reading the stack a window at a time, notes on Java frames, and short loops for plain and noted frames.

use opbpf_common::arena::{Banks, Words};
use opbpf_common::hash::mix;
use opbpf_common::unwind::hotspot::{self, HEADER_BYTES, Jvm};
use opbpf_common::unwind::{End, MAX_DEPTH, Miss, PackedRule, Rule, Thread, Walk, native};

use crate::maps::{Scratch, setting};
use crate::primitives::{CONTINUE, STOP, anew, copy_user, load_unaligned, opaque, repeat};
use crate::spaces::Arena;
use crate::window::Window;
use crate::{areas, rules, young};

/// Older kernels verify each on its own, so more would make loading slower.
const SHORT_STEPS: usize = 24;
const HEADER_MASK: u64 = HEADER_BYTES.next_power_of_two() as u64 - 1;

#[repr(C)]
pub struct Walker {
    pub window: Window,
    pub walk: Walk,
    /// The hash of the frames so far, without the leaf.
    pub chain_id: u64,
    /// Derived from the generation and the epoch.
    pub epoch_salt: u64,
    /// Its position, or 0 for a young process.
    pub space: u32,
    end: u32,
    jvm: Jvm,
    /// That of the space whose JVM this is.
    jvm_generation: u64,
    header: [u8; HEADER_BYTES],
    /// Lets the verifier see that any masked offset in the header can be read.
    _past_header: [u8; HEADER_MASK as usize + 9 - HEADER_BYTES],
}

/// Starts a chain with the sample's kernel frames. `mappings` is the generation, or a young process's stamp.
#[inline(always)]
pub fn start(scratch: &mut Scratch, mappings: u64) {
    let sample = &scratch.sample;
    let salt = mix(mix(setting!(seed), mappings), 0);
    scratch.rules.salt = salt;
    scratch.walker.epoch_salt = mix(salt, sample.turn.epoch().into());
    scratch.walker.chain_id = scratch.walker.epoch_salt;
    scratch.walker.walk = Walk::new(&sample.registers, sample.kernel_depth);
    repeat(sample.kernel_depth.saturating_sub(1), hash_kernel_caller, scratch);
}

extern "C" fn hash_kernel_caller(caller: u32, scratch: &mut &mut Scratch) -> u64 {
    let address = scratch.chain.frames[(opaque(caller.into()) as usize + 1) % MAX_DEPTH];
    scratch.walker.chain_id = mix(scratch.walker.chain_id, address);
    CONTINUE
}

/// Adds the user frames to the chain, and returns its [`End`].
#[inline(always)]
pub fn user_frames<const WHOLE: bool>(space: u32, scratch: &mut Scratch) -> u32 {
    scratch.walker.space = space;
    if WHOLE && scratch.sample.jvm != 0 {
        let generation = scratch.sample.key.generation.into();
        if core::mem::replace(&mut scratch.walker.jvm_generation, generation) != generation {
            repeat(Jvm::WORDS as u32, copy_jvm_word, scratch);
        }
        let (walker, time_ns) = (&scratch.walker, scratch.sample.time_ns);
        scratch.notes.start_walk(scratch.rules.salt, time_ns, walker.jvm.collections);
    }
    scratch.rules.preload();
    scratch.walker.window.start_walk(scratch.sample.key.tid);
    scratch.walker.end = End::TooDeep as u32;
    repeat(MAX_DEPTH as u32, next_frame::<WHOLE>, scratch);
    scratch.walker.window.end_walk(scratch.walker.walk.cursor.stack_pointer());
    scratch.walker.end
}

extern "C" fn copy_jvm_word(index: u32, scratch: &mut &mut Scratch) -> u64 {
    let position = scratch.sample.jvm.wrapping_add(index);
    let word = Arena.bank(position).map_or(0, |bank| bank.word(position));
    let words: &mut [u64; Jvm::WORDS] = bytemuck::must_cast_mut(&mut scratch.walker.jvm);
    if let Some(to) = words.get_mut(opaque(index.into()) as usize) {
        *to = word;
    }
    CONTINUE
}

extern "C" fn next_frame<const WHOLE: bool>(_: u32, scratch: &mut &mut Scratch) -> u64 {
    if areas::can_be_read()
        && scratch.walker.space == 0
        && !scratch.rules.common.contains(scratch.walker.walk.cursor.address)
    {
        young::follow(scratch);
    }
    let scratch: *mut Scratch = *scratch;
    // SAFETY: `Live` touches every part of the scratch but the walk.
    let result = unsafe { (*scratch).walker.walk.advance(&mut Live::<WHOLE>(scratch)) };
    match result {
        Ok(()) => {
            // SAFETY: both borrows have ended.
            let scratch = unsafe { &mut *scratch };
            if WHOLE && scratch.walker.walk.cursor.follows_java() {
                noted_frames(scratch);
                return CONTINUE;
            }
            short_steps::<false>(scratch);
            if takes_root(scratch) { STOP } else { CONTINUE }
        }
        Err(end) => {
            // SAFETY: both borrows have ended.
            unsafe { (*scratch).walker.end = end as u32 };
            STOP
        }
    }
}

#[inline(always)]
fn plain_step(Scratch { walker, rules, .. }: &mut Scratch) -> Option<u64> {
    let (window, cursor) = (&walker.window, &mut walker.walk.cursor);
    let (address, mask) = (cursor.address, || setting!(code_address_mask));
    native::plain_step(cursor, rules.get(address)?, mask, |at| window.word(at))?;
    Some(address)
}

/// Ends the walk if it stands at the outermost frame. That saves most walks a turn of the loop.
#[inline(always)]
fn takes_root(scratch: &mut Scratch) -> bool {
    let Walk { cursor, depth, .. } = scratch.walker.walk;
    let is_root = scratch.rules.get(cursor.address) == Some(Rule::Stop(End::Root).pack());
    if !is_root || depth >= MAX_DEPTH as u64 {
        return false;
    }
    Live::<false>(scratch).frame(depth as u32, cursor.address);
    (scratch.walker.walk.depth, scratch.walker.end) = (depth + 1, End::Root as u32);
    true
}

#[inline(never)]
fn noted_frames(scratch: &mut Scratch) {
    short_steps::<true>(scratch);
}

#[inline(always)]
fn noted_step(Scratch { walker, notes, .. }: &mut Scratch) -> Option<u64> {
    let (window, cursor) = (&walker.window, &mut walker.walk.cursor);
    let (note, mask) = (notes.recall_code(cursor.address)?, || setting!(code_address_mask));
    hotspot::noted_step(cursor, note, mask, |at| window.word(at))
}

/// Goes on for as long as a step finds all that it needs in the caches and the window, and gives a
/// frame. That takes a fraction of the instructions of [`Walk::advance`].
#[inline(always)]
fn short_steps<const NOTED: bool>(scratch: &mut Scratch) {
    if !(1..=(MAX_DEPTH - SHORT_STEPS) as u64).contains(&scratch.walker.walk.depth) {
        return;
    }
    for _ in 0..SHORT_STEPS {
        let scratch = anew(scratch);
        let step = if NOTED { noted_step(scratch) } else { plain_step(scratch) };
        let Some(frame) = step else { break };
        let Scratch { walker, chain, .. } = anew(scratch);
        chain.frames[opaque(walker.walk.depth) as usize % MAX_DEPTH] = frame;
        walker.chain_id = mix(walker.chain_id, frame);
        walker.walk.depth += 1;
    }
}

/// The interrupted thread.
struct Live<const WHOLE: bool>(*mut Scratch);

impl<const WHOLE: bool> Thread for Live<WHOLE> {
    const READS_JVM: bool = WHOLE;
    const LEAVES_NARROW_FRAMES: bool = WHOLE;

    #[inline(always)]
    fn rule(&mut self, address: u64) -> Result<PackedRule, Miss> {
        // SAFETY: see `next_frame`.
        let scratch = unsafe { &mut *self.0 };
        // All code of a heap has one rule, so its many addresses would only crowd the cache.
        match (WHOLE && scratch.sample.jvm != 0).then(|| scratch.walker.jvm.heap_of(address)) {
            Some(Some(heap)) => Ok(Rule::JavaCode { heap }.pack()),
            _ => rules::find(scratch, address),
        }
    }

    #[inline(always)]
    fn stack_word(&mut self, address: u64) -> Option<u64> {
        // SAFETY: see `next_frame`.
        let window = unsafe { &mut (*self.0).walker.window };
        window.word(address).or_else(|| window.move_to(address))
    }

    #[inline(always)]
    fn distant_word(&mut self, address: u64) -> Option<u64> {
        self.live_word(address)
    }

    #[inline(always)]
    fn live_word(&self, address: u64) -> Option<u64> {
        let mut word = 0;
        copy_user(&mut word, address).then_some(word)
    }

    #[inline(always)]
    fn jvm(&self) -> &Jvm {
        // SAFETY: see `next_frame`.
        unsafe { &(*self.0).walker.jvm }
    }

    #[inline(always)]
    fn load_header(&mut self, address: u64) -> bool {
        // SAFETY: see `next_frame`.
        copy_user(unsafe { &mut (*self.0).walker.header }, address)
    }

    #[inline(always)]
    fn header_word(&self, offset: u16) -> u64 {
        let offset = (opaque(offset.into()) & HEADER_MASK) as usize;
        // SAFETY: the padding after the header holds the furthest word.
        unsafe { load_unaligned((&raw const (*self.0).walker.header).cast::<u8>().add(offset)) }
    }

    #[inline(always)]
    fn recall(&mut self, address: u64) -> Option<[u64; 2]> {
        // SAFETY: see `next_frame`.
        unsafe { (*self.0).notes.recall(address) }
    }

    #[inline(always)]
    fn note(&mut self, address: u64, facts: [u64; 2]) {
        // SAFETY: see `next_frame`.
        unsafe { (*self.0).notes.note(address, facts) }
    }

    #[inline(always)]
    fn register(&self, number: u8) -> u64 {
        // SAFETY: see `next_frame`.
        unsafe { (*self.0).sample.registers.get(number) }
    }

    #[inline(always)]
    fn code_address_mask(&self) -> u64 {
        setting!(code_address_mask)
    }

    #[inline(always)]
    fn frame(&mut self, depth: u32, address: u64) {
        // SAFETY: see `next_frame`.
        let (frames, id) = unsafe { (&mut (*self.0).chain.frames, &mut (*self.0).walker.chain_id) };
        frames[opaque(depth.into()) as usize % MAX_DEPTH] = address;
        if depth != 0 {
            *id = mix(*id, address);
        }
    }
}
