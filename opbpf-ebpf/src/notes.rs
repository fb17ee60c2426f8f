//! What a CPU has read of Java frames. A JVM reuses the addresses of code and of methods, so a note
//! holds only while that cannot have happened:
//!
//! - on compiled code, until the next garbage collection starts, where only a collection frees code.
//!   One that is under way keeps whatever has been on a stack;
//! - otherwise, while its frame is met again in every millisecond. That is too short to end its last
//!   call, free it, and run another in its place. A redefined method can go at any time in a collection.

use opbpf_common::hash::{self, mix};

use crate::primitives::{copy_user, opaque};
use crate::trail::Trail;

const BITS: u32 = 12;
const PATIENCE_NS: u64 = 1_000_000;
/// A walk that has gone astray could note what is dead, or keep a note alive. So all expire when the
/// time changes above this bit, or above the other where collections are counted.
const LIFE_BITS: u32 = 25;
const LONG_LIFE_BITS: u32 = 31;

#[repr(C)]
pub struct Notes {
    now_ns: u64,
    /// For code, and for methods, whose addresses come inverted.
    terms: [Term; 2],
    trail: Trail,
    all: [Note; 1 << BITS],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Term {
    salt: u64,
    patience_ns: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Note {
    salted_address: u64,
    last_met_ns: u64,
    facts: [u64; 2],
}

impl Notes {
    /// `salt` is that of the address space, and `counter` is [`Jvm::collections`].
    ///
    /// [`Jvm::collections`]: opbpf_common::unwind::hotspot::Jvm::collections
    #[inline(always)]
    pub fn start_walk(&mut self, salt: u64, now_ns: u64, counter: u64) {
        let short = Term { salt: mix(salt, now_ns >> LIFE_BITS), patience_ns: PATIENCE_NS };
        let for_methods = Term { salt: mix(short.salt, 1), ..short };
        (self.now_ns, self.terms) = (now_ns, [short, for_methods]);
        let mut collections = 0_u32;
        if counter != 0 && copy_user(&mut collections, counter) {
            let period = (now_ns >> LONG_LIFE_BITS) << 32 | u64::from(collections);
            self.terms[0] = Term { salt: mix(!salt, period), patience_ns: u64::MAX };
        }
        self.trail.preload(&self.all);
    }

    #[inline(always)]
    fn term(&self, address: u64) -> Term {
        self.terms[(opaque(address) >> 63) as usize]
    }

    #[inline(always)]
    pub fn recall(&mut self, address: u64) -> Option<[u64; 2]> {
        self.recall_within(self.term(address), address)
    }

    /// Finds no method, whatever a damaged stack gives as `address`: the two terms never share a salt.
    #[inline(always)]
    pub fn recall_code(&mut self, address: u64) -> Option<[u64; 2]> {
        self.recall_within(self.terms[0], address)
    }

    #[inline(always)]
    fn recall_within(&mut self, term: Term, address: u64) -> Option<[u64; 2]> {
        let slot = hash::slot(address, BITS);
        self.trail.add(slot);
        let note = &mut self.all[slot];
        let is_fresh = note.salted_address == address ^ term.salt
            && self.now_ns.wrapping_sub(note.last_met_ns) < term.patience_ns;
        is_fresh.then(|| {
            note.last_met_ns = self.now_ns;
            note.facts
        })
    }

    #[inline(always)]
    pub fn note(&mut self, address: u64, facts: [u64; 2]) {
        let (salted_address, last_met_ns) = (address ^ self.term(address).salt, self.now_ns);
        self.all[hash::slot(address, BITS)] = Note { salted_address, last_met_ns, facts };
    }
}
