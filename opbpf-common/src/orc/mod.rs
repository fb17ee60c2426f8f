//! Reads ORC, the unwind tables that an x86-64 kernel keeps of its own code:
//! <https://docs.kernel.org/arch/x86/orc-unwinder.html>. Only frames that a call has made are understood,
//! and only by rsp or rbp. A stack with any other is left to the kernel's own unwinder.

#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};

/// A row has its address as 32 bits, relative to where those lie, and an entry in a second table.
pub const ADDRESS_BYTES: u64 = 4;
pub const ENTRY_BYTES: u64 = 6;
pub const MAX_CODE_BYTES: u64 = 1 << 28;
/// The index has 32 bits for each block of the code: the row that holds at its start.
const BLOCK_BITS: u32 = 8;
/// Enough for a row at each byte of a block.
const SEARCH_STEPS: u32 = BLOCK_BITS + 1;

/// Numbers of registers that all kernels share.
const UNDEFINED: u64 = 0;
const RBP: u64 = 4;

/// Where they are in the running kernel. With all zeros, no address has a row.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Tables {
    pub code: Code,
    pub addresses: u64,
    pub entries: u64,
    pub index: u64,
    /// The start of any function in C. The numbers in an entry differ between kernels, and its
    /// entry shows which these are.
    pub model: u64,
}

/// That of the kernel itself, which unlike a module's never gives way to other code.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Code {
    pub start: u64,
    pub bytes: u64,
    /// What tracers put in place of a return address. Only the kernel knows the true one.
    pub hooks: [u64; 2],
}

impl Code {
    /// Whether `address` may stand in a stack as it is.
    #[inline(always)]
    pub const fn has_frame_at(&self, address: u64) -> bool {
        address.wrapping_sub(self.start).wrapping_sub(1) < self.bytes
            && address != self.hooks[0]
            && address != self.hooks[1]
    }
}

/// The kernel's `struct orc_entry`. It is 0 where nothing is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Entry(pub u64);

impl Entry {
    /// `type` and `signal` are the model's in any frame that a call has made.
    #[inline(always)]
    const fn kind(self) -> u8 {
        (self.0 >> 40) as u8
    }

    /// `sp_reg` and `sp_offset`, which give the caller's stack pointer.
    #[inline(always)]
    const fn stack(self) -> (u64, u16) {
        (self.0 >> 32 & 15, self.0 as u16)
    }

    /// `bp_reg`, and `bp_offset` as a distance downwards. They give the place of the caller's rbp.
    #[inline(always)]
    const fn saved(self) -> (u64, u16) {
        (self.0 >> 36 & 15, ((self.0 >> 16) as u16).wrapping_neg())
    }

    #[inline(always)]
    pub const fn rule(self, model: Self) -> Rule {
        let (rsp, callers_rsp) = match model.stack() {
            (5, 8) => (5, 1),
            // Linux 7 has numbered them anew.
            (3, 8) => (3, 8),
            _ => return Rule::UNKNOWN,
        };
        let ((base, bytes), (saved_base, saved_bytes)) = (self.stack(), self.saved());
        let saved_bytes = if saved_base == UNDEFINED { 0 } else { saved_bytes };
        let is_known = self.kind() == model.kind()
            && (base == rsp || base == RBP)
            && (saved_base == UNDEFINED || saved_base == callers_rsp && saved_bytes != 0)
            && (bytes & !Rule::BYTES) | (saved_bytes & !Rule::SAVED_BYTES) == 0;
        let from_rbp = if base == RBP { Rule::FROM_RBP } else { 0 };
        if is_known { Rule(bytes | saved_bytes << 9 | from_rbp) } else { Rule::UNKNOWN }
    }
}

/// An entry in few bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub u16);

impl Rule {
    /// No frame is empty, so there is no step by this.
    pub const UNKNOWN: Self = Self(0);
    /// The caller's stack pointer is so far above rsp, or above rbp.
    const BYTES: u16 = 0xff8;
    const FROM_RBP: u16 = 1;
    /// The caller's rbp is so far below that, or still in the register. These lie in the top bits.
    const SAVED_BYTES: u16 = 0x78;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Frame {
    /// In the instruction that the frame is executing.
    pub address: u64,
    pub sp: u64,
    pub bp: u64,
}

impl Frame {
    /// Moves to the caller, and returns the return address. `word` reads the stack.
    #[inline(always)]
    pub fn leave(&mut self, rule: Rule, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let base = if rule.0 & Rule::FROM_RBP == 0 { self.sp } else { self.bp };
        let sp = base.wrapping_add((rule.0 & Rule::BYTES).into());
        if sp <= self.sp {
            return None;
        }
        let saved_bytes = u64::from(rule.0 >> 9 & Rule::SAVED_BYTES);
        if saved_bytes != 0 {
            self.bp = word(sp.wrapping_sub(saved_bytes))?;
        }
        let return_address = word(sp.wrapping_sub(8))?;
        (self.address, self.sp) = (return_address.wrapping_sub(1), sp);
        Some(return_address)
    }
}

impl Tables {
    /// `read` gives the eight bytes at a kernel address. The index only says where to search: a row
    /// counts if `address` lies between it and the next.
    #[inline(always)]
    pub fn entry(&self, address: u64, read: impl Fn(u64) -> u64) -> Entry {
        let block = address.wrapping_sub(self.code.start) >> BLOCK_BITS;
        let rows = read(self.index.wrapping_add(block * 4));
        let (mut first, mut last) = (rows & 0xffff_ffff, rows >> 32);
        for _ in 0..SEARCH_STEPS {
            let row = first.wrapping_add(last) / 2;
            let place = self.addresses.wrapping_add(row.wrapping_mul(ADDRESS_BYTES));
            let (pair, wanted) = (read(place), address.wrapping_sub(place) as i64);
            if wanted < i64::from(pair as i32) {
                last = row.wrapping_sub(1);
            } else if wanted >= (pair as i64 >> 32) + ADDRESS_BYTES as i64 {
                first = row + 1;
            } else {
                return Entry(read(self.entries.wrapping_add(row.wrapping_mul(ENTRY_BYTES))));
            }
        }
        Entry(0)
    }
}
