//! Frames in the code cache: compiled methods, native wrappers and stubs.

use super::{CodeHeap, JavaFrame, MAX_HEAPS};
use crate::unwind::native::hotspot as machine;
use crate::unwind::{Cursor, End, PackedRule, Rule, Thread, Walk, native};

/// A step is at most 254 segments, and merging free blocks leaves shorter ones.
const MAX_STEPS: u32 = 32;
const NEVER_USED: u8 = 0xff;

/// The address of the block of `heap` that holds `address`.
#[inline(always)]
pub fn find_block(
    heap: &CodeHeap,
    address: u64,
    mut word: impl FnMut(u64) -> Option<u64>,
) -> Option<u64> {
    let bits = heap.segment_bits & 63;
    let mut segment = address.wrapping_sub(heap.start) >> bits;
    for _ in 0..MAX_STEPS {
        // An aligned word never reaches into a page of the map that is not in use yet.
        let at = heap.segment_map.wrapping_add(segment);
        match (word(at & !7)? >> (at % 8 * 8)) as u8 {
            0 => return Some(heap.start.wrapping_add(segment << bits)),
            NEVER_USED => return None,
            step => segment = segment.wrapping_sub(step.into()),
        }
    }
    None
}

/// Reports the frame, and returns the rule that leaves it. The note on a caller is its word in a chain
/// and its frame's bytes, which are 0 only for a stub.
#[inline(always)]
pub fn inspect_code(
    walk: &mut Walk,
    heap: u8,
    thread: &mut impl Thread,
) -> Result<PackedRule, End> {
    let address = walk.cursor.address;
    if !walk.cursor.is_interrupted()
        && let Some([word, frame_bytes]) = thread.recall(address)
    {
        walk.report(thread, word);
        return Ok(match frame_bytes {
            0 => machine::in_calling_stub(thread, &walk.cursor, 0),
            _ => machine::in_calling_method(thread, &walk.cursor, frame_bytes as i32),
        });
    }
    let block = load_block(thread, heap, address);
    let jvm = thread.jvm();
    if block == 0 {
        return Err(End::UnreadableJvm);
    }
    if thread.header_word(jvm.block_used) as u8 != 1 {
        return Err(End::JavaFrame);
    }
    let blob = block.wrapping_add(jvm.block_blob.into());
    Ok(if thread.header_word(jvm.block_header_size) as u16 == jvm.nmethod_bytes {
        inspect_method(walk, thread, blob)
    } else {
        inspect_stub(walk, thread, blob)
    })
}

/// Leaves a compiled method as [`Walk::advance`] does where the cursor [follows Java](Cursor::follows_java),
/// and returns its word. If that takes more than its note and the words that are `at_hand`, it changes nothing.
#[inline(always)]
pub fn noted_step(
    cursor: &mut Cursor,
    [word, frame_bytes]: [u64; 2],
    code_address_mask: impl Fn() -> u64,
    at_hand: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    let rule = Rule::whole_frame(frame_bytes as i32).pack();
    native::plain_step(cursor, rule, code_address_mask, at_hand)?;
    cursor.note_inspection(true);
    Some(word)
}

/// Returns the block's address, or 0.
#[inline(never)]
fn load_block(thread: &mut impl Thread, heap: u8, address: u64) -> u64 {
    let heap = &thread.jvm().heaps[usize::from(heap) % MAX_HEAPS];
    let block = find_block(heap, address, |address| thread.live_word(address));
    block.filter(|block| thread.load_header(*block)).unwrap_or(0)
}

#[inline(always)]
fn frame_bytes(thread: &impl Thread) -> i32 {
    (thread.header_word(thread.jvm().block_frame_words) as i32).wrapping_mul(8)
}

#[inline(always)]
fn code_start(thread: &impl Thread, blob: u64) -> u64 {
    let value = thread.header_word(thread.jvm().block_code);
    if thread.jvm().code_is_address != 0 { value } else { blob.wrapping_add(value & 0xffff_ffff) }
}

/// The bytes from `address` to where the frame is complete, or `None` if the blob does not say.
#[inline(always)]
fn until_complete(thread: &impl Thread, blob: u64, address: u64) -> Option<i64> {
    let offset = thread.header_word(thread.jvm().block_frame_complete) as i16;
    let complete = code_start(thread, blob).wrapping_add_signed(offset.into());
    (offset >= 0).then_some(complete.wrapping_sub(address) as i64)
}

#[inline(always)]
fn frame_word(thread: &impl Thread, compile_id: u32, address: u64) -> u64 {
    let offset = address.wrapping_sub(thread.jvm().code_cache) as u32;
    JavaFrame::Code { compile_id, offset }.encode()
}

#[inline(always)]
fn report(walk: &mut Walk, thread: &mut impl Thread, compile_id: u32, address: u64) {
    let word = frame_word(thread, compile_id, address);
    walk.report(thread, word);
}

#[inline(never)]
fn inspect_method(walk: &mut Walk, thread: &mut impl Thread, blob: u64) -> PackedRule {
    let jvm = thread.jvm();
    let mut address = walk.cursor.address;
    let frame_bytes = frame_bytes(thread);
    let stubs = blob.wrapping_add(thread.header_word(jvm.block_stubs) & 0xffff_ffff);
    let compile_id = thread.header_word(jvm.block_compile_id) as u32;
    let rule = if !walk.cursor.is_interrupted() {
        // Deoptimization points a frame's return address at a stub, and saves the real one.
        if address.wrapping_add(1) >= stubs {
            let saved_at = thread.header_word(jvm.block_original_pc) as i32;
            let saved_at = walk.cursor.sp.wrapping_add_signed(saved_at.into());
            let original = thread.distant_word(saved_at).filter(|it| (blob..stubs).contains(it));
            address = original.map_or(address, |return_address| return_address - 1);
        } else if frame_bytes > 0 {
            thread.note(address, [frame_word(thread, compile_id, address), frame_bytes as u64]);
        }
        machine::in_calling_method(thread, &walk.cursor, frame_bytes)
    } else {
        let entry = thread.header_word(jvm.block_verified_entry);
        let entry = match jvm.verified_entry_is_address {
            0 => code_start(thread, blob).wrapping_add(entry & 0xffff),
            _ => entry,
        };
        // Before the entry is the check of the receiver's class. A stub runs after a call from the
        // method, on the way to the interpreter. Method handle intrinsics have no frame at all.
        if address <= entry || address >= stubs || frame_bytes <= 0 {
            Rule::NO_FRAME.pack()
        } else {
            let remaining = until_complete(thread, blob, address).unwrap_or(0);
            machine::in_method(thread, &walk.cursor, frame_bytes, remaining)
        }
    };
    report(walk, thread, compile_id, address);
    rule
}

/// Stubs go by the first eight bytes of their names.
const fn name(text: &[u8; 8]) -> u64 {
    u64::from_le_bytes(*text)
}
const DISPATCH_TABLES: u64 = name(b"vtable c");
const INLINE_CACHES: u64 = name(b"InlineCa");
const METHOD_HANDLES: u64 = name(b"MethodHa");
const ADAPTERS: u64 = name(b"I2C/C2I ");
const ROUTINES: u64 = name(b"StubRout");
/// From byte 10 of "StubRoutines (continuation stubs)".
const CONTINUATIONS: u64 = name(b"es (cont");

#[inline(never)]
fn inspect_stub(walk: &mut Walk, thread: &mut impl Thread, blob: u64) -> PackedRule {
    let (address, frame_bytes) = (walk.cursor.address, frame_bytes(thread));
    let name_at = thread.header_word(thread.jvm().block_name);
    let Some(name) = thread.live_word(name_at) else {
        return Rule::Stop(End::UnreadableJvm).pack();
    };
    // The frames of a virtual thread that are still in the Java heap are behind a return barrier,
    // and these stubs move them.
    if name == ROUTINES && thread.live_word(name_at.wrapping_add(10)) == Some(CONTINUATIONS) {
        if walk.cursor.is_interrupted() {
            report(walk, thread, 0, address);
        }
        return Rule::Stop(End::VirtualThread).pack();
    }
    report(walk, thread, 0, address);
    match name {
        DISPATCH_TABLES | INLINE_CACHES | METHOD_HANDLES => Rule::NO_FRAME.pack(),
        _ if !walk.cursor.is_interrupted() => {
            // These are never freed, and one of them is below all Java frames of a thread.
            if name == ROUTINES && frame_bytes == 0 {
                thread.note(address, [frame_word(thread, 0, address), 0]);
            }
            machine::in_calling_stub(thread, &walk.cursor, frame_bytes)
        }
        ADAPTERS => machine::in_adapter(thread, &walk.cursor),
        _ => {
            let is_complete = until_complete(thread, blob, address).is_some_and(|left| left <= 0);
            machine::in_stub(thread, &walk.cursor, if is_complete { frame_bytes } else { 0 }, blob)
        }
    }
}
