//! The samples of a report, summed by all that tells its rows apart. Keys are of two sorts: those
//! of a sample as a whole give it a [`Group`], and those of code give each of its frames a [`Label`].

use std::hash::Hash;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::filter::Patterns;
use super::{Format, Key, Options};
use crate::profile::format::{Body, Event, Frame, Place};
use crate::profile::{Amount, Profile, Sample, Totals};
use crate::text::percent;
use crate::tree::Tree;

/// As `docker ps` shows it.
const SHORT_CONTAINER_ID: usize = 12;

/// Parts that are not among the keys are `None`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Group<'a> {
    pub host: Option<&'a str>,
    /// These two are empty if the process has none.
    pub container: Option<&'a str>,
    pub service: Option<&'a str>,
    /// Name and pid.
    pub process: Option<(&'a str, u32)>,
    /// Name and tid, which is 0 for several threads together.
    pub thread: Option<(&'a str, u32)>,
    pub cpu: Option<u32>,
}

/// Parts that are not among the keys are `None`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Label<'a> {
    pub symbol: Option<Symbol<'a>>,
    /// File and number; empty and 0 if not known.
    pub line: Option<(&'a str, u32)>,
    pub image: Option<&'a str>,
    /// With whether the function is only inlined there.
    pub body: Option<(&'a Body, bool)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Symbol<'a> {
    pub bare: &'a str,
    /// With its parameters, where those are known.
    pub full: &'a str,
}

/// Samples with one group and one stack.
pub(super) struct Path {
    pub group: u32,
    pub stack: u32,
    pub amount: Amount,
}

/// The samples of one event.
pub(super) struct Column<'a> {
    /// Among the events of the recording.
    index: usize,
    pub event: &'a Event,
    pub totals: &'a Totals,
    pub paths: Vec<Path>,
    /// All that passed the filter.
    pub shown: Amount,
}

impl Column<'_> {
    /// The one number for `amount`, in [`Self::unit`].
    pub fn number(&self, amount: Amount) -> u64 {
        if self.event.is_measured {
            amount.events.saturating_add(500) / 1000
        } else {
            amount.samples
        }
    }

    pub fn unit(&self) -> &'static str {
        if self.event.is_measured { "µs" } else { "samples" }
    }

    /// The heading of its numbers.
    pub fn heading(&self) -> &'static str {
        if self.event.is_measured { "µs" } else { "Samples" }
    }

    pub fn percent(&self, amount: Amount) -> f64 {
        percent(amount.events, self.shown.events)
    }
}

pub struct View<'a> {
    pub(super) profile: &'a Profile,
    pub(super) options: &'a Options,
    /// At least one. The first orders the rows, and a format without columns has no other.
    pub(super) columns: Vec<Column<'a>>,
    pub(super) groups: Vec<Group<'a>>,
    pub(super) labels: Vec<Label<'a>>,
    /// Of all frames, one after another.
    frame_labels: Vec<u32>,
    /// By frame: its part of those.
    frame_spans: Vec<Range<u32>>,
}

/// Numbers distinct values from 0.
pub(super) struct Distinct<T> {
    pub values: Vec<T>,
    numbers: HashMap<T, u32>,
}

impl<T: Copy + Hash + Eq> Distinct<T> {
    pub fn new() -> Self {
        Self { values: Vec::new(), numbers: HashMap::default() }
    }

    pub fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

impl Options {
    pub(super) fn has(&self, key: Key) -> bool {
        self.keys.contains(&key)
    }

    pub(super) fn has_groups(&self) -> bool {
        self.keys.iter().any(|key| !matches!(key, Key::Symbol | Key::Line | Key::Image))
    }

    /// A table can do without code. The other formats are made of stacks.
    pub(super) fn has_symbols(&self) -> bool {
        let is_flat = matches!(self.format, Format::Table | Format::Json) && self.has_groups();
        self.has(Key::Symbol) || self.has(Key::Line) || !(self.has(Key::Image) || is_flat)
    }

    pub(super) fn has_labels(&self) -> bool {
        self.has_symbols() || self.has(Key::Image)
    }
}

impl<'a> View<'a> {
    /// `events` are indexes into those of the recording.
    pub(super) fn of_events(profile: &'a Profile, options: &'a Options, events: &[usize]) -> Self {
        let mut groups = Distinct::new();
        let column = |event: &usize| {
            let paths = paths(profile, options, *event, &mut groups);
            Column {
                index: *event,
                event: &profile.recording.events[*event],
                totals: &profile.totals[*event],
                shown: paths.iter().map(|path| path.amount).sum(),
                paths,
            }
        };
        let columns: Vec<Column<'a>> = events.iter().map(column).collect();

        let paths = columns.iter().flat_map(|column| &column.paths);
        let (mut is_seen, mut frames) = (vec![false; profile.stack_count()], Vec::new());
        for path in paths {
            let is_new = |(stack, _): &(u32, u32)| {
                is_seen.get_mut(*stack as usize).is_none_or(|it| !std::mem::replace(it, true))
            };
            frames.extend(profile.stacks_of(path.stack).take_while(is_new).map(|it| it.1));
        }
        let mut view = Self {
            profile,
            options,
            columns,
            groups: groups.values,
            labels: Vec::new(),
            frame_labels: Vec::new(),
            frame_spans: vec![0..0; profile.frame_count()],
        };
        view.label_frames(frames);
        view
    }

    fn label_frames(&mut self, frames: Vec<u32>) {
        let (profile, options) = (self.profile, self.options);
        let shown = if options.hide_inlined || !options.has_symbols() { 1 } else { usize::MAX };
        // A function has many frames, and its number is quicker to look up than its names.
        let goes_by_function = !options.has(Key::Line) && !options.split_bodies;
        let (mut labels, mut of_functions) = (Distinct::new(), HashMap::default());
        for number in frames {
            let (index, frame) = (self.span_index(number), profile.frame(number));
            if !self.frame_spans[index].is_empty() {
                continue;
            }
            let start = self.frame_labels.len() as u32;
            for (depth, place) in frame.places.iter().enumerate().take(shown).rev() {
                let mut find = || labels.number(label(profile, options, frame, depth));
                self.frame_labels.push(match goes_by_function {
                    true => *of_functions.entry((place.function, frame.image)).or_insert_with(find),
                    false => find(),
                });
            }
            self.frame_spans[index] = start..self.frame_labels.len() as u32;
        }
        self.labels = labels.values;
    }

    /// A frame that is not defined is the stand-in, as in the profile.
    fn span_index(&self, frame: u32) -> usize {
        Some(frame as usize).filter(|it| *it < self.frame_spans.len()).unwrap_or(0)
    }

    pub(super) fn lead(&self) -> &Column<'a> {
        &self.columns[0]
    }

    /// The samples of the first event that pass the filter, for a format that keeps threads or times.
    pub(super) fn samples(&self) -> impl Iterator<Item = &'a Sample> {
        let (profile, filter, event) = (self.profile, &self.options.filter, self.lead().index);
        let stacks: HashSet<u32> = self.lead().paths.iter().map(|path| path.stack).collect();
        let (names, mut threads) = (Patterns::new(&filter.names), HashMap::default());
        profile.samples.iter().filter(move |sample| {
            sample.event as usize == event
                && *threads
                    .entry(sample.thread)
                    .or_insert_with(|| filter.allows_thread(profile, &names, sample.thread))
                && filter.allows_slice(&profile.slices[sample.slice as usize])
                && stacks.contains(&sample.stack)
        })
    }

    /// What follows the name of a process where there are several hosts.
    pub(super) fn on_host(&self, process: u32) -> String {
        let host = self.profile.has_several_hosts().then(|| self.profile.host_of(process));
        host.map(|host| format!(" on {host}")).unwrap_or_default()
    }

    /// Innermost first.
    pub(super) fn labels_of_frame(&self, frame: u32) -> &[u32] {
        let Range { start, end } = self.frame_spans[self.span_index(frame)];
        &self.frame_labels[start as usize..end as usize]
    }

    /// The paths of `column`, with those together that differ only in addresses and not in labels.
    pub(super) fn labelled_paths(&self, column: &Column<'_>) -> Vec<Path> {
        // Each sequence of labels from the root gets a number from 1 on, and each stack that of its own.
        let mut sequences = Tree::default();
        let mut of_stacks = vec![0; self.profile.stack_count()];
        let (mut merged, mut new) = (HashMap::default(), Vec::new());
        for &Path { group, stack, amount } in &column.paths {
            let mut sequence = 0;
            new.extend(self.profile.stacks_of(stack).take_while(|(stack, _)| {
                sequence = of_stacks.get(*stack as usize).copied().unwrap_or(0);
                sequence == 0
            }));
            for (stack, frame) in new.drain(..).rev() {
                for label in self.labels_of_frame(frame).iter().rev() {
                    sequence = sequences.child(sequence, *label).0;
                }
                of_stacks.get_mut(stack as usize).into_iter().for_each(|it| *it = sequence);
            }
            let empty = Path { group, stack, amount: Amount::default() };
            merged.entry((group, sequence)).or_insert(empty).amount += amount;
        }
        merged.into_values().collect()
    }

    /// Fills `labels` with those of `path`, from its leaf to its root. By image, calls within one
    /// image are no step.
    pub(super) fn labels_of(&self, path: &Path, labels: &mut Vec<u32>) {
        labels.clear();
        labels.extend(
            self.profile.frames_of(path.stack).flat_map(|frame| self.labels_of_frame(frame)),
        );
        if !self.options.has_symbols() {
            labels.dedup();
        }
    }
}

fn paths<'a>(
    profile: &'a Profile,
    options: &Options,
    event: usize,
    groups: &mut Distinct<Group<'a>>,
) -> Vec<Path> {
    let mut paths: Vec<Path> = Vec::with_capacity(profile.stack_count().min(profile.samples.len()));
    // Most stacks have one group, so the table is only for the others.
    let mut of_stacks = vec![u32::MAX; profile.stack_count()];
    let mut others: HashMap<(u32, u32), u32> = HashMap::default();
    let mut group_numbers: HashMap<(u32, u32), Option<u32>> = HashMap::default();
    let (filter, names) = (&options.filter, Patterns::new(&options.filter.names));
    for sample in profile.samples.iter().filter(|sample| sample.event as usize == event) {
        let group = *group_numbers.entry((sample.thread, sample.cpu)).or_insert_with(|| {
            let is_allowed = filter.allows_thread(profile, &names, sample.thread);
            is_allowed.then(|| groups.number(group(profile, options, sample)))
        });
        if let Some(group) =
            group.filter(|_| filter.allows_slice(&profile.slices[sample.slice as usize]))
        {
            let (stack, next) = (sample.stack, paths.len() as u32);
            let index = match of_stacks.get_mut(stack as usize) {
                Some(index) if *index == u32::MAX => {
                    *index = next;
                    next
                }
                Some(index) if paths[*index as usize].group == group => *index,
                _ => *others.entry((group, stack)).or_insert(next),
            };
            if index == next {
                paths.push(Path { group, stack, amount: Amount::default() });
            }
            paths[index as usize].amount += Amount::of(sample);
        }
    }
    if !filter.symbols.is_empty() {
        keep_paths_through(&mut paths, &Patterns::new(&filter.symbols), profile);
    }
    paths
}

fn keep_paths_through(paths: &mut Vec<Path>, symbols: &Patterns, profile: &Profile) {
    let mut verdicts: HashMap<u32, bool> = HashMap::default();
    let mut matches = |place: &Place| {
        *verdicts.entry(place.function).or_insert_with(|| {
            let symbol = symbol(profile, place);
            symbols.allow([symbol.bare, symbol.full])
        })
    };
    paths.retain(|path| {
        profile.frames_of(path.stack).flat_map(|it| &profile.frame(it).places).any(&mut matches)
    });
}

fn group<'a>(profile: &'a Profile, options: &Options, sample: &Sample) -> Group<'a> {
    let thread = profile.thread(sample.thread);
    let process = profile.process(thread.process);
    if matches!(options.format, Format::Folded | Format::Svg) && !options.has_groups() {
        return Group { thread: Some((&thread.name, 0)), ..Group::default() };
    }
    Group {
        host: options.has(Key::Host).then(|| profile.host_of(thread.process)),
        container: options.has(Key::Container).then_some(&process.container),
        service: options.has(Key::Service).then_some(&process.service),
        process: options.has(Key::Process).then_some((&process.name, process.pid)),
        thread: options.has(Key::Thread).then_some((&thread.name, thread.tid)),
        cpu: options.has(Key::Cpu).then_some(sample.cpu),
    }
}

fn symbol<'a>(profile: &'a Profile, place: &Place) -> Symbol<'a> {
    let function = profile.function(place.function);
    let full = if function.signature.is_empty() { &function.name } else { &function.signature };
    Symbol { bare: &function.name, full }
}

fn label<'a>(profile: &'a Profile, options: &Options, frame: &'a Frame, depth: usize) -> Label<'a> {
    let place = &frame.places[depth];
    let splits = options.split_bodies && options.has_symbols();
    Label {
        symbol: options.has_symbols().then(|| symbol(profile, place)),
        line: options.has(Key::Line).then(|| (profile.source_file(place.source_file), place.line)),
        image: options.has_labels().then(|| profile.image(frame.image).path.as_str()),
        body: frame.body.as_deref().filter(|_| splits).map(|body| (body, depth > 0)),
    }
}

impl Group<'_> {
    /// The text of each part that is among the keys.
    pub fn parts(&self) -> Vec<String> {
        let named =
            |(name, id): (&str, u32)| if id == 0 { name.into() } else { format!("{name} ({id})") };
        let cpu = self.cpu.map(|cpu| format!("cpu {cpu}"));
        let or = |name: &str, none: &str| if name.is_empty() { none } else { name }.to_owned();
        let short = |id: &str| id.chars().take(SHORT_CONTAINER_ID).collect::<String>();
        let parts = [
            self.host.map(String::from),
            self.container.map(|id| or(&short(id), "[no container]")),
            self.service.map(|name| or(name, "[no service]")),
            self.process.map(named),
            self.thread.map(named),
            cpu,
        ];
        parts.into_iter().flatten().collect()
    }
}

impl Label<'_> {
    /// The last part of the image's path.
    pub fn image_name(&self) -> &str {
        file_name(self.image.unwrap_or_default())
    }

    /// As `HotSpot C2 #812`, if bodies are split and this has one.
    pub fn body_text(&self) -> Option<String> {
        let (body, is_inlined) = self.body?;
        let number = if body.number == 0 { String::new() } else { format!("#{}", body.number) };
        let parts =
            [if is_inlined { "inlined in" } else { "" }, &body.runtime, &body.tier, &number];
        Some(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" "))
    }

    /// As `file.c:12`, if it is among the keys and known.
    pub fn line_text(&self) -> Option<String> {
        let (file, line) = self.line.filter(|(file, _)| !file.is_empty())?;
        Some(format!("{}:{line}", file_name(file)))
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
