//! A thread's user registers as the kernel saves them.

use bytemuck::{Pod, Zeroable};

use crate::unwind::Cursor;

/// DWARF register numbers, which are also those in instructions.
pub const FP: u8 = 29;
pub const LR: u8 = 30;
pub const SP: u8 = 31;

/// The ABI gives a function nothing below the stack pointer, but Go starts its frame record there.
pub const RED_ZONE_BYTES: u64 = 16;

/// The kernel has the upper half of the address space, however many bits that has.
#[inline(always)]
pub const fn is_kernel_address(address: u64) -> bool {
    address >> 63 == 1
}

/// The start of the kernel's `struct pt_regs`. Up to `pstate`, it is part of the kernel's interface.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    /// x0 to x30.
    pub general: [u64; 31],
    pub sp: u64,
    pub ip: u64,
    pub pstate: u64,
    pub orig_x0: u64,
    /// -1 if the thread entered the kernel in another way, or has been pointed at a signal handler.
    pub system_call: i32,
    pub unused: u32,
}

impl Registers {
    /// How many words a perf event's context has of these.
    pub const USER_WORDS: usize = 34;
    /// In `pstate`: the thread runs 32-bit code, whose system calls have other numbers.
    const AARCH32: u64 = 0x10;
    const RT_SIGRETURN: u64 = 139;

    /// A general register by DWARF number.
    #[inline(always)]
    pub fn get(&self, number: u8) -> u64 {
        let words: &[u64; 36] = bytemuck::must_cast_ref(self);
        words[usize::from(number & 31)]
    }

    #[inline(always)]
    pub fn cursor(&self) -> Cursor {
        Cursor::sampled(self.ip, self.is_after_system_call(), self.sp, self.get(FP))
    }

    /// Registers from a perf sample have 0 there, so call number 0, `io_setup`, does not count.
    #[inline(always)]
    pub const fn is_after_system_call(&self) -> bool {
        self.system_call > 0 || self.is_after_trampoline()
    }

    /// The kernel takes interrupts before it notes a call's number. That matters in the signal
    /// trampoline, whose two instructions end with the call: the next belongs to another function.
    #[inline(always)]
    const fn is_after_trampoline(&self) -> bool {
        self.general[8] == Self::RT_SIGRETURN
            && self.general[LR as usize].wrapping_add(8) == self.ip
    }

    /// Inside `execve`, `execveat`, `exit` or `exit_group`, which take the memory away to which
    /// these registers refer.
    #[inline(always)]
    pub const fn is_leaving_program(&self) -> bool {
        matches!(self.system_call, 221 | 281 | 93 | 94) && self.pstate & Self::AARCH32 == 0
    }

    /// `copy_thread` clears these for kernel threads and for workers such as io_uring's.
    #[inline(always)]
    pub const fn never_ran_user_code(&self) -> bool {
        self.ip == 0 && self.sp == 0
    }
}
