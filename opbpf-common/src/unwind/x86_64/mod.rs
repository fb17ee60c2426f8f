//! Unwinding on x86-64, after the System V psABI and Linux's signal frame.

mod code;
pub(super) mod hotspot;
mod registers;
mod rule;
mod step;
#[cfg(test)]
mod tests;

pub(super) use self::code::in_generated;
pub use self::registers::{
    R11, R13, RAX, RBP, RBX, RDI, RED_ZONE_BYTES, RSP, Registers, is_kernel_address,
};
pub use self::rule::{PackedRule, ReturnAt, Rule, Slot};
pub use self::step::Cursor;
