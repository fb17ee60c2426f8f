//! Looks addresses up in DWARF. All are known beforehand, so this goes through the compilation units
//! once, reads only those that hold one, and keeps nothing of them: memory follows the largest unit
//! and not the file. It runs in the helper, which is why it may map files and never unmap them.

mod calls;
mod lines;
mod names;
mod sections;
mod split;

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use foldhash::HashSet;
use gimli::{EndianSlice, NativeEndian, UnitHeader, UnitType};

use self::lines::Files;
use self::names::Names;
use self::sections::Sections;
pub use self::split::SplitFiles;
use super::places::{Gatherer, Place};
use crate::disk_cache::DiskCache;
use crate::image::ImageFile;

type Bytes = EndianSlice<'static, NativeEndian>;
type Dwarf = gimli::Dwarf<Bytes>;
type Unit = gimli::Unit<Bytes>;

#[derive(Clone, Copy)]
struct Wanted<'a> {
    /// Ascending.
    addresses: &'a [u64],
    /// A function that the linker discarded keeps its DWARF, moved to address 0 or near it, where a
    /// long one covers real code. So nothing counts that starts below this.
    first_code: u64,
}

impl Wanted<'_> {
    /// The indices of those from `begin` up to `end`.
    fn within(&self, begin: u64, end: u64) -> Range<usize> {
        let first = self.addresses.partition_point(|it| *it < begin);
        match self.addresses.get(first) {
            Some(address) if *address < end && begin >= self.first_code => {
                first..self.addresses.partition_point(|it| *it < end)
            }
            _ => 0..0,
        }
    }

    /// The first that is at least `begin`, or else the highest address there is.
    fn next_from(&self, begin: u64) -> u64 {
        let first = self.addresses.partition_point(|it| *it < begin);
        self.addresses.get(first).copied().unwrap_or(u64::MAX)
    }
}

struct Reader<'a> {
    dwarf: &'a Dwarf,
    names: Names<'a>,
    split: SplitFiles,
    wanted: Wanted<'a>,
    found: &'a mut Gatherer,
}

/// A damaged unit costs only its own lines.
pub fn read(
    file: &ImageFile,
    supplement: Option<&Path>,
    split: SplitFiles,
    cache: Option<&DiskCache>,
    addresses: &[u64],
    found: &mut Gatherer,
) -> Result<()> {
    let mut dwarf = Sections::map(&file.contents.hold()?.path())?.dwarf(cache)?;
    if let Some(supplement) = supplement {
        dwarf.set_sup(Sections::map(supplement)?.dwarf(cache)?);
    }
    let code = file.layout().into_iter().flat_map(|it| &it.sections).filter(|it| it.is_executable);
    let first_code = code.map(|section| section.address.0).min().unwrap_or(0).max(1);
    let wanted = Wanted { addresses, first_code };
    let mut reader = Reader { dwarf: &dwarf, names: Names::new(&dwarf), split, wanted, found };
    let needless = needless_units(&dwarf, wanted).unwrap_or_default();
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().transpose() {
        if header.as_ref().is_ok_and(|it| needless.contains(&it.offset().0)) {
            continue;
        }
        if let Err(error) = header.and_then(|header| reader.read_unit(header)) {
            reader.found.complain(|| format!("its DWARF is damaged ({error})"));
        }
    }
    Ok(())
}

/// The offsets of the units that `.debug_aranges` shows to hold no address. Not all are listed there.
fn needless_units(dwarf: &Dwarf, wanted: Wanted<'_>) -> gimli::Result<HashSet<usize>> {
    let (mut listed, mut needed) = (HashSet::default(), HashSet::default());
    let mut headers = dwarf.debug_aranges.headers();
    while let Some(header) = headers.next()? {
        let (mut entries, unit) = (header.entries(), header.debug_info_offset().0);
        while let Some(gimli::Range { begin, end }) = entries.next()?.map(|it| it.range()) {
            listed.extend((begin >= wanted.first_code).then_some(unit));
            needed.extend((!wanted.within(begin, end).is_empty()).then_some(unit));
        }
    }
    Ok(&listed - &needed)
}

impl Reader<'_> {
    fn read_unit(&mut self, header: UnitHeader<Bytes>) -> gimli::Result<()> {
        if !matches!(header.type_(), UnitType::Compilation | UnitType::Skeleton(_)) {
            return Ok(());
        }
        let unit = self.dwarf.unit(header)?;
        if !self.may_hold_any(&unit)? {
            return Ok(());
        }
        // The units that shared a function all describe it, and the first will do.
        let mut rows = lines::rows(&unit, self.wanted)?;
        rows.retain(|row| !self.found.has(row.address_index));
        if rows.is_empty() {
            return Ok(());
        }
        let split = unit.dwo_id.and_then(|id| {
            let split = self.split.unit(self.dwarf, &unit, id);
            split.map_err(|error| self.found.complain(|| format!("{error:#}"))).ok()
        });
        let (dwarf, entries) = split.as_ref().map_or((self.dwarf, &unit), |it| (&it.0, &it.1));
        let addresses = rows.iter().map(|row| self.wanted.addresses[row.address_index]);
        let addresses: Vec<u64> = addresses.collect();
        let wanted = Wanted { addresses: &addresses, ..self.wanted };
        let (calls, innermost) = calls::find(dwarf, entries, wanted)?;

        let mut files = Files::new(self.dwarf, &unit);
        let mut name = |call: &calls::Call| self.names.of(dwarf, entries, call.entry);
        let symbols: Vec<_> = calls.iter().map(|call| self.found.text(name(call))).collect();
        for (row, mut next) in rows.iter().zip(innermost) {
            let (mut file, mut line, mut chain) = (Some(row.file), row.line, Vec::new());
            loop {
                let symbol = next.map(|index| symbols[index]).unwrap_or_default();
                let path = file.map(|file| files.path(file, self.found)).unwrap_or_default();
                chain.push(Place(symbol, path, line));
                match next.map(|index| &calls[index]).filter(|call| call.caller.is_some()) {
                    Some(call) => (next, file, line) = (call.caller, call.file, call.line),
                    None => break,
                }
            }
            chain.reverse();
            self.found.set(row.address_index, &chain);
        }
        Ok(())
    }

    /// A unit need not say where its code is.
    fn may_hold_any(&self, unit: &Unit) -> gimli::Result<bool> {
        let (mut ranges, mut has_ranges) = (self.dwarf.unit_ranges(unit)?, false);
        while let Some(range) = ranges.next()? {
            if !self.wanted.within(range.begin, range.end).is_empty() {
                return Ok(true);
            }
            has_ranges |= range.begin >= self.wanted.first_code;
        }
        Ok(!has_ranges)
    }
}
