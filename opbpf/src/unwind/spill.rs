//! Unwinds a sample from the copy of its stack.

use opbpf_common::messages::{PAGE_BYTES, Spill};
use opbpf_common::unwind::{End, Miss, PackedRule, Thread, Walk};

use super::tables::{Full, Tables};
use crate::spaces::Space;
use crate::units::{Address, Time};

struct Copy<'a> {
    spill: &'a Spill,
    stack: &'a [u64],
    space: &'a Space,
    tables: &'a mut Tables,
    frames: &'a mut Vec<u64>,
}

/// Appends the user frames of `spill` to `frames`, which holds its kernel frames.
pub fn finish(
    spill: &Spill,
    stack: &[u64],
    space: &Space,
    tables: &mut Tables,
    frames: &mut Vec<u64>,
) -> Result<End, Full> {
    let mut walk = Walk::new(&spill.registers, spill.kernel_depth);
    let mut copy = Copy { spill, stack, space, tables, frames };
    let end = loop {
        if let Err(end) = walk.advance(&mut copy) {
            break end;
        }
    };
    // The kernel sees more of the stack than the copy holds, and would spill for this for ever.
    if end == End::TableMissing || copy.rule(spill.wanted) == Err(Miss::Table) {
        return Err(Full);
    }
    Ok(end)
}

impl Thread for Copy<'_> {
    /// Tables are built as they are met, so one is missing only if the arena is full.
    fn rule(&mut self, address: u64) -> Result<PackedRule, Miss> {
        let (address, time) = (Address(address), Time(self.spill.head.time_ns));
        let mapping = self.space.mappings.during(address, time, time).ok_or(Miss::Mapping)?;
        self.tables.rule(&mapping.code, address).map_err(|Full| Miss::Table)
    }

    fn stack_word(&mut self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.spill.stack_start)? as usize;
        let word = *self.stack.get(offset / 8)?;
        (self.spill.readable >> (offset / PAGE_BYTES) & 1 == 1).then_some(word)
    }

    fn distant_word(&mut self, address: u64) -> Option<u64> {
        self.stack_word(address).filter(|_| address.is_multiple_of(8))
    }

    fn register(&self, number: u8) -> u64 {
        self.spill.registers.get(number)
    }

    fn frame(&mut self, _depth: u32, address: u64) {
        self.frames.push(address);
    }
}
