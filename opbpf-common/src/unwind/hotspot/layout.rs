//! What the unwinder must know of one running JVM.

use bytemuck::{Pod, Zeroable};

/// A segmented code cache has three. A power of two, for masking.
pub const MAX_HEAPS: usize = 4;

/// How much of a code heap's block is read at once: its header and that of its blob.
pub const HEADER_BYTES: usize = 384;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CodeHeap {
    pub start: u64,
    /// All that is reserved for it.
    pub bytes: u64,
    /// One byte for each segment: 0 in a block's first, 0xff if never used, and otherwise a number
    /// of segments to step back.
    pub segment_map: u64,
    pub segment_bits: u64,
}

/// Members named `block_` are byte offsets from the start of a block of a code heap. The others of
/// 16 bits are sizes, or offsets in the structure that starts their name.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Jvm {
    /// The lowest address of all heaps.
    pub code_cache: u64,
    pub heaps: [CodeHeap; MAX_HEAPS],
    /// It lies in one of the heaps, and has rules of its own.
    pub interpreter: u64,
    pub interpreter_bytes: u64,
    /// The address of its 32-bit count of garbage collections, if only a collection frees its code.
    /// Otherwise 0.
    pub collections: u64,
    pub block_used: u16,
    pub block_blob: u16,
    pub block_name: u16,
    /// Its low 16 bits tell a compiled method from a stub.
    pub block_header_size: u16,
    pub block_frame_words: u16,
    /// 16 bits, signed, from the start of the code. Negative if no offset is safe.
    pub block_frame_complete: u16,
    /// The start of the code: an address, or 32 bits from the start of the blob.
    pub block_code: u16,
    pub code_is_address: u16,
    /// An address, or 16 bits from the start of the code.
    pub block_verified_entry: u16,
    pub verified_entry_is_address: u16,
    /// 32 bits, from the start of the blob.
    pub block_stubs: u16,
    pub block_original_pc: u16,
    pub block_compile_id: u16,
    pub nmethod_bytes: u16,
    pub method_const_method: u16,
    pub const_method_constants: u16,
    /// The indexes of the name and the signature follow it.
    pub const_method_code_size: u16,
    /// The bytecodes follow.
    pub const_method_bytes: u16,
    /// The entries follow, a word each.
    pub constants_bytes: u16,
    pub constants_holder: u16,
    pub class_name: u16,
    /// 16 bits that are chosen at random for each symbol.
    pub symbol_hash: u16,
    /// How far below its frame pointer an interpreted frame keeps its bytecode pointer.
    pub frame_bytecode_pointer: u16,
    /// The register in which the interpreter gets its caller's stack pointer.
    pub caller_sp_register: u16,
    /// 32 bits: the length of the blob.
    pub block_blob_bytes: u16,
    pub padding: u16,
    /// Up to the end of the last heap.
    pub code_cache_bytes: u32,
}

impl Jvm {
    pub const WORDS: usize = size_of::<Self>() / 8;

    /// The number of the heap that holds `address`, unless that is in the interpreter.
    #[inline(always)]
    pub fn heap_of(&self, address: u64) -> Option<u8> {
        let is_within = |start: u64, bytes: u64| address.wrapping_sub(start) < bytes;
        if is_within(self.interpreter, self.interpreter_bytes) {
            return None;
        }
        self.heaps.iter().position(|heap| is_within(heap.start, heap.bytes)).map(|it| it as u8)
    }
}
