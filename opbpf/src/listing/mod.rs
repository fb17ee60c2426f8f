//! The machine code of one function, with the source lines of its instructions and the names of
//! what it calls. The recorder makes listings of hot code, and `annotate` of what it finds in a
//! profile or in a binary. Any machine can decode either architecture.

mod aarch64;
#[cfg(test)]
mod tests;
mod x86_64;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use crate::image::Machine;
use crate::jit::Function;
use crate::symbols::Name;
use crate::symbols::debug_info::Source;
use crate::units::ElfAddress;

/// A longer function has no listing.
pub const MAX_BYTES: u64 = 1 << 20;

/// With their lines: a function, then those inlined there, outermost first. Empty if not known.
pub type Places = Arc<[(Arc<Function>, u32)]>;

/// Which code is worth keeping in a profile.
#[derive(Clone, Copy)]
pub struct Hotness {
    per_mille: u64,
}

impl Hotness {
    pub const NATIVE: Self = Self { per_mille: 5 };
    /// No binary has it, so less will do.
    pub const GENERATED: Self = Self { per_mille: 2 };
    const LEAST_SAMPLES: u64 = 10;

    /// Whether `samples` of an event's `total` are enough.
    pub fn is_reached(self, samples: u64, total: u64) -> bool {
        samples >= Self::LEAST_SAMPLES
            && samples.saturating_mul(1000) >= total.saturating_mul(self.per_mille)
    }
}

/// Addresses are those of its ELF file, or for generated code those at which it ran.
pub struct Listing {
    pub machine: Machine,
    /// Of the whole function.
    pub addresses: Range<u64>,
    /// The parts that are at hand, by their first addresses. Each starts with an instruction.
    pub stretches: Vec<(u64, Vec<u8>)>,
    /// Each holds from its address up to the next.
    pub places: BTreeMap<u64, Places>,
    /// The names of addresses outside it to which it branches.
    pub targets: BTreeMap<u64, String>,
}

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
    /// Of a direct call or jump.
    pub target: Option<u64>,
}

impl Instruction<'_> {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes.len() as u64)
    }
}

impl Listing {
    pub fn new(machine: Machine, address: u64, bytes: Vec<u8>) -> Self {
        Self {
            machine,
            addresses: address..address.saturating_add(bytes.len() as u64),
            stretches: vec![(address, bytes)],
            places: BTreeMap::new(),
            targets: BTreeMap::new(),
        }
    }

    /// Bytes that are no instruction come as one too.
    pub fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        self.stretches.iter().flat_map(|(address, bytes)| match self.machine {
            Machine::X86_64 => x86_64::instructions(*address, bytes),
            Machine::Aarch64 => aarch64::instructions(*address, bytes),
        })
    }

    /// In the syntax of GNU's tools.
    pub fn text(&self, instruction: &Instruction<'_>) -> String {
        match self.machine {
            Machine::X86_64 => x86_64::text(instruction),
            Machine::Aarch64 => aarch64::text(instruction),
        }
    }

    pub fn places_at(&self, address: u64) -> &[(Arc<Function>, u32)] {
        self.places.range(..=address).next_back().map_or(&[], |(_, places)| places)
    }

    pub fn bytes(&self) -> usize {
        self.stretches.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    pub fn is_whole(&self) -> bool {
        self.bytes() as u64 == self.addresses.end - self.addresses.start
    }

    pub fn has_lines(&self) -> bool {
        self.places.values().any(|places| places.iter().any(|(_, line)| *line != 0))
    }

    /// Keeps only the instructions within `margin_bytes` of one of `addresses`.
    pub fn keep_around(&mut self, addresses: &BTreeSet<u64>, margin_bytes: u64) {
        let mut ahead = addresses.iter().copied().peekable();
        let is_near = |it: &Instruction<'_>| {
            while ahead.next_if(|next| *next < it.address.saturating_sub(margin_bytes)).is_some() {}
            ahead.peek().is_some_and(|next| *next < it.end().saturating_add(margin_bytes))
        };
        let (mut stretches, mut end) = (Vec::<(u64, Vec<u8>)>::new(), 0);
        for instruction in self.instructions().filter(is_near) {
            match stretches.last_mut().filter(|_| end == instruction.address) {
                Some((_, bytes)) => bytes.extend(instruction.bytes),
                None => stretches.push((instruction.address, instruction.bytes.into())),
            }
            end = instruction.end();
        }
        self.stretches = stretches;
    }

    pub fn name_targets(&mut self, mut name: impl FnMut(u64) -> Option<String>) {
        let targets = self.instructions().filter_map(|it| it.target);
        let outside: BTreeSet<u64> = targets.filter(|it| !self.addresses.contains(it)).collect();
        self.targets =
            outside.into_iter().filter_map(|target| Some((target, name(target)?))).collect();
    }

    /// What to look up in DWARF for [`Self::set_sources`].
    pub fn elf_addresses(&self) -> Vec<ElfAddress> {
        self.instructions().map(|instruction| ElfAddress(instruction.address)).collect()
    }

    /// Takes one item of `sources` for each instruction. `holder` is the function's symbol.
    pub fn set_sources(&mut self, holder: &Name, sources: impl Iterator<Item = Vec<Source>>) {
        let mut functions: HashMap<_, Arc<Function>> = HashMap::default();
        let mut last = Vec::new();
        for (address, sources) in self.elf_addresses().into_iter().zip(sources) {
            if sources == last {
                continue;
            }
            let place = |(depth, source): (usize, &Source)| {
                let key = (depth == 0, source.symbol.clone(), source.file.clone());
                let function = functions.entry(key).or_insert_with(|| {
                    let name = source.name(depth, holder.is_placeholder);
                    let name = name.unwrap_or_else(|| holder.clone());
                    Arc::new(Function { name, source_file: source.file.to_string() })
                });
                (function.clone(), source.line)
            };
            self.places.insert(address.0, sources.iter().enumerate().map(place).collect());
            last = sources;
        }
    }
}
