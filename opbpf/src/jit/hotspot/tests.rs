//! A made-up JVM is read rightly, and no number in it can crash its reader.

use std::time::Duration;

use opbpf_common::unwind::hotspot::JavaFrame;

use super::fuzzing::{FAKES, open, read};
use crate::fuzzing::file_with;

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
