//! Unwinding on x86-64, after the System V psABI and Linux's signal frame.

mod registers;
mod rule;
mod step;
#[cfg(test)]
mod tests;

pub use self::registers::{RBP, RBX, RED_ZONE_BYTES, RSP, Registers, is_kernel_address};
pub use self::rule::{PackedRule, Rule, Slot};
pub use self::step::Cursor;
