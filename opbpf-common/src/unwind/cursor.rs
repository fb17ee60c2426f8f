//! Where a walk stands. Each architecture's `step` moves it to the caller.

use bytemuck::{Pod, Zeroable};

use super::{End, Thread};

/// A frame pointer further than this above the stack pointer is taken for other data.
pub(super) const MAX_GUESSED_FRAME_BYTES: u64 = 1 << 20;

/// In generated code, a frame pointer further off than this is more likely an outer frame's.
pub(super) const MAX_NEAR_FRAME_BYTES: u64 = 4096;

/// How the walk came to a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Origin(u64);

impl Origin {
    /// It is the sampled frame, so all its registers are known.
    pub const SAMPLE: Self = Self(0);
    pub const TABLE: Self = Self(1);
    pub const FRAME_POINTER: Self = Self(2);
    /// From the instructions of generated code.
    pub const INSTRUCTIONS: Self = Self(3);
    pub const JAVA: Self = Self(4);
    /// A signal interrupted it, so all its registers are in the signal's frame.
    pub const SIGNAL: Self = Self(5);
}

/// As much of a frame's state as it takes to find its caller.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    /// An address in the instruction that the frame is executing.
    pub address: u64,
    pub(super) sp: u64,
    /// 0 if lost.
    pub(super) fp: u64,
    /// Where on the stack other registers are, which are read only on demand. Each architecture's
    /// step says which.
    pub(super) saved_at: u64,
    pub(super) origin: Origin,
}

/// A return address lies after its call, which may be the last instruction of its function.
#[inline(always)]
pub(super) const fn within_call(return_address: u64) -> u64 {
    return_address.wrapping_sub(1)
}

#[inline(always)]
pub(super) fn read(thread: &mut impl Thread, address: u64) -> Result<u64, End> {
    thread.stack_word(address).ok_or(End::UnreadableStack)
}

#[inline(always)]
pub(super) fn read_distant(thread: &mut impl Thread, address: u64) -> Result<u64, End> {
    thread.distant_word(address).ok_or(End::UnreadableStack)
}

impl Cursor {
    #[inline(always)]
    pub const fn stack_pointer(&self) -> u64 {
        self.sp
    }

    #[inline(always)]
    pub(super) const fn sampled(ip: u64, is_after_system_call: bool, sp: u64, fp: u64) -> Self {
        let address = if is_after_system_call { within_call(ip) } else { ip };
        Self { address, sp, fp, saved_at: 0, origin: Origin::SAMPLE }
    }

    /// Whether the walk has come here from a frame of a JVM's code.
    #[inline(always)]
    pub fn follows_java(&self) -> bool {
        self.origin == Origin::JAVA
    }

    /// Whether the frame stands at any instruction, and not at a call.
    #[inline(always)]
    pub(super) fn is_interrupted(&self) -> bool {
        self.origin == Origin::SAMPLE || self.origin == Origin::SIGNAL
    }

    /// Where a caller will go on, or the sampled instruction.
    #[inline(always)]
    pub(super) fn next_instruction(&self) -> u64 {
        self.address.wrapping_add((!self.is_interrupted()).into())
    }

    /// Whether the frame pointer points at a word in the top `bytes` of the stack.
    #[inline(always)]
    pub(super) const fn has_frame_pointer_within(&self, bytes: u64) -> bool {
        self.fp & 7 == 0 && self.fp.wrapping_sub(self.sp) <= bytes
    }

    /// The ABI ends a chain of frame pointers with 0. Outside such a chain, 0 is just a value.
    #[inline(always)]
    pub(super) fn ends_frame_pointer_chain(&self) -> bool {
        self.fp == 0 && self.origin == Origin::FRAME_POINTER
    }

    /// What it means that this frame is in no known code. Only a table is sure enough of a return
    /// address for that to be news about the address space.
    #[inline(always)]
    pub(super) fn end_in_no_code(&self) -> End {
        match self.origin {
            Origin::SAMPLE | Origin::SIGNAL | Origin::TABLE => End::UnknownCode,
            Origin::JAVA => End::JavaFrame,
            _ => End::NoFramePointer,
        }
    }

    /// Notes that the last step took its rule from inspecting generated code.
    #[inline(always)]
    pub(super) fn note_inspection(&mut self, is_java: bool) {
        if is_java {
            self.origin = Origin::JAVA;
        } else if self.origin == Origin::TABLE {
            self.origin = Origin::INSTRUCTIONS;
        }
    }
}
