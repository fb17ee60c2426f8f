//! Reads one compiled method: its header, and its records of what is inlined where.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use opbpf_common::unwind::hotspot::JavaFrame;

use super::compressed::Stream;
use super::listing::Instructions;
use super::methods::{Method, Methods};
use super::structs::{Field, Structs};
use super::{RUNTIME, Vm};
use crate::jit::{Body, Function};

/// Far more than the compilers' limits allow.
const MAX_INLINING_DEPTH: usize = 200;
const MAX_POSITIONS: usize = 1 << 16;
/// The entry of a compilation that is not for on-stack replacement.
const ORDINARY_ENTRY: u32 = u32::MAX;

pub struct Fields {
    pub method: Field,
    level: Field,
    entry_index: Field,
    records: Records,
    pc_bytes: usize,
    pc_offset: Field,
    pc_scope: Field,
}

/// Where a compiled method has its three tables: methods, scopes and code positions.
enum Records {
    /// In that order in the blob. The start of the scopes is an offset in JDK 8, later an address.
    InBlob { methods: Field, scopes: Field, positions: Field, end: Field },
    /// From JDK 25 on: the methods after the relocations in one block, the rest in another.
    Apart { mutable: [Field; 3], immutable: Field, positions: Field, scopes: Field, end: Field },
}

pub struct Compiled {
    block: u64,
    /// The address of its `Method`.
    root_address: u64,
    pub root: Arc<Method>,
    pub body: Body,
    pub instructions: Instructions,
    pub code: u64,
    pub frame_complete: u64,
    /// An offset in the code, and in `scopes` what was running just before it. Ascending.
    pub positions: Vec<(u32, u32)>,
    scopes: Vec<u8>,
    method_addresses: Vec<u8>,
    /// By their numbers in `method_addresses`, from 1.
    methods: HashMap<u32, Arc<Method>>,
}

/// A copy of the start of a block that is in use.
pub struct Header {
    pub block: u64,
    bytes: Vec<u8>,
}

impl Header {
    pub fn read(vm: &Vm, block: u64) -> Option<Self> {
        let bytes = vm
            .memory
            .bytes(block, u64::from(vm.layout.block_blob) + u64::from(vm.layout.nmethod_bytes))?;
        Some(Self { block, bytes }).filter(|header| header.get(vm.layout.block_used, 1) == Some(1))
    }

    pub fn get(&self, offset: u16, bytes: u8) -> Option<u64> {
        Field { offset: offset.into(), bytes }.of(&self.bytes)
    }

    pub fn in_blob(&self, vm: &Vm, field: Field) -> Option<u64> {
        field.of(self.bytes.get(vm.layout.block_blob.into()..)?)
    }

    /// `None` for a stub.
    pub fn compile_id(&self, vm: &Vm) -> Option<u32> {
        self.get(vm.layout.block_header_size, 2)
            .filter(|size| *size == u64::from(vm.layout.nmethod_bytes))?;
        Some(self.get(vm.layout.block_compile_id, 4)? as u32 & JavaFrame::COMPILE_ID_MASK)
    }
}

impl Fields {
    pub fn new(structs: &Structs) -> Result<Self> {
        let field = |names: &str| structs.field(names);
        let positions = field("nmethod::_scopes_pcs_offset")?;
        let scopes = field("CompiledMethod::_scopes_data_begin|nmethod::_scopes_data_offset")?;
        let records = match field("nmethod::_immutable_data") {
            Ok(immutable) => Records::Apart {
                mutable: [
                    field("CodeBlob::_mutable_data")?,
                    field("CodeBlob::_relocation_size")?,
                    field("CodeBlob::_mutable_data_size")?,
                ],
                immutable,
                positions,
                scopes,
                end: field("nmethod::_immutable_data_size")?,
            },
            Err(_) => Records::InBlob {
                methods: field("nmethod::_metadata_offset")?,
                scopes,
                positions,
                end: field("nmethod::_dependencies_offset")?,
            },
        };
        Ok(Self {
            method: field("CompiledMethod::_method|nmethod::_method")?,
            level: field("nmethod::_comp_level")?,
            entry_index: field("nmethod::_entry_bci")?,
            records,
            pc_bytes: structs.size("PcDesc")?.max(1) as usize,
            pc_offset: field("PcDesc::_pc_offset")?,
            pc_scope: field("PcDesc::_scope_decode_offset")?,
        })
    }

    pub fn read(
        &self,
        vm: &Vm,
        methods: &mut Methods,
        header: &Header,
        compile_id: u32,
        heap: Range<u64>,
    ) -> Option<Compiled> {
        let (layout, get) = (&vm.layout, |field: Field| header.in_blob(vm, field));
        let blob = header.block.wrapping_add(layout.block_blob.into());
        let from = |base: u64, field: Field| {
            Some(if field.bytes == 8 { 0 } else { base }.wrapping_add(get(field)?))
        };
        let [method_addresses, scopes, positions] = match self.records {
            Records::InBlob { methods, scopes, positions, end } => {
                let [methods, scopes, positions, end] =
                    [methods, scopes, positions, end].map(|it| from(blob, it));
                [methods?..scopes?, scopes?..positions?, positions?..end?]
            }
            Records::Apart {
                mutable: [mutable, methods, methods_end],
                immutable,
                positions,
                scopes,
                end,
            } => {
                let (mutable, immutable) = (get(mutable)?, get(immutable)?);
                let [positions, scopes, end] =
                    [positions, scopes, end].map(|it| from(immutable, it));
                [
                    from(mutable, methods)?..from(mutable, methods_end)?,
                    scopes?..end?,
                    positions?..scopes?,
                ]
            }
        }
        .map(|range| {
            vm.memory.bytes(range.start, range.end.saturating_sub(range.start)).unwrap_or_default()
        });
        let position = |record: &[u8]| {
            Some((self.pc_offset.of(record)? as u32, self.pc_scope.of(record)? as u32))
        };

        let code = from(
            blob,
            Field {
                offset: (layout.block_code - layout.block_blob).into(),
                bytes: if layout.code_is_address == 0 { 4 } else { 8 },
            },
        )?;
        let stubs = blob.wrapping_add(header.get(layout.block_stubs, 4)?);
        let root_address = get(self.method)?;
        let compiled = Compiled {
            block: header.block,
            root_address,
            root: methods.of_code(vm, root_address)?,
            body: Body {
                runtime: RUNTIME,
                tier: tier(get(self.level)? as i8, get(self.entry_index)? as u32),
                number: compile_id.into(),
            },
            instructions: Instructions::read(vm, code..stubs, heap),
            code,
            frame_complete: (header.get(layout.block_frame_complete, 2)? as i16).max(0) as u64,
            // The first and the last records only mark the ends, and have no scope.
            positions: positions
                .chunks(self.pc_bytes)
                .filter_map(position)
                .filter(|(_, scope)| *scope != 0)
                .take(MAX_POSITIONS)
                .collect(),
            scopes,
            method_addresses,
            methods: HashMap::default(),
        };
        compiled.is_alive(vm, self).then_some(compiled).inspect(|it| methods.keep(&it.root))
    }
}

fn tier(level: i8, entry_index: u32) -> &'static str {
    match (level, entry_index == ORDINARY_ENTRY) {
        (1, true) => "C1",
        (1, false) => "C1 OSR",
        (2 | 3, true) => "C1 profiled",
        (2 | 3, false) => "C1 profiled OSR",
        (4, true) => "C2",
        (4, false) => "C2 OSR",
        _ => "native wrapper",
    }
}

impl Compiled {
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&*self.positions)
            + self.scopes.len()
            + self.instructions.early_copy.as_ref().map_or(0, Vec::len)
            + 2 * self.method_addresses.len()
    }

    /// Whether what it refers to is still what it was compiled from. Before it is freed, a method
    /// that has been unloaded has its `Method` cleared.
    pub fn is_alive(&self, vm: &Vm, fields: &Fields) -> bool {
        Header::read(vm, self.block).is_some_and(|header| {
            header.compile_id(vm) == Some(self.body.number as u32)
                && header.in_blob(vm, fields.method) == Some(self.root_address)
        })
    }

    /// `None` where the compiler recorded nothing, or an inlined method can no longer be read.
    pub fn places(
        &mut self,
        vm: &Vm,
        methods: &mut Methods,
        fields: &Fields,
        address: u64,
    ) -> Option<Vec<(Arc<Function>, u32)>> {
        let offset = address.checked_sub(self.code).filter(|it| *it >= self.frame_complete)?;
        // A record describes the code that ends at it, which for a sample is what has just run.
        let next = self.positions.partition_point(|(end, _)| u64::from(*end) < offset);
        self.scope_places(vm, methods, fields, self.positions.get(next)?.1)
    }

    /// `scope` is an offset in the method's scopes.
    pub fn scope_places(
        &mut self,
        vm: &Vm,
        methods: &mut Methods,
        fields: &Fields,
        mut scope: u32,
    ) -> Option<Vec<(Arc<Function>, u32)>> {
        let (mut places, mut new_methods) = (Vec::new(), Vec::new());
        while scope != 0 && places.len() < MAX_INLINING_DEPTH {
            let mut stream = Stream::new(self.scopes.get(scope as usize..)?, vm.version);
            let (caller, number, index_plus_one) =
                (stream.number()?, stream.number()?, stream.number()?);
            let method = match self.methods.get(&number) {
                Some(method) => method.clone(),
                None if caller == 0 => self.root.clone(),
                None => {
                    let slot = Field { offset: u64::from(number.checked_sub(1)?) * 8, bytes: 8 };
                    let method = methods.of_code(vm, slot.of(&self.method_addresses)?)?;
                    new_methods.push((number, method.clone()));
                    method
                }
            };
            places.push(method.place(index_plus_one.wrapping_sub(1) as u16));
            scope = caller;
        }
        if !new_methods.is_empty() && !self.is_alive(vm, fields) {
            return None;
        }
        new_methods.iter().for_each(|(_, method)| methods.keep(method));
        self.methods.extend(new_methods);
        places.reverse();
        Some(places)
    }
}
