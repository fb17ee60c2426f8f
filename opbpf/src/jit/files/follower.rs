//! Follows the JIT file of one process, and names its samples.
//!
//! Writers buffer, so the load that explains a sample may come long after it. A frame whose name may
//! still change is *tentative*: it is kept, and named again when the file has caught up with it.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use super::advice;
use super::code_map::{CodeMap, Placed};
use super::reader::Reader;
use crate::image::Root;
use crate::spaces::Space;
use crate::target::procfs;
use crate::units::{Address, Pid, Time};
use crate::unwind::Overlay;

/// File times lag behind the clock by up to a timer tick, and start times are in hundredths.
const CLOCK_SLACK: Duration = Duration::from_millis(30);
/// A missing perf map is looked for at every visit this often, and then once in a slice.
const EAGER_LOOKS: u32 = 40;
/// Past this many tentative frames, leaves share theirs as callers do.
const MAX_TIMED_FRAMES: usize = 500_000;
const RESTLESS: Duration = Duration::from_millis(400);
/// Fewer samples without a name are not worth a warning.
const ADVICE_SAMPLES: u64 = 20;
const MAX_STEPS_IN_A_SLICE: usize = 64;

/// What tells a process's JIT file from another's.
#[derive(Clone)]
pub struct Identity {
    pub pid: Pid,
    /// In clock ticks since boot.
    pub start_ticks: u64,
    pub owner: u32,
    /// When it last ran `exec`, at the earliest.
    pub started: SystemTime,
    /// Whether its root directory is the recorder's.
    pub shares_root: bool,
    pub path: PathBuf,
    pub is_dump: bool,
}

/// The name of one frame.
#[derive(Clone)]
pub struct Naming {
    pub address: Address,
    pub code: Option<Placed>,
    /// If the name may change: a number that is unique in its address space, and the time of the
    /// frame's last sample if that is known already.
    pub tentative: Option<(u64, Option<Time>)>,
}

#[derive(Default)]
pub struct News {
    /// Tentative frames that are now final, by space and number, with their names if those changed.
    pub settled: Vec<(u64, u64, Option<Naming>)>,
    /// The files in which `report --jit` may find names that are still missing.
    pub awaited: Vec<Identity>,
}

struct Tentative {
    number: u64,
    address: Address,
    first: Time,
    last: Time,
    /// The serial number of the code by which it is named, or 0.
    code: u64,
    /// About how many samples have it for their leaf.
    leaves: u64,
}

pub struct Follower {
    space: u64,
    identity: Identity,
    /// Held open, since it may be a mount that goes with the process.
    tmp: Option<Root>,
    reader: Option<Reader>,
    /// Of the process's clock, which stamps its jitdump.
    clock_offset_ns: i64,
    looks: u32,
    last_read: Time,
    /// The last two readings in which a line replaced another.
    last_reuses: [Time; 2],
    map: CodeMap,
    tentative: Vec<Tentative>,
    /// By address and code: the index of the tentative frame that samples can share.
    shared: HashMap<(Address, u64), usize>,
    numbers: u64,
    loads_when_settled: u64,
}

impl Follower {
    pub fn new(space: &Space, parent: Option<&Self>) -> Self {
        let pid = space.pid;
        let (start_ticks, age) = procfs::start(pid).unwrap_or((0, Duration::MAX));
        let age = age.min(Time::now().since(space.born)).saturating_add(CLOCK_SLACK);
        let own_pid = procfs::innermost_id(pid, pid).unwrap_or(pid);
        let identity = Identity {
            pid,
            start_ticks,
            owner: procfs::file_owner(pid).unwrap_or(0),
            started: SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH),
            shares_root: Root::of(Pid::own()).is_ok_and(|own| own.is(&space.root)),
            path: format!("/tmp/perf-{own_pid}.map").into(),
            is_dump: false,
        };
        Self {
            space: space.serial,
            identity,
            tmp: space.root.folder(Path::new("/tmp")).ok(),
            reader: None,
            clock_offset_ns: pid.clock_offset_ns(),
            looks: 0,
            last_read: Time::default(),
            last_reuses: [Time::default(); 2],
            map: parent.map_or_else(CodeMap::new, |parent| parent.map.fork(space.born)),
            tentative: Vec::new(),
            shared: HashMap::default(),
            numbers: 0,
            loads_when_settled: 0,
        }
    }

    /// Whether a file without times keeps reusing addresses. Samples between two readings of it
    /// then have no name, so it should be read often.
    pub fn is_restless(&self) -> bool {
        self.last_reuses[0] != Time::default()
            && self.last_read.since(self.last_reuses[0]) < RESTLESS
    }

    pub fn pid(&self) -> Pid {
        self.identity.pid
    }

    pub(in crate::jit) fn read(
        &mut self,
        space: &Space,
        is_thorough: bool,
        overlay: &mut Overlay,
        notes: &mut Vec<String>,
    ) {
        self.find_file(space, is_thorough, notes);
        let Some(reader) = &mut self.reader else { return };
        let mut loads = Vec::new();
        let before = Time::now();
        let steps = if is_thorough { MAX_STEPS_IN_A_SLICE } else { 1 };
        let is_at_end = (0..steps).any(|_| reader.read(&mut loads, notes));
        let is_cut_off = std::mem::take(&mut reader.has_passed_limit);
        let written = self.last_read..if loads.is_empty() { before } else { reader.written_by() };
        if is_at_end && !reader.is_unlinked() {
            self.last_read = before;
        }
        if !loads.is_empty() {
            self.shared.clear();
        }
        for load in &mut loads {
            load.time =
                load.time.map(|time| Time(time.0.saturating_sub_signed(self.clock_offset_ns)));
            let start = load.addresses.start.0;
            overlay.paint(load.addresses.clone(), None);
            for (offsets, rule) in &load.code.rules {
                let address =
                    |offset: u64| Address(start.saturating_add(offset)).min(load.addresses.end);
                overlay.paint(address(offsets.start)..address(offsets.end), Some(*rule));
            }
        }
        let removals = self.map.timeline.removals();
        self.map.apply(loads, written.clone());
        if is_cut_off {
            // What is not read may put other code at any address.
            let until = if self.map.has_times { self.map.complete_until } else { written.start };
            self.map.timeline.end(&(Address(0)..Address(u64::MAX)), until);
        }
        if self.map.timeline.removals() != removals && !self.map.has_times {
            self.last_reuses = [self.last_reuses[1], before];
        }
    }

    /// A jitdump is preferred, since it has times.
    fn find_file(&mut self, space: &Space, is_thorough: bool, notes: &mut Vec<String>) {
        let Identity { owner, started, .. } = self.identity;
        if let Some(image) = space.jitdump.as_ref().filter(|_| !self.identity.is_dump)
            && let Some(file) = &image.file
        {
            self.reader.take().inspect(|reader| reader.finish(notes));
            // The process has mapped this very file, so its age does not matter.
            let reader = Reader::new(
                image.path.clone(),
                file.contents.clone(),
                true,
                owner,
                SystemTime::UNIX_EPOCH,
                notes,
            );
            (self.identity.path, self.identity.is_dump, self.reader) =
                (image.path.clone(), true, Some(reader));
            return;
        }
        self.looks = self.looks.saturating_add(1);
        let is_wanted = match &self.reader {
            Some(reader) => !reader.is_dump && reader.is_unlinked(),
            None => is_thorough || self.looks <= EAGER_LOOKS,
        };
        let path = &self.identity.path;
        let open = |tmp: &Root| tmp.open(path.file_name()?.as_ref()).ok();
        if let Some(contents) = self.tmp.as_ref().filter(|_| is_wanted).and_then(open) {
            // The process may have dropped its privileges.
            self.identity.owner =
                procfs::file_owner(space.pid).filter(|now| *now != 0).unwrap_or(owner);
            let reader = Reader::new(
                path.clone(),
                contents.into(),
                false,
                self.identity.owner,
                started,
                notes,
            );
            self.reader.replace(reader).inspect(|old| old.finish(notes));
        }
    }

    /// The name of `address` for samples from `first` to `last`.
    pub fn name(&mut self, address: Address, first: Time, last: Time, is_leaf: bool) -> Naming {
        let code = self.map.during(address, first, last).cloned();
        let is_timed = self.identity.is_dump && (self.map.has_times || self.map.loads == 0);
        if code.is_some() && (!is_timed || last <= self.map.complete_until) {
            return Naming { address, code, tentative: None };
        }
        // A leaf keeps its own time, so that it can still be named if its address proves reused.
        let is_own = is_leaf && is_timed && self.tentative.len() < MAX_TIMED_FRAMES;
        let serial = code.as_ref().map_or(0, |code| code.serial);
        let mut add = || {
            self.numbers += 1;
            self.tentative.push(Tentative {
                number: self.numbers,
                address,
                first,
                last,
                code: serial,
                leaves: 0,
            });
            self.tentative.len() - 1
        };
        let index =
            if is_own { add() } else { *self.shared.entry((address, serial)).or_insert_with(add) };
        let frame = &mut self.tentative[index];
        (frame.first, frame.last) = (frame.first.min(first), frame.last.max(last));
        frame.leaves += u64::from(is_leaf);
        Naming { address, code, tentative: Some((frame.number, is_own.then_some(last))) }
    }

    pub(in crate::jit) fn end_slice(
        &mut self,
        is_last: bool,
        news: &mut News,
        notes: &mut Vec<String>,
    ) {
        // Samples at addresses that have no name at all, and at those that have one for other times.
        let (mut is_name_missing, mut unnamed) = (false, [0, 0]);
        if is_last
            || std::mem::replace(&mut self.loads_when_settled, self.map.loads) != self.map.loads
        {
            self.shared.clear();
            let map = &self.map;
            self.tentative.retain(|frame| {
                let code = map.during(frame.address, frame.first, frame.last);
                let is_final =
                    if map.has_times { frame.last <= map.complete_until } else { code.is_some() };
                if is_final || is_last {
                    if code.is_none() && !is_final {
                        is_name_missing = true;
                        unnamed[usize::from(map.has(frame.address))] += frame.leaves;
                    }
                    let has_changed = code.map_or(0, |code| code.serial) != frame.code;
                    let naming =
                        Naming { address: frame.address, code: code.cloned(), tentative: None };
                    news.settled.push((self.space, frame.number, has_changed.then_some(naming)));
                }
                !is_final && !is_last
            });
        }
        let timed = self.tentative.iter().filter(|_| self.map.has_times).map(|frame| frame.first);
        // The samples of the next slice are later than the last reading of this one, nearly.
        let oldest = timed.fold(Time(self.last_read.0.saturating_sub(1_000_000_000)), Time::min);
        self.map.timeline.forget_before(oldest);
        if is_last {
            if let Some(reader) = &mut self.reader {
                reader.finish(notes);
                reader.count_only(self.map.timeline.current().map(|it| it.code.charged_bytes()));
            }
            let is_hopeless = self.reader.as_ref().is_some_and(Reader::has_failed);
            news.awaited.extend((is_name_missing && !is_hopeless).then(|| self.identity.clone()));
            notes.extend(self.advice(unnamed.map(|samples| samples >= ADVICE_SAMPLES)));
        }
    }

    fn advice(&self, [is_unnamed, is_ambiguous]: [bool; 2]) -> Option<String> {
        let (pid, path) = (self.identity.pid, &self.identity.path);
        Some(match &self.reader {
            None if is_unnamed => advice::no_file(pid),
            Some(reader) if reader.is_dump && is_unnamed && !reader.has_failed() => {
                advice::held_back(pid, path)
            }
            Some(_) if is_ambiguous && !self.map.has_times => format!(
                "{} reuses addresses and has no times, so some samples have no name. A jitdump \
                 would name them",
                path.display()
            ),
            _ => return None,
        })
    }
}
