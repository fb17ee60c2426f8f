//! What a process's runtime adds to its mappings: rules for the code that it generates.

use std::ops::Range;

use opbpf_common::unwind::PackedRule;
use opbpf_common::unwind::hotspot::Jvm;

use crate::painting::Painting;
use crate::units::Address;

/// Past this many ranges, generated code is left to its frame pointers.
const MAX_STEPS: usize = 40_000;

#[derive(Default)]
pub struct Overlay {
    pub(super) rules: Painting<Address, PackedRule>,
    pub(super) jvm: Option<Jvm>,
    /// While a JVM starts, the kernel should spill what it finds in generated code, and not guess.
    pub(super) hides_generated_code: bool,
    /// Rises with every change.
    pub(super) version: u64,
}

impl Overlay {
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn rule_at(&self, address: Address) -> Option<PackedRule> {
        self.rules.at(address)
    }

    pub fn paint(&mut self, addresses: Range<Address>, rule: Option<PackedRule>) {
        let rule = rule.filter(|_| self.rules.steps() < MAX_STEPS);
        self.version += u64::from(self.rules.paint(addresses, rule));
    }

    pub fn set_jvm(&mut self, jvm: Jvm) {
        self.jvm = Some(jvm);
        self.version += 1;
    }

    pub fn hide_generated_code(&mut self, hides: bool) {
        self.version +=
            u64::from(std::mem::replace(&mut self.hides_generated_code, hides) != hides);
    }
}
