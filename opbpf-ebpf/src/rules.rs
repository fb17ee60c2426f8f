//! A CPU's cache from address to unwind rule.

use opbpf_common::arena::{self, CommonCode};
use opbpf_common::hash;
use opbpf_common::unwind::{Miss, PackedRule};

use crate::spaces::Arena;

const BITS: u32 = 12;

/// A BPF function returns one word, and a rule leaves its top bits free.
const NO_MAPPING: u64 = u64::MAX;
const NO_TABLE: u64 = u64::MAX - 1;

#[repr(C)]
pub struct RuleCache {
    /// Of the space at hand.
    pub common: CommonCode,
    /// Keeps the rest of its code apart from that of other spaces. Derived from the generation.
    pub salt: u64,
    all: [CachedRule; 1 << BITS],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CachedRule {
    salted_address: u64,
    rule: PackedRule,
}

impl RuleCache {
    #[inline(always)]
    fn salted(&self, address: u64) -> u64 {
        let is_common = address.wrapping_sub(self.common.start) < self.common.bytes;
        address.wrapping_add(if is_common { self.common.salt } else { self.salt })
    }

    #[inline(always)]
    pub fn get(&self, address: u64) -> Option<PackedRule> {
        let salted_address = self.salted(address);
        let cached = &self.all[hash::slot(salted_address, BITS)];
        (cached.salted_address == salted_address).then_some(cached.rule)
    }

    /// Looks in the arena if need be, where `space` is the position of the space at hand.
    #[inline(always)]
    pub fn find(&mut self, space: u32, address: u64) -> Result<PackedRule, Miss> {
        let salted_address = self.salted(address);
        let cached = &mut self.all[hash::slot(salted_address, BITS)];
        if cached.salted_address != salted_address {
            cached.rule = match search(space, address) {
                NO_MAPPING => return Err(Miss::Mapping),
                NO_TABLE => return Err(Miss::Table),
                rule => PackedRule(rule),
            };
            cached.salted_address = salted_address;
        }
        Ok(cached.rule)
    }
}

#[inline(never)]
fn search(space: u32, address: u64) -> u64 {
    match arena::find_rule(&Arena, space, address) {
        Ok(rule) => rule.0,
        Err(Miss::Mapping) => NO_MAPPING,
        Err(Miss::Table) => NO_TABLE,
    }
}
