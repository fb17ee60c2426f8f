//! Frames of the interpreter.

use super::{JavaFrame, Jvm};
use crate::hash::mix;
use crate::unwind::native::hotspot::{BYTECODE_REGISTER, METHOD_REGISTER};
use crate::unwind::native::interrupted_register;
use crate::unwind::{End, Thread, Walk};

/// Below its frame pointer.
const FRAME_METHOD: u64 = 24;
/// No frame of the interpreter has more on its expression stack.
const MAX_FRAME_BYTES: u64 = 1 << 20;

/// What a `Method` is at one moment. When its class is unloaded, another of the same shape often
/// gets the very same addresses, so only the symbols that name it tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MethodIdentity {
    pub digest: u64,
    pub const_method: u64,
    pub constants: u64,
    pub class: u64,
    /// A `Symbol`.
    pub class_name: u64,
    pub code_bytes: u16,
}

impl MethodIdentity {
    /// `None` if no `Method` is at `address`, for all that its pointers can tell.
    #[inline(always)]
    pub fn read(jvm: &Jvm, address: u64, mut word: impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        let mut member = |of: u64, offset: u16| word(of.wrapping_add(offset.into()));
        let const_method = member(address, jvm.method_const_method)?;
        let constants = member(const_method, jvm.const_method_constants)?;
        let size_and_indexes = member(const_method, jvm.const_method_code_size)?;
        let class = member(constants, jvm.constants_holder)?;
        let class_name = member(class, jvm.class_name)?;
        let entry = |index: u64| constants.wrapping_add((index & 0xffff) * 8);
        let name = member(entry(size_and_indexes >> 16), jvm.constants_bytes)?;
        let signature = member(entry(size_and_indexes >> 32), jvm.constants_bytes)?;
        // A symbol that is freed may leave its address to another.
        let class_hash = member(class_name, jvm.symbol_hash)? << 48;
        let name_hash = member(name, jvm.symbol_hash)? << 48;
        let parts = [
            address,
            class_name ^ class_hash,
            name ^ name_hash,
            signature ^ size_and_indexes << 48,
        ];
        let digest = parts.into_iter().fold(0, mix) >> (64 - JavaFrame::DIGEST_BITS);
        Some(Self {
            digest,
            const_method,
            constants,
            class,
            class_name,
            code_bytes: size_and_indexes as u16,
        })
    }
}

/// Reports an interpreted frame that is complete.
#[inline(always)]
pub fn inspect_interpreted(walk: &mut Walk, thread: &mut impl Thread) -> Result<(), End> {
    let frame = walk.cursor.fp;
    if frame & 7 != 0 || frame.wrapping_sub(walk.cursor.sp) > MAX_FRAME_BYTES {
        return Err(End::JavaFrame);
    }
    let saved_at = frame.wrapping_sub(thread.jvm().frame_bytecode_pointer.into()) & !7;
    let saved = thread.stack_word(saved_at).unwrap_or(0);
    let method = thread.stack_word(frame.wrapping_sub(FRAME_METHOD)).ok_or(End::UnreadableStack)?;
    // The running method has its bytecode pointer in a register, and saves it only when it calls.
    let live = if walk.cursor.is_interrupted() {
        interrupted_register(&walk.cursor, BYTECODE_REGISTER, thread)
    } else {
        0
    };
    if report(walk, thread, method, live, saved) { Ok(()) } else { Err(End::UnreadableJvm) }
}

/// Reports the method whose frame is being built. Its caller has passed it in a register.
#[inline(always)]
pub fn inspect_entry(walk: &mut Walk, thread: &mut impl Thread) -> Result<(), End> {
    if !walk.cursor.is_interrupted() {
        return Err(End::JavaFrame);
    }
    let method = interrupted_register(&walk.cursor, METHOD_REGISTER, thread);
    if !report(walk, thread, method, 0, 0) {
        let offset = walk.cursor.address.wrapping_sub(thread.jvm().code_cache) as u32;
        walk.report(thread, JavaFrame::Code { compile_id: 0, offset }.encode());
    }
    Ok(())
}

/// Either of the two pointers may be the method's bytecode pointer.
#[inline(never)]
fn report(walk: &mut Walk, thread: &mut impl Thread, method: u64, live: u64, saved: u64) -> bool {
    // Inverted, a register that holds no `Method` cannot meet the note on a return address.
    let [facts, code] = match thread.recall(!method) {
        Some(known) => known,
        None => {
            let jvm = thread.jvm();
            let Some(identity) = MethodIdentity::read(jvm, method, |at| thread.live_word(at))
            else {
                return false;
            };
            let code = identity.const_method.wrapping_add(jvm.const_method_bytes.into());
            let read = [identity.digest << 16 | u64::from(identity.code_bytes), code];
            // Before the frame is built, `method` is only what a register holds.
            if saved != 0 {
                thread.note(!method, read);
            }
            read
        }
    };
    let (digest, code_bytes) = (facts >> 16, facts & 0xffff);
    let index = live.wrapping_sub(code);
    let index = if index < code_bytes { index } else { saved.wrapping_sub(code) };
    let bytecode_index = if index < code_bytes { index as u16 } else { JavaFrame::NO_BYTECODE };
    walk.report(thread, JavaFrame::Interpreted { method: digest, bytecode_index }.encode());
    walk.report(thread, JavaFrame::Method { address: method }.encode());
    true
}
