//! The arena: the words in which the recorder publishes, and the sampler looks up, all
//! that leads from a pid and an address to an unwind rule.
//!
//! ```text
//! process table ─► space ─► range ─► directory ─► chunk: its index ─► its rows
//!  by pid           sorted by address  by 64 KiB of     by 256 bytes    sorted by address
//!                                      the file
//! ```
//!
//! Spaces and their ranges belong to one process. Directories and chunks belong to a file, and all
//! processes share them. Whatever is reachable is never rewritten, except that a directory entry
//! changes once, from "not built". A *position* is an index into the arena; 0 means none.
//!
//! The arena is made of *banks*. A space with its ranges, a directory and a chunk each lie within one.

use crate::hash;
use crate::unwind::{Miss, PackedRule};

/// Rows cover a file in chunks of this many address bits, each built when first needed.
pub const CHUNK_BITS: u32 = 16;
/// A bank has 1 MiB. In a virtual machine, free blocks of twice that size have often gone back to the
/// host, and then take over ten times as long to clear.
pub const BANK_WORDS: u32 = 1 << 17;
/// The most code ranges that one space can list.
pub const MAX_RANGES: u32 = (BANK_WORDS - Space::WORDS) / Range::WORDS;
/// A chunk's index leads to the rows of a stretch of this many address bits, which mostly lie in one
/// line of the CPU's cache. Each line that a search misses costs as much as several frames.
const STRETCH_BITS: u32 = 8;
const INDEX_WORDS: u32 = 1 << (CHUNK_BITS - STRETCH_BITS) >> 1;

const PROCESS_SET_BITS: u32 = 11;
/// The process table has these sets of [`PROCESS_WAYS`] slots. The last is no pid's: its first word is a
/// time by which all published processes had started.
pub const PROCESS_SETS: usize = (1 << PROCESS_SET_BITS) + 1;
pub const PROCESS_WAYS: usize = 8;

/// Read access to the arena, or to one of its banks.
pub trait Words {
    fn word(&self, position: u32) -> u64;
}

pub trait Banks {
    type Bank: Words;

    /// That of `position`, if it has been made.
    fn bank(&self, position: u32) -> Option<&Self::Bank>;
}

/// An arena in one piece.
impl<T: Words> Banks for T {
    type Bank = Self;

    fn bank(&self, _: u32) -> Option<&Self> {
        Some(self)
    }
}

/// Two 32-bit halves in a word, which one store can publish.
#[inline(always)]
pub const fn join(high: u32, low: u32) -> u64 {
    (high as u64) << 32 | low as u64
}

#[inline(always)]
pub const fn split(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

/// The set of the process table that may hold `pid`. A slot is `join(pid, position of its space)`.
#[inline(always)]
pub const fn process_set(pid: u32) -> u32 {
    hash::slot(pid as u64, PROCESS_SET_BITS) as u32
}

/// The executable mappings of one process. In the arena, its [`Range`]s follow it.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// A digest of the process's start time and number of execs, so that a space stops applying
    /// the moment that its process execs or its pid is reused.
    pub incarnation: u64,
    /// Unique in a recording. It stays while ranges are only added, so rules can be cached by it.
    pub generation: u32,
    pub ranges: u32,
    /// The position of the process's [`crate::unwind::hotspot::Jvm`], if it has one.
    pub jvm: u32,
    pub common: CommonCode,
}

/// The largest range of a space that is a file's. Its rules are cached by their place in that file,
/// so a new process finds those that others of its program have left.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct CommonCode {
    pub start: u64,
    pub bytes: u64,
    /// Added to an address there, it gives the offset in the file plus the file's own random number.
    pub salt: u64,
}

impl CommonCode {
    /// `directory` is the file's, encoded. `seed` is new whenever positions are given out again.
    #[inline(always)]
    pub const fn new(
        addresses: core::ops::Range<u64>,
        base: u64,
        directory: u64,
        seed: u64,
    ) -> Self {
        let salt = hash::mix(hash::mix(seed, directory), seed).wrapping_sub(base);
        Self { start: addresses.start, bytes: addresses.end - addresses.start, salt }
    }

    #[inline(always)]
    pub const fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }
}

impl Space {
    pub const WORDS: u32 = 6;

    pub const fn encode(self) -> [u64; Self::WORDS as usize] {
        let CommonCode { start, bytes, salt } = self.common;
        [self.incarnation, join(self.generation, self.ranges), self.jvm as u64, start, bytes, salt]
    }

    #[inline(always)]
    pub fn read(arena: &impl Words, position: u32) -> Self {
        let word = |index: u32| arena.word(position.wrapping_add(index));
        let (generation, ranges) = split(word(1));
        let common = CommonCode { start: word(3), bytes: word(4), salt: word(5) };
        Self { incarnation: word(0), generation, ranges, jvm: word(2) as u32, common }
    }
}

/// One executable mapping.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub start: u64,
    pub end: u64,
    pub rules: Rules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    /// One rule for the whole range.
    Fixed(PackedRule),
    /// A file's directory. `address - base` is an offset in that file.
    File { base: u64, directory: Directory },
}

/// One word for each chunk of a file: its position, or 0 if it is not built yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Directory {
    pub position: u32,
    pub chunks: u32,
}

impl Directory {
    pub const fn encode(self) -> u64 {
        join(self.position, self.chunks)
    }
}

impl Range {
    pub const WORDS: u32 = 4;

    pub const fn encode(self) -> [u64; Self::WORDS as usize] {
        match self.rules {
            Rules::Fixed(rule) => [self.start, self.end, rule.0, 0],
            Rules::File { base, directory } => [self.start, self.end, base, directory.encode()],
        }
    }
}

/// A rule that holds from `offset` in its chunk up to the next row. A chunk's first row is at 0.
pub const fn encode_row(offset: u16, rule: PackedRule) -> u64 {
    (offset as u64) << PackedRule::BITS | rule.0
}

/// The index of a chunk, which its `rows` follow in the arena. Each stretch has half a word: the number
/// of the row that holds at its start, and above that how many more start within it.
pub fn index_of(rows: &[u64]) -> impl Iterator<Item = u64> {
    let mut row = 0;
    let mut row_at = move |offset: u32| {
        let rest = rows[row + 1..].iter();
        row += rest.take_while(|row| *row >> PackedRule::BITS <= offset.into()).count();
        row as u32
    };
    let mut entry = move |stretch: u32| {
        let first = row_at(stretch << STRETCH_BITS);
        (row_at(((stretch + 1) << STRETCH_BITS) - 1) - first) << 16 | first
    };
    (0..INDEX_WORDS).map(move |word| {
        let low = entry(2 * word);
        join(entry(2 * word + 1), low)
    })
}

/// The position of the last of `count` sorted items whose first word is at most `key`, or of the
/// first item if there is none. There are at most `2^STEPS`.
#[inline(always)]
fn search<const STEPS: u32>(
    arena: &impl Words,
    mut first: u32,
    mut count: u32,
    stride: u32,
    key: u64,
) -> u32 {
    for _ in 0..STEPS {
        if count <= 1 {
            break;
        }
        let half = count / 2;
        let middle = first.wrapping_add(half.wrapping_mul(stride));
        if arena.word(middle) <= key {
            first = middle;
        }
        count -= half;
    }
    first
}

/// The position of a range of the space at `space` that has an address in `first..=last`.
#[inline(always)]
pub fn find_range(arena: &impl Words, space: u32, first: u64, last: u64) -> Option<u32> {
    let (_, ranges) = split(arena.word(space.wrapping_add(1)));
    if ranges == 0 {
        return None;
    }
    let range = search::<{ MAX_RANGES.next_power_of_two().ilog2() }>(
        arena,
        space.wrapping_add(Space::WORDS),
        ranges,
        Range::WORDS,
        last,
    );
    (arena.word(range) <= last && first < arena.word(range.wrapping_add(1))).then_some(range)
}

/// The encoded [`Rules`] for `address` in the space at `space`.
#[inline(always)]
pub fn find_rules(arena: &impl Words, space: u32, address: u64) -> Option<[u64; 2]> {
    let range = find_range(arena, space, address, address)?;
    Some([arena.word(range.wrapping_add(2)), arena.word(range.wrapping_add(3))])
}

/// The rule for `address` among encoded [`Rules`].
#[inline(always)]
pub fn rule_in(arena: &impl Banks, rules: [u64; 2], address: u64) -> Result<PackedRule, Miss> {
    let [base_or_rule, directory] = rules;
    match split(directory) {
        (0, _) => Ok(PackedRule(base_or_rule)),
        (position, chunks) => {
            let offset = address.wrapping_sub(base_or_rule);
            find_file_rule(arena, Directory { position, chunks }, offset)
        }
    }
}

/// The rule for the code at `offset` in a file.
#[inline(always)]
pub fn find_file_rule(
    arena: &impl Banks,
    directory: Directory,
    offset: u64,
) -> Result<PackedRule, Miss> {
    let chunk = offset >> CHUNK_BITS;
    if chunk >= u64::from(directory.chunks) {
        return Ok(PackedRule::NO_TABLE);
    }
    let entries = arena.bank(directory.position).ok_or(Miss::Table)?;
    let index = entries.word(directory.position.wrapping_add(chunk as u32)) as u32;
    if index == 0 {
        return Err(Miss::Table);
    }
    let arena = arena.bank(index).ok_or(Miss::Table)?;
    let stretch = u32::from(offset as u16) >> STRETCH_BITS;
    let entry = (arena.word(index.wrapping_add(stretch / 2)) >> (stretch % 2 * 32)) as u32;
    let first = index.wrapping_add(INDEX_WORDS + (entry & 0xffff));
    let key = encode_row(offset as u16, PackedRule(PackedRule::MASK));
    let row = search::<STRETCH_BITS>(arena, first, (entry >> 16) + 1, 1, key);
    Ok(PackedRule(arena.word(row) & PackedRule::MASK))
}

#[cfg(test)]
mod tests {

    use super::*;

    struct Array(Vec<u64>);

    impl Words for Array {
        fn word(&self, position: u32) -> u64 {
            self.0[position as usize]
        }
    }

    #[test]
    fn each_byte_of_a_chunk_gets_its_rule_however_dense_the_rows_are() {
        for (seed, rarity) in (0..).zip([1, 2, 30, 300, 5000, 1 << 30]) {
            let mut random = fastrand::Rng::with_seed(seed);
            let starts_row = |offset: &u16| *offset == 0 || random.u32(..rarity) == 0;
            let starts: Vec<u16> = (0..=u16::MAX).filter(starts_row).collect();
            let rows: Vec<u64> =
                starts.iter().map(|it| encode_row(*it, PackedRule((*it).into()))).collect();
            let arena =
                Array([0, 2].into_iter().chain(index_of(&rows)).chain(rows.clone()).collect());
            for offset in 0..=u16::MAX {
                let start = starts[starts.partition_point(|it| *it <= offset) - 1];
                let found =
                    find_file_rule(&arena, Directory { position: 1, chunks: 1 }, offset.into());
                assert_eq!(found, Ok(PackedRule(start.into())));
            }
        }
    }
}
