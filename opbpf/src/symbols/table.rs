//! A file's function symbols, each with bounds that can be proved, so that code between two symbols
//! never gets its neighbour's name.

use std::ffi::CStr;
use std::ops::Range;

use object::NativeEndian;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;

use super::mini_debug_info;
use crate::budget::{self, Charge};
use crate::image::{CallFrames, ImageFile, Layout, Section, go};
use crate::units::ElfAddress;

/// How many symbols can lie within a function before the rest of that function loses its name.
const MAX_NESTED: usize = 16;
/// Any number of symbols can share one long name, so only this much of it ranks an alias.
const MAX_COMPARED_BYTES: usize = 256;
const MAX_EXPORTS: usize = 1024;

#[derive(Default)]
pub struct SymbolTable {
    /// By first address, one for each.
    symbols: Vec<Symbol>,
    string_tables: Vec<Vec<u8>>,
    _charge: Option<Charge>,
}

struct Symbol {
    addresses: Range<ElfAddress>,
    name: u32,
    string_table: u8,
    is_local: bool,
    /// Whether it comes from a table that lists all functions, and not only the exported ones.
    is_from_full_table: bool,
}

impl SymbolTable {
    /// Reads the tables of `file` and of its separate debug file, and if it is stripped, what else
    /// it has in their place.
    pub fn read(file: &ImageFile, layout: &Layout, debug_file: Option<&ImageFile>) -> Self {
        let mut table = Self::default();
        if budget::BINARIES.is_spent() {
            return table;
        }
        let is_stripped = table.add(file, elf::SHT_SYMTAB).is_none();
        table.add(file, elf::SHT_DYNSYM);
        let own = table.symbols.len();
        debug_file.and_then(|debug_file| table.add(debug_file, elf::SHT_SYMTAB));
        table.distrust_from(own);
        if is_stripped {
            mini_debug_info(file).and_then(|mini| table.add(&mini, elf::SHT_SYMTAB));
            go::Module::read(file).into_iter().for_each(|module| table.add_go(module));
        }
        table.choose_among_aliases();
        table.bound_the_sizeless(layout, file.call_frames());
        table.symbols.shrink_to_fit();
        let names: usize = table.string_tables.iter().map(Vec::len).sum();
        Self {
            _charge: Some(budget::BINARIES.charge(names + size_of_val(&table.symbols[..]))),
            ..table
        }
    }

    /// The symbol whose code holds `address`, with its first address.
    pub fn find(&self, address: ElfAddress) -> Option<(ElfAddress, &[u8])> {
        let symbol = self.holder(address)?;
        Some((symbol.addresses.start, name_of(&self.string_tables, symbol)))
    }

    pub fn bounds(&self, address: ElfAddress) -> Option<Range<ElfAddress>> {
        Some(self.holder(address)?.addresses.clone())
    }

    fn holder(&self, address: ElfAddress) -> Option<&Symbol> {
        let before =
            &self.symbols[..self.symbols.partition_point(|it| it.addresses.start <= address)];
        before.iter().rev().take(MAX_NESTED).find(|it| it.addresses.contains(&address))
    }

    fn add(&mut self, file: &ImageFile, kind: u32) -> Option<()> {
        let layout = file.layout()?;
        let section = layout.sections.iter().find(|section| section.kind == kind)?;
        let data = section.read(&file.contents)?;
        let strings = layout.sections.get(section.link as usize)?.read(&file.contents)?;
        if layout.is_64_bit {
            self.add_symbols::<Sym64<NativeEndian>>(&data, &strings, layout, kind);
        } else {
            self.add_symbols::<Sym32<NativeEndian>>(&data, &strings, layout, kind);
        }
        self.string_tables.push(strings);
        Some(())
    }

    /// The symbols from `own` on are a debug file's, which may be damaged while the program still
    /// runs. So they only fill the gaps between the others.
    fn distrust_from(&mut self, own: usize) {
        let foreign = self.symbols.split_off(own);
        self.symbols.sort_unstable_by_key(|symbol| symbol.addresses.start);
        let is_sound = |symbol: &Symbol| {
            self.holder(symbol.addresses.start).is_none()
                && str::from_utf8(name_of(&self.string_tables, symbol))
                    .is_ok_and(|name| !name.is_empty() && !name.contains(char::is_control))
        };
        let sound = foreign.into_iter().filter(is_sound).collect::<Vec<_>>();
        self.symbols.extend(sound);
    }

    fn add_go(&mut self, module: go::Module) {
        let string_table = self.string_tables.len() as u8;
        self.symbols.extend(module.functions().map(|function| Symbol {
            addresses: function.addresses,
            name: function.name,
            string_table,
            is_local: false,
            is_from_full_table: false,
        }));
        self.string_tables.push(module.names);
    }

    fn add_symbols<S: Sym<Endian = NativeEndian>>(
        &mut self,
        data: &[u8],
        strings: &[u8],
        layout: &Layout,
        kind: u32,
    ) {
        for symbol in object::slice_from_all_bytes::<S>(data).unwrap_or_default() {
            let section = layout.sections.get(usize::from(symbol.st_shndx(NativeEndian)));
            let is_code =
                matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE)
                    && section.is_some_and(|section| section.is_executable);
            let is_mark = symbol.st_type() == elf::STT_NOTYPE
                && is_mapping_symbol(string_at(strings, symbol.st_name(NativeEndian)));
            let first_letter = strings.get(symbol.st_name(NativeEndian) as usize);
            if is_code && !is_mark && first_letter.is_some_and(|it| *it != 0) {
                let start = ElfAddress(symbol.st_value(NativeEndian).into());
                self.symbols.push(Symbol {
                    addresses: start..start.plus(symbol.st_size(NativeEndian).into()),
                    name: symbol.st_name(NativeEndian),
                    string_table: self.string_tables.len() as u8,
                    is_local: symbol.is_local(),
                    is_from_full_table: kind == elf::SHT_SYMTAB,
                });
            }
        }
    }

    /// Keeps the name that a caller would use: `free`, not `__libc_free` or `cfree`.
    fn choose_among_aliases(&mut self) {
        let strings = &self.string_tables;
        let obscurity = |symbol: &Symbol| {
            let rest = strings[usize::from(symbol.string_table)].get(symbol.name as usize..);
            let rest = rest.map_or(&[][..], |it| &it[..it.len().min(MAX_COMPARED_BYTES)]);
            let name = CStr::from_bytes_until_nul(rest).map_or(rest, CStr::to_bytes);
            let underscores = name.iter().take_while(|byte| **byte == b'_').count();
            let partial = !symbol.is_from_full_table;
            (symbol.addresses.is_empty(), underscores, symbol.is_local, name.len(), name, partial)
        };
        self.symbols.sort_unstable_by(|a, b| {
            a.addresses.start.cmp(&b.addresses.start).then_with(|| obscurity(a).cmp(&obscurity(b)))
        });
        self.symbols.dedup_by_key(|symbol| symbol.addresses.start);
    }

    /// Assembly often gives no size. Such a symbol is only a label if it lies inside a function.
    fn bound_the_sizeless(&mut self, layout: &Layout, frames: &CallFrames) {
        let mut sections: Vec<&Section> =
            layout.sections.iter().filter(|it| it.is_executable).collect();
        sections.sort_unstable_by_key(|section| section.address);
        let mut covered_until = ElfAddress(0);
        for index in 0..self.symbols.len() {
            let next_symbol = self.symbols.get(index + 1).map(|next| next.addresses.start);
            let symbol = &mut self.symbols[index];
            let start = symbol.addresses.start;
            if symbol.addresses.is_empty() && start >= covered_until {
                let section = sections[..sections.partition_point(|it| it.address <= start)].last();
                let section_end = section.map_or(start, |section| section.addresses().end);
                symbol.addresses.end =
                    match frames.functions_from(start).first().map(|it| &it.addresses) {
                        Some(function) if function.start == start => function.end,
                        _ if !symbol.is_from_full_table => start,
                        next => {
                            (next.map(|function| function.start).into_iter().chain(next_symbol))
                                .fold(section_end, ElfAddress::min)
                        }
                    };
            }
            covered_until = covered_until.max(symbol.addresses.end);
        }
        self.symbols.retain(|symbol| !symbol.addresses.is_empty());
    }
}

/// The symbols that a 64-bit `file` exports under `prefix`, by the rest of their names.
pub fn exports(file: &ImageFile, prefix: &str) -> Vec<(String, ElfAddress)> {
    let read = || -> Option<_> {
        let sections = &file.layout()?.sections;
        let section = sections.iter().find(|section| section.kind == elf::SHT_DYNSYM)?;
        Some((
            section.read(&file.contents)?,
            sections.get(section.link as usize)?.read(&file.contents)?,
        ))
    };
    let (data, strings) = read().unwrap_or_default();
    let export = |symbol: &Sym64<NativeEndian>| {
        strings.get(symbol.st_name(NativeEndian) as usize..)?.strip_prefix(prefix.as_bytes())?;
        let name = str::from_utf8(string_at(&strings, symbol.st_name(NativeEndian)))
            .ok()?
            .strip_prefix(prefix)?;
        Some((name.to_owned(), ElfAddress(symbol.st_value(NativeEndian))))
    };
    let symbols = object::slice_from_all_bytes(&data).unwrap_or_default();
    symbols.iter().filter_map(export).take(MAX_EXPORTS).collect()
}

/// Arm's toolchains mark where code and data start with `$x`, `$d` and the like, or `$x.SUFFIX`.
pub(super) fn is_mapping_symbol(name: &[u8]) -> bool {
    matches!(name, [b'$', _] | [b'$', _, b'.', ..])
}

fn name_of<'a>(string_tables: &'a [Vec<u8>], symbol: &Symbol) -> &'a [u8] {
    string_at(&string_tables[usize::from(symbol.string_table)], symbol.name)
}

/// Empty if it is not in the table, or absurdly long.
pub fn string_at(strings: &[u8], offset: u32) -> &[u8] {
    let rest = strings.get(offset as usize..).unwrap_or_default();
    CStr::from_bytes_until_nul(&rest[..rest.len().min(1 << 16)]).map_or(&[], CStr::to_bytes)
}
