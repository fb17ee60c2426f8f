//! Files that are cut or damaged at random give all that is intact, and say what is missing.

use fastrand::Rng;

use super::file::Writer;
use super::format::*;
use super::{Profile, Totals};

const SLICES: u32 = 6;

/// Slice N has `N + 1` samples in a function `fN`, which `f0` calls. Also returns where each record
/// ends: the first, then one for each slice.
fn example() -> (Vec<u8>, Vec<usize>) {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    let events = vec![Event {
        name: "cpu-clock".into(),
        unit: "nanoseconds".into(),
        period: 10,
        ..Default::default()
    }];
    writer
        .append(&Record {
            recording: Some(Recording { events, ..Default::default() }),
            ..Default::default()
        })
        .unwrap();
    let mut ends = vec![writer.bytes() as usize];
    for n in 0..SLICES {
        let count = u64::from(n) + 1;
        let batch = Batch {
            taken: count,
            threads: vec![0],
            stacks: vec![n as i32 + 1],
            counts: vec![count],
            ..Default::default()
        };
        let record = Record {
            before: Some(TableSizes { functions: n, frames: n, stacks: n, ..Default::default() }),
            functions: vec![Function { name: format!("f{n}"), ..Default::default() }],
            frames: vec![Frame {
                places: vec![Place { function: n + 1, ..Default::default() }],
                ..Default::default()
            }],
            stack_callers: vec![n],
            stack_frames: vec![n + 1],
            slice: Some(Slice { start_ns: n.into(), end_ns: count, batches: vec![batch] }),
            is_last: n == SLICES - 1,
            ..Default::default()
        };
        writer.append(&record).unwrap();
        ends.push(writer.bytes() as usize);
    }
    (bytes, ends)
}

fn leaves(profile: &Profile) -> Vec<(String, u64)> {
    let name = |frame: u32| profile.function(profile.frame(frame).places[0].function).name.clone();
    profile
        .samples
        .iter()
        .map(|it| (name(profile.frames_of(it.stack).next().unwrap()), it.count))
        .collect()
}

fn expected(slices: impl Iterator<Item = u32>) -> Vec<(String, u64)> {
    slices.map(|n| (format!("f{n}"), u64::from(n) + 1)).collect()
}

#[test]
fn a_file_cut_at_any_byte_gives_the_slices_before_the_cut() {
    let (bytes, ends) = example();
    for length in 0..=bytes.len() {
        let Ok(profile) = Profile::read(&bytes[..length]) else {
            assert!(length < ends[0]);
            continue;
        };
        assert_eq!(
            leaves(&profile),
            expected((0..SLICES).filter(|n| ends[*n as usize + 1] <= length))
        );
        assert_eq!(profile.notes.is_empty(), length == bytes.len());
    }
}

#[test]
fn a_damaged_byte_costs_its_own_slice_at_most() {
    let (whole, ends) = example();
    let mut random = Rng::with_seed(5);
    for at in 20..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] ^= random.u8(1..);
        let profile = Profile::read(&bytes[..]).unwrap();
        // A frame's header has a bit that means nothing.
        let is_lost = |n: &u32| {
            !profile.notes.is_empty() && (ends[*n as usize]..ends[*n as usize + 1]).contains(&at)
        };
        assert_eq!(leaves(&profile), expected((0..SLICES).filter(|n| !is_lost(n))), "byte {at}");
    }
}

/// The example, and then `record`.
fn followed_by(record: Record) -> Profile {
    let (mut bytes, mut appended) = (example().0, Vec::new());
    let before =
        TableSizes { functions: SLICES, frames: SLICES, stacks: SLICES, ..Default::default() };
    let record = Record { before: Some(before), ..record };
    Writer::new(&mut appended).unwrap().append(&record).unwrap();
    bytes.extend(&appended[20..]);
    Profile::read(&bytes[..]).unwrap()
}

#[test]
fn counts_that_overflow_are_left_out() {
    let batch = Batch { taken: u64::MAX, counts: vec![u64::MAX; 2], ..Default::default() };
    let slice = Some(Slice { batches: vec![batch], ..Default::default() });
    let profile = followed_by(Record { slice, ..Default::default() });
    assert_eq!(leaves(&profile), expected(0..SLICES));
    assert!(profile.notes[0].contains("impossible counts"));
}

#[test]
fn a_stack_of_endless_depth_loses_its_callers() {
    let (stack_callers, stack_frames) = (vec![1; 10_000], vec![1; 10_000]);
    let profile = followed_by(Record { stack_callers, stack_frames, ..Default::default() });
    assert!(profile.frames_of(10_000).count() <= 4096 && profile.notes[0].contains("4096 frames"));
}

#[test]
fn a_record_that_is_taken_out_costs_only_its_slice() {
    let (mut bytes, ends) = example();
    bytes.drain(ends[2]..ends[3]);
    let profile = Profile::read(&bytes[..]).unwrap();
    assert_eq!(leaves(&profile), expected((0..SLICES).filter(|n| *n != 2)));
    assert!(profile.notes[0].contains("taken out"));
    assert!(Profile::read(&example().0.repeat(2)[..]).is_err());
}

#[test]
fn a_frame_is_found_after_damage_of_any_length() {
    let (whole, ends) = example();
    for length in (64 << 10) - 12..(64 << 10) + 4 {
        let bytes = [&whole[..ends[1]], &vec![7; length], &whole[ends[1]..]].concat();
        assert_eq!(leaves(&Profile::read(&bytes[..]).unwrap()), expected(0..SLICES));
    }
}

#[test]
fn numbers_that_refer_to_nothing_still_make_every_report() {
    use crate::report::{Format, Key, Options, View};
    let mut random = Rng::with_seed(6);
    for _ in 0..200 {
        let mut number = || [0, 1, 2, 3, u32::MAX][random.usize(..5)];
        let mut bytes = example().0;
        bytes.truncate(example().1[0]);
        let places = vec![
            Place { function: number(), source_file: number(), line: number() };
            number() as usize % 3
        ];
        let batch = Batch {
            event: number() % 2,
            threads: vec![number() as i32; 3],
            stacks: vec![number() as i32; 4],
            counts: vec![1; 3],
            ..Default::default()
        };
        let record = Record {
            frames: vec![
                Frame {
                    kind: number() as i32,
                    image: number(),
                    places: places.clone(),
                    ..Default::default()
                };
                2
            ],
            stack_callers: vec![number(), number(), number()],
            stack_frames: vec![number(), number(), number()],
            threads: vec![Thread { process: number(), ..Default::default() }],
            namings: vec![Naming { frame: number(), places, image: number(), body: None }],
            slice: Some(Slice {
                start_ns: u64::MAX,
                end_ns: number().into(),
                batches: vec![batch],
            }),
            ..Default::default()
        };
        let mut appended = Vec::new();
        Writer::new(&mut appended).unwrap().append(&record).unwrap();
        bytes.extend(&appended[20..]);
        let profile = Profile::read(&bytes[..]).unwrap();
        for format in [Format::Table, Format::Tree, Format::Folded, Format::Json] {
            let options =
                Options { format, keys: vec![Key::Thread, Key::Line], ..Default::default() };
            let mut text = Vec::new();
            View::new(&profile, &options).unwrap().write(&mut text).unwrap();
            assert_eq!(text.is_empty(), format == Format::Folded && profile.samples.is_empty());
        }
    }
}

#[test]
fn throttling_counts_by_the_samples_that_it_has_cost_the_targets() {
    let batch = |taken, idle, throttled_ns| Batch {
        taken,
        idle,
        throttled_ns,
        enabled_ns: 1000,
        counts: vec![taken],
        ..Default::default()
    };
    let mut totals = Totals::default();
    totals.add(&batch(100, 0, 0));
    totals.add(&batch(0, 90, 100));
    assert_eq!((totals.throttled_percent(), totals.warnings()), (0.0, Vec::new()));
    totals.add(&batch(50, 0, 500));
    assert_eq!(totals.throttled_percent(), 25.0);
    assert!(totals.warnings()[0].contains("throttled the event for 25.0%"));
}
