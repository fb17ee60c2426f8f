//! A thread's user registers as the kernel saves them.

use bytemuck::{Pod, Zeroable};

use crate::unwind::Cursor;

/// DWARF register numbers.
pub const RAX: u8 = 0;
pub const RBX: u8 = 3;
pub const RDI: u8 = 5;
pub const RBP: u8 = 6;
pub const RSP: u8 = 7;
pub const R11: u8 = 11;
pub const R13: u8 = 13;
pub const R14: u8 = 14;

/// Bytes below the stack pointer that still belong to the running function. In an epilogue,
/// compilers leave the rule for a register pointing at the slot from which it was just popped.
pub const RED_ZONE_BYTES: u64 = 128;

/// The kernel has the upper half of the address space, but for the vsyscall page.
#[inline(always)]
pub const fn is_kernel_address(address: u64) -> bool {
    address >> 63 == 1 && address >> 12 != 0xffff_ffff_ff60_0000 >> 12
}

/// The kernel's `struct pt_regs`, whose layout is part of its interface.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    /// r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi.
    pub general: [u64; 15],
    /// The system call's number, or -1 if the thread entered the kernel in another way.
    pub orig_ax: u64,
    pub ip: u64,
    pub cs: u64,
    pub flags: u64,
    pub sp: u64,
    pub ss: u64,
}

impl Registers {
    /// How many words a perf event's context has of these.
    pub const USER_WORDS: usize = 21;
    /// The code segment of a 32-bit program, whose system calls have other numbers.
    const NARROW_CODE: u16 = 0x23;
    pub const INDEX_OF_RBP: usize = 4;
    const INDEX_OF_RCX: usize = 11;
    /// Digit N from the right is the index in `general` of DWARF register N. rsp has none.
    const INDEXES: u64 = 0x0123_6789_04ed_5bca;

    /// A general register by DWARF number.
    #[inline(always)]
    pub fn get(&self, number: u8) -> u64 {
        if number == RSP {
            return self.sp;
        }
        let index = (Self::INDEXES >> ((number & 15) * 4)) as usize & 15;
        let words: &[u64; 21] = bytemuck::must_cast_ref(self);
        words[index]
    }

    #[inline(always)]
    pub fn cursor(&self) -> Cursor {
        Cursor::sampled(self.ip, self.is_after_system_call(), self.sp, self.get(RBP))
    }

    /// `syscall` leaves its return address in rcx. The two differ once the kernel has pointed the
    /// thread elsewhere, as at a signal handler.
    #[inline(always)]
    pub const fn is_after_system_call(&self) -> bool {
        self.orig_ax as i64 >= 0 && self.general[Self::INDEX_OF_RCX] == self.ip
    }

    /// Inside `execve`, `execveat`, `exit` or `exit_group`, which take the memory away to which
    /// these registers refer.
    #[inline(always)]
    pub const fn is_leaving_program(&self) -> bool {
        if self.cs as u16 == Self::NARROW_CODE {
            matches!(self.orig_ax, 11 | 358 | 1 | 252)
        } else {
            matches!(self.orig_ax, 59 | 322 | 60 | 231)
        }
    }

    /// `copy_thread` clears these for kernel threads and for workers such as io_uring's.
    #[inline(always)]
    pub const fn never_ran_user_code(&self) -> bool {
        self.ip == 0 && self.sp == 0
    }
}
