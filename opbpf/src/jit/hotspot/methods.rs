//! Reads the name and the lines of a method.

use std::sync::Arc;

use anyhow::Result;
use opbpf_common::unwind::hotspot::MethodIdentity;

use super::Vm;
use super::cache::Cache;
use super::compressed::Stream;
use super::snapshot::Snapshot;
use super::structs::{Field, Structs};
use crate::budget;
use crate::jit::{Function, java_names};

/// In a `ConstMethod`'s flags.
const HAS_LINE_NUMBERS: u64 = 1;

pub struct Method {
    digest: u64,
    function: Arc<Function>,
    lines: Vec<(u16, u16)>,
}

impl Method {
    /// An index past the method's code stands for its entry.
    pub fn place(&self, bytecode_index: u16) -> (Arc<Function>, u32) {
        let index = if bytecode_index == u16::MAX { 0 } else { bytecode_index };
        let line = self.lines[..self.lines.partition_point(|(start, _)| *start <= index)].last();
        (self.function.clone(), line.map_or(0, |(_, line)| (*line).into()))
    }

    fn memory_bytes(&self) -> usize {
        let Function { name, source_file } = &*self.function;
        128 + name.bare.len() + name.signature.len() + source_file.len() + size_of_val(&*self.lines)
    }
}

/// Reads the strings of constant pools.
#[derive(Clone, Copy)]
pub struct Symbols {
    length: Field,
    body: u64,
}

impl Symbols {
    pub fn new(structs: &Structs) -> Result<Self> {
        // In JDK 12 to 14, the length is the upper half of a wider field.
        let length = (structs.offset("Symbol::_length")).or_else(|_| {
            structs.offset("Symbol::_length_and_refcount").map(|at| at.wrapping_add(2))
        })?;
        Ok(Self {
            length: Field { offset: length, bytes: 2 },
            body: structs.offset("Symbol::_body")?,
        })
    }

    fn text(self, vm: &Vm, snapshot: &mut Snapshot, symbol: u64) -> Option<String> {
        let length = snapshot.field(&vm.memory, self.length, symbol)?;
        let bytes = snapshot.bytes(&vm.memory, symbol.wrapping_add(self.body), length)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn in_pool(
        self,
        vm: &Vm,
        snapshot: &mut Snapshot,
        constants: u64,
        index: u64,
    ) -> Option<String> {
        let slot = constants
            .wrapping_add(vm.layout.constants_bytes.into())
            .wrapping_add(index.wrapping_mul(8));
        let symbol = snapshot.word(&vm.memory, slot)? & !1;
        self.text(vm, snapshot, symbol)
    }
}

pub struct Methods {
    /// By digest.
    pub cache: Cache<u64, Arc<Method>>,
    snapshot: Snapshot,
    symbols: Symbols,
    name_index: Field,
    signature_index: Field,
    flags: Field,
    size_words: Field,
    source_file_index: Field,
    /// Otherwise, it is in the class.
    is_source_file_in_pool: bool,
}

impl Methods {
    pub fn new(structs: &Structs) -> Result<Self> {
        let in_pool = "ConstantPool::_source_file_name_index";
        Ok(Self {
            cache: Cache::default(),
            snapshot: Snapshot::default(),
            symbols: Symbols::new(structs)?,
            name_index: structs.field("ConstMethod::_name_index")?,
            signature_index: structs.field("ConstMethod::_signature_index")?,
            flags: structs.field("ConstMethod::_flags._flags|ConstMethod::_flags")?,
            size_words: structs.field("ConstMethod::_constMethod_size")?,
            source_file_index: structs
                .field(&format!("{in_pool}|InstanceKlass::_source_file_name_index"))?,
            is_source_file_in_pool: structs.has(in_pool),
        })
    }

    /// Lets the next reads find any method that exists by now.
    pub fn renew(&mut self) {
        self.snapshot.clear();
    }

    /// Gives back the memory of the snapshot, which an idle JVM has no use for.
    pub fn end_slice(&mut self) {
        self.snapshot = Snapshot::default();
    }

    /// The method that the kernel saw at `address` before the last renewal, unless another is there by now.
    pub fn with_digest(&mut self, vm: &Vm, digest: u64, address: u64) -> Option<Arc<Method>> {
        if let Some(known) = self.cache.get(&digest) {
            return Some(known.clone());
        }
        let identity = self.identify(vm, address).filter(|it| it.digest == digest)?;
        let method = self.read(vm, identity)?;
        // Its class may have been unloaded since.
        if MethodIdentity::read(&vm.layout, address, |at| vm.memory.word(at))? != identity {
            return None;
        }
        self.keep(&method);
        Some(method)
    }

    /// The method at `address`, to which code refers that was compiled before the last renewal. That
    /// holds only if the code is alive afterwards, and then the method is worth a [`Self::keep`].
    pub fn of_code(&mut self, vm: &Vm, address: u64) -> Option<Arc<Method>> {
        let identity = self.identify(vm, address)?;
        self.cache.get(&identity.digest).cloned().or_else(|| self.read(vm, identity))
    }

    pub fn keep(&mut self, method: &Arc<Method>) {
        if self.cache.get(&method.digest).is_none() {
            self.cache.insert(method.digest, method.clone(), method.memory_bytes());
        }
    }

    fn identify(&mut self, vm: &Vm, address: u64) -> Option<MethodIdentity> {
        MethodIdentity::read(&vm.layout, address, |at| self.snapshot.word(&vm.memory, at))
    }

    fn read(&mut self, vm: &Vm, identity: MethodIdentity) -> Option<Arc<Method>> {
        if budget::JVMS.is_spent() {
            return None;
        }
        let (memory, snapshot) = (&*vm.memory, &mut self.snapshot);
        let header =
            snapshot.bytes(memory, identity.const_method, vm.layout.const_method_bytes.into())?;
        let class = self.symbols.text(vm, snapshot, identity.class_name)?;
        let holder = if self.is_source_file_in_pool { identity.constants } else { identity.class };
        let file_index = snapshot.field(memory, self.source_file_index, holder);
        let mut in_pool =
            |index: u64| self.symbols.in_pool(vm, snapshot, identity.constants, index);
        let name = java_names::method_name(
            &class,
            &in_pool(self.name_index.of(&header)?)?,
            &in_pool(self.signature_index.of(&header)?)?,
        );
        let file = file_index.filter(|index| *index != 0).and_then(in_pool);

        let mut lines = Vec::new();
        if self.flags.of(&header)? & HAS_LINE_NUMBERS != 0 {
            // The table follows the bytecodes, and other tables follow it.
            let start = header.len() as u64 + u64::from(identity.code_bytes);
            let bytes =
                self.size_words.of(&header)?.checked_mul(8)?.checked_sub(start)?.min(1 << 20);
            let tables =
                snapshot.bytes(memory, identity.const_method.wrapping_add(start), bytes)?;
            lines = Stream::new(&tables, vm.version).lines();
        }
        let source_file = java_names::source_path(&class, &file.unwrap_or_default());
        let function = Arc::new(Function { name, source_file });
        Some(Arc::new(Method { digest: identity.digest, function, lines }))
    }
}
