//! Names the stubs through which a file calls into others. They have no symbols: each jumps through
//! a slot of the global offset table, and that slot's relocation names the callee.

use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::{self, Rela64, Sym64};

use super::Name;
use super::table::{SymbolTable, string_at};
use crate::image::{ImageFile, Layout, Section};
use crate::units::{ElfAddress, FileOffset};

/// `jmp *DISPLACEMENT(%rip)`
const JUMP_THROUGH_SLOT: [u8; 2] = [0xff, 0x25];
/// The two-byte no-op that ends an entry of 8 bytes.
const SHORT_ENTRY_END: [u8; 2] = [0x66, 0x90];

pub struct Plt {
    /// By the address of their slot.
    relocations: HashMap<u64, Rela64<LE>>,
    symbols: Vec<u8>,
    strings: Vec<u8>,
}

impl Plt {
    pub fn read(file: &ImageFile, layout: &Layout) -> Self {
        let read = |name: &str| {
            layout.section(name).and_then(|it| it.read(&file.contents)).unwrap_or_default()
        };
        let mut relocations = HashMap::default();
        for data in [".rela.plt", ".rela.dyn"].map(read) {
            let all: &[Rela64<LE>] = object::slice_from_all_bytes(&data).unwrap_or_default();
            let calls = all.iter().filter(|it| it.r_type(LE, false) != elf::R_X86_64_RELATIVE);
            relocations.extend(calls.map(|relocation| (relocation.r_offset.get(LE), *relocation)));
        }
        Self { relocations, symbols: read(".dynsym"), strings: read(".dynstr") }
    }

    /// The name of the stub that holds `address`, which lies in `section`.
    pub fn name(
        &self,
        file: &ImageFile,
        section: &Section,
        address: ElfAddress,
        table: &SymbolTable,
    ) -> Name {
        let callee = slot_of(file, section, address).and_then(|slot| self.callee(slot, table));
        match callee.filter(|symbol| !symbol.is_empty()) {
            Some(symbol) => Name::plain(Name::of_symbol(symbol).bare + "@plt"),
            None => Name::plain("[plt]"),
        }
    }

    fn callee<'a>(&'a self, slot: u64, table: &'a SymbolTable) -> Option<&'a [u8]> {
        let relocation = self.relocations.get(&slot)?;
        if relocation.r_type(LE, false) == elf::R_X86_64_IRELATIVE {
            // This gives the address of the resolver, which bears the name of the function.
            return Some(table.find(ElfAddress(relocation.r_addend.get(LE) as u64))?.1);
        }
        let symbols: &[Sym64<LE>] = object::slice_from_all_bytes(&self.symbols).ok()?;
        let symbol = symbols.get(relocation.r_sym(LE, false) as usize)?;
        Some(string_at(&self.strings, symbol.st_name.get(LE)))
    }
}

fn slot_of(file: &ImageFile, section: &Section, address: ElfAddress) -> Option<u64> {
    let read = |within: u64, bytes: u64| {
        file.contents.read(FileOffset(section.offset.0.checked_add(within)?), bytes)
    };
    let entry_bytes = if read(6, 2)? == SHORT_ENTRY_END { 8 } else { 16 };
    let entry = (address.0 - section.address.0) / entry_bytes * entry_bytes;
    let code = read(entry, entry_bytes)?;
    let jump = code.windows(2).position(|bytes| bytes == JUMP_THROUGH_SLOT)?;
    let displacement = i32::from_le_bytes(*code[jump + 2..].first_chunk()?);
    Some(section.address.plus(entry + jump as u64 + 6).0.wrapping_add_signed(displacement.into()))
}
