//! The unwinder, as a walk that takes one frame at a time so that the kernel can drive it from
//! `bpf_loop`. Rules and memory come through [`Thread`]: the sampler reads the live stack, the
//! recorder a spilled copy, and a test an array.
//!
//! The architectures offer the same names, and all compile everywhere, so that any machine can test
//! them. [`native`] is the one that a walk uses.

pub mod aarch64;
mod cursor;
pub mod hotspot;
mod packed;
#[cfg(test)]
mod tests;
pub mod x86_64;

use bytemuck::{Pod, Zeroable};

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use self::aarch64 as native;
pub use self::cursor::Cursor;
use self::hotspot::Jvm;
pub use self::native::{RED_ZONE_BYTES, Registers, Rule, is_kernel_address};
pub use self::packed::{Inspection, PackedRule};
/// Where there is no unwinder this only lets the code compile: see [`HAS_UNWINDER`].
#[cfg(not(any(target_arch = "aarch64", bpf_target_arch = "aarch64")))]
pub use self::x86_64 as native;

/// Whether [`native`] describes this machine.
pub const HAS_UNWINDER: bool =
    cfg!(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little"));

/// The most frames in a stack, kernel frames included. An interpreted Java frame counts as two.
/// A power of two, for masking.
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
    /// A JVM's frame is in a state that the unwinder does not know, as during deoptimization.
    JavaFrame,
    /// The rest of a virtual thread's frames are in the Java heap.
    VirtualThread,
    /// The next address is in no known executable mapping. The sampler spills on this.
    UnknownCode,
    /// The next address has no table yet. The sampler spills on this.
    TableMissing,
    /// What a JVM keeps on a frame's code or method cannot be read. The sampler spills on this: the JVM
    /// may never touch that page again, and only the recorder's read brings it back.
    UnreadableJvm,
}

impl End {
    /// Whether the recorder may get further than the sampler has with this `End as u32`.
    #[inline(always)]
    pub const fn calls_for_spill(number: u32) -> bool {
        matches!(
            Self::from_number(number),
            Self::UnknownCode | Self::TableMissing | Self::UnreadableJvm
        )
    }

    /// The inverse of `as u32`.
    #[inline(always)]
    pub const fn from_number(number: u32) -> Self {
        match number {
            0 => Self::Root,
            1 => Self::TooDeep,
            2 => Self::UnreadableStack,
            3 => Self::NoFramePointer,
            5 => Self::UnreadableFile,
            6 => Self::BadStackPointer,
            7 => Self::JavaFrame,
            8 => Self::VirtualThread,
            9 => Self::UnknownCode,
            10 => Self::TableMissing,
            11 => Self::UnreadableJvm,
            _ => Self::UnsupportedRule,
        }
    }
}

/// The thread that is being unwound.
pub trait Thread {
    /// Without this, a walk ends at the first frame of a JVM, and has no code for one.
    const READS_JVM: bool = true;
    /// Without this, 32-bit code counts as code whose table is missing.
    const LEAVES_NARROW_FRAMES: bool = true;

    fn rule(&mut self, address: u64) -> Result<PackedRule, Miss>;

    /// The word at `address`, a multiple of 8. Successive calls mostly ask for rising addresses.
    fn stack_word(&mut self, address: u64) -> Option<u64>;

    /// Any readable word. Few frames need this, so it need not be fast.
    fn distant_word(&mut self, address: u64) -> Option<u64>;

    /// A word of the process outside its stack, at any alignment.
    fn live_word(&self, address: u64) -> Option<u64>;

    /// The JVM of the process. Only the rules of one lead here.
    fn jvm(&self) -> &Jvm;

    /// Reads [`hotspot::HEADER_BYTES`] of the process for [`Self::header_word`].
    fn load_header(&mut self, address: u64) -> bool;

    /// A word of what was last loaded, at any alignment.
    fn header_word(&self, offset: u16) -> u64;

    /// What was noted of the Java code at `address`, or of the method at its inverse, if the JVM cannot
    /// have freed that since.
    #[inline(always)]
    fn recall(&mut self, _address: u64) -> Option<[u64; 2]> {
        None
    }

    #[inline(always)]
    fn note(&mut self, _address: u64, _facts: [u64; 2]) {}

    /// A general register at the time of the sample, by DWARF number.
    fn register(&self, number: u8) -> u64;

    /// The bits of a return address that are no signature from arm64's pointer authentication.
    fn code_address_mask(&self) -> u64;

    /// Takes frame number `depth`, which is below [`MAX_DEPTH`]. It is a [`hotspot::JavaFrame`], or
    /// an address in the instruction that the frame is executing: for a caller, that is its return
    /// address minus one.
    fn frame(&mut self, depth: u32, word: u64);
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Walk {
    pub cursor: Cursor,
    /// Frames so far, kernel frames included.
    pub depth: u64,
    /// Not 0 if a frame was in generated code, whose address means something only at its time.
    pub met_generated_code: u64,
}

impl Walk {
    /// A walk of the user frames below which `kernel_depth` kernel frames lie.
    #[inline(always)]
    pub fn new(registers: &Registers, kernel_depth: u32) -> Self {
        Self { cursor: registers.cursor(), depth: kernel_depth.into(), met_generated_code: 0 }
    }

    /// Reports the current frame to `thread` and moves to its caller.
    #[inline(always)]
    pub fn advance(&mut self, thread: &mut impl Thread) -> Result<(), End> {
        if self.depth >= MAX_DEPTH as u64 {
            return Err(End::TooDeep);
        }
        let listed = match thread.rule(self.cursor.address) {
            Ok(rule) => rule,
            Err(Miss::Table) => return Err(End::TableMissing),
            Err(Miss::Mapping) => return Err(self.cursor.end_in_no_code()),
        };
        let rule = if listed.needs_inspection() {
            self.inspect(listed, thread)
        } else {
            self.report(thread, self.cursor.address);
            listed
        };
        let stepped = native::step(&mut self.cursor, Rule::unpack(rule), thread);
        if !listed.needs_inspection() {
            return stepped;
        }
        let is_java = !matches!(Rule::unpack(listed), Rule::Generated);
        self.cursor.note_inspection(is_java);
        stepped
            .map_err(|end| if is_java && end == End::NoFramePointer { End::JavaFrame } else { end })
    }

    #[inline(always)]
    fn report(&mut self, thread: &mut impl Thread, word: u64) {
        if self.depth < MAX_DEPTH as u64 {
            thread.frame(self.depth as u32, word);
            self.depth += 1;
        }
    }

    /// Reports a frame of generated code, and returns the rule that leaves it.
    #[inline(never)]
    fn inspect<T: Thread>(&mut self, rule: PackedRule, thread: &mut T) -> PackedRule {
        let inspected = match Rule::unpack(rule).inspection() {
            Inspection::Generated => {
                self.met_generated_code = 1;
                self.report(thread, self.cursor.address);
                Ok(native::in_generated(thread, &self.cursor))
            }
            _ if !T::READS_JVM => Err(End::UnreadableJvm),
            Inspection::JavaCode { heap } => hotspot::inspect_code(self, heap, thread),
            Inspection::Interpreted => hotspot::inspect_interpreted(self, thread).map(|()| rule),
            Inspection::MethodEntry => hotspot::inspect_entry(self, thread).map(|()| rule),
            // The method has returned, so these few instructions count as its caller's.
            Inspection::MethodExit if self.cursor.is_interrupted() => Ok(rule),
            Inspection::MethodExit => Err(End::JavaFrame),
        };
        inspected.unwrap_or_else(|end| Rule::Stop(end).pack())
    }
}
