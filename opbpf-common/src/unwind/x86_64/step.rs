//! Applies one rule: from a frame's registers to its caller's.

use super::{RAX, RBP, RBX, RSP, ReturnAt, Rule, Slot, go, narrow};
use crate::unwind::cursor::{MAX_GUESSED_FRAME_BYTES, Origin, read, read_distant, within_call};
use crate::unwind::{Cursor, End, Thread};

/// Offsets in the `ucontext` of a signal frame, whose `sigcontext` starts at byte 40.
const CONTEXT_REGISTERS: u64 = 40;
/// Digit N from the right is the index there of DWARF register N.
const CONTEXT_INDEXES: u64 = 0x7654_3210_fa89_becd;
const CONTEXT_RBP: u64 = 120;
const CONTEXT_RBX: u64 = 128;
const CONTEXT_RSP: u64 = 160;
const CONTEXT_RIP: u64 = 168;

/// `Cursor::saved_at` is where rbx is saved, or one of these. Many frames save rbx and very few are
/// based on it.
const RBX_AS_SAMPLED: u64 = 0;
pub(super) const RBX_LOST: u64 = 1;

/// Bit N is set if a function need not preserve DWARF register N.
const SCRATCH_REGISTERS: u16 = 0b1111_0011_0111;

/// A rule with its variant resolved, so that the code that reads the stack exists only once.
struct Frame {
    cfa: u64,
    rbp: Slot,
    rbx: Slot,
    origin: Origin,
}

impl Frame {
    #[inline(always)]
    const fn new(cfa: u64, rbp: Slot, rbx: Slot) -> Self {
        Self { cfa, rbp, rbx, origin: Origin::TABLE }
    }

    #[inline(always)]
    const fn saving_nothing(cfa: u64) -> Self {
        Self::new(cfa, Slot::UNCHANGED, Slot::UNCHANGED)
    }
}

/// Any register of a frame that is interrupted, or 0 if it cannot be read.
#[inline(never)]
pub fn interrupted_register(cursor: &Cursor, number: u8, thread: &mut impl Thread) -> u64 {
    if cursor.origin != Origin::SIGNAL {
        return thread.register(number);
    }
    let index = CONTEXT_INDEXES >> ((number & 15) * 4) & 15;
    let context = cursor.saved_at.wrapping_sub(CONTEXT_RBX);
    thread.distant_word(context.wrapping_add(CONTEXT_REGISTERS + 8 * index)).unwrap_or(0)
}

/// Moves to the caller.
#[inline(always)]
pub fn step<T: Thread>(cursor: &mut Cursor, rule: Rule, thread: &mut T) -> Result<(), End> {
    let frame = match rule {
        Rule::Offset { base, offset_bytes, rbp, rbx } => {
            let base = register(cursor, base, thread)?;
            Frame::new(base.wrapping_add_signed(offset_bytes.into()), rbp, rbx)
        }
        Rule::Indirect { base, offset_bytes, index, add_words, rbp, rbx } => {
            let mut at = register(cursor, base, thread)?.wrapping_add_signed(offset_bytes.into());
            if index != 0 {
                at = at.wrapping_add(register(cursor, index, thread)?.wrapping_mul(8));
            }
            let cfa = read_distant(thread, at)?.wrapping_add(u64::from(add_words) * 8);
            Frame::new(cfa, rbp, rbx)
        }
        Rule::FramePointer => guess_frame(cursor)?,
        Rule::Plt { pushed_from } => {
            let pushed = cursor.address & 15 >= u64::from(pushed_from);
            Frame::saving_nothing(cursor.sp.wrapping_add(if pushed { 16 } else { 8 }))
        }
        Rule::Clone if register(cursor, RAX, thread)? == 0 => return Err(End::Root),
        Rule::Clone => Frame::saving_nothing(cursor.sp.wrapping_add(8)),
        Rule::ReturnInRegister { register: holder, offset_bytes } => {
            cursor.address = within_call(register(cursor, holder, thread)?);
            cursor.sp = cursor.sp.wrapping_add_signed(offset_bytes.into());
            cursor.origin = Origin::TABLE;
            return Ok(());
        }
        Rule::Signal => return leave_signal_frame(cursor, thread),
        Rule::Narrow { .. } | Rule::NarrowFramePointer | Rule::NarrowSignal { .. } => {
            return match T::LEAVES_NARROW_FRAMES {
                true => narrow::step(cursor, rule.pack(), thread),
                false => Err(End::TableMissing),
            };
        }
        Rule::Go(_) => return go::step(cursor, rule.pack(), thread),
        Rule::Stop(end) => return Err(end),
        Rule::Interpreted { .. } | Rule::Handover { .. } if !T::READS_JVM => {
            return Err(End::UnreadableJvm);
        }
        Rule::Interpreted { .. } => {
            let at = cursor.fp & !7;
            let sp = read(thread, at.wrapping_sub(8))?;
            cursor.fp = read(thread, at)?;
            return hand_over(cursor, sp, read(thread, at.wrapping_add(8))?);
        }
        Rule::Handover { sp, return_at, .. } => {
            let return_address = match return_at {
                ReturnAt::Register(number) => interrupted_register(cursor, number, thread),
                ReturnAt::Top => read_distant(thread, cursor.sp)?,
                ReturnAt::AboveRbp => {
                    cursor.fp = read_distant(thread, cursor.sp)?;
                    read_distant(thread, cursor.sp.wrapping_add(8))?
                }
            };
            return hand_over(cursor, interrupted_register(cursor, sp, thread), return_address);
        }
        Rule::Generated | Rule::JavaCode { .. } => return Err(End::UnsupportedRule),
    };
    leave(cursor, frame, thread)
}

#[inline(always)]
fn register(cursor: &Cursor, number: u8, thread: &mut impl Thread) -> Result<u64, End> {
    match number {
        RSP => Ok(cursor.sp),
        RBP => Ok(cursor.fp),
        RBX if cursor.saved_at > RBX_LOST => read_distant(thread, cursor.saved_at),
        RBX if cursor.saved_at == RBX_AS_SAMPLED => Ok(thread.register(RBX)),
        _ if cursor.is_interrupted() => Ok(interrupted_register(cursor, number, thread)),
        // Assembly keeps its frame in such a register only across calls of its own helpers, which
        // leave that alone, and save nothing.
        _ if SCRATCH_REGISTERS >> (number & 15) & 1 == 1 && cursor.saved_at == RBX_AS_SAMPLED => {
            Ok(thread.register(number))
        }
        _ => Err(End::UnsupportedRule),
    }
}

#[inline(always)]
fn guess_frame(cursor: &Cursor) -> Result<Frame, End> {
    if cursor.ends_frame_pointer_chain() {
        return Err(End::Root);
    }
    if !cursor.has_frame_pointer_within(MAX_GUESSED_FRAME_BYTES) {
        return Err(End::NoFramePointer);
    }
    let cfa = cursor.fp.wrapping_add(16);
    Ok(Frame { cfa, rbp: Slot::AT_RBP, rbx: Slot::LOST, origin: Origin::FRAME_POINTER })
}

#[inline(always)]
fn leave(cursor: &mut Cursor, frame: Frame, thread: &mut impl Thread) -> Result<(), End> {
    if frame.cfa <= cursor.sp || frame.cfa & 7 != 0 {
        return Err(End::BadStackPointer);
    }
    match frame.rbx {
        Slot::UNCHANGED => {}
        Slot::LOST | Slot::AT_RBP => cursor.saved_at = RBX_LOST,
        slot => cursor.saved_at = frame.cfa.wrapping_sub(slot.bytes_below_cfa()),
    }
    match frame.rbp {
        Slot::UNCHANGED => {}
        Slot::LOST => cursor.fp = 0,
        slot => {
            let below_cfa = frame.cfa.wrapping_sub(slot.bytes_below_cfa());
            let at = if slot == Slot::AT_RBP { cursor.fp & !7 } else { below_cfa };
            // Only a caller that is based on rbp needs it, and then fails by itself.
            cursor.fp = thread.stack_word(at).unwrap_or(0);
        }
    }
    cursor.address = within_call(read(thread, frame.cfa - 8)?);
    cursor.sp = frame.cfa;
    cursor.origin = frame.origin;
    Ok(())
}

/// The interpreter extends its caller's frame, so that frame's end is not next to its own.
#[inline(always)]
fn hand_over(cursor: &mut Cursor, sp: u64, return_address: u64) -> Result<(), End> {
    if sp.wrapping_sub(cursor.sp) > MAX_GUESSED_FRAME_BYTES {
        return Err(End::JavaFrame);
    }
    (cursor.sp, cursor.address, cursor.saved_at) = (sp, within_call(return_address), RBX_LOST);
    Ok(())
}

/// The handler may have run on another stack, so here the stack pointer need not rise.
#[inline(always)]
fn leave_signal_frame(cursor: &mut Cursor, thread: &mut impl Thread) -> Result<(), End> {
    let context = cursor.sp;
    cursor.fp = read_distant(thread, context.wrapping_add(CONTEXT_RBP))?;
    cursor.saved_at = context.wrapping_add(CONTEXT_RBX);
    cursor.sp = read_distant(thread, context.wrapping_add(CONTEXT_RSP))?;
    cursor.address = read_distant(thread, context.wrapping_add(CONTEXT_RIP))?;
    cursor.origin = Origin::SIGNAL;
    Ok(())
}
