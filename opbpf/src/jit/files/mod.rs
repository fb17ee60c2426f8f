//! The two kinds of file in which JIT compilers describe their code for perf: perf maps and jitdump.
//! Their writers are targets, so anything may be in them.

mod advice;
mod code_map;
mod follower;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod jitdump;
pub mod late;
mod names;
mod perf_map;
mod reader;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use opbpf_common::unwind::PackedRule;

pub use self::code_map::Placed;
pub use self::follower::{Follower, Naming, News};
use super::{Body, Function};
use crate::budget::{self, Charge};
use crate::image::{Contents, Machine};
use crate::units::{Address, Time};

/// One piece of generated code, wherever it is.
pub struct Code {
    function: Arc<Function>,
    body: Body,
    /// From an offset in the code on: the function with its file there, and the line. Ascending.
    lines: Vec<(u32, Arc<Function>, u32)>,
    /// By offsets in the code. Empty if frame pointers will do.
    rules: Vec<(Range<u64>, PackedRule)>,
    bytes: Option<Dumped>,
    charge: Charge,
}

impl Code {
    /// `more_bytes` are those of the lines and the rules that it will get.
    fn new(function: Arc<Function>, body: Body, more_bytes: usize) -> Self {
        let charge = budget::FILES.charge(size_of::<Self>() + function.memory_bytes() + more_bytes);
        Self { function, body, lines: Vec::new(), rules: Vec::new(), bytes: None, charge }
    }

    /// A jitdump has no unloads, so libopagent writes a load by this name over code that has gone.
    fn is_vacancy(&self) -> bool {
        self.function.name.bare == "[anonymous code]"
    }
}

/// Where a jitdump has the bytes of some code. They are read only if it proves hot.
struct Dumped {
    file: Arc<Contents>,
    machine: Machine,
    offset: u64,
    length: usize,
    /// Its CRC-32, since the file may be rewritten.
    checksum: u32,
}

/// `code` has come to `addresses`.
struct Load {
    addresses: Range<Address>,
    code: Arc<Code>,
    /// `None` if the file has no usable times.
    time: Option<Time>,
    moved_from: Option<Address>,
}

/// Reads a file piece by piece, as it grows.
trait Parser: Send {
    /// Takes the whole records at the start of `data`, and returns their length. An error ends the
    /// reading of the file.
    fn parse(&mut self, data: &[u8], loads: &mut Vec<Load>) -> Result<usize, &'static str>;

    /// The lines or records that were passed over so far.
    fn damaged(&self) -> u64;
}

/// For a parser to ask before each record.
fn ensure_room() -> Result<(), &'static str> {
    let spent = "the JIT files of all processes together have filled the memory that they may take";
    if budget::FILES.is_spent() { Err(spent) } else { Ok(()) }
}

/// A longer piece of code is taken for damage.
const MAX_CODE_BYTES: u64 = 1 << 30;

fn code_addresses(start: u64, bytes: u64) -> Option<Range<Address>> {
    Some(Address(start)..Address(start.checked_add(bytes).filter(|_| bytes <= MAX_CODE_BYTES)?))
}
