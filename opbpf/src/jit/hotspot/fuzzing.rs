//! The fuzz target for HotSpot. Random memory never leads as far as a method, so an input is a list
//! of changes to a JVM that is sound.

use std::fs::File;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use opbpf_common::unwind::hotspot::{JavaFrame, MethodIdentity};

use super::fake::{CODE_OFFSET, COMPILE_ID, Fake};
use super::structs::Structs;
use super::{Hotspot, search};
use crate::fuzzing::file_with;
use crate::target::Memory;
use crate::units::{Pid, ThreadName};
use crate::unwind::Overlay;

pub(super) static FAKES: LazyLock<[Fake; 4]> = LazyLock::new(|| [11, 17, 21, 25].map(Fake::new));

/// A byte that chooses the JDK, then changes of 11 bytes: a cell, a kind of change, and a number.
pub fn jvm(data: &[u8]) {
    let Some((choice, changes)) = data.split_first() else { return };
    let fake = &FAKES[usize::from(*choice) % FAKES.len()];
    let mut bytes = fake.bytes.clone();
    for [low, high, kind, number @ ..] in changes.as_chunks::<11>().0 {
        let (_, at, size) =
            fake.cells[usize::from(u16::from_le_bytes([*low, *high])) % fake.cells.len()];
        let number = u64::from_le_bytes(*number);
        let new = match kind % 5 {
            0 => number,
            1 => number % bytes.len() as u64,
            2 => number as i8 as u64,
            3 => 1 << (number % 64),
            _ => u64::from(bytes[at].wrapping_add(number as u8)),
        };
        let size = if kind % 5 == 4 { 1 } else { size };
        bytes[at..at + size].copy_from_slice(&new.to_le_bytes()[..size]);
    }
    read(fake, &bytes);
}

/// Also returns the digest of its method.
pub(super) fn open(fake: &Fake, memory: File) -> Option<(Hotspot, u64)> {
    let memory = Arc::new(Memory::of_file(memory));
    let structs = Structs::read(&memory, &fake.exports)?;
    let jvm = search::open(&structs, &memory, Pid::own(), &mut Overlay::default()).ok()??;
    let identity = MethodIdentity::read(&jvm.vm.layout, fake.method, |at| memory.word(at));
    Some((jvm, identity.map_or(0, |it| it.digest)))
}

/// Reads `bytes` as the memory of `fake`. Returns the name of its thread, and then those of an
/// interpreted frame and of compiled ones.
pub(super) fn read(fake: &Fake, bytes: &[u8]) -> Option<Vec<String>> {
    let (mut jvm, method) = open(fake, file_with(bytes))?;
    let thread = jvm.thread_name(Pid::own(), ThreadName::default());
    let interpreted = JavaFrame::Interpreted { method, bytecode_index: 2 }.encode();
    jvm.learn(&[interpreted, JavaFrame::Method { address: fake.method }.encode()]);
    jvm.read_names(Duration::MAX);
    let compiled = [(COMPILE_ID, 2), (COMPILE_ID, 6), (0, 0)].map(|(compile_id, offset)| {
        JavaFrame::Code { compile_id, offset: CODE_OFFSET as u32 + offset }.encode()
    });
    let mut names = vec![thread.unwrap_or_default().to_string()];
    for word in [interpreted].into_iter().chain(compiled) {
        let Some(frame) = jvm.frame(word) else { continue };
        let places = frame.places.iter().map(|(it, line)| format!("{}:{line}", it.name.bare));
        names.push(places.collect::<Vec<_>>().join(" "));
        jvm.count(word, 0, 1000);
    }
    jvm.end_slice(true, &mut Vec::new());
    Some(names)
}
