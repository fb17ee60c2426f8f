//! The memory of a JVM that has one thread, and one compiled method with another inlined into it.
//! Its layout is that of no JDK, but its tables describe it, which is all that the readers rely on.

use foldhash::HashMap;

use super::snapshot::BLOCK_BYTES;

/// The fields of each structure, in order, with their sizes unless those are 8.
const STRUCTURES: [&str; 16] = [
    "HeapBlock::Header::_used:1",
    "CodeBlob::_size:4 CodeBlob::_header_size:2 CodeBlob::_frame_size:4 CodeBlob::_name \
     CodeBlob::_frame_complete_offset:2 CodeBlob::_code_offset:4 nmethod::_verified_entry_offset:4 \
     nmethod::_stub_offset:4 nmethod::_orig_pc_offset:4 nmethod::_compile_id:4 nmethod::_method \
     nmethod::_comp_level:1 nmethod::_entry_bci:4 nmethod::_scopes_pcs_offset:4 \
     nmethod::_scopes_data_offset:4 nmethod::_metadata_offset:4 nmethod::_dependencies_offset:4 \
     nmethod::_immutable_data nmethod::_immutable_data_size:4 CodeBlob::_mutable_data \
     CodeBlob::_relocation_size:4 CodeBlob::_mutable_data_size:4",
    "PcDesc::_pc_offset:4 PcDesc::_scope_decode_offset:4",
    "Method::_constMethod",
    "ConstMethod::_constants ConstMethod::_code_size:2 ConstMethod::_name_index:2 \
     ConstMethod::_signature_index:2 ConstMethod::_flags:2 ConstMethod::_constMethod_size:4",
    "ConstantPool::_pool_holder ConstantPool::_source_file_name_index:2",
    "Klass::_name InstanceKlass::_constants InstanceKlass::_fields \
     InstanceKlass::_java_fields_count:2",
    "Symbol::_identity_hash:2 Symbol::_length:2 Symbol::_body:1",
    "CodeHeap::_memory:16 CodeHeap::_segmap:16 CodeHeap::_log2_segment_size:4",
    "VirtualSpace::_low_boundary VirtualSpace::_high_boundary",
    "StubQueue::_stub_buffer StubQueue::_queue_end:4 CollectedHeap::_total_collections:4",
    "InterpreterCodelet::_size:4 InterpreterCodelet::_description",
    "JVMFlag::_name JVMFlag::_addr",
    "JavaThread::_osthread JavaThread::_threadObj JavaThread::_next OSThread::_thread_id:4",
    "ThreadsList::_length:4 ThreadsList::_threads",
    "GrowableArrayBase::_len:4 GrowableArray<int>::_data",
];
const SIZES: [(&str, u64); 10] = [
    ("u1", 1),
    ("u2", 2),
    ("u4", 4),
    ("u8", 8),
    ("HeapBlock", BLOCK_HEADER_BYTES),
    ("nmethod", NMETHOD_BYTES),
    ("ConstMethod", 24),
    ("ConstantPool", 16),
    ("PcDesc", 8),
    ("JVMFlag", 16),
];
const BLOCK_HEADER_BYTES: u64 = 16;
const NMETHOD_BYTES: u64 = 128;
/// From the start of the block.
pub const CODE_OFFSET: u64 = BLOCK_HEADER_BYTES + NMETHOD_BYTES;
pub const COMPILE_ID: u32 = 7;
/// The constant pool, which starts with the name of its class.
const SYMBOLS: [&str; 8] =
    ["a/B", "outer", "inner", "(I[La/B;)V", "B.java", "name", "value", "coder"];

#[derive(Default)]
pub struct Fake {
    /// An address is an index into this.
    pub bytes: Vec<u8>,
    /// The address and the size of all that has been written, with the name of its field or table.
    pub cells: Vec<(&'static str, usize, usize)>,
    pub exports: HashMap<String, u64>,
    /// The `Method` that is compiled.
    pub method: u64,
    version: u64,
    /// The name, the offset or address, the size, and whether it is static.
    fields: Vec<(&'static str, u64, usize, bool)>,
}

impl Fake {
    pub fn new(version: u64) -> Self {
        let mut fake = Self { version, bytes: vec![0; 64], ..Self::default() };
        for structure in STRUCTURES {
            let mut offset = 0;
            for field in structure.split(' ') {
                let sized = field
                    .rsplit_once(':')
                    .and_then(|(name, size)| Some((name, size.parse().ok()?)));
                let (name, size) = sized.unwrap_or((field, 8));
                fake.fields.push((name, offset, size, false));
                offset += size as u64;
            }
        }
        let (class, pool) = fake.class();
        let [outer, inner] = [1, 2].map(|name| fake.method(pool, name));
        fake.method = outer;
        fake.code_cache(outer, inner);
        fake.interpreter();
        fake.thread(class);
        fake.tables();
        fake.bytes.resize(fake.bytes.len().next_multiple_of(BLOCK_BYTES), 0);
        fake
    }

    /// Adds `bytes`, and returns their address.
    fn data(&mut self, name: &'static str, bytes: &[u8]) -> u64 {
        let start = self.bytes.len();
        self.bytes.extend(bytes);
        self.cells.extend((start..self.bytes.len()).map(|at| (name, at, 1)));
        start as u64
    }

    fn words(&mut self, name: &'static str, words: &[u64]) -> u64 {
        let start = self.bytes.len();
        self.bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self.cells.extend((start..self.bytes.len()).step_by(8).map(|at| (name, at, 8)));
        start as u64
    }

    fn text(&mut self, text: &str) -> u64 {
        let start = self.bytes.len() as u64;
        self.bytes.extend(text.bytes().chain([0]));
        start
    }

    /// As HotSpot compresses small numbers.
    fn numbers(&mut self, name: &'static str, numbers: &[u8]) -> u64 {
        let excluded = u8::from(self.version >= 20);
        self.data(name, &numbers.iter().map(|it| it + excluded).collect::<Vec<u8>>())
    }

    fn object(&mut self, bytes: u64, values: &[(&str, u64)]) -> u64 {
        let start = self.bytes.len() as u64;
        self.bytes.resize((start + bytes) as usize, 0);
        self.set(start, values);
        start
    }

    fn set(&mut self, object: u64, values: &[(&str, u64)]) {
        for (ending, value) in values {
            let (name, offset, size, _) =
                *self.fields.iter().find(|it| it.0.ends_with(ending)).unwrap();
            let at = (object + offset) as usize;
            self.bytes[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
            self.cells.push((name, at, size));
        }
    }

    fn global(&mut self, name: &'static str, value: u64) {
        let address = self.words(name, &[value]);
        self.fields.push((name, address, 8, true));
    }

    /// One class serves for the methods, for `Thread` and for `String`. Also returns its pool.
    fn class(&mut self) -> (u64, u64) {
        let symbols = SYMBOLS.map(|text| {
            // The lowest bit of an entry is a tag.
            self.object(self.bytes.len() as u64 % 2, &[]);
            let symbol =
                self.object(4, &[("_identity_hash", 0), ("Symbol::_length", text.len() as u64)]);
            self.data("symbol", text.as_bytes());
            symbol
        });
        let pool = self.object(16, &[("_source_file_name_index", 4)]);
        self.words("pool", &symbols);
        let fields = self.data("fields", &17_u32.to_le_bytes());
        if self.version >= 21 {
            self.numbers("fields", &[3, 0, 5, 0, 0, 0, 0, 6, 0, 8, 0, 0, 7, 0, 16, 0, 0]);
        } else {
            for (name, offset) in [(5, 0), (6, 8), (7, 16)] {
                self.data("fields", &[0, 0, name, 0, 0, 0, 0, 0, offset << 2, 0, 0, 0]);
            }
        }
        let class = self.object(32, &[("Klass::_name", symbols[0]), ("Klass::_constants", pool)]);
        self.set(class, &[("::_fields", fields), ("_java_fields_count", 3)]);
        self.set(pool, &[("_pool_holder", class)]);
        (class, pool)
    }

    /// Its lines are 1 from its first bytecode, and 3 from its second.
    fn method(&mut self, pool: u64, name: u64) -> u64 {
        let constant = self.object(28, &[("Method::_constants", pool), ("_code_size", 4)]);
        self.set(constant, &[("Method::_name_index", name), ("_signature_index", 3)]);
        self.set(constant, &[("::_flags", 1), ("_constMethod_size", 5)]);
        self.data("lines", &[1, 1 << 3 | 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
        self.object(8, &[("Method::_constMethod", constant)])
    }

    fn code_cache(&mut self, outer: u64, inner: u64) {
        let name = self.text("nmethod");
        let block = self.object(BLOCK_HEADER_BYTES, &[("_used", 1)]);
        let blob = self.object(NMETHOD_BYTES, &[("CodeBlob::_name", name), ("::_method", outer)]);
        self.set(blob, &[("_header_size", NMETHOD_BYTES), ("_code_offset", NMETHOD_BYTES)]);
        self.set(blob, &[("_compile_id", COMPILE_ID.into()), ("_comp_level", 4)]);
        self.set(blob, &[("_entry_bci", u64::MAX), ("_frame_complete_offset", 1)]);
        self.data("code", &[0x55, 0x90, 0x90, 0xe8, 0x10, 0, 0, 0, 0x90, 0x90, 0x5d, 0xc3]);
        // A scope is its caller, its method, and its bytecode index plus one.
        let scopes = [0, 0, 1, 1, 1, 2, 2];
        let methods = self.words("methods", &[outer, inner]) - blob;
        let scopes_before = self.numbers("scopes", &scopes) - blob;
        let positions = self.words("positions", &[0, 3 | 1 << 32, 8 | 4 << 32, 12]) - blob;
        let scopes_after = self.numbers("scopes", &scopes) - blob;
        self.set(blob, &[("_stub_offset", methods), ("_scopes_pcs_offset", positions)]);
        if self.version >= 25 {
            self.set(blob, &[("_mutable_data", blob), ("_relocation_size", methods)]);
            self.set(blob, &[("::_mutable_data_size", scopes_before), ("_immutable_data", blob)]);
            self.set(blob, &[("_scopes_data_offset", scopes_after)]);
            self.set(blob, &[("_immutable_data_size", scopes_after + scopes.len() as u64)]);
        } else {
            self.set(
                blob,
                &[("_metadata_offset", methods), ("_dependencies_offset", scopes_after)],
            );
            self.set(blob, &[("_scopes_data_offset", scopes_before)]);
        }
        let map = self.data("segment map", &[0, 1, 2, 3, 0xff, 0xff, 0xff, 0xff]);
        let heap = self.object(40, &[("_low_boundary", block), ("_high_boundary", block + 512)]);
        self.set(heap + 16, &[("_low_boundary", map)]);
        self.set(heap, &[("_log2_segment_size", 6)]);
        let heaps = self.words("heaps", &[heap]);
        let array = self.object(16, &[("Base::_len", 1), ("::_data", heaps)]);
        self.global("CodeCache::_heaps", array);
        self.global("StubRoutines::_call_stub_return_address", block + 1);
    }

    fn interpreter(&mut self) {
        let text = self.text("method entry point");
        let codelet = self.object(16, &[("Codelet::_size", 48), ("_description", text)]);
        self.data(
            "interpreter",
            b"\x58\x4c\x8d\x74\xcc\xf8\x50\x55\x48\x8b\xec\x41\x55\x4d\x8d\x6d",
        );
        self.data(
            "interpreter",
            b"\x38\x53\xc9\x41\x5d\x48\x8b\xe3\x41\xff\xe5\x90\x90\x90\x90\x90",
        );
        let queue = self.object(16, &[("_stub_buffer", codelet), ("_queue_end", 48)]);
        self.global("AbstractInterpreter::_code", queue);
        self.global("Universe::_collectedHeap", queue);
    }

    /// It is this process's main thread, and is named `worker`.
    fn thread(&mut self, class: u64) {
        let array = self.words("array", &[0, 0, 6]);
        self.bytes.truncate(array as usize + if self.version >= 23 { 20 } else { 24 });
        self.data("thread name", b"worker");
        let string = self.words("string", &[0, array, 0]);
        let object = self.words("thread object", &[string]);
        let handle = if self.version >= 16 { self.words("handle", &[object]) } else { object };
        let thread =
            self.object(32, &[("_threadObj", handle), ("_thread_id", std::process::id().into())]);
        self.set(thread, &[("_osthread", thread), ("_next", 0)]);
        let threads = self.words("threads", &[thread]);
        let list = self.object(16, &[("List::_length", 1), ("::_threads", threads)]);
        self.global("ThreadsSMRSupport::_java_thread_list", list);
        self.global("Threads::_thread_list", thread);
        self.global("Threads::_number_of_threads", 2);
        self.global("vmClasses::_klasses[static_cast<int>(vmClassID::Thread_klass_knum)]", class);
        self.global("vmClasses::_klasses[static_cast<int>(vmClassID::String_klass_knum)]", class);
        self.global("CompressedOops::_base", 0);
        self.global("CompressedOops::_shift", 0);
        let (name, value) = (self.text("UseCompressedOops"), self.data("flag", &[1]));
        let flags = self.object(16, &[("Flag::_name", name), ("_addr", value)]);
        self.global("JVMFlag::flags", flags);
        self.global("JVMFlag::numFlags", 1);
    }

    fn tables(&mut self) {
        self.global("Abstract_VM_Version::_vm_major_version", self.version);
        self.global("Abstract_VM_Version::_vm_security_version", 0);
        let lacks = [
            ("nmethod::_immutable_data", self.version < 25),
            ("InstanceKlass::_java_fields_count", self.version >= 21),
            ("Threads::_thread_list", self.version >= 12),
        ];
        let mut rows = Vec::new();
        for (path, place, size, is_static) in self.fields.clone() {
            if !lacks.contains(&(path, true)) {
                let (owner, name) = path.split_once("::").unwrap();
                let [owner, name, kind] =
                    [owner, name, &format!("u{size}")].map(|it| self.text(it));
                rows.push((path, [owner, name], [kind, is_static.into(), place]));
            }
        }
        let structs = self.bytes.len() as u64;
        for (path, names, [kind, is_static, place]) in rows {
            // A field that loses its name only ends the reading, so names are no cells.
            self.bytes.extend(names.iter().flat_map(|word| word.to_le_bytes()));
            self.words("row", &[kind, is_static]);
            self.words(path, &[place]);
        }
        self.object(40, &[]);
        let types = SIZES.map(|(name, size)| [self.text(name), size]);
        let types = self.words("types", &[types.as_flattened(), &[0, 0]].concat());
        for (name, value) in [
            ("Structs", structs),
            ("StructEntryArrayStride", 40),
            ("StructEntryTypeNameOffset", 0),
            ("StructEntryFieldNameOffset", 8),
            ("StructEntryTypeStringOffset", 16),
            ("StructEntryIsStaticOffset", 24),
            ("StructEntryOffsetOffset", 32),
            ("StructEntryAddressOffset", 32),
            ("Types", types),
            ("TypeEntryArrayStride", 16),
            ("TypeEntryTypeNameOffset", 0),
            ("TypeEntrySizeOffset", 8),
        ] {
            let address = self.words(name, &[value]);
            self.exports.insert(name.into(), address);
        }
    }
}
