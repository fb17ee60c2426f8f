//! Fills the arena with the unwind tables of files, a chunk at a time and only where samples are.
//! So a huge binary costs no more than its hot parts, and starting afresh is cheap.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use opbpf_common::arena::{self, CHUNK_BITS, CommonCode, Directory, Range, Rules};
use opbpf_common::catalog::{Identity, Listing};
use opbpf_common::hash;
use opbpf_common::unwind::{End, Miss, PackedRule, Rule};

use super::catalog::{self, Catalog};
use super::rows;
use super::saved::SavedTables;
use crate::disk_cache::DiskCache;
use crate::image::{Image, ImageFile, Machine};
use crate::sampler::Arena;
use crate::spaces::Code;
use crate::units::{Address, FileOffset};

/// Code past the first 4 GiB of a file has no table.
const MAX_CHUNKS: u64 = 1 << 16;

/// So much unwind information takes over 10 ms to index.
const SLOW_INDEX_BYTES: u64 = 2 << 20;

const RECENT_BITS: u32 = 11;

/// The arena has no room left. Everything in it must be withdrawn before [`Tables::clear`].
#[derive(Debug)]
pub struct Full;

pub struct Tables {
    arena: Arena,
    used: usize,
    /// Random, and new whenever positions are given out again.
    seed: u64,
    /// By the serial number of an image.
    directories: HashMap<u64, Known>,
    catalog: Option<Catalog>,
    /// Until the arena is first cleared: what does not fit once is not worth loading again.
    saved: Option<SavedTables>,
    /// Images that samples have reached for the first time.
    newly_used: Vec<Arc<Image>>,
    /// The serial numbers of those that have a directory, and no chunk yet.
    unused: HashSet<u64>,
    /// Whether any directory has been of 32-bit code.
    pub has_narrow_code: bool,
    /// Rules that were found in the arena, with the serial number of their image and their offset.
    /// Spills are far apart, so each step of a search would miss the CPU's caches.
    recent: Vec<Option<(u64, FileOffset, PackedRule)>>,
}

struct Known {
    image: Weak<Image>,
    directory: Directory,
    identity: Identity,
    /// The position of its [`Listing`].
    listing: u32,
}

impl Tables {
    pub fn new(arena: Arena) -> Self {
        Self {
            arena,
            // Position 0 stands for none.
            used: 1,
            seed: fastrand::u64(1..),
            directories: HashMap::default(),
            catalog: None,
            saved: None,
            newly_used: Vec::new(),
            unused: HashSet::default(),
            has_narrow_code: false,
            recent: vec![None; 1 << RECENT_BITS],
        }
    }

    pub fn list_files_in(&mut self, catalog: Catalog) {
        self.catalog.insert(catalog).open(self.seed);
    }

    /// Takes chunks from `cache` from now on, and leaves the new ones there at [`Self::save`].
    pub fn share_with(&mut self, cache: DiskCache) {
        self.saved = Some(SavedTables::new(cache));
    }

    pub fn save(&mut self) {
        self.saved.take().into_iter().for_each(|it| it.save(&self.arena.memory));
    }

    /// From now on, every new process spills.
    pub fn end_catalog(&mut self) {
        self.catalog.take().inspect(Catalog::close);
    }

    /// Keeps young processes from reaching the arena, until [`Self::clear`].
    pub fn withdraw(&self) {
        self.catalog.iter().for_each(Catalog::close);
    }

    pub fn clear(&mut self) {
        (self.used, self.seed) = (1, fastrand::u64(1..));
        self.directories.clear();
        self.saved = None;
        self.recent.fill(None);
        self.catalog.iter().for_each(|it| it.open(self.seed));
    }

    pub fn forget_closed_images(&mut self) {
        for (_, closed) in self.directories.extract_if(|_, it| it.image.strong_count() == 0) {
            self.catalog.iter().for_each(|it| it.remove(closed.identity, closed.listing));
        }
        self.unused.retain(|serial| self.directories.contains_key(serial));
    }

    /// The images that samples have reached since the last call.
    pub fn take_newly_used(&mut self) -> Vec<Arc<Image>> {
        std::mem::take(&mut self.newly_used)
    }

    /// Copies `words` into the arena, and returns their position.
    pub(super) fn store(&mut self, words: &[u64]) -> Result<u32, Full> {
        let position = self.arena.place(self.used, words.len()).ok_or(Full)?;
        self.arena.memory.write(position, words);
        self.used = position + words.len();
        Ok(position as u32)
    }

    pub(super) fn rules(&mut self, code: &Code) -> Result<Rules, Full> {
        let fixed = |rule: Rule| Ok(Rules::Fixed(rule.pack()));
        let Code::File { image, base } = code else { return fixed(Rule::Generated) };
        if let Some(known) = self.directories.get(&image.serial) {
            self.catalog.iter().for_each(|it| it.enter(known.identity, known.listing));
            return Ok(Rules::File { base: base.0, directory: known.directory });
        }
        let Some(file) = &image.file else { return fixed(Rule::Stop(End::UnreadableFile)) };
        let layout = match file.layout() {
            Some(layout) if layout.machine.is_some_and(Machine::is_native) => layout,
            Some(layout) if layout.is_i386 && Machine::X86_64.is_native() => layout,
            Some(_) => return fixed(Rule::Stop(End::UnsupportedRule)),
            None => return fixed(Rule::FramePointer),
        };
        self.has_narrow_code |= layout.is_i386;
        // Samples would pile up behind its index, and this one is often still in the dynamic linker.
        if layout.section(".eh_frame").is_some_and(|it| it.bytes >= SLOW_INDEX_BYTES)
            && !file.is_indexed()
        {
            let file = file.clone();
            std::thread::Builder::new().spawn(move || _ = file.call_frames()).ok();
        }
        let end = layout.code_segments().map(|it| it.offset.0 + it.bytes).max().unwrap_or(0);
        let chunks = end.div_ceil(1 << CHUNK_BITS).min(MAX_CHUNKS);
        let position = self.store(&vec![0; chunks as usize])?;
        let directory = Directory { position, chunks: chunks as u32 };
        let identity = catalog::identity(file.contents.metadata());
        let listing = self.store(&Listing { identity, directory }.encode())?;
        self.catalog.iter().for_each(|it| it.enter(identity, listing));
        let known = Known { image: Arc::downgrade(image), directory, identity, listing };
        self.directories.insert(image.serial, known);
        self.unused.insert(image.serial);
        Ok(Rules::File { base: base.0, directory })
    }

    pub(super) fn common_code(&self, ranges: &[Range]) -> CommonCode {
        let of_file = |range: &Range| {
            let Rules::File { base, directory } = range.rules else { return None };
            Some(CommonCode::new(range.start..range.end, base, directory.encode(), self.seed))
        };
        ranges.iter().filter_map(of_file).max_by_key(|it| it.bytes).unwrap_or_default()
    }

    /// The rule at `address` in `code`. Its chunk is built if need be, for the kernel too.
    pub(super) fn rule(&mut self, code: &Code, address: Address) -> Result<PackedRule, Full> {
        let Some((image, offset)) = code.locate(address) else { return Ok(Rule::Generated.pack()) };
        let slot = hash::slot(hash::mix(image.serial, offset.0), RECENT_BITS);
        if let Some((.., rule)) =
            self.recent[slot].filter(|it| (it.0, it.1) == (image.serial, offset))
        {
            return Ok(rule);
        }
        let directory = match self.rules(code)? {
            Rules::Fixed(rule) => return Ok(rule),
            Rules::File { directory, .. } => directory,
        };
        let file = image.file.as_ref().expect("only open files have directories");
        loop {
            match arena::find_file_rule(&self.arena.memory, directory, offset.0) {
                Ok(rule) => return Ok(self.recent[slot].insert((image.serial, offset, rule)).2),
                Err(_) if !file.has_room() => return Ok(Rule::Stop(End::UnreadableFile).pack()),
                Err(Miss::Table | Miss::Mapping) => {
                    self.supply(image.serial, file, directory, offset)?
                }
            }
            if self.unused.remove(&image.serial) {
                self.newly_used.push(image.clone());
            }
        }
    }

    /// Loads the chunks that earlier recordings have built, or else builds the one that holds `at`.
    fn supply(
        &mut self,
        serial: u64,
        file: &ImageFile,
        directory: Directory,
        at: FileOffset,
    ) -> Result<(), Full> {
        let Some(earlier) = self.saved.as_mut().and_then(|it| it.take_earlier(serial, file)) else {
            let chunk = (at.0 >> CHUNK_BITS) as u32;
            let rows = rows::build(file, file.layout().expect("it has a directory"), chunk.into());
            let words: Vec<u64> = arena::index_of(&rows).chain(rows.iter().copied()).collect();
            let positions = self.enter(directory, chunk, &words)?;
            self.saved
                .iter_mut()
                .for_each(|it| it.note_built(serial, file, chunk, positions.clone()));
            return Ok(());
        };
        for (chunk, words) in earlier.chunks().filter(|(chunk, _)| *chunk < directory.chunks) {
            // The other half is for what this recording is sure to need.
            if self.used + words.len() > self.arena.memory.words().len() / 2 {
                break;
            }
            let positions = self.enter(directory, chunk, words)?;
            self.saved.iter_mut().for_each(|it| it.note_loaded(serial, chunk, positions.clone()));
        }
        Ok(())
    }

    /// Returns the positions of the chunk's words.
    fn enter(
        &mut self,
        directory: Directory,
        chunk: u32,
        words: &[u64],
    ) -> Result<std::ops::Range<u32>, Full> {
        let position = self.store(words)?;
        self.arena.memory.words()[(directory.position + chunk) as usize]
            .store(position.into(), Ordering::Release);
        Ok(position..self.used as u32)
    }
}
