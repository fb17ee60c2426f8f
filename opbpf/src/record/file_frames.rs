//! The frames of one binary, and what is read from it when its last sample is in.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::UNIX_EPOCH;

use foldhash::{HashMap, HashSet};

use super::builder::Builder;
use super::code::{HotCode, Key, Leaf};
use super::frames::frame;
use super::lines::{Job, Unlined, Unplaced};
use super::numbering::Numbering;
use super::places::Places;
use crate::image::{Image, ImageFile};
use crate::preload::preload;
use crate::profile::format::{Build, Frame, FrameKind};
use crate::resolve::Tally;
use crate::symbols::{DebugFiles, FileSymbols, debug_info};
use crate::units::{Address, ElfAddress, FileOffset};

pub struct FileFrames {
    image: Weak<Image>,
    serial: u64,
    path: PathBuf,
    symbols: FileSymbols,
    /// Of its DWARF. It is opened at once, since a container's mounts end with its last process.
    supplement: Option<Arc<ImageFile>>,
    frames: Numbering<FileOffset>,
    /// By the start of their symbol, and with whether they are placeholders.
    functions: HashMap<ElfAddress, (u32, bool)>,
    /// Those without a symbol, by their start.
    unnamed: HashMap<ElfAddress, (u32, bool)>,
    /// `None` if there is nowhere to look for lines.
    unplaced: Option<Vec<Unplaced>>,
    /// The frame and the samples of each leaf, by event.
    leaves: HashMap<(FileOffset, u32), (u32, u64)>,
    /// Its number in the profile, once it has a frame.
    image_number: u32,
}

impl FileFrames {
    pub fn new(image: &Arc<Image>, debug_files: &DebugFiles) -> Self {
        let symbols = FileSymbols::read(image, debug_files);
        let may_have_lines = symbols.dwarf_file().is_some()
            || symbols.file().is_some_and(|file| debug_info::has_lines(file))
            || debug_files.can_fetch(symbols.build_id());
        Self {
            image: Arc::downgrade(image),
            serial: image.serial,
            path: image.path.clone(),
            supplement: (symbols.dwarf_file())
                .and_then(|file| debug_files.find_supplement(file).map(Arc::new)),
            symbols,
            frames: Numbering::default(),
            functions: HashMap::default(),
            unnamed: HashMap::default(),
            unplaced: may_have_lines.then(Vec::new),
            leaves: HashMap::default(),
            image_number: 0,
        }
    }

    pub fn is_mapped(&self) -> bool {
        self.image.strong_count() > 0
    }

    pub fn expect_leaves(&self, count: usize) {
        preload(self.leaves.values().map(|leaf| leaf.0), count);
    }

    /// Like [`Self::frame`], and counts the samples of `tally` there.
    pub fn leaf(
        &mut self,
        offset: FileOffset,
        address: Address,
        tally: &Tally,
        places: &mut Places,
        builder: &mut Builder,
    ) -> u32 {
        if let Some((frame, samples)) = self.leaves.get_mut(&(offset, tally.event)) {
            *samples += tally.count;
            return *frame;
        }
        let frame = self.frame(offset, address, places, builder);
        self.leaves.insert((offset, tally.event), (frame, tally.count));
        frame
    }

    /// Ends its part in a profile: gives `code` its hot functions, and returns its work in DWARF.
    pub fn end(&mut self, code: &mut HotCode, builder: &mut Builder) -> Option<Job> {
        let job = self.job(code, builder);
        (self.frames, self.functions, self.unnamed, self.leaves, self.image_number) =
            Default::default();
        job
    }

    fn job(&mut self, code: &mut HotCode, builder: &mut Builder) -> Option<Job> {
        let metadata = self.symbols.file()?.contents.metadata().clone();
        if self.image_number != 0 {
            let modified =
                metadata.modified().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
            let modified_unix_ns = modified.unwrap_or_default().as_nanos() as u64;
            builder.record.builds.push(Build { image: self.image_number, modified_unix_ns });
        }
        let listings = if code.may_copy(&metadata) { self.list(code) } else { Vec::new() };
        let frames =
            self.unplaced.as_mut().map(std::mem::take).filter(|frames| !frames.is_empty())?;
        let file = self.symbols.dwarf_file().or(self.symbols.file())?.clone();
        let (path, supplement) = (self.path.clone(), self.supplement.clone());
        Some(Job { path, file, supplement, frames, listings })
    }

    fn list(&mut self, code: &mut HotCode) -> Vec<Unlined> {
        let place = |(&(offset, event), &(frame, samples))| {
            let key = Key::Native(self.serial, self.symbols.function_at(offset)?.start.0);
            let ElfAddress(address) = self.symbols.address_of(offset)?;
            Some((key, offset, Leaf { frame, address, event, samples }))
        };
        let leaves: Vec<(Key, FileOffset, Leaf)> = self.leaves.iter().filter_map(place).collect();
        let mut sums: HashMap<(Key, u32), u64> = HashMap::default();
        for (key, _, leaf) in &leaves {
            *sums.entry((*key, leaf.event)).or_default() += leaf.samples;
        }
        // These were its last samples, so a function that is not hot now never will be.
        sums.retain(|&(key, event), samples| code.is_hot(key, event, *samples));
        let wanted: HashSet<Key> = sums.into_keys().map(|(key, _)| key).collect();
        let mut hot = HashMap::default();
        for (key, offset, leaf) in leaves {
            if wanted.contains(&key) && code.add(key, leaf) {
                hot.insert(key, offset);
            }
        }
        let list = |(key, offset): (Key, FileOffset)| {
            let (listing, start) = self.symbols.code(offset)?;
            code.set_listing(key, Some(listing), start.0);
            let kept = code.listing(key)?;
            self.symbols.name_targets(kept);
            let addresses = self.unplaced.is_some().then(|| kept.elf_addresses())?;
            Some(Unlined { key, name: self.symbols.name(offset), addresses })
        };
        hot.into_iter().filter_map(list).collect()
    }

    pub fn frame(
        &mut self,
        offset: FileOffset,
        address: Address,
        places: &mut Places,
        builder: &mut Builder,
    ) -> u32 {
        self.frames.get_or_add(offset, |_| {
            let symbol_start = places.symbol_start(self.serial, offset, &self.symbols);
            let unnamed = symbol_start.is_none().then(|| self.symbols.unnamed_start(offset));
            let mut name = || {
                let name = places.name(self.serial, offset, symbol_start, &mut self.symbols);
                let is_placeholder = name.is_placeholder;
                match symbol_start {
                    Some(start) => (builder.add_symbol(name, start.0), is_placeholder),
                    None => (builder.function(name), is_placeholder),
                }
            };
            let (function, is_placeholder) = match (symbol_start, unnamed.flatten()) {
                (Some(start), _) => *self.functions.entry(start).or_insert_with(name),
                (None, Some(start)) => *self.unnamed.entry(start).or_insert_with(name),
                (None, None) => name(),
            };
            if self.image_number == 0 {
                let path = self.path.to_string_lossy().into_owned();
                self.image_number = builder.image(path, self.symbols.build_id());
            }
            let frame = Frame {
                image: self.image_number,
                file_offset: offset.0,
                ..frame(FrameKind::Native, function, address)
            };
            let frame = builder.add_frame(frame);
            if let Some((unplaced, address)) =
                self.unplaced.as_mut().zip(self.symbols.address_of(offset))
            {
                unplaced.push(Unplaced { frame, address, function, is_placeholder });
            }
            frame
        })
    }
}
