//! Keeps up with the kernel: follows the targets' address spaces, finishes spilled samples, and at
//! the end of each slice drains and resolves the counts.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use opbpf_common::counts::{Counters, Detail, Entry, Key, Turn};
use opbpf_common::messages::Spill;
use opbpf_common::unwind::End;

use crate::image::Image;
use crate::jit::{self, Hotspot, Runtimes};
use crate::resolve::{self, Chains, Resolved, Resolver};
use crate::sampler::{
    Change, CountTables, Drained, Events, KernelCode, Message, Ring, Sampler, Sideband,
};
use crate::spaces::History;
use crate::units::{Address, Pid, ThreadName, Time};
use crate::unwind::{self, Full, Generated, Overlay, Publisher, Tables};

const VISIT_INTERVAL: Duration = Duration::from_millis(25);
/// The names of Java frames must be read before their classes or their JVM are gone.
const JVM_VISIT_INTERVAL: Duration = Duration::from_millis(10);
/// How long a message of a finished slice may stay hidden behind one that is still being written.
const RING_PATIENCE: Duration = Duration::from_millis(100);

const LOST_MAPPINGS: &str = "the recorder fell behind the kernel's reports of new processes and \
                             mappings. Code that came and went meanwhile is [unknown]";
const NO_DESCRIPTORS: &str = "the recorder ran out of file descriptors, so some files have no names \
                              or tables. Raise the hard limit of open files: ulimit -Hn";

/// One slice, ready to be named and written.
pub struct Slice {
    pub start: Time,
    pub end: Time,
    pub accounts: Vec<Account>,
    pub resolved: Resolved,
    pub kernel_code: Vec<KernelCode>,
    pub jit_news: jit::files::News,
    /// Warnings for the user.
    pub notes: Vec<String>,
}

impl Slice {
    /// A measure of its memory.
    pub fn size(&self) -> usize {
        let frames: usize = self.resolved.chains.iter().map(|chain| chain.callers.len()).sum();
        frames + self.resolved.tallies.len() + self.accounts.len() * 8
    }
}

/// One CPU's counters for a slice.
pub struct Account {
    pub cpu: u32,
    pub counters: Counters,
    pub event_count: u64,
    pub spills_received: u64,
}

pub struct Collector {
    pub events: Events,
    ring: Ring,
    state: State,
    slice_start: Time,
    files_read: Time,
    _programs: aya::Ebpf,
}

/// All that a message can change.
struct State {
    counts: CountTables,
    sideband: Sideband,
    /// The history is complete up to this time.
    horizon: Time,
    history: History,
    tables: Tables,
    publisher: Publisher,
    chains: Chains,
    runtimes: Runtimes,
    /// Samples that were unwound here, by slice and CPU.
    finished: HashMap<(u32, u32), Vec<Entry>>,
    /// Keeps a target from choosing stacks whose ids collide.
    chain_seed: u64,
    kernel_code: Vec<KernelCode>,
    notes: Vec<String>,
}

impl Collector {
    pub fn new(sampler: Sampler, sideband: Sideband, history: History, start: Time) -> Self {
        let state = State {
            counts: sampler.tables,
            sideband,
            horizon: Time::default(),
            history,
            tables: Tables::new(sampler.arena),
            publisher: Publisher::new(sampler.processes),
            chains: Chains::default(),
            runtimes: Runtimes::default(),
            finished: HashMap::default(),
            chain_seed: fastrand::u64(..),
            kernel_code: Vec::new(),
            notes: Vec::new(),
        };
        let (events, ring) = (sampler.events, sampler.ring);
        Self {
            events,
            ring,
            state,
            slice_start: start,
            files_read: start,
            _programs: sampler.programs,
        }
    }

    /// When one of these is readable, call [`Self::visit`].
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.state.sideband.descriptors().chain([self.ring.as_fd()])
    }

    /// The longest that news should wait when nothing wakes the recorder.
    pub fn patience(&mut self) -> Duration {
        if self.state.runtimes.has_jvm() { JVM_VISIT_INTERVAL } else { VISIT_INTERVAL }
    }

    /// Takes what the kernel has sent so far.
    pub fn visit(&mut self) {
        self.state.catch_up();
        self.ring.read(self.state.horizon, |message| self.state.receive(message));
        if self.state.horizon.since(self.files_read) >= VISIT_INTERVAL {
            self.follow_jit_files(false);
        }
    }

    fn follow_jit_files(&mut self, is_thorough: bool) {
        let State { runtimes, history, publisher, horizon, .. } = &mut self.state;
        runtimes.follow_files(history, is_thorough, |space| publisher.withdraw(space.pid));
        self.files_read = *horizon;
    }

    /// The images that samples have reached since the last call.
    pub fn take_newly_used(&mut self) -> Vec<Arc<Image>> {
        self.state.tables.take_newly_used()
    }

    /// Whether the slice should end early, so that the chains of its epoch can be forgotten.
    pub fn is_slice_large(&mut self) -> bool {
        self.state.chains.is_over_budget() || self.state.runtimes.is_over_budget()
    }

    pub fn end_slice(&mut self, is_last: bool) -> Result<Slice> {
        let turn = self.state.counts.turn();
        let epoch = turn.epoch().wrapping_add(self.is_slice_large().into());
        let event_counts = self.events.take_counts()?;
        let end = Time::now();
        let drained = self.state.counts.flip(epoch);
        self.visit();
        let deadline = Time::now().plus(RING_PATIENCE);
        while !self.state.has_all_messages(turn, &drained) && Time::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
            self.visit();
        }

        self.follow_jit_files(true);
        let state = &mut self.state;
        state.runtimes.allow_retries();
        let mut resolver =
            Resolver::new(&state.history, &state.publisher, &state.chains, &mut state.runtimes);
        let mut accounts = Vec::new();
        for (Drained { cpu, counters, entries }, event_count) in
            drained.into_iter().zip(event_counts)
        {
            let finished = state.finished.remove(&(turn.slice(), cpu)).unwrap_or_default();
            entries.iter().chain(&finished).for_each(|entry| resolver.add(cpu, entry));
            accounts.push(Account {
                cpu,
                counters,
                event_count,
                spills_received: finished.len() as u64,
            });
        }
        let mut resolved = resolver.finish();
        resolve::fold_small_threads(&mut resolved.tallies);

        state.finished.retain(|(slice, _), _| *slice == turn.slice().wrapping_add(1));
        if epoch != turn.epoch() {
            state.chains.keep_only(epoch);
        }
        if state.history.has_run_out_of_descriptors() {
            state.notes.push(NO_DESCRIPTORS.into());
        }
        state.history.forget_before(end);
        state.publisher.forget_before(end, &state.history);
        state.tables.forget_closed_images();
        let jit_news = state.runtimes.end_slice(&state.history, epoch != turn.epoch(), is_last);
        state.notes.append(&mut state.runtimes.notes);
        Ok(Slice {
            start: std::mem::replace(&mut self.slice_start, end),
            end,
            accounts,
            resolved,
            jit_news,
            kernel_code: std::mem::take(&mut state.kernel_code),
            notes: std::mem::take(&mut state.notes),
        })
    }
}

impl State {
    fn catch_up(&mut self) {
        let batch = self.sideband.read();
        for (time, change) in batch.changes {
            if let Change::KernelCode(code) = change {
                self.kernel_code.push(code);
            } else if let Some(space) = self.history.apply(time, change) {
                self.publisher.withdraw_if_changed(space);
            }
        }
        if let Some(since) = batch.lost_since {
            self.history.recover(since);
            self.publisher.withdraw_all();
            self.notes.push(LOST_MAPPINGS.into());
        }
        self.horizon = batch.horizon;
    }

    fn receive(&mut self, message: Message<'_>) {
        match message {
            Message::Chain(chain, frames) => {
                self.chains.insert(chain.id, chain.epoch, frames, End::from_number(chain.end));
                if let Some(jvm) = self.jvm(chain.pid as u32, chain.head.time_ns) {
                    jvm.learn(frames);
                }
            }
            Message::Sighting(sighting) => {
                self.learn(
                    &sighting.key,
                    sighting.head.time_ns,
                    &[sighting.key.leaf, sighting.next_word],
                );
            }
            Message::Vacancy(vacancy) => {
                let time = self.catch_up_with(vacancy.head.time_ns);
                let addresses = Address(vacancy.start)..Address(vacancy.end);
                if let Some(space) = self.history.vacate(Pid(vacancy.pid as u32), &addresses, time)
                {
                    self.publisher.withdraw_if_changed(space);
                }
            }
            Message::Spill(spill, stack) => self.finish(spill, stack),
        }
    }

    fn catch_up_with(&mut self, time_ns: u64) -> Time {
        if Time(time_ns) > self.horizon {
            self.catch_up();
        }
        Time(time_ns)
    }

    fn jvm(&mut self, pid: u32, time_ns: u64) -> Option<&mut Hotspot> {
        self.runtimes.get(self.history.space(Pid(pid), Time(time_ns))?)?.jvm()
    }

    /// Reads the names of a Java sample's frames and thread while they exist.
    fn learn(&mut self, key: &Key, time_ns: u64, frames: &[u64]) {
        if let Some(jvm) = self.jvm(key.pid, time_ns) {
            jvm.learn(frames);
            jvm.thread_name(Pid(key.tid), ThreadName::new(bytemuck::bytes_of(&key.name)));
        }
    }

    fn finish(&mut self, spill: &Spill, stack: &[u64]) {
        let (pid, time) = (Pid(spill.key.pid), self.catch_up_with(spill.head.time_ns));
        let mut frames = Vec::new();
        let mut end = self.unwind(spill, stack, &mut frames);
        if matches!(end, Ok(End::UnknownCode)) && frames.len() == spill.kernel_depth as usize {
            self.history.recheck(pid, Address(spill.registers.ip), time);
            end = self.unwind(spill, stack, &mut frames);
        }
        if end.is_err() {
            self.clear_arena();
            end = self.unwind(spill, stack, &mut frames);
        }
        if self.publish(pid, time, spill.incarnation).is_err() {
            self.clear_arena();
        }
        self.learn(&spill.key, time.0, &frames);
        let end = end.unwrap_or(End::TableMissing);
        let chain = self.chains.insert_unwound(self.chain_seed, spill.turn.epoch(), &frames, end);
        let leaf =
            frames.first().filter(|_| spill.kernel_depth == 0).map_or(spill.key.leaf, |it| *it);
        let key = Key { chain, leaf, detail: Detail::CHAIN, ..spill.key };
        let entry =
            Entry { key, count: 1, period: spill.period, first_ns: time.0, last_ns: time.0 };
        self.finished.entry((spill.turn.slice(), spill.cpu)).or_default().push(entry);
    }

    fn unwind(&mut self, spill: &Spill, stack: &[u64], frames: &mut Vec<u64>) -> Result<End, Full> {
        frames.clear();
        frames.extend(&spill.kernel_frames[..spill.kernel_depth as usize]);
        let Some(space) = self.history.space(Pid(spill.key.pid), Time(spill.head.time_ns)) else {
            return Ok(End::UnknownCode);
        };
        let generated = match self.runtimes.prepare(space) {
            Some(runtime) => runtime.as_of(Time(spill.head.time_ns)),
            None => Generated { overlay: &Overlay::default(), memory: None },
        };
        unwind::finish(spill, stack, space, generated, &mut self.tables, frames)
    }

    /// Publishes the process, if it still has the address space that it had at `time`.
    fn publish(&mut self, pid: Pid, time: Time, incarnation: u64) -> Result<(), Full> {
        match (self.history.space(pid, time), self.history.living_space(pid)) {
            (Some(then), Some(now)) if then.serial == now.serial => {
                let none = Overlay::default();
                let overlay = self.runtimes.get(now).map_or(&none, |runtime| &runtime.overlay);
                self.publisher.publish(now, overlay, incarnation, &mut self.tables)
            }
            _ => Ok(()),
        }
    }

    /// Evicts everything. What is still in use comes back with its next sample.
    fn clear_arena(&mut self) {
        self.publisher.withdraw_all();
        self.counts.wait_for_samplers();
        self.tables.clear();
    }

    fn has_all_messages(&self, turn: Turn, drained: &[Drained]) -> bool {
        drained.iter().all(|Drained { cpu, counters, entries }| {
            let finished = self.finished.get(&(turn.slice(), *cpu)).map_or(0, Vec::len);
            let has_chain =
                |key: &Key| key.detail != Detail::CHAIN || self.chains.get(key.chain).is_some();
            finished as u64 == counters.spilled && entries.iter().all(|entry| has_chain(&entry.key))
        })
    }
}
