//! The names of Java threads, from their `java.lang.Thread` objects. The kernel has only the first
//! 15 bytes of a name, and none for the main thread or on JDK 8.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Vm;
use super::cache::Cache;
use super::compressed::Stream;
use super::methods::Symbols;
use super::snapshot::Snapshot;
use super::structs::{Field, Structs};
use crate::target::procfs;
use crate::units::{Pid, ThreadName, Time};

const NARROW_OBJECTS: &str = "UseCompressedOops";
const NARROW_CLASSES: &str = "UseCompressedClassPointers";
const COMPACT_HEADERS: &str = "UseCompactObjectHeaders";
pub const FLAGS: &[&str] = &[NARROW_OBJECTS, NARROW_CLASSES, COMPACT_HEADERS];

const MAX_THREADS: u64 = 100_000;
const MAX_NAME_LENGTH: u32 = 1024;
/// A name is kept for this many slices without a sample, and at most twice that.
const SLICES_KEPT: u32 = 30;
/// A thread that is starting has no name yet, and the JVM's own threads never have one.
const MAX_TRIES: u8 = 10;
/// A pool may rename a thread for each task.
const REREAD_INTERVAL: Duration = Duration::from_millis(500);
/// When `main` has returned, its thread waits for the others under this name.
const AFTER_MAIN: &str = "DestroyJavaVM";
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub struct Threads {
    pid: Pid,
    names: Cache<(Pid, ThreadName), Lookup>,
    slices: u32,
    list: List,
    os_thread: Field,
    id: Field,
    object: Field,
    /// Whether `object` is a handle, and so points to the reference.
    is_handle: bool,
    heap: Heap,
    /// The static fields that hold the classes `Thread` and `String`.
    classes: [Field; 2],
    /// Read once those are loaded: the offsets of `Thread.name`, `String.value` and `String.coder`.
    offsets: Option<(u64, u64, Option<u64>)>,
    fields: ClassFields,
}

#[derive(Clone, Default)]
struct Lookup {
    name: Option<Arc<str>>,
    /// The address of its `JavaThread`.
    thread: Option<u64>,
    tries: u8,
    next_try: Time,
}

enum List {
    Linked { first: Field, next: Field },
    Array { list: Field, length: Field, threads: Field },
}

struct Heap {
    /// The base and the shift of references of 32 bits, if it has those.
    narrow: Option<(u64, u64)>,
    array_length: u64,
    array_data: u64,
}

struct ClassFields {
    symbols: Symbols,
    constants: Field,
    table: Field,
    /// Before JDK 21, where the table is an array of six 16-bit words for each field.
    count: Option<Field>,
}

impl Threads {
    pub fn new(structs: &Structs, vm: &Vm, flags: &[&str], pid: Pid) -> Result<Self> {
        let field = |names: &str| structs.field(names);
        let class = |name: &str| {
            field(&format!(
                "vmClasses::_klasses[static_cast<int>(vmClassID::{name}_klass_knum)]|\
                 SystemDictionary::_well_known_klasses[SystemDictionary::{name}_klass_knum]"
            ))
        };
        let narrow = |part: &str| {
            let names = format!(
                "CompressedOops::{part}|CompressedOops::_narrow_oop.{part}|Universe::_narrow_oop.{part}"
            );
            structs.global(&vm.memory, &names)
        };
        let (array_length, array_data) =
            match [COMPACT_HEADERS, NARROW_CLASSES].map(|it| flags.contains(&it)) {
                [true, _] => (8, 12),
                [_, true] => (12, 16),
                _ => (16, if vm.version >= 23 { 20 } else { 24 }),
            };
        let narrow =
            flags.contains(&NARROW_OBJECTS).then_some((narrow("_base")?, narrow("_shift")? & 7));
        Ok(Self {
            pid,
            names: Cache::default(),
            slices: 0,
            list: match field("Threads::_thread_list") {
                Ok(first) => List::Linked { first, next: field("JavaThread::_next")? },
                Err(_) => List::Array {
                    list: field("ThreadsSMRSupport::_java_thread_list")?,
                    length: field("ThreadsList::_length")?,
                    threads: field("ThreadsList::_threads")?,
                },
            },
            os_thread: field("JavaThread::_osthread|Thread::_osthread")?,
            id: Field { bytes: 4, ..field("OSThread::_thread_id")? },
            object: field("JavaThread::_threadObj").context("it has no thread objects")?,
            is_handle: vm.version >= 16,
            heap: Heap { narrow, array_length, array_data },
            classes: [class("Thread")?, class("String")?],
            offsets: None,
            fields: ClassFields {
                symbols: Symbols::new(structs)?,
                constants: field("InstanceKlass::_constants")?,
                table: field("InstanceKlass::_fieldinfo_stream|InstanceKlass::_fields")?,
                count: field("InstanceKlass::_java_fields_count").ok(),
            },
        })
    }

    pub fn name(&mut self, vm: &Vm, tid: Pid, kernel_name: ThreadName) -> Option<Arc<str>> {
        let mut lookup = self.names.get(&(tid, kernel_name)).cloned().unwrap_or_default();
        if Time::now() < lookup.next_try || (lookup.name.is_none() && lookup.tries >= MAX_TRIES) {
            return lookup.name;
        }
        lookup.thread = self.find(vm, tid, lookup.thread);
        let name = lookup.thread.and_then(|thread| self.read(vm, thread));
        lookup.name = name
            .filter(|it| it != AFTER_MAIN || lookup.name.is_none())
            .map(Into::into)
            .or(lookup.name);
        lookup.tries = lookup.tries.saturating_add(1);
        lookup.next_try =
            Time::now().plus(if lookup.name.is_some() { REREAD_INTERVAL } else { RETRY_INTERVAL });
        self.names.insert((tid, kernel_name), lookup.clone(), 0);
        lookup.name
    }

    pub fn end_slice(&mut self) {
        self.slices += 1;
        if self.slices.is_multiple_of(SLICES_KEPT) {
            self.names.age();
        }
    }

    /// The `JavaThread` of `tid`, which was `last` at that address.
    fn find(&self, vm: &Vm, tid: Pid, last: Option<u64>) -> Option<u64> {
        let memory = &*vm.memory;
        let own_id = u64::from(procfs::innermost_id(self.pid, tid)?.0);
        let has_id = |thread: &u64| {
            self.os_thread.at(memory, *thread).and_then(|it| self.id.at(memory, it)) == Some(own_id)
        };
        if last.is_some() {
            return last.filter(has_id);
        }
        // Newest first.
        Some(match self.list {
            List::Linked { first, next } => {
                std::iter::successors(first.at(memory, 0), |it| next.at(memory, *it))
                    .take(MAX_THREADS as usize)
                    .find(has_id)?
            }
            List::Array { list, length, threads } => {
                let list = list.at(memory, 0)?;
                let all = memory.bytes(
                    threads.at(memory, list)?,
                    8 * length.at(memory, list)?.min(MAX_THREADS),
                )?;
                all.as_chunks().0.iter().rev().map(|it| u64::from_le_bytes(*it)).find(has_id)?
            }
        })
    }

    fn read(&mut self, vm: &Vm, thread: u64) -> Option<String> {
        let memory = &*vm.memory;
        if self.offsets.is_none() {
            let offset = |class: usize, name: &str| {
                self.fields.offset(vm, self.classes[class].at(memory, 0)?, name)
            };
            self.offsets = Some((offset(0, "name")?, offset(1, "value")?, offset(1, "coder")));
        }
        // The collector may move the objects at any moment.
        self.name_of(vm, thread).filter(|name| self.name_of(vm, thread).as_ref() == Some(name))
    }

    fn name_of(&self, vm: &Vm, thread: u64) -> Option<String> {
        let (memory, (name, value, coder)) = (&*vm.memory, self.offsets?);
        let follow = |object: u64, offset: u64| match self.heap.narrow {
            Some((base, shift)) => Some(base.wrapping_add(
                u64::from(memory.read::<u32>(object.wrapping_add(offset))?) << shift,
            )),
            None => memory.word(object.wrapping_add(offset)),
        };
        let object = self.object.at(memory, thread)?;
        let string = follow(if self.is_handle { memory.word(object)? } else { object }, name)?;
        let array = follow(string, value)?;
        let length = memory
            .read::<u32>(array.wrapping_add(self.heap.array_length))
            .filter(|it| (1..=MAX_NAME_LENGTH).contains(it))?;
        // Without a coder, it is an array of `char`. With one, 0 means Latin-1.
        let bytes = memory.bytes(
            array.wrapping_add(self.heap.array_data),
            u64::from(length) * if coder.is_none() { 2 } else { 1 },
        )?;
        if coder.is_some_and(|coder| memory.read::<u8>(string.wrapping_add(coder)) == Some(0)) {
            return Some(bytes.into_iter().map(char::from).collect());
        }
        let units: Vec<u16> =
            bytes.as_chunks().0.iter().map(|it| u16::from_le_bytes(*it)).collect();
        Some(String::from_utf16_lossy(&units))
    }
}

impl ClassFields {
    /// The offset in an object of a field that `class` declares.
    fn offset(&self, vm: &Vm, class: u64, name: &str) -> Option<u64> {
        let memory = &*vm.memory;
        let (constants, table) = (self.constants.at(memory, class)?, self.table.at(memory, class)?);
        let is_wanted = |index: u32| {
            let found = self.symbols.in_pool(vm, &mut Snapshot::default(), constants, index.into());
            found.is_some_and(|it| it == name)
        };
        // An `Array` is a length of 32 bits, and then its items.
        let items = |bytes: u64| memory.bytes(table.wrapping_add(4), bytes.min(1 << 16));
        if let Some(count) = self.count {
            let table = items(count.at(memory, class)?.checked_mul(12)?)?;
            // The name is the second word. The last two are the offset, above a tag of two bits.
            let field = table
                .as_chunks::<12>()
                .0
                .iter()
                .find(|it| is_wanted(u16::from_le_bytes([it[2], it[3]]).into()))?;
            return Some(u64::from(u32::from_le_bytes(*field.last_chunk()?) >> 2));
        }
        let table = items(memory.read::<u32>(table)?.into())?;
        let mut stream = Stream::new(&table, vm.version);
        let (declared, _injected) = (stream.number()?, stream.number()?);
        for _ in 0..declared {
            let [name, _signature, offset, _access, flags] = [(); 5].map(|()| stream.number());
            if is_wanted(name?) {
                return offset.map(u64::from);
            }
            // An initial value, a generic signature and a contention group each add a number.
            for _ in 0..(flags? & 0b10101).count_ones() {
                stream.number()?;
            }
        }
        None
    }
}
