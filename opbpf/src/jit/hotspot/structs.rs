//! The tables that `libjvm.so` exports for debuggers: the offsets and types of the fields of its
//! structures, and the sizes of its types. They are declared in HotSpot's `vmStructs.hpp`.

use anyhow::{Context, Result};
use foldhash::HashMap;

use crate::target::Memory;

/// Ten times what a JDK has.
const MAX_ROWS: u64 = 20_000;

/// The prefix of all the symbols that lead to the tables.
pub const EXPORT_PREFIX: &str = "gHotSpotVM";

#[derive(Default)]
pub struct Structs {
    /// By `Type::field`: the offset, or the address of a static one, and the name of its type.
    fields: HashMap<String, (u64, String)>,
    sizes: HashMap<String, u64>,
}

/// An unsigned field of up to eight bytes.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: u64,
    pub bytes: u8,
}

impl Field {
    /// From a copy of its structure.
    pub fn of(self, structure: &[u8]) -> Option<u64> {
        let mut word = [0; 8];
        let bytes = structure.get(self.offset as usize..)?.get(..self.bytes.into())?;
        word[..bytes.len()].copy_from_slice(bytes);
        Some(u64::from_le_bytes(word))
    }

    /// From the structure at `address`, or with 0 from a static field.
    pub fn at(self, memory: &Memory, address: u64) -> Option<u64> {
        let bytes = memory.bytes(address.wrapping_add(self.offset), self.bytes.into())?;
        Self { offset: 0, ..self }.of(&bytes)
    }
}

impl Structs {
    /// `exports` has the addresses of the symbols with [`EXPORT_PREFIX`], without that prefix.
    pub fn read(memory: &Memory, exports: &HashMap<String, u64>) -> Option<Self> {
        let exported = |name: &str| memory.word(*exports.get(name)?);
        let column = |name: &str, bytes: u8| Some(Field { offset: exported(name)?, bytes });
        let mut texts: HashMap<u64, Option<String>> = HashMap::default();
        let mut text =
            |address: u64| texts.entry(address).or_insert_with(|| memory.text(address)).clone();
        let rows = |table: &str, entry: &str| {
            let (start, stride) =
                (exported(table)?, exported(&format!("{entry}ArrayStride"))?.min(256));
            Some(
                (0..MAX_ROWS)
                    .map_while(move |row| memory.bytes(start.wrapping_add(row * stride), stride)),
            )
        };

        let mut structs = Self::default();
        let [owner, name, kind, offset, address] =
            ["TypeName", "FieldName", "TypeString", "Offset", "Address"]
                .map(|name| column(&format!("StructEntry{name}Offset"), 8));
        let is_static = column("StructEntryIsStaticOffset", 4)?;
        for row in rows("Structs", "StructEntry")? {
            let Some(owner) = owner?.of(&row).filter(|it| *it != 0) else { break };
            let place = if is_static.of(&row)? == 0 { offset } else { address };
            let path = format!("{}::{}", text(owner)?, text(name?.of(&row)?)?);
            structs
                .fields
                .insert(path, (place?.of(&row)?, text(kind?.of(&row)?).unwrap_or_default()));
        }
        let (name, size) =
            (column("TypeEntryTypeNameOffset", 8)?, column("TypeEntrySizeOffset", 8)?);
        for row in rows("Types", "TypeEntry")? {
            let Some(name) = name.of(&row).filter(|it| *it != 0) else { break };
            structs.sizes.insert(text(name)?, size.of(&row)?);
        }
        Some(structs)
    }

    /// The first of `names` that exists. Fields move between classes and change their names from
    /// one JDK to the next, so `names` has them all, with `|` between.
    pub fn field(&self, names: &str) -> Result<Field> {
        let found = names.split('|').find_map(|name| self.fields.get(name));
        let (offset, kind) = found.with_context(|| format!("it has no field {names}"))?;
        let kind = kind.trim_start_matches("volatile ").trim_start_matches("const ");
        // What has no size here is a pointer, or a structure of which only the offset is wanted.
        let bytes = self.sizes.get(kind).map_or(8, |bytes| (*bytes).clamp(1, 8));
        Ok(Field { offset: *offset, bytes: bytes as u8 })
    }

    pub fn offset(&self, names: &str) -> Result<u64> {
        Ok(self.field(names)?.offset)
    }

    pub fn has(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    pub fn size(&self, names: &str) -> Result<u64> {
        let found = names.split('|').find_map(|name| self.sizes.get(name));
        found.copied().with_context(|| format!("it has no type {names}"))
    }

    /// The value of a field of the structure at `address`.
    pub fn get(&self, memory: &Memory, address: u64, names: &str) -> Result<u64> {
        self.field(names)?.at(memory, address).ok_or(Unreadable.into())
    }

    /// The value of a static field.
    pub fn global(&self, memory: &Memory, names: &str) -> Result<u64> {
        self.get(memory, 0, names)
    }

    /// Those of the boolean `-XX:` flags in `wanted` that are on.
    pub fn flags_on<'a>(&self, memory: &Memory, wanted: &[&'a str]) -> Result<Vec<&'a str>> {
        let first = self.global(memory, "JVMFlag::flags|Flag::flags")?;
        let count = self.global(memory, "JVMFlag::numFlags|Flag::numFlags")?.min(MAX_ROWS);
        let stride = self.size("JVMFlag|Flag")?.clamp(1, 256);
        let (name, value) =
            (self.field("JVMFlag::_name|Flag::_name")?, self.field("JVMFlag::_addr|Flag::_addr")?);
        let table = memory.bytes(first, count * stride).ok_or(Unreadable)?;
        let if_on = |row: &[u8]| -> Option<&'a str> {
            let name = memory.text(name.of(row)?)?;
            let flag = wanted.iter().find(|it| **it == name)?;
            (memory.read::<u8>(value.of(row)?)? != 0).then_some(flag)
        };
        Ok(table.chunks(stride as usize).filter_map(if_on).collect())
    }
}

/// The JVM's memory could not be read, which mostly means that it has exited.
#[derive(Debug)]
pub struct Unreadable;

impl std::fmt::Display for Unreadable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("its memory cannot be read")
    }
}

impl std::error::Error for Unreadable {}
