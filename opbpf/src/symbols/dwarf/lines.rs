//! A unit's line table: the rows of the wanted addresses, and the paths of its files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use foldhash::HashMap;

use super::{Bytes, Dwarf, Unit, Wanted};
use crate::symbols::places::{Gatherer, Text};

pub struct Row {
    pub address_index: usize,
    pub file: u64,
    pub line: u32,
}

/// Ascending, and at most one for each address.
pub fn rows(unit: &Unit, wanted: Wanted<'_>) -> gimli::Result<Vec<Row>> {
    let Some(program) = unit.line_program.clone() else { return Ok(Vec::new()) };
    let (mut rows, mut found) = (program.rows(), Vec::new());
    let mut previous: Option<(u64, u64, u32)> = None;
    let mut is_discarded = false;
    // Most rows lie between the same two wanted addresses as the one before.
    let mut gap = 0..0;
    while let Some((_, row)) = rows.next_row()? {
        match previous {
            None => is_discarded = row.address() < wanted.first_code,
            Some(_) if is_discarded => {}
            Some((start, ..)) if gap.start <= start && row.address() <= gap.end => {}
            Some((start, file, line)) => {
                let covered = wanted.within(start, row.address());
                gap = row.address()..wanted.next_from(row.address());
                found.extend(covered.map(|address_index| Row { address_index, file, line }));
            }
        }
        let line = row.line().map_or(0, |line| line.get() as u32);
        previous = (!row.end_sequence()).then(|| (row.address(), row.file_index(), line));
    }
    found.sort_by_key(|row| row.address_index);
    found.dedup_by_key(|row| row.address_index);
    Ok(found)
}

pub struct Files<'a> {
    dwarf: &'a Dwarf,
    unit: &'a Unit,
    known: HashMap<u64, Text>,
}

impl<'a> Files<'a> {
    pub fn new(dwarf: &'a Dwarf, unit: &'a Unit) -> Self {
        Self { dwarf, unit, known: HashMap::default() }
    }

    pub fn path(&mut self, file: u64, found: &mut Gatherer) -> Text {
        *self.known.entry(file).or_insert_with(|| {
            found.text(join(self.dwarf, self.unit, file).unwrap_or_default().as_os_str().as_bytes())
        })
    }
}

fn join(dwarf: &Dwarf, unit: &Unit, file: u64) -> Option<PathBuf> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(file)?;
    let string = |value| dwarf.attr_string(unit, value).ok();
    // Folder 0 is that of the compilation, and the others may be relative to it.
    let base = unit.comp_dir.or_else(|| header.directory(0).and_then(string));
    let folder = file.directory(header).filter(|_| file.directory_index() != 0).and_then(string);
    let parts = [base, folder, Some(string(file.path_name())?)];
    Some(parts.into_iter().flatten().map(|part: Bytes| OsStr::from_bytes(part.slice())).collect())
}
