//! The count tables. Each CPU has its own, in two buffers: the sampler appends to the buffer of
//! the current slice while the recorder reads the other through `mmap`.

use bytemuck::{Pod, Zeroable};

/// A tick is 2^19 ns, about half a millisecond.
pub const TICK_BITS: u32 = 19;

/// The most events in a recording. A power of two, for masking.
pub const MAX_EVENTS: usize = 32;

/// A table has at most so many entries, as a power of two.
pub const ENTRY_BITS: u32 = 22;

/// What makes two samples the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    /// The id of the leaf's callers. Without [`Detail::CHAIN`] it only tells address spaces apart.
    pub chain: u64,
    /// The innermost frame.
    pub leaf: u64,
    /// The thread's name, padded with NULs.
    pub name: [u64; 2],
    /// The process as the recorder's PID namespace sees it.
    pub pid: u32,
    /// The thread likewise, or 0 if it has given up its id on the way out.
    pub tid: u32,
    /// The [`crate::arena::Space`] with which user frames were unwound. It is 0 if there are none, or
    /// if they were unwound with the mappings that the process had at the time.
    pub generation: u32,
    /// The event's place among those of the recording.
    pub event: u8,
    pub detail: Detail,
    /// For a stack with generated code, the time in steps of [`TICK_BITS`]. Otherwise 0.
    pub tick: u16,
}

impl Key {
    /// Takes the unwinder's first frame for the leaf, unless that is merely the `interrupted`
    /// instruction: a precise event has named the one at fault, which lies before.
    #[inline(always)]
    pub fn set_leaf(&mut self, first_frame: u64, interrupted: u64) {
        if first_frame != interrupted {
            self.leaf = first_frame;
        }
    }
}

/// How much of a sample its key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Detail(u8);

impl Detail {
    /// The leaf and its callers.
    pub const CHAIN: Self = Self(0);
    /// The leaf alone, because the ring had no room for its callers or its stack.
    pub const LEAF: Self = Self(1);
    /// The process and the thread's name alone, because the table was nearly full.
    pub const PROCESS: Self = Self(2);
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub key: Key,
    pub count: u64,
    /// The sum of the samples' periods, in the event's unit.
    pub period: u64,
    /// CLOCK_MONOTONIC at the first and the last sample.
    pub first_ns: u64,
    pub last_ns: u64,
}

/// What became of each run of the sampler for one event on one CPU in one slice.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    /// Runs that found the CPU idle.
    pub idle: u64,
    /// Runs that found a process that is not a target, or a mode that is not wanted.
    pub bystanders: u64,
    /// Runs that found a target. Each is in an entry, spilled or dropped.
    pub taken: u64,
    pub spilled: u64,
    pub dropped_table_full: u64,
    /// Blocks of whose end the recorder could not be told.
    pub dropped_ring_full: u64,
}

/// The state of one of a CPU's two buffers.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Ledger {
    /// Entries in use, from the start of the buffer.
    pub used: u64,
    pub counters: [Counters; MAX_EVENTS],
}

/// One CPU's side of the hand-over of buffers, on cache lines of its own.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Lane {
    /// Odd while the sampler runs. It becomes odd, with a full barrier, before the sampler reads
    /// anything that the recorder publishes.
    pub sequence: u64,
    pub ledgers: [Ledger; 2],
    pub padding: [u64; 5],
}

/// The recorder's side of the hand-over, in one word so that it changes at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Turn(pub u64);

impl Turn {
    pub const fn new(slice: u32, epoch: u32) -> Self {
        Self((epoch as u64) << 32 | slice as u64)
    }

    pub const fn slice(self) -> u32 {
        self.0 as u32
    }

    /// Part of every chain id. The recorder raises it to forget the chains that it was sent.
    pub const fn epoch(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Which of a CPU's two buffers this slice fills.
    pub const fn buffer(self) -> usize {
        self.0 as usize & 1
    }

    /// Where that buffer starts in the array that holds all tables.
    pub const fn first_entry(self, cpu: u32, table_entries: u32) -> u32 {
        (cpu * 2 + self.buffer() as u32).wrapping_mul(table_entries)
    }
}
