//! Random programs, as tables in an arena and stacks in an array, which the unwinder must walk back.

use std::collections::HashMap;

use bytemuck::Zeroable;
use fastrand::Rng;

use super::*;
use crate::arena::{self, CHUNK_BITS, Directory, Range, Rules, Space, Words};
use crate::unwind::hotspot::{JavaFrame, Jvm};
use crate::unwind::{End, MAX_DEPTH, Miss, Thread, Walk};

const CODE: u64 = 0x5555_0000_0000;
const FUNCTION_BYTES: u64 = 0x400;
const STACK_TOP: u64 = 0x7fff_0000_0000;
const SPACE: u32 = 1;
const INDEX_OF_RBP: usize = 4;
const INDEX_OF_RBX: usize = 5;

impl Words for Vec<u64> {
    fn word(&self, position: u32) -> u64 {
        self.get(position as usize).copied().unwrap_or(0)
    }
}

struct Machine {
    arena: Vec<u64>,
    memory: HashMap<u64, u64>,
    registers: Registers,
    frames: Vec<u64>,
    jvm: Jvm,
}

impl Thread for Machine {
    fn rule(&mut self, address: u64) -> Result<PackedRule, Miss> {
        arena::find_rule(&self.arena, SPACE, address)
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

    fn register(&self, number: u8) -> u64 {
        self.registers.get(number)
    }

    fn frame(&mut self, depth: u32, address: u64) {
        assert_eq!(depth as usize, self.frames.len());
        self.frames.push(address);
    }
}

impl Machine {
    fn walk(&mut self) -> End {
        self.frames.clear();
        let mut walk = Walk::new(&self.registers, 0);
        std::iter::repeat_with(|| walk.advance(self)).find_map(Result::err).unwrap()
    }

    fn push(&mut self, value: u64) -> u64 {
        self.registers.sp -= 8;
        self.memory.insert(self.registers.sp, value);
        self.registers.sp
    }

    /// Runs a random prologue as a compiler would write it, and returns the rule that follows it.
    fn enter(&mut self, random: &mut Rng, rbx_matters: &mut bool) -> Rule {
        let cfa = self.registers.sp + 8;
        let slot = |address: u64| Slot::at_cfa(address as i64 - cfa as i64);
        let (rbp, rbx) =
            (self.registers.general[INDEX_OF_RBP], self.registers.general[INDEX_OF_RBX]);
        let rule = match random.u8(..5) {
            // A frame pointer cannot tell where rbx is saved.
            0 if !*rbx_matters => {
                self.registers.general[INDEX_OF_RBP] = self.push(rbp);
                Rule::FramePointer
            }
            1 => {
                let saved = self.push(rbx);
                self.registers.general[INDEX_OF_RBX] = saved;
                *rbx_matters = true;
                Rule::Offset { base: RBX, offset_bytes: 16, rbp: Slot::UNCHANGED, rbx: slot(saved) }
            }
            2 => {
                self.registers.sp = (self.registers.sp - 8) & !63;
                self.registers.general[INDEX_OF_RBP] = self.push(rbp);
                self.push(cfa);
                let (rbp, rbx) = (Slot::AT_RBP, Slot::UNCHANGED);
                Rule::Indirect { base: RBP, offset_bytes: -8, add_words: 0, rbp, rbx }
            }
            _ => {
                let mut save = |index: usize| {
                    let garbage = random.u64(..);
                    let saves = random.bool();
                    let value = saves
                        .then(|| std::mem::replace(&mut self.registers.general[index], garbage));
                    value.map_or(Slot::UNCHANGED, |value| slot(self.push(value)))
                };
                let (rbx, rbp) = (save(INDEX_OF_RBX), save(INDEX_OF_RBP));
                self.registers.sp -= 8 * random.u64(..500);
                return Rule::Offset {
                    base: RSP,
                    offset_bytes: (cfa - self.registers.sp) as i32,
                    rbp,
                    rbx,
                };
            }
        };
        // As `alloca` would.
        self.registers.sp -= 8 * random.u64(..500);
        rule
    }

    /// Delivers a signal on another stack, which may lie above or below.
    fn deliver_signal(&mut self, interrupted: u64, stack: u64) {
        let Registers { general, sp, .. } = self.registers;
        let saved = [
            (120, general[INDEX_OF_RBP]),
            (128, general[INDEX_OF_RBX]),
            (160, sp),
            (168, interrupted),
        ];
        self.memory.extend(saved.map(|(offset, value)| (stack + offset, value)));
        self.registers.sp = stack;
    }

    /// Gives function N rule N.
    fn publish(&mut self, rules: &[Rule]) {
        let per_chunk = ((1 << CHUNK_BITS) / FUNCTION_BYTES) as usize;
        let directory = Directory {
            position: SPACE + Space::WORDS + Range::WORDS,
            chunks: rules.len().div_ceil(per_chunk) as u32,
        };
        let end = CODE + rules.len() as u64 * FUNCTION_BYTES;
        self.arena = vec![0];
        self.arena.extend(Space { incarnation: 1, generation: 1, ranges: 1, jvm: 0 }.encode());
        self.arena.extend(
            Range { start: CODE, end, rules: Rules::File { base: CODE, directory } }.encode(),
        );
        let first_row = directory.position + directory.chunks;
        let chunks = rules.chunks(per_chunk).enumerate();
        self.arena.extend(chunks.map(|(number, rows)| {
            arena::join(first_row + (number * per_chunk) as u32, rows.len() as u32)
        }));
        let row = |(number, rule): (usize, &Rule)| {
            arena::encode_row((number as u64 * FUNCTION_BYTES) as u16, rule.pack())
        };
        self.arena.extend(rules.iter().enumerate().map(row));
    }
}

/// A thread that is `depth` functions deep, and its true frames from the leaf on.
fn random_thread(random: &mut Rng, depth: usize) -> (Machine, Vec<u64>) {
    let registers = Registers { sp: STACK_TOP, orig_ax: u64::MAX, ..Registers::zeroed() };
    let mut machine = Machine {
        arena: Vec::new(),
        memory: HashMap::new(),
        registers,
        frames: Vec::new(),
        jvm: Jvm::zeroed(),
    };
    let (mut rules, mut truth, mut rbx_matters) = (vec![Rule::Stop(End::Root)], Vec::new(), false);
    loop {
        // The first and the last byte of a function are where an error of one shows.
        let within = [0, random.u64(..FUNCTION_BYTES), FUNCTION_BYTES - 1][random.usize(..3)];
        let address = CODE + truth.len() as u64 * FUNCTION_BYTES + within;
        truth.push(address);
        if truth.len() == depth {
            machine.registers.ip = address;
            break;
        }
        if random.u8(..20) == 0 && truth.len() + 1 < depth {
            machine.deliver_signal(
                address,
                random.u64(1 << 8..1 << 16) << 32 | (truth.len() as u64) << 20,
            );
            rules.push(Rule::Signal);
        } else {
            machine.push(address + 1);
            rules.push(machine.enter(random, &mut rbx_matters));
        }
    }
    machine.publish(&rules);
    truth.reverse();
    (machine, truth)
}

#[test]
fn any_nest_of_frames_unwinds_to_its_root() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let depth = random.usize(1..200);
        let (mut machine, truth) = random_thread(&mut random, depth);
        assert_eq!((machine.walk(), machine.frames), (End::Root, truth), "seed {seed}");
    }
}

#[test]
fn the_depth_limit_is_exact() {
    for (depth, end) in [(MAX_DEPTH, End::Root), (MAX_DEPTH + 1, End::TooDeep)] {
        let (mut machine, truth) = random_thread(&mut Rng::with_seed(1), depth);
        assert_eq!((machine.walk(), &machine.frames[..]), (end, &truth[..MAX_DEPTH]));
    }
}

#[test]
fn an_unreadable_word_cuts_the_stack_and_falsifies_no_frame() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (mut machine, truth) = random_thread(&mut random, 40);
        let mut addresses: Vec<u64> = machine.memory.keys().copied().collect();
        addresses.sort_unstable();
        machine.memory.remove(&random.choice(addresses).unwrap());
        let end = machine.walk();
        assert!(truth.starts_with(&machine.frames), "seed {seed}");
        assert_eq!(end == End::Root, machine.frames == truth, "seed {seed}");
    }
}

#[test]
fn a_walk_through_garbage_ends_and_reports_only_code() {
    for seed in 0..300 {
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
        machine.walk();
        assert!(
            machine.frames.iter().all(|word| (CODE..CODE + 60 * FUNCTION_BYTES).contains(word)
                || JavaFrame::decode(*word).is_some())
        );
    }
}

#[test]
fn ranges_are_found_as_a_linear_search_finds_them() {
    let mut random = Rng::with_seed(4);
    for count in [0, 1, 2, 3, 100, arena::MAX_RANGES] {
        let mut words = vec![0];
        words.extend(Space { incarnation: 1, generation: 1, ranges: count, jvm: 0 }.encode());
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

#[test]
fn registers_go_by_their_dwarf_numbers() {
    // r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi
    let general = [15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5];
    let registers = Registers { general, sp: 7, ..Registers::zeroed() };
    assert!((0..16).all(|number| registers.get(number) == u64::from(number)));
}
