//! Unwinds a sample from the copy of its stack.

use bytemuck::Zeroable;
use opbpf_common::messages::{NEAR_PAGES, PAGE_BYTES, Spill};
use opbpf_common::unwind::hotspot::{HEADER_BYTES, Jvm};
use opbpf_common::unwind::{End, Miss, PackedRule, Thread, Walk};

use super::Overlay;
use super::tables::{Full, Tables};
use crate::spaces::Space;
use crate::target::Memory;
use crate::units::{Address, Time};

/// What it takes to unwind a process's generated code.
#[derive(Clone, Copy)]
pub struct Generated<'a> {
    pub overlay: &'a Overlay,
    /// The process as it is now, if its code cannot have changed since the sample.
    pub memory: Option<&'a Memory>,
}

struct Copy<'a> {
    spill: &'a Spill,
    stack: &'a [u64],
    space: &'a Space,
    generated: Generated<'a>,
    jvm: Jvm,
    header: [u8; HEADER_BYTES],
    tables: &'a mut Tables,
    frames: &'a mut Vec<u64>,
}

/// Appends the user frames of `spill` to `frames`, which holds its kernel frames.
pub fn finish(
    spill: &Spill,
    stack: &[u64],
    space: &Space,
    generated: Generated<'_>,
    tables: &mut Tables,
    frames: &mut Vec<u64>,
) -> Result<End, Full> {
    let (jvm, header) = (generated.overlay.jvm.unwrap_or(Jvm::zeroed()), [0; HEADER_BYTES]);
    let mut walk = Walk::new(&spill.registers, spill.kernel_depth);
    let mut copy = Copy { spill, stack, space, generated, jvm, header, tables, frames };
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
        if let Some(rule) = self.generated.overlay.rule_at(address) {
            return Ok(rule);
        }
        let mapping = self.space.mappings.during(address, time, time).ok_or(Miss::Mapping)?;
        self.tables.rule(&mapping.code, address).map_err(|Full| Miss::Table)
    }

    fn stack_word(&mut self, address: u64) -> Option<u64> {
        let mut offset = address.checked_sub(self.spill.stack_start)? as usize;
        let near_bytes = NEAR_PAGES as usize * PAGE_BYTES;
        if offset >= near_bytes {
            let skipped_bytes = self.spill.skipped_pages as usize * PAGE_BYTES;
            offset = offset.checked_sub(skipped_bytes).filter(|it| *it >= near_bytes)?;
        }
        let word = *self.stack.get(offset / 8)?;
        (self.spill.readable >> (offset / PAGE_BYTES) & 1 == 1).then_some(word)
    }

    fn distant_word(&mut self, address: u64) -> Option<u64> {
        self.stack_word(address).filter(|_| address.is_multiple_of(8))
    }

    fn live_word(&self, address: u64) -> Option<u64> {
        self.generated.memory?.word(address)
    }

    fn jvm(&self) -> &Jvm {
        &self.jvm
    }

    fn load_header(&mut self, address: u64) -> bool {
        let header = self.generated.memory.and_then(|memory| memory.read(address));
        header.inspect(|header| self.header = *header).is_some()
    }

    fn header_word(&self, offset: u16) -> u64 {
        let bytes = self.header.get(offset.into()..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u64::from_ne_bytes(*bytes))
    }

    fn register(&self, number: u8) -> u64 {
        self.spill.registers.get(number)
    }

    fn code_address_mask(&self) -> u64 {
        super::code_address_mask()
    }

    fn frame(&mut self, _depth: u32, word: u64) {
        self.frames.push(word);
    }
}
