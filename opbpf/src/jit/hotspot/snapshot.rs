//! Copies of blocks of a JVM's memory. A method's name takes some twenty small reads that lie close
//! together, and each system call costs more than a whole block.
//!
//! A copy is as old as its first read. So it is right only for what existed before the snapshot did,
//! and is found to exist still, by a read of the memory itself, afterwards.

use foldhash::HashMap;

use super::structs::Field;
use crate::target::Memory;

/// It divides a page, so a block is readable if any of it is.
pub const BLOCK_BYTES: usize = 1024;
const MAX_BLOCKS: usize = 256;

#[derive(Default)]
pub struct Snapshot {
    /// By address, an index into `blocks`.
    places: HashMap<u64, usize>,
    blocks: Vec<[u8; BLOCK_BYTES]>,
}

impl Snapshot {
    pub fn clear(&mut self) {
        self.places.clear();
        self.blocks.clear();
    }

    pub fn bytes(&mut self, memory: &Memory, address: u64, length: u64) -> Option<Vec<u8>> {
        self.with_bytes(memory, address, length, |bytes| Some(bytes.to_vec()))
    }

    /// Of the structure at `address`.
    pub fn field(&mut self, memory: &Memory, field: Field, address: u64) -> Option<u64> {
        let (address, alone) = (address.wrapping_add(field.offset), Field { offset: 0, ..field });
        self.with_bytes(memory, address, field.bytes.into(), |bytes| alone.of(bytes))
    }

    pub fn word(&mut self, memory: &Memory, address: u64) -> Option<u64> {
        self.field(memory, Field { offset: 0, bytes: 8 }, address)
    }

    /// What does not lie within one block is read from `memory` each time.
    fn with_bytes<T>(
        &mut self,
        memory: &Memory,
        address: u64,
        length: u64,
        take: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Option<T> {
        let offset = address % BLOCK_BYTES as u64;
        if length > BLOCK_BYTES as u64 - offset {
            return take(&memory.bytes(address, length)?);
        }
        take(&self.block(memory, address - offset)?[offset as usize..][..length as usize])
    }

    fn block(&mut self, memory: &Memory, start: u64) -> Option<&[u8; BLOCK_BYTES]> {
        if let Some(place) = self.places.get(&start) {
            return Some(&self.blocks[*place]);
        }
        if self.blocks.len() == MAX_BLOCKS {
            self.clear();
        }
        self.blocks.push(memory.read(start)?);
        self.places.insert(start, self.blocks.len() - 1);
        self.blocks.last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzzing::file_with;

    #[test]
    fn it_reads_what_the_memory_has_and_stays_small() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut bytes = vec![0; 2 * MAX_BLOCKS * BLOCK_BYTES];
        random.fill(&mut bytes);
        let (memory, mut snapshot) = (Memory::of_file(file_with(&bytes)), Snapshot::default());
        for _ in 0..20_000 {
            let address = random.usize(..bytes.len() + BLOCK_BYTES);
            let length = random.usize(1..BLOCK_BYTES * 3 / 2);
            let read = snapshot.bytes(&memory, address as u64, length as u64);
            assert_eq!(read.as_deref(), bytes.get(address..address + length));
            assert!(snapshot.blocks.len() <= MAX_BLOCKS);
        }
    }
}
