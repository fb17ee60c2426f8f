//! Carries a file's chunks from one recording to the next, through the [`DiskCache`]. The first
//! spill in a file then brings all that were ever needed, and not only its own.
//!
//! An entry has for each chunk a word of its number and its length, and then its words.

use std::ops::Range;

use foldhash::HashMap;
use opbpf_common::arena::{self, Words};

use crate::disk_cache::{DiskCache, Entry, Key};
use crate::image::ImageFile;
use crate::sampler::SharedWords;

/// A file's only chunk comes with its first spill anyway.
const LEAST_CHUNKS: usize = 2;

pub struct SavedTables {
    cache: DiskCache,
    /// By the serial number of an image. `None` if its chunks are not to be saved.
    files: HashMap<u64, Option<Chunks>>,
}

struct Chunks {
    key: Key,
    /// The number of each, and its positions in the arena.
    places: Vec<(u32, Range<u32>)>,
    has_news: bool,
}

/// What earlier recordings have built of one file.
pub struct Earlier(Entry);

impl Earlier {
    /// With their numbers, in the order in which they were first needed.
    pub fn chunks(&self) -> impl Iterator<Item = (u32, &[u64])> {
        let mut rest: &[u64] = bytemuck::try_cast_slice(&self.0).unwrap_or_default();
        std::iter::from_fn(move || {
            let (number, length) = arena::split(*rest.split_off_first()?);
            Some((number, rest.split_off(..length as usize)?))
        })
    }
}

impl SavedTables {
    pub fn new(cache: DiskCache) -> Self {
        Self { cache, files: HashMap::default() }
    }

    /// Only the first call for an image finds anything.
    pub fn take_earlier(&mut self, serial: u64, file: &ImageFile) -> Option<Earlier> {
        if self.files.contains_key(&serial) {
            return None;
        }
        let key = self.cache.key(file.contents.metadata(), &file.layout()?.build_id, ".tables");
        let earlier = key.as_ref().and_then(|key| self.cache.get(key)).map(Earlier);
        self.files
            .insert(serial, key.map(|key| Chunks { key, places: Vec::new(), has_news: false }));
        earlier
    }

    pub fn note_loaded(&mut self, serial: u64, chunk: u32, positions: Range<u32>) {
        if let Some(Some(chunks)) = self.files.get_mut(&serial) {
            chunks.places.push((chunk, positions));
        }
    }

    pub fn note_built(&mut self, serial: u64, file: &ImageFile, chunk: u32, positions: Range<u32>) {
        self.note_loaded(serial, chunk, positions);
        let Some(chunks) = self.files.get_mut(&serial) else { return };
        // A lack of descriptors or of memory makes for worse rules, which must not outlast it.
        chunks.take_if(|_| file.contents.has_failed() || !file.is_indexed());
        chunks.iter_mut().for_each(|it| it.has_news = true);
    }

    /// The arena must not have been cleared.
    pub fn save(self, arena: &SharedWords) {
        let encode = |Chunks { key, places, .. }: Chunks| {
            let mut bytes = Vec::new();
            for (number, positions) in places {
                bytes.extend(arena::join(number, positions.len() as u32).to_ne_bytes());
                bytes.extend(positions.flat_map(|position| arena.word(position).to_ne_bytes()));
            }
            (key, bytes)
        };
        let is_due = |chunks: &Chunks| chunks.has_news && chunks.places.len() >= LEAST_CHUNKS;
        self.cache.put(self.files.into_values().flatten().filter(is_due).map(encode));
    }
}
