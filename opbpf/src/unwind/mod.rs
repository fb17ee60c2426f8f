//! The recorder's part in unwinding. When the sampler lacks a mapping or a table, it spills the
//! sample. The recorder finishes that sample with the same unwinder, builds the tables that it
//! meets on the way, and publishes the process, so that the kernel manages alone from then on.

mod aarch64;
mod catalog;
mod dwarf;
mod overlay;
mod pointer_authentication;
mod publisher;
mod rows;
mod saved;
mod spill;
mod tables;
#[cfg(test)]
mod tests;
mod x86_64;

use std::ops::Range;

use opbpf_common::unwind::PackedRule;

pub use self::catalog::Catalog;
pub use self::overlay::Overlay;
pub use self::pointer_authentication::code_address_mask;
pub use self::publisher::Publisher;
#[cfg(any(test, fuzzing))]
pub use self::rows::build as build_rows;
pub use self::spill::{Generated, finish};
pub use self::tables::{Full, Tables};
use crate::image::Machine;

/// The rules in an `.eh_frame` that describes one function, by offsets in that function.
pub fn rules_of_one_function(machine: Machine, eh_frame: &[u8]) -> Vec<(Range<u64>, PackedRule)> {
    match machine {
        Machine::X86_64 => x86_64::TRANSLATION.one_function(eh_frame),
        Machine::Aarch64 => aarch64::TRANSLATION.one_function(eh_frame),
    }
}
