//! A whole profile in memory. A number that refers to nothing, as after damage, gives a stand-in.

use std::fs::File;
use std::io::Read;
use std::mem::needs_drop;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use super::bounds::{self, MAX_EVENTS, MAX_STACK_DEPTH, MAX_SUM};
use super::code::Kept;
use super::file::{self, Piece};
use super::format::{
    Batch, Event, Frame, FrameKind, Function, Image, JitFile, Place, Process, Record, Recording,
    Slice, Thread,
};
use super::{Totals, Window};
use crate::text;

/// For all that lost records have defined: a million frames, or ten million stacks.
const MAX_STAND_IN_BYTES: usize = 256 << 20;

/// Samples of one stack, thread, CPU and slice.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// An index into [`Profile::slices`].
    pub slice: u32,
    /// An index into the recording's events.
    pub event: u32,
    pub cpu: u32,
    pub thread: u32,
    pub stack: u32,
    pub count: u64,
    /// What they stand for in the event's unit, scaled for multiplexing and throttling.
    pub events: u64,
}

pub struct Profile {
    pub recording: Recording,
    /// The time of each slice, from the start of the recording.
    pub slices: Vec<Range<Duration>>,
    pub samples: Vec<Sample>,
    /// For each event.
    pub totals: Vec<Totals>,
    /// What the recorder warned of, and what is wrong with the file.
    pub notes: Vec<String>,
    /// How many it was [gathered](Self::gather) from, or 0 if it is one whole file.
    pub files: usize,
    /// Of a gathered profile, with an index into them by process.
    pub(super) hosts: Vec<String>,
    pub(super) hosts_of_processes: HashMap<u32, u32>,
    pub(super) jit_files: Vec<JitFile>,
    pub(super) kept: Kept,
    pub(super) images: Table<Image>,
    pub(super) functions: Table<Function>,
    pub(super) source_files: Table<String>,
    pub(super) frames: Table<Frame>,
    stacks: Table<Stack>,
    /// By caller and frame. A file may define a stack many times, and views work for each distinct one.
    /// As in a [tree](crate::tree), one that comes right after its caller is not listed.
    first_stacks: HashMap<(u32, u32), u32>,
    pub(super) processes: Table<Process>,
    pub(super) threads: Table<Thread>,
    /// Towards [`MAX_SUM`].
    pub(super) sum: u128,
    losses: Losses,
}

/// What the records that were read have left out.
#[derive(Clone, Copy, Default)]
struct Losses {
    stand_in_bytes: usize,
    description: bool,
    batches: bool,
    callers: bool,
}

/// Why a record does not continue the tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Misfit {
    /// It defines again what an earlier one has.
    Overlap,
    /// Too much is missing before it.
    Gap,
}

#[derive(Clone, Copy, Default)]
struct Stack {
    /// Always an earlier one, or 0.
    caller: u32,
    frame: u32,
    /// The number of the first that is the same.
    first: u32,
    depth: u32,
}

/// Item 0 is the stand-in.
pub(super) struct Table<T>(pub Vec<T>);

impl<T: Clone> Table<T> {
    fn new(stand_in: T) -> Self {
        Self(vec![stand_in])
    }

    /// Returns its number.
    pub fn add(&mut self, item: T) -> u32 {
        self.0.push(item);
        self.0.len() as u32 - 1
    }

    pub fn get(&self, number: u32) -> &T {
        self.0.get(number as usize).unwrap_or(&self.0[0])
    }

    /// Makes the table as long as it was for the writer.
    fn align(&mut self, size: u32, stand_in_bytes: &mut usize) -> Result<(), Misfit> {
        let lost = (size as usize + 1).checked_sub(self.0.len()).ok_or(Misfit::Overlap)?;
        *stand_in_bytes += lost * (size_of::<T>() + if needs_drop::<T>() { 64 } else { 0 });
        if *stand_in_bytes > MAX_STAND_IN_BYTES {
            return Err(Misfit::Gap);
        }
        self.0.resize(size as usize + 1, self.0[0].clone());
        Ok(())
    }
}

impl Profile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_within(path, Window::default())
    }

    pub(super) fn open_within(path: &Path, window: Window) -> Result<Self> {
        let file = File::open(path).with_context(|| {
            format!(
                "cannot open {}. Name a profile, or make one with `opbpf record`",
                path.display()
            )
        })?;
        Self::read_within(file, window).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn read(input: impl Read) -> Result<Self> {
        Self::read_within(input, Window::default())
    }

    fn read_within(input: impl Read, window: Window) -> Result<Self> {
        let (mut profile, mut end) = (Self::empty(), Duration::ZERO);
        // Room that is never touched costs nothing, and from this size on a table grows without a copy.
        profile.samples.reserve(1 << 16);
        profile.stacks.0.reserve(1 << 16);
        profile.frames.0.reserve(1 << 14);
        profile.first_stacks.reserve(1 << 14);
        let (mut damaged_bytes, mut oversized, mut is_abandoned) = (0, 0, false);
        let (mut is_complete, mut misfit) = (false, None);
        file::read(input, |piece| match piece {
            _ if misfit.is_some() => {}
            Piece::Damaged { bytes } => damaged_bytes += bytes as u64,
            Piece::Oversized => oversized += 1,
            Piece::Abandoned => is_abandoned = true,
            Piece::Record(mut record) => {
                end = record.slice.as_ref().map_or(end, |it| Duration::from_nanos(it.end_ns));
                record.slice.take_if(|slice| !window.takes(&profile.recording, slice));
                is_complete |= record.is_last;
                misfit = profile.absorb(*record).err();
            }
        })?;
        ensure!(
            misfit != Some(Misfit::Overlap),
            "its records do not fit together, as if two profiles had been joined"
        );
        ensure!(!profile.totals.is_empty(), "it is damaged before its first sample");
        is_abandoned |= misfit.is_some();
        let Losses { stand_in_bytes, description, batches, callers } = profile.losses;
        let mut note = |is_due: bool, text: &str| profile.notes.extend(is_due.then(|| text.into()));
        let bytes = text::count(damaged_bytes);
        note(
            damaged_bytes > 0,
            &format!("{bytes} bytes of the file are damaged, and their samples are missing"),
        );
        note(
            oversized > 0,
            &format!(
                "records that unpack to far more than real ones, {oversized} in all, are not read, \
                 and their samples are missing"
            ),
        );
        note(
            stand_in_bytes > 0 && damaged_bytes + oversized == 0,
            "whole records have been taken out of the file, and their samples are missing",
        );
        note(
            description,
            "the description of the recording is lost, so its events have no names and no units",
        );
        note(batches, "samples of no event, or with impossible counts, are left out");
        note(callers, &format!("stacks of over {MAX_STACK_DEPTH} frames have lost their callers"));
        note(is_abandoned, "the rest of the file is not read, as too much before it is damaged");
        if !is_complete && !is_abandoned {
            profile.notes.push(format!(
                "the file ends early, after {:.1} s: the recorder is still running, was killed or \
                 ran out of space. Later samples, source lines and inlined functions are missing",
                end.as_secs_f64()
            ));
        }
        Ok(profile)
    }

    pub fn duration(&self) -> Duration {
        self.slices.iter().map(|slice| slice.end).max().unwrap_or_default()
    }

    pub fn has_several_hosts(&self) -> bool {
        self.hosts.len() > 1
    }

    pub fn host_of(&self, process: u32) -> &str {
        self.hosts_of_processes
            .get(&process)
            .map_or(&self.recording.host, |it| &self.hosts[*it as usize])
    }

    pub fn image(&self, number: u32) -> &Image {
        self.images.get(number)
    }

    pub fn function(&self, number: u32) -> &Function {
        self.functions.get(number)
    }

    /// Empty if it is not known.
    pub fn source_file(&self, number: u32) -> &str {
        self.source_files.get(number)
    }

    /// It has at least one place.
    pub fn frame(&self, number: u32) -> &Frame {
        self.frames.get(number)
    }

    pub fn process(&self, number: u32) -> &Process {
        self.processes.get(number)
    }

    pub fn thread(&self, number: u32) -> &Thread {
        self.threads.get(number)
    }

    /// All frames that are defined have lower numbers.
    pub fn frame_count(&self) -> usize {
        self.frames.0.len()
    }

    /// All stacks that are defined have lower numbers.
    pub fn stack_count(&self) -> usize {
        self.stacks.0.len()
    }

    /// The numbers of a stack's frames, from its leaf to its root.
    pub fn frames_of(&self, stack: u32) -> impl Iterator<Item = u32> {
        self.stacks_of(stack).map(|(_, frame)| frame)
    }

    /// A stack and those of its callers, each with the frame on its top.
    pub fn stacks_of(&self, stack: u32) -> impl Iterator<Item = (u32, u32)> {
        let caller = |stack: &u32| Some(self.stacks.get(*stack).caller).filter(|it| *it != 0);
        std::iter::successors(Some(stack), caller).map(|it| (it, self.stacks.get(it).frame))
    }

    /// The stack that is `frame` on top of `caller`, which is defined if need be.
    pub(super) fn stack_on(&mut self, caller: u32, frame: u32) -> u32 {
        let stack = self.next_stack(caller, frame);
        if stack.first as usize == self.stacks.0.len() {
            self.stacks.add(stack)
        } else {
            stack.first
        }
    }

    /// The caller must add it, unless an earlier one is its `first`.
    fn next_stack(&mut self, caller: u32, frame: u32) -> Stack {
        let number = self.stacks.0.len() as u32;
        let first = match self.stacks.0.get(caller as usize + 1) {
            None => number,
            Some(it) if (it.caller, it.frame) == (caller, frame) && it.first != 0 => it.first,
            Some(_) => *self.first_stacks.entry((caller, frame)).or_insert(number),
        };
        Stack { caller, frame, first, depth: self.stacks.get(caller).depth + 1 }
    }

    pub(crate) fn empty() -> Self {
        let lost = || String::from("[lost with a damaged part of the file]");
        let places = vec![Place::default()];
        Self {
            recording: Recording::default(),
            slices: Vec::new(),
            samples: Vec::new(),
            totals: Vec::new(),
            notes: Vec::new(),
            files: 0,
            hosts: Vec::new(),
            hosts_of_processes: HashMap::default(),
            jit_files: Vec::new(),
            kept: Kept::default(),
            images: Table::new(Image::default()),
            functions: Table::new(Function {
                name: lost(),
                is_placeholder: true,
                ..Function::default()
            }),
            source_files: Table::new(String::new()),
            frames: Table::new(Frame {
                kind: FrameKind::Unknown.into(),
                places,
                ..Frame::default()
            }),
            stacks: Table::new(Stack::default()),
            first_stacks: HashMap::default(),
            processes: Table::new(Process { name: lost(), ..Process::default() }),
            threads: Table::new(Thread { name: lost(), ..Thread::default() }),
            sum: 0,
            losses: Losses::default(),
        }
    }

    pub(super) fn absorb(&mut self, mut record: Record) -> Result<(), Misfit> {
        let (before, used) = (record.before.unwrap_or_default(), &mut self.losses.stand_in_bytes);
        self.images.align(before.images, used)?;
        self.functions.align(before.functions, used)?;
        self.source_files.align(before.source_files, used)?;
        self.frames.align(before.frames, used)?;
        self.stacks.align(before.stacks, used)?;
        self.processes.align(before.processes, used)?;
        self.threads.align(before.threads, used)?;
        bounds::trim(&mut record);
        if let Some(recording) = record.recording {
            if !self.totals.is_empty() {
                return Err(Misfit::Overlap);
            }
            self.totals = recording.events.iter().map(Totals::new).collect();
            self.recording = recording;
        }
        self.images.0.extend(record.images);
        self.functions.0.extend(record.functions);
        self.source_files.0.extend(record.source_files);
        self.processes.0.extend(record.processes);
        self.threads.0.extend(record.threads);
        for mut frame in record.frames {
            frame.places.resize(frame.places.len().max(1), Place::default());
            self.frames.0.push(frame);
        }
        for (distance, frame) in record.stack_callers.into_iter().zip(record.stack_frames) {
            let number = self.stacks.0.len() as u32;
            let caller = if distance == 0 { 0 } else { number.saturating_sub(distance) };
            // One that was lost keeps its number, so that it still shows as lost.
            let caller =
                Some(self.stacks.get(caller).first).filter(|it| *it != 0).unwrap_or(caller);
            let is_too_deep = self.stacks.get(caller).depth >= MAX_STACK_DEPTH;
            self.losses.callers |= is_too_deep;
            let stack = self.next_stack(if is_too_deep { 0 } else { caller }, frame);
            self.stacks.add(stack);
        }
        for naming in record.namings.into_iter().filter(|it| it.frame != 0 && !it.places.is_empty())
        {
            if let Some(frame) = self.frames.0.get_mut(naming.frame as usize) {
                frame.places = naming.places;
                if naming.image != 0 {
                    (frame.image, frame.body) = (naming.image, naming.body);
                }
            }
        }
        self.kept.absorb(record.codes, record.builds);
        self.notes.extend(record.notes);
        self.jit_files.extend(record.jit_files);
        record.slice.inspect(|slice| self.absorb_slice(slice));
        Ok(())
    }

    fn absorb_slice(&mut self, slice: &Slice) {
        // The samples can be shown without the first record.
        self.losses.description |= self.totals.is_empty();
        if self.losses.description {
            let last = slice.batches.iter().map(|batch| batch.event as usize).max().unwrap_or(0);
            for number in self.totals.len() + 1..=(last + 1).min(MAX_EVENTS) {
                let name = format!("unknown-{number}");
                self.recording.events.push(Event { name, ..Event::default() });
                self.totals.push(Totals::default());
            }
        }
        for batch in &slice.batches {
            let event = self.recording.events.get(batch.event as usize);
            let sum = event.map(|event| self.sum + bounds::sum_of(batch, event.period));
            let Some(sum) = sum.filter(|sum| *sum <= MAX_SUM) else {
                self.losses.batches = true;
                continue;
            };
            self.sum = sum;
            self.totals[batch.event as usize].add(batch);
            self.absorb_rows(batch);
        }
        self.slices.push(Duration::from_nanos(slice.start_ns)..Duration::from_nanos(slice.end_ns));
    }

    fn absorb_rows(&mut self, batch: &Batch) {
        let (slice, event, cpu) = (self.slices.len() as u32, batch.event, batch.cpu);
        let usual_period = self.recording.events[event as usize].period;
        let (mut thread, mut stack) = (0_u32, 0_u32);
        let rows = batch.threads.iter().zip(&batch.stacks).zip(&batch.counts);
        for (((thread_step, stack_step), &count), events) in
            rows.zip(batch.row_events(usual_period))
        {
            thread = thread.wrapping_add_signed(*thread_step);
            stack = stack.wrapping_add_signed(*stack_step);
            let stack = self.stacks.get(stack).first;
            self.samples.push(Sample { slice, event, cpu, thread, stack, count, events });
        }
    }
}
