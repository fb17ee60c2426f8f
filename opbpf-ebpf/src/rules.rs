//! A CPU's cache from address to unwind rule.

use opbpf_common::arena::{self, Banks, CommonCode};
use opbpf_common::hash;
use opbpf_common::unwind::{Miss, PackedRule};

use crate::maps::Scratch;
use crate::spaces::Arena;
use crate::trail::Trail;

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
    /// What [`arena::rule_in`] needs for the common code that has `known_salt`. Most searches are there.
    known_rules: [u64; 2],
    known_salt: u64,
    trail: Trail,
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
    pub fn know_common_code(&mut self, rules: [u64; 2]) {
        (self.known_rules, self.known_salt) = (rules, self.common.salt);
    }

    #[inline(always)]
    fn salted(&self, address: u64) -> u64 {
        address.wrapping_add(if self.common.contains(address) {
            self.common.salt
        } else {
            self.salt
        })
    }

    #[inline(always)]
    pub fn get(&mut self, address: u64) -> Option<PackedRule> {
        let salted_address = self.salted(address);
        let slot = hash::slot(salted_address, BITS);
        self.trail.add(slot);
        (self.all[slot].salted_address == salted_address).then_some(self.all[slot].rule)
    }

    #[inline(always)]
    pub fn preload(&mut self) {
        self.trail.preload(&self.all);
    }
}

/// Looks in the arena if need be.
#[inline(always)]
pub fn find(scratch: &mut Scratch, address: u64) -> Result<PackedRule, Miss> {
    let salted_address = scratch.rules.salted(address);
    let slot = hash::slot(salted_address, BITS);
    if scratch.rules.all[slot].salted_address != salted_address {
        let rule = match search(scratch, address) {
            NO_MAPPING => return Err(Miss::Mapping),
            NO_TABLE => return Err(Miss::Table),
            rule => PackedRule(rule),
        };
        scratch.rules.all[slot] = CachedRule { salted_address, rule };
    }
    Ok(scratch.rules.all[slot].rule)
}

#[inline(never)]
fn search(scratch: &mut Scratch, address: u64) -> u64 {
    let cache = &mut scratch.rules;
    let is_common = cache.common.contains(address);
    let rules = match scratch.walker.space {
        _ if is_common && cache.known_salt == cache.common.salt => cache.known_rules,
        // Only the recorder can tell that an address of a young process is in no code.
        0 => return NO_TABLE,
        space => {
            let Some(bank) = Arena.bank(space) else { return NO_TABLE };
            let Some(rules) = arena::find_rules(bank, space, address) else { return NO_MAPPING };
            if is_common {
                cache.know_common_code(rules);
            }
            rules
        }
    };
    arena::rule_in(&Arena, rules, address).map_or(NO_TABLE, |rule| rule.0)
}
