//! Names the code in the code cache. A compiled method's records of its inlining are copied when it
//! is first sampled, so that later samples in it can be named after it has been freed.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use opbpf_common::unwind::hotspot::find_block;

use super::cache::Cache;
use super::compiled::{Compiled, Fields, Header};
use super::methods::Methods;
use super::structs::Structs;
use super::{RUNTIME, Vm};
use crate::budget;
use crate::jit::{Body, Frame, Function};
use crate::symbols::Name;
use crate::units::Address;

pub struct Bodies {
    /// By compile id.
    pub cache: Cache<u32, Compiled>,
    /// Whether a frame has been named from a compiler's records.
    pub met_inlining: bool,
    /// By event: the samples in the code cache.
    pub samples: Vec<u64>,
    heaps: Vec<Range<Address>>,
    /// The call through which native code enters Java.
    call_stub: u64,
    pub fields: Fields,
}

impl Bodies {
    pub fn new(structs: &Structs, vm: &Vm, heaps: Vec<Range<Address>>) -> Result<Self> {
        let fields = Fields::new(structs)?;
        let call_stub =
            structs.global(&vm.memory, "StubRoutines::_call_stub_return_address")?.wrapping_sub(1);
        Ok(Self {
            cache: Cache::default(),
            met_inlining: false,
            samples: Vec::new(),
            heaps,
            call_stub,
            fields,
        })
    }

    /// `None` if the code that had `compile_id` is gone, and was never read.
    pub fn frame(
        &mut self,
        vm: &Vm,
        methods: &mut Methods,
        compile_id: u32,
        address: u64,
    ) -> Option<Frame> {
        if self.cache.get(&compile_id).is_none() {
            let (header, heap) =
                self.header_at(vm, address).filter(|_| !budget::JVMS.is_spent())?;
            match header.compile_id(vm) {
                None if compile_id == 0 => return stub(vm, &header, address, self.call_stub),
                Some(found) if found == compile_id && found != 0 => {}
                _ => return None,
            }
            let compiled = self.fields.read(vm, methods, &header, compile_id, heap)?;
            let bytes = compiled.memory_bytes();
            self.cache.insert(compile_id, compiled, bytes);
        }
        let compiled = self.cache.get(&compile_id)?;
        let places = compiled.places(vm, methods, &self.fields, address);
        self.met_inlining |= places.is_some();
        let places = places.unwrap_or_else(|| vec![(compiled.root.place(0).0, 0)]);
        let handover = Some(compiled.instructions.handover.clone());
        Some(Frame { address: Address(address), body: compiled.body, places, handover })
    }

    /// The name of the method or of the blob that is at `address` now.
    pub fn name_at(&self, vm: &Vm, methods: &mut Methods, address: u64) -> Option<String> {
        let (header, _) = self.header_at(vm, address)?;
        let owner_of = |header: &Header| {
            Some((header.compile_id(vm)?, header.in_blob(vm, self.fields.method)?))
        };
        let (function, _) = match owner_of(&header) {
            None => stub(vm, &header, address, self.call_stub)?.places.pop()?,
            Some((_, method)) => {
                methods.renew();
                methods.of_code(vm, method)?.place(0)
            }
        };
        let is_same = owner_of(&Header::read(vm, header.block)?) == owner_of(&header);
        is_same.then(|| function.name.bare.clone())
    }

    /// Of the block that holds `address`, with the addresses of its heap.
    fn header_at(&self, vm: &Vm, address: u64) -> Option<(Header, Range<u64>)> {
        let heap = self.heaps.iter().position(|heap| heap.contains(&Address(address)))?;
        let block = find_block(&vm.layout.heaps[heap], address, |at| vm.memory.word(at))?;
        Some((Header::read(vm, block)?, self.heaps[heap].start.0..self.heaps[heap].end.0))
    }
}

/// The JVM does not say where the routines in one blob end, so they go by the name of the blob.
fn stub(vm: &Vm, header: &Header, address: u64, call_stub: u64) -> Option<Frame> {
    let name = match address == call_stub {
        true => "call_stub".into(),
        false => vm.memory.text(header.get(vm.layout.block_name, 8)?)?,
    };
    let function = Function { name: Name::plain(format!("[{name}]")), source_file: String::new() };
    let body = Body { runtime: RUNTIME, tier: "stub", number: 0 };
    Some(Frame {
        address: Address(address),
        body,
        places: vec![(Arc::new(function), 0)],
        handover: None,
    })
}
