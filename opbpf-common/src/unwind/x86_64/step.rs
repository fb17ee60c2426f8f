//! Applies one rule: from a frame's registers to its caller's.

use bytemuck::{Pod, Zeroable};

use super::{RAX, RBP, RBX, RSP, Registers, ReturnAt, Rule, Slot};
use crate::unwind::{End, Thread};

/// Offsets in the `ucontext` of a signal frame, whose `sigcontext` starts at byte 40.
const CONTEXT_REGISTERS: u64 = 40;
/// Digit N from the right is the index there of DWARF register N.
const CONTEXT_INDEXES: u64 = 0x7654_3210_fa89_becd;
const CONTEXT_RBP: u64 = 120;
const CONTEXT_RBX: u64 = 128;
const CONTEXT_RSP: u64 = 160;
const CONTEXT_RIP: u64 = 168;

/// A frame pointer further than this above the stack pointer is taken for other data.
const MAX_GUESSED_FRAME_BYTES: u64 = 1 << 20;

/// How the walk came to a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
struct Origin(u64);

impl Origin {
    /// It is the sampled frame, so all its registers are known.
    const SAMPLE: Self = Self(0);
    const TABLE: Self = Self(1);
    const FRAME_POINTER: Self = Self(2);
    /// From the instructions of generated code.
    const INSTRUCTIONS: Self = Self(3);
    const JAVA: Self = Self(4);
    /// A signal interrupted it, so all its registers are in the signal's frame.
    const SIGNAL: Self = Self(5);
}

/// As much of a frame's state as it takes to find its caller.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    /// An address in the instruction that the frame is executing.
    pub address: u64,
    sp: u64,
    /// 0 if lost.
    rbp: u64,
    /// Where rbx is saved, or one of the two constants below. Many frames save rbx and very few
    /// are based on it, so it is read only on demand.
    rbx_at: u64,
    origin: Origin,
}

const RBX_AS_SAMPLED: u64 = 0;
const RBX_LOST: u64 = 1;

/// A return address lies after its call, which may be the last instruction of its function.
#[inline(always)]
const fn within_call(return_address: u64) -> u64 {
    return_address.wrapping_sub(1)
}

#[inline(always)]
fn read(thread: &mut impl Thread, address: u64) -> Result<u64, End> {
    thread.stack_word(address).ok_or(End::UnreadableStack)
}

#[inline(always)]
fn read_distant(thread: &mut impl Thread, address: u64) -> Result<u64, End> {
    thread.distant_word(address).ok_or(End::UnreadableStack)
}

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

impl Cursor {
    #[inline(always)]
    pub fn new(registers: &Registers) -> Self {
        let ip = registers.ip;
        Self {
            address: if registers.is_after_system_call() { within_call(ip) } else { ip },
            sp: registers.sp,
            rbp: registers.get(RBP),
            rbx_at: RBX_AS_SAMPLED,
            origin: Origin::SAMPLE,
        }
    }

    /// Whether the frame stands at any instruction, and not at a call.
    #[inline(always)]
    pub fn is_interrupted(&self) -> bool {
        self.origin == Origin::SAMPLE || self.origin == Origin::SIGNAL
    }

    /// Any register of a frame that [`Self::is_interrupted`], or 0 if it cannot be read.
    #[inline(never)]
    pub fn interrupted_register(&self, number: u8, thread: &mut impl Thread) -> u64 {
        if self.origin != Origin::SIGNAL {
            return thread.register(number);
        }
        let index = CONTEXT_INDEXES >> ((number & 15) * 4) & 15;
        let context = self.rbx_at.wrapping_sub(CONTEXT_RBX);
        thread.distant_word(context.wrapping_add(CONTEXT_REGISTERS + 8 * index)).unwrap_or(0)
    }

    /// Where a caller will go on, or the sampled instruction.
    #[inline(always)]
    pub fn next_instruction(&self) -> u64 {
        self.address.wrapping_add((!self.is_interrupted()).into())
    }

    #[inline(always)]
    pub const fn stack_pointer(&self) -> u64 {
        self.sp
    }

    #[inline(always)]
    pub const fn frame_pointer(&self) -> u64 {
        self.rbp
    }

    /// Whether rbp points at a word in the top `bytes` of the stack.
    #[inline(always)]
    pub const fn has_frame_pointer_within(&self, bytes: u64) -> bool {
        self.rbp & 7 == 0 && self.rbp.wrapping_sub(self.sp) <= bytes
    }

    /// What it means that this frame is in no known code. Only a table is sure enough of a return
    /// address for that to be news about the address space.
    #[inline(always)]
    pub fn end_in_no_code(&self) -> End {
        match self.origin {
            Origin::SAMPLE | Origin::SIGNAL | Origin::TABLE => End::UnknownCode,
            Origin::JAVA => End::JavaFrame,
            _ => End::NoFramePointer,
        }
    }

    /// Notes that the last step took its rule from inspecting generated code.
    #[inline(always)]
    pub fn note_inspection(&mut self, is_java: bool) {
        if is_java {
            self.origin = Origin::JAVA;
        } else if self.origin == Origin::TABLE {
            self.origin = Origin::INSTRUCTIONS;
        }
    }

    /// Moves to the caller.
    #[inline(always)]
    pub fn step(&mut self, rule: Rule, thread: &mut impl Thread) -> Result<(), End> {
        let frame = match rule {
            Rule::Offset { base, offset_bytes, rbp, rbx } => {
                let base = self.register(base, thread)?;
                Frame::new(base.wrapping_add_signed(offset_bytes.into()), rbp, rbx)
            }
            Rule::Indirect { base, offset_bytes, add_words, rbp, rbx } => {
                let at = self.register(base, thread)?.wrapping_add_signed(offset_bytes.into());
                let cfa = read_distant(thread, at)?.wrapping_add(u64::from(add_words) * 8);
                Frame::new(cfa, rbp, rbx)
            }
            Rule::FramePointer => self.guess_frame()?,
            Rule::Plt { pushed_from } => {
                let pushed = self.address & 15 >= u64::from(pushed_from);
                Frame::saving_nothing(self.sp.wrapping_add(if pushed { 16 } else { 8 }))
            }
            Rule::Clone if self.register(RAX, thread)? == 0 => return Err(End::Root),
            Rule::Clone => Frame::saving_nothing(self.sp.wrapping_add(8)),
            Rule::ReturnInRegister { register, offset_bytes } => {
                self.address = within_call(self.register(register, thread)?);
                self.sp = self.sp.wrapping_add_signed(offset_bytes.into());
                self.origin = Origin::TABLE;
                return Ok(());
            }
            Rule::Signal => return self.leave_signal_frame(thread),
            Rule::Stop(end) => return Err(end),
            Rule::Interpreted { .. } => {
                let at = self.rbp & !7;
                let sp = read(thread, at.wrapping_sub(8))?;
                self.rbp = read(thread, at)?;
                return self.hand_over(sp, read(thread, at.wrapping_add(8))?);
            }
            Rule::Handover { sp, return_at, .. } => {
                let return_address = match return_at {
                    ReturnAt::Register(number) => self.interrupted_register(number, thread),
                    ReturnAt::Top => read_distant(thread, self.sp)?,
                    ReturnAt::AboveRbp => {
                        self.rbp = read_distant(thread, self.sp)?;
                        read_distant(thread, self.sp.wrapping_add(8))?
                    }
                };
                return self.hand_over(self.interrupted_register(sp, thread), return_address);
            }
            Rule::Generated | Rule::JavaCode { .. } => return Err(End::UnsupportedRule),
        };
        self.leave(frame, thread)
    }

    #[inline(always)]
    fn register(&self, number: u8, thread: &mut impl Thread) -> Result<u64, End> {
        match number {
            RSP => Ok(self.sp),
            RBP => Ok(self.rbp),
            RBX if self.rbx_at > RBX_LOST => read_distant(thread, self.rbx_at),
            RBX if self.rbx_at == RBX_AS_SAMPLED => Ok(thread.register(RBX)),
            _ if self.is_interrupted() => Ok(self.interrupted_register(number, thread)),
            _ => Err(End::UnsupportedRule),
        }
    }

    #[inline(always)]
    fn guess_frame(&self) -> Result<Frame, End> {
        // The ABI ends a chain of frame pointers with 0. Outside such a chain, 0 is just a value.
        if self.rbp == 0 && self.origin == Origin::FRAME_POINTER {
            return Err(End::Root);
        }
        if !self.has_frame_pointer_within(MAX_GUESSED_FRAME_BYTES) {
            return Err(End::NoFramePointer);
        }
        let cfa = self.rbp.wrapping_add(16);
        Ok(Frame { cfa, rbp: Slot::AT_RBP, rbx: Slot::LOST, origin: Origin::FRAME_POINTER })
    }

    #[inline(always)]
    fn leave(&mut self, frame: Frame, thread: &mut impl Thread) -> Result<(), End> {
        if frame.cfa <= self.sp || frame.cfa & 7 != 0 {
            return Err(End::BadStackPointer);
        }
        match frame.rbx {
            Slot::UNCHANGED => {}
            Slot::LOST | Slot::AT_RBP => self.rbx_at = RBX_LOST,
            slot => self.rbx_at = frame.cfa.wrapping_sub(slot.bytes_below_cfa()),
        }
        match frame.rbp {
            Slot::UNCHANGED => {}
            Slot::LOST => self.rbp = 0,
            slot => {
                let below_cfa = frame.cfa.wrapping_sub(slot.bytes_below_cfa());
                let at = if slot == Slot::AT_RBP { self.rbp & !7 } else { below_cfa };
                // Only a caller that is based on rbp needs it, and then fails by itself.
                self.rbp = thread.stack_word(at).unwrap_or(0);
            }
        }
        self.address = within_call(read(thread, frame.cfa - 8)?);
        self.sp = frame.cfa;
        self.origin = frame.origin;
        Ok(())
    }

    /// The interpreter extends its caller's frame, so that frame's end is not next to its own.
    #[inline(always)]
    fn hand_over(&mut self, sp: u64, return_address: u64) -> Result<(), End> {
        if sp.wrapping_sub(self.sp) > MAX_GUESSED_FRAME_BYTES {
            return Err(End::JavaFrame);
        }
        (self.sp, self.address, self.rbx_at) = (sp, within_call(return_address), RBX_LOST);
        Ok(())
    }

    /// The handler may have run on another stack, so here the stack pointer need not rise.
    #[inline(always)]
    fn leave_signal_frame(&mut self, thread: &mut impl Thread) -> Result<(), End> {
        let context = self.sp;
        self.rbp = read_distant(thread, context.wrapping_add(CONTEXT_RBP))?;
        self.rbx_at = context.wrapping_add(CONTEXT_RBX);
        self.sp = read_distant(thread, context.wrapping_add(CONTEXT_RSP))?;
        self.address = read_distant(thread, context.wrapping_add(CONTEXT_RIP))?;
        self.origin = Origin::SIGNAL;
        Ok(())
    }
}
