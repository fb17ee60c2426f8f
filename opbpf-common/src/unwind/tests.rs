//! Random programs, as tables in an arena and stacks in an array, which the unwinder must walk back.
//! Each architecture's tests say how its functions build their frames.

use std::collections::HashMap;

use bytemuck::Zeroable;
use fastrand::Rng;

use super::hotspot::{JavaFrame, Jvm, noted_step};
use super::{
    Cursor, End, MAX_DEPTH, Miss, PackedRule, Rule, Thread, Walk, aarch64, native, x86_64,
};
use crate::arena::{self, CHUNK_BITS, Directory, Range, Rules, Space, Words};

pub const CODE: u64 = 0x5555_0000_0000;
pub const FUNCTION_BYTES: u64 = 0x400;
pub const STACK_TOP: u64 = 0x7fff_0000_0000;
const SPACE: u32 = 1;

impl Words for Vec<u64> {
    fn word(&self, position: u32) -> u64 {
        self.get(position as usize).copied().unwrap_or(0)
    }
}

pub struct Machine {
    arena: Vec<u64>,
    pub memory: HashMap<u64, u64>,
    /// By DWARF number.
    pub registers: [u64; 32],
    pub code_address_mask: u64,
    pub sampled: Cursor,
    step: Step,
    pub frames: Vec<u64>,
    pub jvm: Jvm,
    /// On any address.
    note: Option<[u64; 2]>,
}

type PlainStep = fn(&mut Cursor, PackedRule, &Machine) -> Option<()>;
type Step = fn(&mut Cursor, PackedRule, &mut Machine) -> Result<(), End>;

/// Makes a thread that is so many functions deep, and its true frames from the leaf on.
type RandomThread = fn(&mut Rng, usize) -> (Machine, Vec<u64>);
const ARCHITECTURES: [RandomThread; 2] =
    [x86_64::tests::random_thread, aarch64::tests::random_thread];

impl Thread for Machine {
    fn rule(&mut self, address: u64) -> Result<PackedRule, Miss> {
        let rules = arena::find_rules(&self.arena, SPACE, address).ok_or(Miss::Mapping)?;
        arena::rule_in(&self.arena, rules, address)
    }

    fn stack_word(&mut self, address: u64) -> Option<u64> {
        assert_eq!(address % 8, 0);
        self.distant_word(address)
    }

    fn distant_word(&mut self, address: u64) -> Option<u64> {
        self.memory.get(&address).copied()
    }

    fn live_word(&self, address: u64) -> Option<u64> {
        self.memory.get(&address).copied()
    }

    fn jvm(&self) -> &Jvm {
        &self.jvm
    }

    fn load_header(&mut self, _: u64) -> bool {
        false
    }

    fn header_word(&self, _: u16) -> u64 {
        unreachable!("no header loads")
    }

    fn recall(&mut self, _: u64) -> Option<[u64; 2]> {
        self.note
    }

    fn register(&self, number: u8) -> u64 {
        self.registers[usize::from(number & 31)]
    }

    fn code_address_mask(&self) -> u64 {
        self.code_address_mask
    }

    fn frame(&mut self, depth: u32, address: u64) {
        assert_eq!(depth as usize, self.frames.len());
        self.frames.push(address);
    }
}

impl Machine {
    pub fn new(step: Step) -> Self {
        Self {
            arena: Vec::new(),
            memory: HashMap::new(),
            registers: [0; 32],
            code_address_mask: u64::MAX,
            sampled: Cursor::zeroed(),
            step,
            frames: Vec::new(),
            jvm: Jvm::zeroed(),
            note: None,
        }
    }

    /// By the steps of the machine's own architecture.
    pub fn unwind(&mut self) -> End {
        self.frames.clear();
        let mut cursor = self.sampled;
        while self.frames.len() < MAX_DEPTH {
            let Ok(rule) = self.rule(cursor.address) else { return cursor.end_in_no_code() };
            self.frames.push(cursor.address);
            if let Err(end) = (self.step)(&mut cursor, rule, self) {
                return end;
            }
        }
        End::TooDeep
    }

    /// As the sampler does it, which takes the native architecture.
    fn walk(&mut self) -> End {
        self.frames.clear();
        let mut walk = Walk { cursor: self.sampled, ..Walk::zeroed() };
        std::iter::repeat_with(|| walk.advance(self)).find_map(Result::err).unwrap()
    }

    /// Gives function N rule N.
    pub fn publish(&mut self, rules: &[PackedRule]) {
        self.publish_at(CODE, rules);
    }

    pub fn publish_at(&mut self, code: u64, rules: &[PackedRule]) {
        let per_chunk = ((1 << CHUNK_BITS) / FUNCTION_BYTES) as usize;
        let directory = Directory {
            position: SPACE + Space::WORDS + Range::WORDS,
            chunks: rules.len().div_ceil(per_chunk) as u32,
        };
        let end = code + rules.len() as u64 * FUNCTION_BYTES;
        self.arena = vec![0];
        self.arena.extend(
            Space { incarnation: 1, generation: 1, ranges: 1, jvm: 0, common: Default::default() }
                .encode(),
        );
        self.arena.extend(
            Range { start: code, end, rules: Rules::File { base: code, directory } }.encode(),
        );
        self.arena.resize((directory.position + directory.chunks) as usize, 0);
        let row = |(number, rule): (usize, &PackedRule)| {
            arena::encode_row((number as u64 * FUNCTION_BYTES) as u16, *rule)
        };
        for (number, rules) in rules.chunks(per_chunk).enumerate() {
            let rows: Vec<u64> = rules.iter().enumerate().map(row).collect();
            self.arena[directory.position as usize + number] = self.arena.len() as u64;
            self.arena.extend(arena::index_of(&rows).chain(rows.iter().copied()));
        }
    }
}

/// A stack for a signal handler, which may lie above or below the thread's.
pub fn another_stack(random: &mut Rng, depth: usize) -> u64 {
    random.u64(1 << 8..1 << 16) << 32 | (depth as u64) << 20
}

/// 300 seeds for each architecture.
fn cases() -> impl Iterator<Item = (RandomThread, u64)> {
    ARCHITECTURES.into_iter().flat_map(|it| (0..300).map(move |seed| (it, seed)))
}

#[test]
fn any_nest_of_frames_unwinds_to_its_root() {
    for (random_thread, seed) in cases() {
        let mut random = Rng::with_seed(seed);
        let depth = random.usize(1..200);
        let (mut machine, truth) = random_thread(&mut random, depth);
        assert_eq!((machine.unwind(), machine.frames), (End::Root, truth), "seed {seed}");
    }
}

#[test]
fn the_depth_limit_is_exact() {
    for (depth, end) in [(MAX_DEPTH, End::Root), (MAX_DEPTH + 1, End::TooDeep)] {
        let (mut machine, truth) = native::tests::random_thread(&mut Rng::with_seed(1), depth);
        assert_eq!((machine.walk(), &machine.frames[..]), (end, &truth[..MAX_DEPTH]));
    }
}

#[test]
fn an_unreadable_word_cuts_the_stack_and_falsifies_no_frame() {
    for (random_thread, seed) in cases() {
        let mut random = Rng::with_seed(seed);
        let (mut machine, truth) = random_thread(&mut random, 40);
        let mut addresses: Vec<u64> = machine.memory.keys().copied().collect();
        addresses.sort_unstable();
        machine.memory.remove(&random.choice(addresses).unwrap());
        let end = machine.unwind();
        assert!(truth.starts_with(&machine.frames), "seed {seed}");
        assert_eq!(end == End::Root, machine.frames == truth, "seed {seed}");
    }
}

#[test]
fn a_walk_through_garbage_ends_and_reports_only_code() {
    for (random_thread, seed) in cases() {
        let mut random = Rng::with_seed(seed);
        let (mut machine, _) = random_thread(&mut random, 60);
        let mut words: Vec<(u64, u64)> =
            machine.memory.iter().map(|(at, value)| (*at, *value)).collect();
        words.sort_unstable();
        for _ in 0..10 {
            let ((at, _), (_, other)) =
                (words[random.usize(..words.len())], words[random.usize(..words.len())]);
            machine.memory.insert(at, [other, random.u64(..), 0, u64::MAX][random.usize(..4)]);
            let row = machine.arena.len() - random.usize(1..=60);
            machine.arena[row] ^= random.u64(..) & PackedRule::MASK;
        }
        machine.unwind();
        machine.walk();
        assert!(
            machine.frames.iter().all(|word| (CODE..CODE + 60 * FUNCTION_BYTES).contains(word)
                || JavaFrame::decode(*word).is_some())
        );
    }
}

#[test]
fn a_plain_step_gives_what_a_whole_one_gives_even_in_garbage() {
    let shortcuts: [PlainStep; 2] = [
        |cursor, rule, it| x86_64::plain_step(cursor, rule, || 0, |at| it.live_word(at)),
        |cursor, rule, it| {
            aarch64::plain_step(cursor, rule, || it.code_address_mask, |at| it.live_word(at))
        },
    ];
    for (random_thread, shortcut) in ARCHITECTURES.into_iter().zip(shortcuts) {
        let mut taken = 0;
        for seed in 0..300 {
            let mut random = Rng::with_seed(seed);
            let (mut machine, truth) = random_thread(&mut random, 60);
            let mut cursor = machine.sampled;
            for address in truth {
                let rule = machine.rule(address).unwrap();
                for damage in [1 << random.u32(..PackedRule::BITS), 0] {
                    let (rule, mut whole) = (PackedRule(rule.0 ^ damage), cursor);
                    let end = (machine.step)(&mut whole, rule, &mut machine);
                    let mut plain = cursor;
                    if shortcut(&mut plain, rule, &machine).is_some() {
                        assert_eq!(
                            (end, bytemuck::bytes_of(&whole)),
                            (Ok(()), bytemuck::bytes_of(&plain))
                        );
                        taken += 1;
                    } else {
                        assert_eq!(bytemuck::bytes_of(&plain), bytemuck::bytes_of(&cursor));
                    }
                    cursor = if damage == 0 { whole } else { cursor };
                }
            }
        }
        assert!(taken > 3000, "{taken}");
    }
}

#[test]
fn a_noted_step_gives_what_a_walk_gives_even_in_garbage() {
    let mut taken = 0;
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let mut machine = Machine::new(|_, _, _| unreachable!("it only walks"));
        machine.publish(&[Rule::JavaCode { heap: 0 }.pack()]);
        let sp = STACK_TOP - 256;
        for at in (sp..STACK_TOP).step_by(8) {
            let word = [None, Some(0), Some(random.u64(..)), Some(CODE + 9)][random.usize(..4)];
            machine.memory.extend(word.map(|it| (at, it)));
        }
        let bytes = [random.u64(..20) * 16, random.u64(..300), random.u64(..)][random.usize(..3)];
        let note = [JavaFrame::Code { compile_id: 7, offset: random.u32(..) }.encode(), bytes];
        machine.note = Some(note);
        let mut before = Cursor::sampled(CODE + 5, false, sp, random.u64(..));
        before.note_inspection(true);

        let mut walk = Walk { cursor: before, ..Walk::zeroed() };
        let end = walk.advance(&mut machine);
        let mut cursor = before;
        let word = noted_step(&mut cursor, note, || u64::MAX, |at| machine.live_word(at));
        let expected = if word.is_some() { walk.cursor } else { before };
        assert_eq!(bytemuck::bytes_of(&cursor), bytemuck::bytes_of(&expected), "seed {seed}");
        if let Some(word) = word {
            assert_eq!((end, machine.frames), (Ok(()), vec![word]), "seed {seed}");
            taken += 1;
        }
    }
    assert!(taken > 300, "{taken}");
}

#[test]
fn ranges_are_found_as_a_linear_search_finds_them() {
    let mut random = Rng::with_seed(4);
    for count in [0, 1, 2, 3, 100, arena::MAX_RANGES] {
        let mut words = vec![0];
        words.extend(
            Space {
                incarnation: 1,
                generation: 1,
                ranges: count,
                jvm: 0,
                common: Default::default(),
            }
            .encode(),
        );
        let ranges: Vec<(u64, u64)> =
            (0..u64::from(count)).map(|n| (10 * n + 2, 10 * n + random.u64(3..=12))).collect();
        let rules = Rules::Fixed(PackedRule::NO_TABLE);
        words.extend(ranges.iter().flat_map(|&(start, end)| Range { start, end, rules }.encode()));
        let top = 10 * u64::from(count);
        for first in (0..100).map(|_| random.u64(..top + 20)).chain([0, 2, top.saturating_sub(8)]) {
            let last = first + first % 3;
            let expected = ranges.iter().rfind(|(start, end)| *start <= last && first < *end);
            let found =
                arena::find_range(&words, SPACE, first, last).map(|position| words.word(position));
            assert_eq!(found, expected.map(|(start, _)| *start));
        }
    }
}
