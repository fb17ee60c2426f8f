//! Acts on what the kernel sends between two drains: follows the targets' address spaces, keeps
//! their chains, reads the names that will not last, and finishes spilled samples.

use foldhash::HashMap;
use opbpf_common::counts::{Detail, Entry, Key, Turn};
use opbpf_common::messages::Spill;
use opbpf_common::unwind::End;

use crate::jit::{Hotspot, Runtimes};
use crate::resolve::Chains;
use crate::sampler::{Change, CountTables, Drained, KernelCode, Message, SharedWords, Sideband};
use crate::spaces::History;
use crate::units::{Address, Pid, ThreadName, Time};
use crate::unwind::{self, Full, Generated, Overlay, Publisher, Tables};

const LOST_MAPPINGS: &str = "the recorder fell behind the kernel's reports of new processes and \
                             mappings. Code that came and went meanwhile is [unknown]";

/// All that a message can change.
pub struct Inbox {
    pub counts: CountTables,
    pub sideband: Sideband,
    /// The history is complete up to this time.
    pub horizon: Time,
    pub history: History,
    pub tables: Tables,
    pub publisher: Publisher,
    pub chains: Chains,
    pub runtimes: Runtimes,
    /// Samples that were unwound here, by slice and CPU.
    pub finished: HashMap<(u32, u32), Vec<Entry>>,
    /// Keeps a target from choosing stacks whose ids collide.
    chain_seed: u64,
    pub kernel_code: Vec<KernelCode>,
    pub notes: Vec<String>,
}

impl Inbox {
    pub fn new(
        counts: CountTables,
        arena: SharedWords,
        processes: SharedWords,
        sideband: Sideband,
        history: History,
    ) -> Self {
        Self {
            counts,
            sideband,
            horizon: Time::default(),
            history,
            tables: Tables::new(arena),
            publisher: Publisher::new(processes),
            chains: Chains::default(),
            runtimes: Runtimes::default(),
            finished: HashMap::default(),
            chain_seed: fastrand::u64(..),
            kernel_code: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn catch_up(&mut self) {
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

    pub fn receive(&mut self, message: Message<'_>) {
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

    pub fn has_all_messages(&self, turn: Turn, drained: &[Drained]) -> bool {
        drained.iter().all(|Drained { cpu, counters, entries }| {
            let finished = self.finished.get(&(turn.slice(), *cpu)).map_or(0, Vec::len);
            let has_chain =
                |key: &Key| key.detail != Detail::CHAIN || self.chains.get(key.chain).is_some();
            finished as u64 == counters.spilled && entries.iter().all(|entry| has_chain(&entry.key))
        })
    }
}
