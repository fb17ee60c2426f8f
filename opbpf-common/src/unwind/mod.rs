//! The unwinder, as a walk that takes one frame at a time so that the kernel can drive it from
//! `bpf_loop`. Rules and memory come through [`Thread`]: the sampler reads the live stack, the
//! recorder a spilled copy, and a test an array.

pub mod x86_64;

use bytemuck::{Pod, Zeroable};

pub use self::x86_64::{Cursor, PackedRule, Registers, is_kernel_address};

/// The most frames in a stack, kernel frames included. A power of two, for masking.
pub const MAX_DEPTH: usize = 2048;

/// Why there is no rule for an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// No known executable mapping holds it.
    Mapping,
    /// Its part of the file has no table yet.
    Table,
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum End {
    /// It reached the thread's outermost frame. Every other end cuts the stack.
    Root,
    TooDeep,
    /// The stack could not be read: not resident, or past the end of a spilled copy.
    UnreadableStack,
    /// The code has no unwind table and keeps no usable frame pointer.
    NoFramePointer,
    /// The code's unwind information is of a form that has no rule.
    UnsupportedRule,
    /// The code's file could not be read.
    UnreadableFile,
    /// The rule gave a caller whose frame does not lie above this one.
    BadStackPointer,
    /// The next address is in no known executable mapping. The sampler spills on this.
    UnknownCode,
    /// The next address has no table yet. The sampler spills on this.
    TableMissing,
}

impl End {
    const ALL: [Self; 9] = [
        Self::Root,
        Self::TooDeep,
        Self::UnreadableStack,
        Self::NoFramePointer,
        Self::UnsupportedRule,
        Self::UnreadableFile,
        Self::BadStackPointer,
        Self::UnknownCode,
        Self::TableMissing,
    ];

    /// The inverse of `as u32`.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|end| *end as u32 == number)
    }
}

/// The thread that is being unwound.
pub trait Thread {
    fn rule(&mut self, address: u64) -> Result<PackedRule, Miss>;

    /// The word at `address`, a multiple of 8. Successive calls mostly ask for rising addresses.
    fn stack_word(&mut self, address: u64) -> Option<u64>;

    /// Any readable word. Few frames need this, so it need not be fast.
    fn distant_word(&mut self, address: u64) -> Option<u64>;

    /// A general register at the time of the sample, by DWARF number.
    fn register(&self, number: u8) -> u64;

    /// Takes frame number `depth`, which is below [`MAX_DEPTH`]. `address` lies in the instruction
    /// that the frame is executing: for a caller, that is its return address minus one.
    fn frame(&mut self, depth: u32, address: u64);
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Walk {
    pub cursor: Cursor,
    /// Frames so far, kernel frames included.
    pub depth: u64,
}

impl Walk {
    /// A walk of the user frames below which `kernel_depth` kernel frames lie.
    #[inline(always)]
    pub fn new(registers: &Registers, kernel_depth: u32) -> Self {
        Self { cursor: Cursor::new(registers), depth: u64::from(kernel_depth) }
    }

    /// Reports the current frame to `thread` and moves to its caller.
    #[inline(always)]
    pub fn advance(&mut self, thread: &mut impl Thread) -> Result<(), End> {
        if self.depth >= MAX_DEPTH as u64 {
            return Err(End::TooDeep);
        }
        let rule = match thread.rule(self.cursor.address) {
            Ok(rule) => rule,
            Err(Miss::Table) => return Err(End::TableMissing),
            // Code without frame pointers leaves any value in that register, so a return address
            // found through it that is not in code is no news about the address space.
            Err(Miss::Mapping) if self.cursor.is_guessed() => return Err(End::NoFramePointer),
            Err(Miss::Mapping) => return Err(End::UnknownCode),
        };
        thread.frame(self.depth as u32, self.cursor.address);
        self.depth += 1;
        self.cursor.step(rule.unpack(), thread)
    }
}
