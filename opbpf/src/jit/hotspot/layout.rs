//! From the JVM's tables to what the unwinder needs.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use opbpf_common::unwind::hotspot::{CodeHeap, HEADER_BYTES, Jvm, MAX_HEAPS};

use super::interpreter::Interpreter;
use super::structs::{Structs, Unreadable};
use crate::target::Memory;
use crate::units::Address;

/// The most that HotSpot lets `ReservedCodeCacheSize` be.
const MAX_CODE_CACHE_BYTES: u64 = 2 << 30;

/// Also returns the reserved addresses of each code heap.
pub fn read(
    structs: &Structs,
    memory: &Memory,
    version: u32,
    interpreter: &Interpreter,
) -> Result<(Jvm, Vec<Range<Address>>)> {
    let small = |number: u64| u16::try_from(number).context("one of its structures is too large");
    let offset = |names: &str| small(structs.offset(names)?);
    let blob = structs.size("HeapBlock")?;
    let in_block = |names: &str| -> Result<u16> {
        let offset = blob.saturating_add(structs.offset(names)?);
        ensure!(offset <= HEADER_BYTES as u64 - 8, "its field {names} lies too far back");
        small(offset)
    };
    let mut jvm = Jvm {
        interpreter: interpreter.start,
        interpreter_bytes: interpreter.code.len() as u64,
        block_used: offset("HeapBlock::Header::_used")?,
        block_blob: small(blob)?,
        block_name: in_block("CodeBlob::_name")?,
        block_header_size: in_block("CodeBlob::_header_size")?,
        block_frame_words: in_block("CodeBlob::_frame_size")?,
        block_frame_complete: in_block("CodeBlob::_frame_complete_offset")?,
        block_code: in_block("CodeBlob::_code_begin|CodeBlob::_code_offset")?,
        code_is_address: structs.has("CodeBlob::_code_begin").into(),
        block_verified_entry: in_block(
            "nmethod::_verified_entry_point|nmethod::_verified_entry_offset",
        )?,
        verified_entry_is_address: structs.has("nmethod::_verified_entry_point").into(),
        block_stubs: in_block("nmethod::_stub_offset")?,
        block_original_pc: in_block("nmethod::_orig_pc_offset")?,
        block_compile_id: in_block("nmethod::_compile_id")?,
        nmethod_bytes: small(structs.size("nmethod")?)?,
        method_const_method: offset("Method::_constMethod")?,
        const_method_constants: offset("ConstMethod::_constants")?,
        const_method_code_size: offset("ConstMethod::_code_size")?,
        const_method_bytes: small(structs.size("ConstMethod")?)?,
        constants_bytes: small(structs.size("ConstantPool")?)?,
        constants_holder: offset("ConstantPool::_pool_holder")?,
        class_name: offset("Klass::_name")?,
        // The hash is the upper half of the newer field.
        symbol_hash: offset("Symbol::_identity_hash")
            .or_else(|_| offset("Symbol::_hash_and_refcount").map(|at| at.saturating_add(2)))?,
        frame_bytecode_pointer: Interpreter::bytecode_pointer_bytes(version),
        caller_sp_register: interpreter.caller_sp_register()?.into(),
        block_blob_bytes: in_block("CodeBlob::_size")?,
        ..Jvm::zeroed()
    };

    let mut reserved = Vec::new();
    for (heap, address) in jvm.heaps.iter_mut().zip(heap_addresses(structs, memory)?) {
        let space = |which: &str, field: &str| {
            structs.get(memory, address.wrapping_add(structs.offset(which)?), field)
        };
        let start = space("CodeHeap::_memory", "VirtualSpace::_low_boundary")?;
        let end = space("CodeHeap::_memory", "VirtualSpace::_high_boundary")?;
        *heap = CodeHeap {
            start,
            bytes: end.saturating_sub(start),
            segment_map: space("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?,
            segment_bits: structs.get(memory, address, "CodeHeap::_log2_segment_size")?,
        };
        reserved.push(Address(start)..Address(end));
    }
    jvm.code_cache =
        reserved.iter().map(|heap| heap.start.0).min().context("it has no code heap")?;
    let bytes =
        reserved.iter().map(|heap| heap.end.0.wrapping_sub(jvm.code_cache)).max().unwrap_or(0);
    ensure!(bytes <= MAX_CODE_CACHE_BYTES, "its code cache is too large");
    jvm.code_cache_bytes = bytes as u32;
    Ok((jvm, reserved))
}

fn heap_addresses(structs: &Structs, memory: &Memory) -> Result<Vec<u64>> {
    if !structs.has("CodeCache::_heaps") {
        return Ok(vec![structs.global(memory, "CodeCache::_heap")?]);
    }
    let array = structs.global(memory, "CodeCache::_heaps")?;
    let count = structs.get(memory, array, "GrowableArrayBase::_len|GenericGrowableArray::_len")?;
    ensure!(count <= MAX_HEAPS as u64, "it has {count} code heaps");
    let data = structs.get(memory, array, "GrowableArray<int>::_data")?;
    (0..count)
        .map(|index| Ok(memory.word(data.wrapping_add(8 * index)).ok_or(Unreadable)?))
        .collect()
}
