//! Adds a sample to this CPU's table.
//!
//! Entries are appended, so the recorder reads only those in use. The index that finds an entry
//! again is just a cache: when it forgets a key, that key gets a second entry, and the recorder
//! adds the two. So there is no probing, and nothing to clear between slices.

use opbpf_common::counts::{Detail, ENTRY_BITS, Entry, Key, Ledger, MAX_EVENTS};
use opbpf_common::hash::{self, mix};

use crate::maps::{ENTRIES, Scratch, setting};
use crate::news;

const INDEX_BITS: u32 = 14;

/// From the hash of a key to the number of the entry that last had such a key. That is XORed with a tag
/// above its highest bit, so that most other keys and later slices find no entry, and do not read one.
pub type EntryIndex = [u32; 1 << INDEX_BITS];

/// Unless `is_sent`, the frames of the sample are still in `scratch`.
#[inline(always)]
pub fn add<const WHOLE: bool>(scratch: &mut Scratch, ledger: &mut Ledger, is_sent: bool) {
    if add_to_existing(scratch, ledger) {
        return;
    }
    let capacity = u64::from(setting!(table_entries));
    // The last eighth of a table is kept for coarse keys, of which few are needed.
    if ledger.used >= capacity - capacity / 8 {
        let key = &mut scratch.sample.key;
        (key.leaf, key.tid, key.tick) = (0, 0, 0);
        coarsen(scratch, Detail::PROCESS);
    } else if !is_sent
        && scratch.sample.key.detail == Detail::CHAIN
        && !news::send::<WHOLE>(scratch)
    {
        coarsen(scratch, Detail::LEAF);
    } else {
        return append(scratch, ledger);
    }
    if !add_to_existing(scratch, ledger) {
        append(scratch, ledger);
    }
}

#[inline(always)]
pub fn coarsen(scratch: &mut Scratch, detail: Detail) {
    let sample = &mut scratch.sample;
    sample.key.chain = sample.incarnation;
    sample.key.detail = detail;
    // The generation stays with a leaf, whose address may be reused within the slice.
    if detail == Detail::PROCESS {
        sample.key.generation = 0;
    }
}

/// With the tag of the sample.
#[inline(always)]
fn index_slot(scratch: &mut Scratch) -> (&mut u32, u32) {
    let key = &scratch.sample.key;
    let rest = u64::from(key.tid) ^ u64::from(key.tick) << 32 ^ u64::from(key.event) << 48;
    let digest = mix(mix(key.chain, key.leaf), key.name[0] ^ rest);
    let tag = (digest as u32).wrapping_add(scratch.sample.turn.slice()) << ENTRY_BITS;
    (&mut scratch.index[hash::slot(digest, INDEX_BITS)], tag)
}

#[inline(always)]
fn entry(scratch: &Scratch, number: u32) -> Option<&'static mut Entry> {
    let first = scratch.sample.turn.first_entry(scratch.sample.cpu, setting!(table_entries));
    // SAFETY: a map value in the buffer that this CPU alone uses during this turn.
    ENTRIES.get_ptr_mut(first.wrapping_add(number)).map(|entry| unsafe { &mut *entry })
}

#[inline(always)]
fn add_to_existing(scratch: &mut Scratch, ledger: &Ledger) -> bool {
    let (slot, tag) = index_slot(scratch);
    let number = *slot ^ tag;
    if u64::from(number) >= ledger.used {
        return false;
    }
    let Some(entry) = entry(scratch, number) else { return false };
    let sample = &scratch.sample;
    if !same(&entry.key, &sample.key) {
        return false;
    }
    entry.count += 1;
    entry.period += sample.period;
    entry.last_ns = sample.time_ns;
    true
}

/// `==` would compile to a call of `memcmp`, which BPF lacks.
#[inline(always)]
fn same(a: &Key, b: &Key) -> bool {
    let (a, b): (&[u64; 6], &[u64; 6]) = (bytemuck::must_cast_ref(a), bytemuck::must_cast_ref(b));
    a.iter().zip(b).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
}

#[inline(always)]
fn append(scratch: &mut Scratch, ledger: &mut Ledger) {
    let number = ledger.used as u32;
    let Some(entry) = entry(scratch, number).filter(|_| number < setting!(table_entries)) else {
        ledger.counters[usize::from(scratch.sample.key.event) % MAX_EVENTS].dropped_table_full += 1;
        return;
    };
    let sample = &scratch.sample;
    entry.key = sample.key;
    entry.count = 1;
    entry.period = sample.period;
    entry.first_ns = sample.time_ns;
    entry.last_ns = sample.time_ns;
    ledger.used += 1;
    let (slot, tag) = index_slot(scratch);
    *slot = number ^ tag;
}
