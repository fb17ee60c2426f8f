//! How to get from a frame to its caller. CFA is the caller's stack pointer, and unless a variant
//! says otherwise the return address is the word below it.

use bytemuck::{Pod, Zeroable};

/// Where a frame keeps its caller's rbp or rbx. Those two are followed, because callers find their
/// own frames through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u8);

impl Slot {
    /// The register still holds it.
    pub const UNCHANGED: Self = Self(0);
    /// In the word at which rbp points, as in the frames that GCC realigns.
    pub const AT_RBP: Self = Self(0xff);
    /// Somewhere that a rule cannot express.
    pub const LOST: Self = Self(0xfe);

    /// In the word at `CFA + offset_bytes`.
    pub fn at_cfa(offset_bytes: i64) -> Self {
        match u8::try_from(offset_bytes / -8) {
            Ok(words @ 1..0xfe) if offset_bytes % 8 == 0 => Self(words),
            _ => Self::LOST,
        }
    }

    #[inline(always)]
    pub(super) const fn bytes_below_cfa(self) -> u64 {
        self.0 as u64 * 8
    }
}

/// Registers go by their DWARF numbers, 0 to 15.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// No table covers the code, so guess: `CFA = rbp + 16`, `rbp = *rbp`.
    FramePointer,
    /// `CFA = base + offset_bytes`, with the offset within [`Rule::OFFSET_BYTES`].
    Offset {
        base: u8,
        offset_bytes: i32,
        rbp: Slot,
        rbx: Slot,
    },
    /// `CFA = *(base + offset_bytes) + 8 * add_words`.
    Indirect {
        base: u8,
        offset_bytes: i16,
        add_words: u8,
        rbp: Slot,
        rbx: Slot,
    },
    /// A 16-byte PLT entry: `CFA = rsp + 8`, and 8 more from byte `pushed_from` of the entry on.
    Plt {
        pushed_from: u8,
    },
    /// `CFA = rsp + offset_bytes`, and `register` holds the return address, as in `vfork`.
    ReturnInRegister {
        register: u8,
        offset_bytes: i32,
    },
    /// Around the system call in `clone`: `CFA = rsp + 8`, but the new thread has no caller.
    Clone,
    /// A signal handler returns here: the interrupted registers are in the `ucontext` at rsp.
    Signal,
    /// The outermost frame.
    Root,
    Unsupported,
    UnreadableFile,
}

/// A [`Rule`] in the low 48 bits of a word: 4 bits of kind, 4 of register, 8 each for the slots of
/// rbp and rbx, and a signed operand of 24.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct PackedRule(pub u64);

impl Rule {
    pub const OFFSET_BYTES: core::ops::Range<i64> = -(1 << 23)..1 << 23;

    pub const fn pack(self) -> PackedRule {
        const NONE: Slot = Slot::UNCHANGED;
        let (kind, register, rbp, rbx, operand): (u64, u8, Slot, Slot, i32) = match self {
            Self::FramePointer => (0, 0, NONE, NONE, 0),
            Self::Offset { base, offset_bytes, rbp, rbx } => (1, base, rbp, rbx, offset_bytes),
            Self::Indirect { base, offset_bytes, add_words, rbp, rbx } => {
                (2, base, rbp, rbx, (offset_bytes as i32) << 8 | add_words as i32)
            }
            Self::Plt { pushed_from } => (3, 0, NONE, NONE, pushed_from as i32),
            Self::ReturnInRegister { register, offset_bytes } => {
                (4, register, NONE, NONE, offset_bytes)
            }
            Self::Clone => (5, 0, NONE, NONE, 0),
            Self::Signal => (6, 0, NONE, NONE, 0),
            Self::Root => (7, 0, NONE, NONE, 0),
            Self::UnreadableFile => (8, 0, NONE, NONE, 0),
            Self::Unsupported => (9, 0, NONE, NONE, 0),
        };
        PackedRule(
            kind | (register as u64 & 15) << 4
                | (rbp.0 as u64) << 8
                | (rbx.0 as u64) << 16
                | (operand as u64 & 0xff_ffff) << 24,
        )
    }
}

impl PackedRule {
    pub const BITS: u32 = 48;
    pub const MASK: u64 = (1 << Self::BITS) - 1;
    /// For code that no table covers.
    pub const NO_TABLE: Self = Rule::FramePointer.pack();

    #[inline(always)]
    pub const fn unpack(self) -> Rule {
        let register = (self.0 >> 4) as u8 & 15;
        let rbp = Slot((self.0 >> 8) as u8);
        let rbx = Slot((self.0 >> 16) as u8);
        let operand = ((self.0 << 16) as i64 >> 40) as i32;
        match self.0 & 15 {
            0 => Rule::FramePointer,
            1 => Rule::Offset { base: register, offset_bytes: operand, rbp, rbx },
            2 => Rule::Indirect {
                base: register,
                offset_bytes: (operand >> 8) as i16,
                add_words: operand as u8,
                rbp,
                rbx,
            },
            3 => Rule::Plt { pushed_from: operand as u8 },
            4 => Rule::ReturnInRegister { register, offset_bytes: operand },
            5 => Rule::Clone,
            6 => Rule::Signal,
            7 => Rule::Root,
            8 => Rule::UnreadableFile,
            _ => Rule::Unsupported,
        }
    }
}
