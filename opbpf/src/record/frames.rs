//! Turns resolved sites into the named frames and stacks of a profile. Each is named once.

use std::sync::Arc;

use foldhash::HashMap;

use super::builder::Builder;
use super::code::{HotCode, Key, Leaf};
use super::file_frames::FileFrames;
use super::fileless::FilelessFrames;
use super::kernel_frames::KernelFrames;
use super::lines::Job;
use super::numbering::Numbering;
use super::places::Places;
use crate::image::Image;
use crate::profile::Cut;
use crate::profile::format::{Frame, FrameKind, Place};
use crate::resolve::{Resolved, Site, Tally, common_end};
use crate::sampler::KernelCode;
use crate::symbols::{DebugFiles, KernelSymbols, Name};
use crate::units::{Address, Time};

pub struct Frames {
    debug_files: DebugFiles,
    /// By the serial number of their image.
    files: HashMap<u64, FileFrames>,
    places: Places,
    kernel: KernelFrames,
    pub fileless: FilelessFrames,
    cut_frames: Numbering<Cut>,
    /// By site of the slice at hand: its frame as a caller, or 0 if that is not known yet.
    site_frames: Vec<u32>,
    /// Likewise: see [`Self::is_entry_code`].
    entry_code: Vec<Option<bool>>,
    pub code: HotCode,
}

/// The chain that was named last. The next one mostly has the same outer frames.
#[derive(Default)]
struct LastChain<'a> {
    cut: Option<Cut>,
    callers: &'a [u32],
    /// For each of those, outermost first.
    stacks: Vec<u32>,
}

/// A frame with one place and no line.
pub fn frame(kind: FrameKind, function: u32, address: Address) -> Frame {
    let places = vec![Place { function, ..Place::default() }];
    Frame { kind: kind.into(), address: address.0, places, ..Frame::default() }
}

impl Frames {
    pub fn new(
        debug_files: DebugFiles,
        kernel: KernelSymbols,
        origin: Time,
        code: HotCode,
    ) -> Self {
        Self {
            code,
            debug_files,
            files: HashMap::default(),
            places: Places::default(),
            kernel: KernelFrames::new(kernel),
            fileless: FilelessFrames::new(origin),
            cut_frames: Numbering::default(),
            site_frames: Vec::new(),
            entry_code: Vec::new(),
        }
    }

    /// Reads the symbols of `image` now, before anything can overwrite its file.
    pub fn prepare(&mut self, image: &Arc<Image>) {
        self.file(image);
    }

    pub fn are_kernel_symbols_hidden(&self) -> bool {
        self.kernel.symbols.are_hidden()
    }

    /// The stack of each tally of a slice that started at `since`.
    pub fn stacks(
        &mut self,
        resolved: &Resolved,
        since: Time,
        news: Vec<KernelCode>,
        builder: &mut Builder,
    ) -> Vec<u32> {
        self.kernel.start_slice(since, news);
        self.code.start_slice(&resolved.tallies);
        builder.expect_stacks(resolved.tallies.len());
        self.expect_leaves(resolved);
        let mut chain_stacks: Vec<Option<u32>> = vec![None; resolved.chains.len()];
        self.site_frames = vec![0; resolved.sites.len()];
        self.entry_code = vec![None; resolved.sites.len()];
        let mut last = LastChain::default();
        let stack_of = |tally: &Tally| {
            let callers = *chain_stacks[tally.chain]
                .get_or_insert_with(|| self.chain(resolved, tally, &mut last, builder));
            let leaf = match tally.leaf.map(|index| &resolved.sites[index as usize]) {
                None => return callers,
                Some(site) if self.code.is_wanted() => self.counted_frame(site, tally, builder),
                Some(site) => self.frame(site, tally, builder),
            };
            builder.stack(callers, leaf)
        };
        resolved.tallies.iter().map(stack_of).collect()
    }

    /// Lets go of the files that are no longer mapped, and returns their work in DWARF.
    pub fn retire(&mut self, builder: &mut Builder) -> Vec<Job> {
        let retired = self.files.extract_if(|_, file| !file.is_mapped());
        retired.filter_map(|(_, mut file)| file.end(&mut self.code, builder)).collect()
    }

    /// Returns the work in DWARF of all files. Their symbols stay, for any further profile.
    pub fn end_profile(&mut self, builder: &mut Builder) -> Vec<Job> {
        self.places.start_keeping();
        self.files.values_mut().filter_map(|file| file.end(&mut self.code, builder)).collect()
    }

    /// Forgets the numbers of the last profile.
    pub fn start_profile(&mut self, origin: Time) {
        self.kernel.start_profile();
        self.cut_frames.clear();
        self.fileless = FilelessFrames::new(origin);
    }

    fn expect_leaves(&self, resolved: &Resolved) {
        let mut counts: HashMap<u64, usize> = HashMap::default();
        for site in &resolved.sites {
            if let Site::File { image, .. } = site {
                *counts.entry(image.serial).or_default() += 1;
            }
        }
        for (serial, count) in counts {
            self.files.get(&serial).inspect(|file| file.expect_leaves(count));
        }
    }

    /// The frame of the leaf of `tally`, of which whoever keeps hot code is told.
    fn counted_frame(&mut self, site: &Site, tally: &Tally, builder: &mut Builder) -> u32 {
        if let Site::File { image, offset, address } = site {
            let (file, places) = self.file(image);
            return file.leaf(*offset, *address, tally, places, builder);
        }
        let frame = self.frame(site, tally, builder);
        let space = tally.thread.process.space;
        let leaf =
            |Address(address)| Leaf { frame, address, event: tally.event, samples: tally.count };
        match site {
            Site::Java(_, Some(named)) => {
                let key = Key::Java(space, named.body.number);
                if let Some(handover) = &named.handover
                    && self.code.add(key, leaf(named.address))
                    && let Some(listing) = handover.take()
                {
                    self.code.set_listing(key, Some(listing), 0);
                }
            }
            Site::Generated(naming) => {
                self.fileless.count(space, naming, leaf(naming.address), &mut self.code);
            }
            _ => {}
        }
        frame
    }

    fn chain<'a>(
        &mut self,
        resolved: &'a Resolved,
        tally: &Tally,
        last: &mut LastChain<'a>,
        builder: &mut Builder,
    ) -> u32 {
        let (chain, mut stack) = (&resolved.chains[tally.chain], 0);
        if let Some(cut) = chain.cut {
            let marker = self.cut_frames.get_or_add(cut, |cut| {
                let function = builder.function(Name::plain(format!("[cut: {}]", cut.reason())));
                builder.add_frame(frame(FrameKind::Cut, function, Address(0)))
            });
            stack = builder.stack(0, marker);
        }
        let callers = resolved.callers_of(chain);
        let shared = if chain.cut == last.cut { common_end(callers, last.callers) } else { 0 };
        // The innermost of them may be another frame, since that goes by what it has called.
        last.stacks.truncate(shared.saturating_sub(1));
        (last.cut, last.callers, stack) =
            (chain.cut, callers, *last.stacks.last().unwrap_or(&stack));
        let inner = &callers[..callers.len() - last.stacks.len()];
        let mut inward = inner.iter().map(|it| *it as usize).rev().peekable();
        while let Some(index) = inward.next() {
            let is_interrupted = inward.peek().is_some_and(|it| self.is_entry_code(resolved, *it));
            let frame = match (self.site_frames[index], &resolved.sites[index]) {
                (_, Site::Kernel(address)) if is_interrupted => {
                    self.kernel.frame(*address, builder)
                }
                (0, site) => {
                    self.site_frames[index] = self.caller(site, tally, builder);
                    self.site_frames[index]
                }
                (known, _) => known,
            };
            stack = builder.stack(stack, frame);
            last.stacks.push(stack);
        }
        stack
    }

    /// Whether a kernel frame outside of `site` is an interrupted instruction, and no return address.
    fn is_entry_code(&mut self, resolved: &Resolved, site: usize) -> bool {
        let Site::Kernel(address) = resolved.sites[site] else { return false };
        *self.entry_code[site].get_or_insert_with(|| self.kernel.symbols.is_entry_code(address))
    }

    /// The kernel's unwinder gives return addresses, and a call may end its function.
    fn caller(&mut self, site: &Site, tally: &Tally, builder: &mut Builder) -> u32 {
        match site {
            Site::Kernel(address) => self.kernel.frame(Address(address.0 - 1), builder),
            _ => self.frame(site, tally, builder),
        }
    }

    fn frame(&mut self, site: &Site, tally: &Tally, builder: &mut Builder) -> u32 {
        match site {
            Site::Kernel(address) => self.kernel.frame(*address, builder),
            Site::File { image, offset, address } => {
                let (file, places) = self.file(image);
                file.frame(*offset, *address, places, builder)
            }
            Site::Java(word, frame) => self.fileless.java(*word, frame.as_deref(), tally, builder),
            Site::Generated(naming) => self.fileless.generated(naming, tally, builder),
            Site::Unknown(address) => self.fileless.unknown(*address, tally, builder),
        }
    }

    fn file(&mut self, image: &Arc<Image>) -> (&mut FileFrames, &mut Places) {
        let read = || FileFrames::new(image, &self.debug_files);
        (self.files.entry(image.serial).or_insert_with(read), &mut self.places)
    }
}
