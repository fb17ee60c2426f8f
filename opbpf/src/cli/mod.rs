//! The arguments of each command, and what it prints.

pub mod record;
pub mod report;
mod values;

const DEFAULT_PROFILE: &str = "opbpf.data";
