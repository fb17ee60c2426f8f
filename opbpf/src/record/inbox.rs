//! Acts on what the kernel sends between two drains: follows the targets' address spaces, keeps
//! their chains, reads the names that will not last, and finishes spilled samples.

use foldhash::HashMap;
use opbpf_common::counts::{Counters, Detail, Entry, Key, Turn};
use opbpf_common::messages::Spill;
use opbpf_common::unwind::End;

use super::labels::KnownLabels;
use super::off_cpu::OffCpu;
use crate::jit::{self, Hotspot, Runtimes};
use crate::profile::Cut;
use crate::resolve::{Chains, cut_at};
use crate::sampler::{
    Arena, Attachments, Change, CountTables, Drained, KernelCode, Message, PlainSample,
    SharedWords, Sideband, UserSide,
};
use crate::spaces::History;
use crate::units::{Address, Pid, ThreadName, Time};
use crate::unwind::{self, Full, Generated, Overlay, Publisher, Tables};

const LOST_MAPPINGS: &str = "the recorder fell behind the kernel's reports of new processes and \
                             mappings. Code that came and went meanwhile is [unknown]";

/// All that a message can change.
pub struct Inbox {
    /// The bpf engine's.
    pub counts: Option<CountTables>,
    pub attachments: Option<Attachments>,
    pub turn: Turn,
    pub sideband: Sideband,
    /// The history is complete up to this time.
    pub horizon: Time,
    pub history: History,
    pub tables: Tables,
    pub publisher: Publisher,
    pub chains: Chains,
    pub runtimes: Runtimes,
    pub off_cpu: Option<OffCpu>,
    /// If they are wanted.
    pub labels: Option<KnownLabels>,
    /// Samples that were unwound here, by slice, event and CPU.
    pub finished: HashMap<(u32, u32, u32), Vec<Entry>>,
    /// Keeps a target from choosing stacks whose ids collide.
    chain_seed: u64,
    pub kernel_code: Vec<KernelCode>,
    pub notes: Vec<String>,
}

impl Inbox {
    pub fn new(
        counts: Option<CountTables>,
        arena: Arena,
        processes: SharedWords,
        sideband: Sideband,
        history: History,
        runtimes: Runtimes,
    ) -> Self {
        Self {
            counts,
            attachments: None,
            turn: Turn::new(0, 0),
            sideband,
            horizon: Time::default(),
            history,
            tables: Tables::new(arena),
            publisher: Publisher::new(processes),
            chains: Chains::default(),
            runtimes,
            off_cpu: None,
            labels: None,
            finished: HashMap::default(),
            chain_seed: fastrand::u64(..),
            kernel_code: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn catch_up(&mut self) {
        let batch = self.sideband.read(|pid| self.history.knows(pid));
        for (time, change) in batch.changes {
            if let Change::MainThreadExit { pid } = change {
                self.note_if_abandoned(pid);
            }
            let maps_jvm = matches!(&change, Change::Map { file, .. } if jit::is_jvm(&file.path));
            if let Change::KernelCode(code) = change {
                self.kernel_code.push(code);
            } else if let Some(space) = self.history.apply(time, change) {
                self.publisher.withdraw_if_changed(space);
                if maps_jvm {
                    self.complete_sampler();
                }
            }
        }
        if let Some(since) = batch.lost_since {
            self.recover(since);
            self.notes.push(LOST_MAPPINGS.into());
        }
        self.horizon = batch.horizon;
    }

    pub fn complete_sampler(&mut self) {
        self.attachments.iter_mut().for_each(|it| it.variants.complete());
    }

    /// Makes up for changes from `since` on that were not reported.
    pub fn recover(&mut self, since: Time) {
        self.history.recover(since);
        // Only their spills tell of the descendants of a process whose fork was lost.
        self.tables.end_catalog();
        self.publisher.withdraw_all();
    }

    /// When a program that may not be traced starts, the kernel ends the events of its thread as if
    /// that had exited. It does so after the `exec` and before the first mapping.
    fn note_if_abandoned(&mut self, pid: Pid) {
        let space = self.history.living_space(pid).filter(|_| self.sideband.follows_threads);
        if let Some(space) = space.filter(|it| it.mappings.current().next().is_none()) {
            self.notes.push(format!(
                "{} and its children have no samples: it is setuid, setgid or unreadable, and the \
                 perf engine cannot follow such a program",
                space.name
            ));
        }
    }

    pub fn receive(&mut self, message: Message<'_>) {
        match message {
            Message::Chain(chain, frames) => {
                let cut = cut_at(End::from_number(chain.end));
                self.chains.insert(chain.id, chain.epoch, frames, cut);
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
            Message::Wake(wake) => {
                self.off_cpu
                    .iter_mut()
                    .for_each(|it| it.ended(&wake.block, Time(wake.head.time_ns)));
            }
            Message::Vacancy(vacancy) => {
                let time = self.catch_up_with(vacancy.head.time_ns);
                let addresses = Address(vacancy.start)..Address(vacancy.end);
                if let Some(space) = self.history.vacate(Pid(vacancy.pid as u32), &addresses, time)
                {
                    self.publisher.withdraw_if_changed(space);
                }
            }
            Message::Spill(spill, stack) => {
                let (frames, end) = self.finish(spill, stack);
                if self.publish(spill).is_err() {
                    self.clear_arena();
                }
                self.count(spill, &frames, cut_at(end));
            }
        }
    }

    /// Starts to count off-CPU time, also that of the threads of `running` that are blocked now.
    pub fn watch_blocks(&mut self, off_cpu: OffCpu, running: &[Pid], start: Time) {
        // All are entered before the first is unwound, since the time of one that wakes sooner is lost.
        let spills: Vec<Spill> =
            running.iter().flat_map(|pid| off_cpu.adopt(*pid, start)).collect();
        self.off_cpu = Some(off_cpu);
        for spill in &spills {
            let stack = self.off_cpu.as_ref().and_then(|it| it.stack(spill));
            let (frames, end) = self.finish(spill, &stack.unwrap_or_default());
            self.count(spill, &frames, cut_at(end));
        }
    }

    /// Takes a sample of the perf engine, for which the kernel needs no tables.
    pub fn receive_plain(&mut self, PlainSample { spill, user }: PlainSample<'_>) {
        let time = self.catch_up_with(spill.head.time_ns);
        let name = self.sideband.thread_name(Pid(spill.key.tid), time);
        (spill.turn, spill.key.name) = (self.turn, name.words());
        let kernel_frames = &spill.kernel_frames[..spill.kernel_depth as usize];
        let (frames, cut) = match user {
            UserSide::None => (kernel_frames.to_vec(), None),
            UserSide::Walked(frames) => ([kernel_frames, frames].concat(), Some(Cut::Unchecked)),
            UserSide::Copied { stack, is_cut_short } => match self.finish(spill, stack) {
                (frames, End::UnreadableStack) if is_cut_short => (frames, Some(Cut::ShortCopy)),
                // In `exec`, the registers are still those of a program that is gone.
                (frames, End::UnknownCode) if !frames.is_empty() && stack.is_empty() => {
                    (frames, None)
                }
                (frames, end) => (frames, cut_at(end)),
            },
        };
        self.count(spill, &frames, cut);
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

    pub fn learn_labels(
        &mut self,
        pid: Pid,
        time: Time,
        spill: Option<(&Spill, &[u64])>,
    ) -> Option<()> {
        let (labels, space) = (self.labels.as_mut()?, self.history.space(pid, time)?);
        let (serial, service) = (space.serial, labels.read(space, time, spill, &self.history)?);
        self.catch_up();
        self.labels.as_mut().map(|it| it.keep_service(pid, serial, service, &self.history))
    }

    /// The frames of a sample, from the copy of its stack.
    fn finish(&mut self, spill: &Spill, stack: &[u64]) -> (Vec<u64>, End) {
        let (pid, time) = (Pid(spill.key.pid), self.catch_up_with(spill.head.time_ns));
        self.learn_labels(pid, time, Some((spill, stack)));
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
        (frames, end.unwrap_or(End::TableMissing))
    }

    fn count(&mut self, spill: &Spill, frames: &[u64], cut: Option<Cut>) {
        let time_ns = spill.head.time_ns;
        self.learn(&spill.key, time_ns, frames);
        let chain = self.chains.insert_unwound(self.chain_seed, spill.turn.epoch(), frames, cut);
        let mut key = Key { chain, detail: Detail::CHAIN, ..spill.key };
        if let Some(first) = frames.first().filter(|_| spill.kernel_depth == 0) {
            key.set_leaf(*first, spill.registers.ip);
        }
        if let Some(off_cpu) =
            self.off_cpu.as_mut().filter(|it| it.table.event == u32::from(key.event))
        {
            return off_cpu.unwound(key, spill.cpu, time_ns);
        }
        let entry =
            Entry { key, count: 1, period: spill.period, first_ns: time_ns, last_ns: time_ns };
        self.finished
            .entry((spill.turn.slice(), key.event.into(), spill.cpu))
            .or_default()
            .push(entry);
    }

    fn unwind(&mut self, spill: &Spill, stack: &[u64], frames: &mut Vec<u64>) -> Result<End, Full> {
        frames.clear();
        frames.extend(&spill.kernel_frames[..spill.kernel_depth as usize]);
        let Some(space) = self.history.space(Pid(spill.key.pid), Time(spill.head.time_ns)) else {
            return Ok(End::UnknownCode);
        };
        // The code of a thread that is still blocked is on its stack, and so cannot have been freed.
        let time = Time(spill.head.time_ns);
        let is_blocked = self.off_cpu.as_ref().is_some_and(|it| it.table.has(spill.key.tid, time));
        let generated = match self.runtimes.prepare(space) {
            Some(runtime) => runtime.as_of(if is_blocked { Time::now() } else { time }),
            None => Generated { overlay: &Overlay::default(), memory: None },
        };
        unwind::finish(spill, stack, space, generated, &mut self.tables, frames)
    }

    /// Publishes the process, if it still has the address space that it had at `spill`.
    fn publish(&mut self, spill: &Spill) -> Result<(), Full> {
        let (pid, time) = (Pid(spill.key.pid), Time(spill.head.time_ns));
        if spill.key.tid == pid.0 && self.history.has_main_thread_exited(pid) {
            return Ok(());
        }
        match (self.history.space(pid, time), self.history.living_space(pid)) {
            (Some(then), Some(now)) if then.serial == now.serial => {
                let none = Overlay::default();
                let overlay = self.runtimes.get(now).map_or(&none, |runtime| &runtime.overlay);
                self.publisher.publish(now, overlay, spill, &mut self.tables)
            }
            _ => Ok(()),
        }
    }

    /// Evicts everything. What is still in use comes back with its next sample.
    fn clear_arena(&mut self) {
        self.publisher.withdraw_all();
        self.tables.withdraw();
        self.counts.iter().for_each(CountTables::wait_for_samplers);
        self.tables.clear();
    }

    pub fn has_all_messages(&self, turn: Turn, drained: &[Drained]) -> bool {
        drained.iter().all(|table @ Drained { cpu, counters, .. }| {
            let has_spills = |(event, counters): (u32, &Counters)| {
                let finished = self.finished.get(&(turn.slice(), event, *cpu)).map_or(0, Vec::len);
                finished as u64 == counters.spilled
            };
            let has_chain =
                |key: &Key| key.detail != Detail::CHAIN || self.chains.get(key.chain).is_some();
            (0..).zip(counters).all(has_spills)
                && table.entries().all(|entry| has_chain(&entry.key))
        })
    }
}
