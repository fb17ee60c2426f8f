//! A copy of a stretch of the user stack. Reads of user memory are much of a walk's time, both by
//! their number and by their size. So they go by where the last walk of the same thread has ended.

use opbpf_common::messages::PAGE_BYTES;

use crate::primitives::{copy_kernel_start, copy_user_start, opaque};

const PAGE: u64 = PAGE_BYTES as u64;
/// Where the end is not known. Such a window also ends with its page, so that it is readable as a
/// whole or not at all.
const BLIND_BYTES: u64 = 2048;
/// An end that is further off may be that of another stack.
const MAX_STACK_BYTES: u64 = 1 << 20;
pub const CACHE_LINE_BYTES: u64 = 64;

#[repr(C)]
pub struct Window {
    words: [u64; PAGE_BYTES / 8],
    start: u64,
    bytes: u64,
    tid: u32,
    /// Not 0 once a read of that thread has met a page that is not there, which takes a fault.
    has_holes: u32,
    /// A multiple of the cache line, or 0.
    last_end: u64,
}

impl Window {
    #[inline(always)]
    pub fn start_walk(&mut self, tid: u32) {
        self.bytes = 0;
        if self.tid != tid {
            (self.tid, self.has_holes, self.last_end) = (tid, 0, 0);
        }
    }

    #[inline(always)]
    pub fn end_walk(&mut self, stack_pointer: u64) {
        self.last_end = stack_pointer.wrapping_add(CACHE_LINE_BYTES - 1) & !(CACHE_LINE_BYTES - 1);
    }

    #[inline(always)]
    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.bytes).then(|| self.words[(opaque(offset) % PAGE / 8) as usize])
    }

    /// Holds that until the next walk starts. Returns whether it fits.
    #[inline(always)]
    pub fn show_kernel_stack(&mut self, start: u64, end: u64) -> bool {
        (self.start, self.bytes) = (start, end.wrapping_sub(start));
        copy_kernel_start(&mut self.words, start, self.bytes)
    }

    /// Returns the word at `address`.
    #[inline(always)]
    pub fn move_to(&mut self, address: u64) -> Option<u64> {
        let is_read = self.read_from(address & !(CACHE_LINE_BYTES - 1));
        is_read.then(|| self.words[(opaque(address) % CACHE_LINE_BYTES / 8) as usize])
    }

    #[inline(never)]
    fn read_from(&mut self, start: u64) -> bool {
        self.start = start;
        let rest = self.last_end.wrapping_sub(start);
        if self.has_holes == 0 && (1..=MAX_STACK_BYTES).contains(&rest) {
            if self.read(rest.min(PAGE)) {
                return true;
            }
            self.has_holes = 1;
        }
        self.read(BLIND_BYTES.min(PAGE - start % PAGE))
    }

    #[inline(always)]
    fn read(&mut self, bytes: u64) -> bool {
        let is_read = copy_user_start(&mut self.words, self.start, bytes);
        self.bytes = if is_read { bytes } else { 0 };
        is_read
    }
}
