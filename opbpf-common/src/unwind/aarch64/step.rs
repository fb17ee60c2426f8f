//! Applies one rule: from a frame's registers to its caller's.

use super::{FP, LR, RED_ZONE_BYTES, Rule, SP, Slot};
use crate::unwind::cursor::{MAX_GUESSED_FRAME_BYTES, Origin, read, read_distant, within_call};
use crate::unwind::{Cursor, End, Thread};

/// Where x0 to x30, sp and pc are in a signal frame: after the `siginfo`, the 176 bytes of the
/// `ucontext` before its `sigcontext`, and the fault address. `Cursor::saved_at` points there.
const CONTEXT_REGISTERS: u64 = 128 + 176 + 8;
const CONTEXT_INDEX_OF_PC: u8 = 32;

/// A rule with its variant resolved, so that the code that reads the stack exists only once.
struct Frame {
    cfa: u64,
    /// The addresses of the slots, or one of the two constants below.
    fp_at: u64,
    lr_at: u64,
    origin: Origin,
}

const UNCHANGED: u64 = 0;
const LOST: u64 = 1;

impl Frame {
    #[inline(always)]
    const fn with_record(record: u64, cfa: u64, origin: Origin) -> Self {
        Self { cfa, fp_at: record, lr_at: record.wrapping_add(8), origin }
    }
}

/// Any register of a frame that is interrupted, or 0 if it cannot be read.
#[inline(never)]
pub fn interrupted_register(cursor: &Cursor, number: u8, thread: &mut impl Thread) -> u64 {
    if cursor.origin != Origin::SIGNAL {
        return thread.register(number);
    }
    thread.distant_word(in_context(cursor, number)).unwrap_or(0)
}

#[inline(always)]
fn in_context(cursor: &Cursor, index: u8) -> u64 {
    cursor.saved_at.wrapping_add(8 * u64::from(index))
}

/// Moves to the caller.
#[inline(always)]
pub fn step<T: Thread>(cursor: &mut Cursor, rule: Rule, thread: &mut T) -> Result<(), End> {
    let mut holder = LR;
    let unsaved =
        |cfa: u64| Frame { cfa, fp_at: UNCHANGED, lr_at: UNCHANGED, origin: Origin::TABLE };
    let frame = match rule {
        Rule::Offset { base, offset_bytes, fp, lr } => {
            let cfa = if base != SP || knows_stack_pointer(cursor) {
                register(cursor, base, thread)?.wrapping_add(offset_bytes.into())
            } else if fp.is_record_with(lr, offset_bytes) && may_point_at_record(cursor) {
                // GCC bases its rules on sp even where it keeps a frame pointer.
                cursor.fp.wrapping_add(fp.bytes_below_cfa(offset_bytes))
            } else {
                return Err(End::NoFramePointer);
            };
            let at = |slot: Slot| match slot {
                Slot::UNCHANGED => UNCHANGED,
                Slot::LOST => LOST,
                _ => cfa.wrapping_sub(slot.bytes_below_cfa(offset_bytes)),
            };
            Frame { cfa, fp_at: at(fp), lr_at: at(lr), origin: Origin::TABLE }
        }
        Rule::FramePointer if cursor.ends_frame_pointer_chain() => return Err(End::Root),
        Rule::FramePointer if !may_point_at_record(cursor) => return Err(End::NoFramePointer),
        Rule::FramePointer => {
            Frame::with_record(cursor.fp, cursor.fp.wrapping_add(16), Origin::FRAME_POINTER)
        }
        Rule::Clone if register(cursor, 0, thread)? == 0 => return Err(End::Root),
        Rule::Clone => unsaved(cursor.sp),
        Rule::ReturnInRegister { register, offset_bytes } => {
            holder = register;
            unsaved(cursor.sp.wrapping_add(offset_bytes.into()))
        }
        Rule::Signal => return leave_signal_frame(cursor, thread),
        Rule::Stop(end) => return Err(end),
        Rule::Interpreted | Rule::Handover { .. } if !T::READS_JVM => {
            return Err(End::UnreadableJvm);
        }
        Rule::Interpreted => {
            let record = cursor.fp & !7;
            Frame::with_record(record, read(thread, record.wrapping_sub(8))?, Origin::JAVA)
        }
        Rule::Handover { sp, has_record, .. } => {
            let cfa = interrupted_register(cursor, sp, thread);
            match has_record {
                true => Frame::with_record(cursor.fp & !7, cfa, Origin::JAVA),
                false => Frame { origin: Origin::JAVA, ..unsaved(cfa) },
            }
        }
        Rule::Generated | Rule::JavaCode { .. } => return Err(End::UnsupportedRule),
    };
    leave(cursor, frame, holder, thread)
}

/// After a step by a frame pointer, sp is only a lower bound.
#[inline(always)]
fn knows_stack_pointer(cursor: &Cursor) -> bool {
    cursor.origin != Origin::FRAME_POINTER
}

#[inline(always)]
fn may_point_at_record(cursor: &Cursor) -> bool {
    let lowest = cursor.sp.wrapping_sub(RED_ZONE_BYTES);
    cursor.fp & 7 == 0 && cursor.fp.wrapping_sub(lowest) <= MAX_GUESSED_FRAME_BYTES
}

#[inline(always)]
fn register(cursor: &Cursor, number: u8, thread: &mut impl Thread) -> Result<u64, End> {
    match number {
        SP => Ok(cursor.sp),
        FP => Ok(cursor.fp),
        _ if cursor.is_interrupted() => Ok(interrupted_register(cursor, number, thread)),
        _ => Err(End::UnsupportedRule),
    }
}

/// `holder` has the return address, unless that is saved.
#[inline(always)]
fn leave(
    cursor: &mut Cursor,
    frame: Frame,
    holder: u8,
    thread: &mut impl Thread,
) -> Result<(), End> {
    if frame.origin == Origin::JAVA {
        // The interpreter builds a frame over what its caller has reserved and does not use, so the
        // stack pointer may fall.
        if frame.cfa.abs_diff(cursor.sp) > MAX_GUESSED_FRAME_BYTES {
            return Err(End::JavaFrame);
        }
    } else if frame.cfa < cursor.sp
        || frame.cfa & 7 != 0
        || (frame.cfa == cursor.sp && frame.lr_at != UNCHANGED)
    {
        return Err(End::BadStackPointer);
    }
    let is_in_chain = frame.origin == Origin::TABLE && frame.fp_at == cursor.fp && cursor.fp != 0;
    let fp = match frame.fp_at {
        UNCHANGED => cursor.fp,
        LOST => 0,
        // Only a caller that is based on x29 needs it, and then fails by itself. In a chain, the
        // 0 would pass for its end.
        at if frame.origin == Origin::TABLE => thread.stack_word(at).unwrap_or(0),
        at => read(thread, at)?,
    };
    let return_address = match frame.lr_at {
        UNCHANGED if cursor.is_interrupted() => interrupted_register(cursor, holder, thread),
        UNCHANGED | LOST => return Err(End::UnsupportedRule),
        at => read(thread, at)?,
    } & thread.code_address_mask();
    // A program starts with both at 0, and musl's entry point jumps to what it should call.
    if return_address == 0 && fp == 0 && is_in_chain {
        return Err(End::Root);
    }
    (cursor.address, cursor.origin) = (within_call(return_address), frame.origin);
    (cursor.sp, cursor.fp) = (frame.cfa, fp);
    Ok(())
}

/// The handler may have run on another stack, so here the stack pointer need not rise.
#[inline(always)]
fn leave_signal_frame(cursor: &mut Cursor, thread: &mut impl Thread) -> Result<(), End> {
    if !knows_stack_pointer(cursor) {
        return Err(End::NoFramePointer);
    }
    cursor.saved_at = cursor.sp.wrapping_add(CONTEXT_REGISTERS);
    cursor.fp = read_distant(thread, in_context(cursor, FP))?;
    cursor.sp = read_distant(thread, in_context(cursor, SP))?;
    cursor.address = read_distant(thread, in_context(cursor, CONTEXT_INDEX_OF_PC))?;
    cursor.origin = Origin::SIGNAL;
    Ok(())
}
