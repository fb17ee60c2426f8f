//! Chooses the code that a profile keeps. Which code is hot is known only at the end, when much of
//! it is gone, so a bounded pool holds a listing of all that was hot at some time.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use foldhash::HashMap;

use super::builder::Builder;
use crate::listing::{Hotness, Listing};
use crate::profile::format::{Code, Place, Stretch};
use crate::resolve::Tally;

/// Of native code in one profile, and again of generated code.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// Native code can be had from its binary too, so beyond this it gets an eighth of the file's size.
const ASSURED_NATIVE_BYTES: usize = 16 << 10;
const MAX_POOL_BYTES: usize = 32 << 20;
/// Code that is not hot is forgotten after this many slices without a sample.
const IDLE_SLICES: u32 = 100;
/// Of a longer function, only the code within [`MARGIN_BYTES`] of its samples is kept. The rest of
/// a native one can be had from its binary.
const MAX_WHOLE_NATIVE_BYTES: usize = 1 << 10;
const MAX_WHOLE_GENERATED_BYTES: usize = 4 << 10;
const MARGIN_BYTES: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// By the serial number of its image, and its first address.
    Native(u64, u64),
    /// By space and compile id.
    Java(u64, u64),
    /// By space and the serial number of its load.
    Generated(u64, u64),
}

impl Key {
    fn hotness(self) -> Hotness {
        if matches!(self, Self::Native(..)) { Hotness::NATIVE } else { Hotness::GENERATED }
    }
}

/// The samples of one event whose leaf is one frame.
#[derive(Clone, Copy)]
pub struct Leaf {
    pub frame: u32,
    /// As a listing counts.
    pub address: u64,
    pub event: u32,
    pub samples: u64,
}

#[derive(Default)]
struct Candidate {
    /// By event.
    samples: Vec<u64>,
    /// Its sampled frames, with their addresses.
    frames: HashMap<u32, u64>,
    listing: Option<Listing>,
    /// Of a native function's first byte.
    file_offset: u64,
    was_listed: bool,
    idle_slices: u32,
}

pub struct HotCode {
    /// The user and the group of the profile. `None` if no code is to be kept.
    owner: Option<(u32, u32)>,
    /// By event.
    totals: Vec<u64>,
    pool: HashMap<Key, Candidate>,
}

impl HotCode {
    pub fn new(owner: Option<(u32, u32)>, events: usize) -> Self {
        Self { owner, totals: vec![0; events], pool: HashMap::default() }
    }

    pub fn is_wanted(&self) -> bool {
        self.owner.is_some()
    }

    /// The recorder can read any binary, but must not hand it to a user who cannot.
    pub fn may_copy(&self, file: &std::fs::Metadata) -> bool {
        self.owner.is_some_and(|(user, group)| {
            let right = match () {
                () if file.uid() == user => 0o400,
                () if file.gid() == group => 0o040,
                () => 0o004,
            };
            user == 0 || file.mode() & right != 0
        })
    }

    /// Call it before the leaves of these tallies are added.
    pub fn start_slice(&mut self, tallies: &[Tally]) {
        tallies.iter().for_each(|tally| self.totals[tally.event as usize] += tally.count);
        self.pool.retain(|key, candidate| {
            candidate.idle_slices += 1;
            candidate.idle_slices < IDLE_SLICES || candidate.is_hot(*key, &self.totals)
        });
        if self.pool.values().map(Candidate::memory_bytes).sum::<usize>() > MAX_POOL_BYTES {
            let (mut room, ranked) = (Some(MAX_POOL_BYTES / 2), self.take_hottest_first());
            self.pool.extend(ranked.into_iter().take_while(|(_, candidate)| {
                room = room.and_then(|room| room.checked_sub(candidate.memory_bytes()));
                room.is_some()
            }));
        }
    }

    /// Returns whether the code is hot so far, and lacks a listing.
    pub fn add(&mut self, key: Key, leaf: Leaf) -> bool {
        if !self.is_wanted() {
            return false;
        }
        let (candidate, event) = (self.pool.entry(key).or_default(), leaf.event as usize);
        candidate.samples.resize(self.totals.len(), 0);
        candidate.samples[event] += leaf.samples;
        candidate.idle_slices = 0;
        candidate.frames.insert(leaf.frame, leaf.address);
        let samples = candidate.samples[event];
        !candidate.was_listed && self.is_hot(key, leaf.event, samples)
    }

    /// Whether `samples` of `event` are enough so far.
    pub fn is_hot(&self, key: Key, event: u32, samples: u64) -> bool {
        key.hotness().is_reached(samples, self.totals[event as usize])
    }

    /// `None` says that there will be none.
    pub fn set_listing(&mut self, key: Key, listing: Option<Listing>, file_offset: u64) {
        let Some(candidate) = self.pool.get_mut(&key) else { return };
        (candidate.listing, candidate.file_offset) = (listing, file_offset);
        candidate.was_listed = true;
        // A native function is listed after its last sample, and DWARF is read only for what stays.
        if matches!(key, Key::Native(..)) {
            candidate.cut_down(MAX_WHOLE_NATIVE_BYTES);
        }
    }

    pub fn listing(&mut self, key: Key) -> Option<&mut Listing> {
        self.pool.get_mut(&key)?.listing.as_mut()
    }

    /// `file_bytes` is the size of the profile so far.
    pub fn finish(&mut self, file_bytes: u64, builder: &mut Builder) {
        let mut native_room = (file_bytes as usize / 8).clamp(ASSURED_NATIVE_BYTES, MAX_KEPT_BYTES);
        let mut generated_room = MAX_KEPT_BYTES;
        for (key, mut candidate) in self.take_hottest_first() {
            if !candidate.is_hot(key, &self.totals) {
                continue;
            }
            let room = if matches!(key, Key::Native(..)) {
                &mut native_room
            } else {
                candidate.cut_down(MAX_WHOLE_GENERATED_BYTES);
                &mut generated_room
            };
            if let Some(listing) = candidate.listing.as_ref().filter(|it| it.bytes() <= *room) {
                *room -= listing.bytes();
                let frames: BTreeSet<u32> = candidate.frames.keys().copied().collect();
                let mut code = message(listing, builder);
                code.file_offset = candidate.file_offset;
                code.frames = steps(frames.into_iter().map(u64::from));
                builder.record.codes.push(code);
            }
        }
    }

    fn take_hottest_first(&mut self) -> Vec<(Key, Candidate)> {
        let mut all: Vec<(Key, Candidate)> = self.pool.drain().collect();
        all.sort_by_cached_key(|(key, candidate)| {
            let shares = candidate.samples.iter().zip(&self.totals);
            let share = shares.map(|(it, total)| (u128::from(*it) << 32) / u128::from(*total + 1));
            (std::cmp::Reverse(share.max()), *key)
        });
        all
    }
}

impl Candidate {
    fn is_hot(&self, key: Key, totals: &[u64]) -> bool {
        self.samples.iter().zip(totals).any(|(it, total)| key.hotness().is_reached(*it, *total))
    }

    fn cut_down(&mut self, most_whole_bytes: usize) {
        if let Some(listing) = self.listing.as_mut().filter(|it| it.bytes() > most_whole_bytes) {
            listing.keep_around(&self.frames.values().copied().collect(), MARGIN_BYTES);
        }
    }

    /// An estimate.
    fn memory_bytes(&self) -> usize {
        let listing = |it: &Listing| it.bytes() + 128 * (it.places.len() + it.targets.len());
        size_of::<Self>() + 32 * self.frames.len() + self.listing.as_ref().map_or(0, listing)
    }
}

/// Each number less the one before.
fn steps(ascending: impl Iterator<Item = u64>) -> Vec<u64> {
    ascending.scan(0, |last, it| Some(it - std::mem::replace(last, it))).collect()
}

/// It has only the places and the names that the kept instructions need.
fn message(listing: &Listing, builder: &mut Builder) -> Code {
    let start = listing.addresses.start;
    let stretch = |(address, bytes): &(u64, Vec<u8>)| Stretch {
        offset: address - start,
        bytes: bytes.clone(),
    };
    let mut code = Code {
        address: start,
        length: listing.addresses.end - start,
        stretches: listing.stretches.iter().map(stretch).collect(),
        ..Code::default()
    };
    let mut scopes: HashMap<(u32, Place), u32> = HashMap::default();
    let mut span_offsets = Vec::new();
    for instruction in listing.instructions() {
        let mut scope = 0;
        for (function, line) in listing.places_at(instruction.address) {
            let place = Place {
                function: builder.function(function.name.clone()),
                source_file: builder.source_file(function.source_file.clone()),
                line: *line,
            };
            scope = *scopes.entry((scope, place)).or_insert_with(|| {
                code.scope_callers.push(scope);
                code.scope_places.push(place);
                code.scope_places.len() as u32
            });
        }
        if scope != code.span_scopes.last().copied().unwrap_or(0) {
            span_offsets.push(instruction.address - start);
            code.span_scopes.push(scope);
        }
        let named = instruction.target.and_then(|it| listing.targets.get_key_value(&it));
        code.targets.extend(named.map(|(address, name)| (*address, name.clone())));
    }
    code.span_offsets = steps(span_offsets.into_iter());
    code
}
