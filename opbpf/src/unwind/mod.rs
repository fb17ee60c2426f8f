//! The recorder's part in unwinding. When the sampler lacks a mapping or a table, it spills the
//! sample. The recorder finishes that sample with the same unwinder, builds the tables that it
//! meets on the way, and publishes the process, so that the kernel manages alone from then on.

mod overlay;
mod publisher;
mod rows;
mod spill;
mod tables;
#[cfg(test)]
mod tests;
mod x86_64;

pub use self::overlay::Overlay;
pub use self::publisher::Publisher;
pub use self::spill::{Generated, finish};
pub use self::tables::{Full, Tables};
pub use self::x86_64::rules_of_one_function;
