//! Ends a slice: turns every CPU to its other buffer, and reads the one that it left.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use opbpf_common::counts::{Counters, Entry, Lane, Ledger, MAX_EVENTS, Turn};

use super::SharedWords;

pub struct CountTables {
    turn: SharedWords,
    lanes: SharedWords,
    entries: Arc<SharedWords>,
    table_entries: u32,
    cpus: Vec<u32>,
}

/// What one CPU counted in one slice.
pub struct Drained {
    pub cpu: u32,
    /// By event.
    pub counters: [Counters; MAX_EVENTS],
    tables: Arc<SharedWords>,
    numbers: Range<usize>,
}

impl Drained {
    /// They are read in place, and so last only until the next [`CountTables::flip`].
    pub fn entries(&self) -> impl ExactSizeIterator<Item = Entry> {
        self.numbers.clone().map(|number| self.tables.read(number * size_of::<Entry>()))
    }
}

impl CountTables {
    pub(super) fn new(
        turn: SharedWords,
        lanes: SharedWords,
        entries: SharedWords,
        table_entries: u32,
        cpus: &[u32],
    ) -> Self {
        Self { turn, lanes, entries: entries.into(), table_entries, cpus: cpus.to_vec() }
    }

    /// Starts the `next` slice, and returns the counts of the one that has `ended`.
    pub fn flip(&self, ended: Turn, next: Turn) -> Vec<Drained> {
        self.turn.words()[0].store(next.0, Ordering::Release);
        self.wait_for_samplers();
        self.cpus.iter().map(|cpu| self.drain(*cpu, ended)).collect()
    }

    /// Returns when no run of the sampler can still see what was published before this call. A run
    /// takes microseconds and cannot be preempted.
    pub fn wait_for_samplers(&self) {
        fence(Ordering::SeqCst);
        for cpu in &self.cpus {
            let sequence = &self.lanes.words()[*cpu as usize * size_of::<Lane>() / 8];
            let seen = sequence.load(Ordering::Acquire);
            while seen % 2 == 1 && sequence.load(Ordering::Acquire) == seen {
                std::hint::spin_loop();
            }
        }
    }

    fn drain(&self, cpu: u32, turn: Turn) -> Drained {
        let at = cpu as usize * size_of::<Lane>()
            + offset_of!(Lane, ledgers)
            + turn.buffer() * size_of::<Ledger>();
        let Ledger { used, counters } = self.lanes.read(at);
        self.lanes.write(at / 8, &[0; size_of::<Ledger>() / 8]);
        let first = turn.first_entry(cpu, self.table_entries) as usize;
        Drained {
            cpu,
            counters,
            tables: self.entries.clone(),
            numbers: first..first + used as usize,
        }
    }
}
