//! A made-up JVM is read rightly, and no number in it can crash its reader.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use opbpf_common::unwind::Rule;
use opbpf_common::unwind::hotspot::JavaFrame;

use super::fake::{CODE_OFFSET, COMPILE_ID, Fake};
use super::fuzzing::{FAKES, open, read};
use super::search;
use super::structs::Structs;
use crate::fuzzing::file_with;
use crate::target::Memory;
use crate::units::{Address, Pid};
use crate::unwind::Overlay;

#[test]
fn a_sound_jvm_of_each_layout_has_its_names() {
    for fake in &*FAKES {
        let names = read(fake, &fake.bytes).unwrap();
        assert_eq!(names, ["worker", "a.B.outer:3", "a.B.outer:1", "a.B.outer:1 a.B.inner:3"]);
    }
}

#[test]
fn frames_are_named_in_turns_and_keep_their_names_when_the_jvm_is_gone() {
    let (fake, memory) = (&FAKES[2], file_with(&FAKES[2].bytes));
    let (mut jvm, method) = open(fake, memory.try_clone().unwrap()).unwrap();
    let at = |bytecode_index| JavaFrame::Interpreted { method, bytecode_index }.encode();
    let address = JavaFrame::Method { address: fake.method }.encode();
    jvm.learn(&[at(0), address, at(2), address]);
    jvm.learn(&[at(1), address, at(2), address]);
    assert_eq!([(); 3].map(|()| jvm.read_names(Duration::ZERO)), [true, true, false]);
    memory.set_len(0).unwrap();
    assert!((0..3).all(|index| jvm.frame(at(index)).is_some()));
}

#[test]
fn the_sampler_finds_a_heap_exactly_where_the_published_rules_have_one() {
    for fake in &*FAKES {
        let memory = Arc::new(Memory::of_file(file_with(&fake.bytes)));
        let (structs, mut overlay) =
            (Structs::read(&memory, &fake.exports).unwrap(), Overlay::default());
        let jvm = search::open(&structs, &memory, Pid::own(), &mut overlay).unwrap().unwrap();
        let mut in_heaps = 0;
        for address in 0..fake.bytes.len() as u64 + 4096 {
            let published = match overlay.rule_at(Address(address)).map(Rule::unpack) {
                Some(Rule::JavaCode { heap }) => Some(heap),
                _ => None,
            };
            assert_eq!(jvm.vm.layout.heap_of(address), published, "at {address}");
            in_heaps += u32::from(published.is_some());
        }
        assert!(in_heaps > 0);
    }
}

/// Overwrites a byte of the first cell that is called `name`.
fn set(fake: &Fake, memory: &File, name: &str, byte: u8) {
    let (_, at, _) = fake.cells.iter().find(|it| it.0 == name).unwrap();
    memory.write_all_at(&[byte], *at as u64).unwrap();
}

#[test]
fn an_interpreted_method_that_is_replaced_during_a_turn_gets_no_name() {
    let (fake, memory) = (&FAKES[2], file_with(&FAKES[2].bytes));
    let (mut jvm, digest) = open(fake, memory.try_clone().unwrap()).unwrap();
    assert!(jvm.methods.of_code(&jvm.vm, fake.method).is_some());
    set(fake, &memory, "Symbol::_identity_hash", 0xee);
    assert!(jvm.methods.with_digest(&jvm.vm, digest, fake.method).is_none());
}

#[test]
fn what_is_read_through_code_that_has_died_is_neither_used_nor_kept() {
    let (fake, memory) = (&FAKES[2], file_with(&FAKES[2].bytes));
    let (mut jvm, _) = open(fake, memory.try_clone().unwrap()).unwrap();
    let at =
        |offset| JavaFrame::Code { compile_id: COMPILE_ID, offset: CODE_OFFSET as u32 + offset };
    jvm.frame(at(2).encode()).unwrap();
    let kept_bytes = jvm.methods.cache.recent_bytes();
    set(fake, &memory, "HeapBlock::Header::_used", 0);
    assert_eq!(jvm.frame(at(6).encode()).unwrap().places.len(), 1);
    assert_eq!(jvm.methods.cache.recent_bytes(), kept_bytes);
}

#[test]
fn a_turn_finds_a_method_that_came_after_the_last_one() {
    let (fake, memory) = (&FAKES[2], file_with(&FAKES[2].bytes));
    let (mut jvm, _) = open(fake, memory.try_clone().unwrap()).unwrap();
    for hash in [1, 2] {
        set(fake, &memory, "Symbol::_identity_hash", hash);
        let (_, method) = open(fake, memory.try_clone().unwrap()).unwrap();
        let word = JavaFrame::Interpreted { method, bytecode_index: 0 }.encode();
        jvm.learn(&[word, JavaFrame::Method { address: fake.method }.encode()]);
        jvm.read_names(Duration::MAX);
        assert!(jvm.frame(word).is_some());
    }
}

#[test]
fn any_field_may_be_the_largest_number() {
    for fake in [&FAKES[0], &FAKES[3]] {
        for (_, at, size) in fake.cells.iter().filter(|(name, _, size)| *name != "row" && *size > 1)
        {
            let mut bytes = fake.bytes.clone();
            bytes[*at..at + size].fill(0xff);
            read(fake, &bytes);
        }
    }
}

#[test]
fn a_count_that_the_tables_make_a_whole_word_does_not_overflow() {
    let fake = &FAKES[0];
    for name in ["ConstMethod::_constMethod_size", "InstanceKlass::_java_fields_count"] {
        let (mut bytes, mut cells) =
            (fake.bytes.clone(), fake.cells.iter().filter(|it| it.0 == name));
        // The last is the offset in its row, where its type is two words before. One without a name
        // has eight bytes.
        bytes[cells.next_back().unwrap().1 - 16..][..8].fill(0);
        cells.for_each(|(_, at, _)| bytes[at + 7] = 0xff);
        assert!(read(fake, &bytes).is_some());
    }
}
