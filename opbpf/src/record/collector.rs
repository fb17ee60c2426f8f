//! Keeps up with the kernel, and at the end of each slice drains and resolves the counts.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use opbpf_common::counts::Turn;

use super::inbox::Inbox;
use super::kins::Kins;
use super::labels::{KnownLabels, Labels};
use super::off_cpu::OffCpu;
use crate::jit::{self, Runtimes};
use crate::resolve::{self, Resolved, Resolver};
use crate::sampler::{
    Account, Attachments, Bpf, CpuWatch, Drained, Events, KernelCode, Ring, Sampled, Sampler,
};
use crate::spaces::History;
use crate::units::{Pid, Time};
use crate::unwind::{Catalog, Tables};

const VISIT_INTERVAL: Duration = Duration::from_millis(25);
/// Enough where the first sample of any new file wakes the recorder, and no JIT file may grow.
const QUIET_VISIT_INTERVAL: Duration = Duration::from_millis(100);
/// Code that replaces other code unannounced cuts stacks until the next visit, so about this many.
const QUIET_PERIODS: u32 = 10;
/// At its low rate, a visit costs the agent as much as several samples.
const AGENT_QUIET_PERIODS: u32 = 32;
/// The names of Java frames must be read before their classes or their JVM are gone.
const JVM_VISIT_INTERVAL: Duration = Duration::from_millis(10);
/// Many JVMs run for only a moment, of which the time since the last visit is a large part.
const YOUNG_JVM_VISIT_INTERVAL: Duration = Duration::from_millis(2);
const JVM_YOUTH: Duration = Duration::from_secs(2);
/// The names take a large JVM's first 200 ms. Spills that waited behind them would fill the ring.
const NAMING_TURN: Duration = Duration::from_millis(1);
const RESTLESS_FILE_INTERVAL: Duration = Duration::from_micros(500);
/// How long a message of a finished slice may stay hidden behind one that is still being written.
const RING_PATIENCE: Duration = Duration::from_millis(100);

const NO_DESCRIPTORS: &str = "the recorder ran out of file descriptors, so some files have no names \
                              or tables. Raise the hard limit of open files: ulimit -Hn";
const MISSED_FORKS: &str = "the kernel did not tell of every fork, so a child of the targets may have \
                            no samples. Use --cgroup or -a";

/// What ends with a slice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Slice,
    /// And the next slice starts another.
    Profile,
    Recording,
}

/// One slice, ready to be named and written.
pub struct Slice {
    pub start: Time,
    pub end: Time,
    pub ending: Ending,
    pub accounts: Vec<Account>,
    pub resolved: Resolved,
    /// Of its processes, by space.
    pub labels: HashMap<u64, Labels>,
    pub kernel_code: Vec<KernelCode>,
    pub jit_news: jit::files::News,
    /// Warnings for the user.
    pub notes: Vec<String>,
}

impl Slice {
    /// A measure of its memory.
    pub fn size(&self) -> usize {
        self.resolved.size() + self.accounts.len() * 8
    }
}

pub struct Collector {
    events: Events,
    /// The bpf engine's.
    ring: Option<Ring>,
    inbox: Inbox,
    slice_start: Time,
    files_read: Time,
    cpus: CpuWatch,
    /// Whether the last visit has left work for the next.
    pub is_busy: bool,
}

impl Collector {
    /// `running` has the processes that were targets from the start.
    pub fn new(
        sampler: Sampler,
        cpus: CpuWatch,
        history: History,
        runtimes: Runtimes,
        running: &[Pid],
        start: Time,
        reads_labels: bool,
    ) -> Self {
        let Sampler { events, sideband, arena, processes, bpf, .. } = sampler;
        let (counts, ring, blocked, attachments, shared) = match bpf {
            Some(Bpf { tables, ring, blocked, attachments, familiar, catalog, .. }) => {
                (Some(tables), Some(ring), blocked, Some(attachments), Some((familiar, catalog)))
            }
            None => (None, None, None, None, None),
        };
        let (kins, catalog) = shared.map(|it| (Kins::new(it.0), Catalog::new(it.1))).unzip();
        let mut inbox = Inbox::new(counts, arena, processes, sideband, history, runtimes);
        catalog.into_iter().for_each(|it| inbox.tables.list_files_in(it));
        inbox.attachments = attachments;
        inbox.labels = reads_labels.then(|| KnownLabels::new(kins));
        if let Some(mut off_cpu) = blocked.map(OffCpu::new) {
            off_cpu.switch(start, events.is_enabled);
            inbox.watch_blocks(off_cpu, running, start);
        }
        Self { events, ring, inbox, slice_start: start, files_read: start, cpus, is_busy: false }
    }

    pub fn set_enabled(&mut self, is_enabled: bool) -> Result<()> {
        self.inbox.off_cpu.iter_mut().for_each(|it| it.switch(Time::now(), is_enabled));
        self.events.set_enabled(is_enabled)
    }

    /// Does what the first samples would wait for. See also [`Runtimes::anticipate`].
    pub fn anticipate(&mut self, command: Option<Pid>) {
        self.inbox.catch_up();
        let space = command.and_then(|pid| self.inbox.history.living_space(pid));
        space.inspect(|it| self.inbox.runtimes.anticipate(it));
        self.settle_sampler(true);
    }

    fn settle_sampler(&mut self, waits: bool) {
        let Inbox { attachments, notes, .. } = &mut self.inbox;
        notes.extend(attachments.as_mut().and_then(|it| it.variants.settle(waits)));
    }

    /// When one of these is readable, call [`Self::visit`].
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let samples = self.events.descriptors().chain(self.ring.as_ref().map(Ring::as_fd));
        self.inbox.sideband.descriptors().chain(samples)
    }

    /// The longest that news should wait when nothing wakes the recorder.
    pub fn patience(&mut self) -> Duration {
        let period =
            |it: &Sampled| Duration::from_nanos(if it.event.is_clock() { it.period } else { 0 });
        let period = self.events.plan().iter().map(period).min().unwrap_or_default();
        let has_only_clocks =
            !period.is_zero() && self.ring.is_some() && self.inbox.off_cpu.is_none();
        let usual = match self.inbox.runtimes.latest_jvm_birth() {
            Some(born) if self.inbox.horizon < born.plus(JVM_YOUTH) => YOUNG_JVM_VISIT_INTERVAL,
            Some(_) => JVM_VISIT_INTERVAL,
            None if has_only_clocks && self.inbox.runtimes.is_empty() => {
                let periods =
                    if self.inbox.labels.is_some() { AGENT_QUIET_PERIODS } else { QUIET_PERIODS };
                QUIET_VISIT_INTERVAL.max(period.saturating_mul(periods))
            }
            None => VISIT_INTERVAL,
        };
        match self.inbox.runtimes.has_restless_file() {
            true => RESTLESS_FILE_INTERVAL,
            // There is no use in looking more often than samples come.
            false if has_only_clocks => usual.max(period.min(QUIET_VISIT_INTERVAL)),
            false => usual,
        }
    }

    fn file_interval(&self) -> Duration {
        if self.inbox.runtimes.has_restless_file() {
            RESTLESS_FILE_INTERVAL
        } else {
            VISIT_INTERVAL
        }
    }

    /// Takes what the kernel has sent so far.
    pub fn visit(&mut self) {
        self.inbox.catch_up();
        if let Some(ring) = &mut self.ring {
            ring.read(self.inbox.horizon, |message| self.inbox.receive(message));
        }
        self.events.read(self.inbox.horizon, |sample| self.inbox.receive_plain(sample));
        // The report of a JVM's library may have been lost.
        if self.inbox.runtimes.latest_jvm_birth().is_some() || self.inbox.tables.has_narrow_code {
            self.inbox.complete_sampler();
        }
        self.is_busy = self.inbox.runtimes.read_names(NAMING_TURN);
        if self.inbox.horizon.since(self.files_read) >= self.file_interval() {
            self.follow_jit_files(false);
        }
    }

    fn follow_jit_files(&mut self, is_thorough: bool) {
        let Inbox { runtimes, history, publisher, horizon, .. } = &mut self.inbox;
        runtimes.follow_files(history, is_thorough, |space| publisher.withdraw(space.pid));
        self.files_read = *horizon;
    }

    pub fn tables(&mut self) -> &mut Tables {
        &mut self.inbox.tables
    }

    /// Whether the slice should end early, so that the chains of its epoch can be forgotten.
    pub fn is_slice_large(&mut self) -> bool {
        self.inbox.chains.is_over_budget() || self.inbox.runtimes.is_over_budget()
    }

    pub fn end_slice(&mut self, ending: Ending) -> Result<Slice> {
        let (turn, is_last) = (self.inbox.turn, ending == Ending::Recording);
        let ends_epoch =
            self.is_slice_large() || ending == Ending::Profile && self.inbox.chains.are_many();
        let epoch = turn.epoch().wrapping_add(ends_epoch.into());
        self.events.take_readings()?;
        let end = Time::now();
        let next = Turn::new(turn.slice().wrapping_add(1), epoch);
        let drained = self.inbox.counts.as_ref().map_or(Vec::new(), |it| it.flip(turn, next));
        self.inbox.off_cpu.iter_mut().for_each(|it| it.look(next.slice()));
        self.visit();
        self.inbox.turn = next;
        let mut accounts = self.events.take_accounts();
        add_unmetered(&mut accounts, &drained, self.events.plan().len());
        let deadline = Time::now().plus(RING_PATIENCE);
        while !self.inbox.has_all_messages(turn, &drained) && Time::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
            self.visit();
        }

        self.is_busy = self.inbox.runtimes.read_names(Duration::MAX);
        self.follow_jit_files(true);
        self.settle_sampler(is_last);
        let inbox = &mut self.inbox;
        let mut resolver =
            Resolver::new(&inbox.history, &inbox.publisher, &inbox.chains, &mut inbox.runtimes);
        let spills: usize = inbox.finished.values().map(Vec::len).sum();
        resolver.reserve(spills + drained.iter().map(|it| it.entries().len()).sum::<usize>());
        for table in &drained {
            table.entries().for_each(|entry| resolver.add(table.cpu, &entry));
        }
        for account in &mut accounts {
            let (event, cpu) = (account.event, account.cpu);
            if let Ok(index) = drained.binary_search_by_key(&cpu, |it| it.cpu) {
                account.counters = drained[index].counters[event as usize];
            }
            let finished = inbox.finished.remove(&(turn.slice(), event, cpu)).unwrap_or_default();
            finished.iter().for_each(|entry| resolver.add(cpu, entry));
            account.spills_received = finished.len() as u64;
        }
        if let Some(off_cpu) = &mut inbox.off_cpu {
            let (event, first) = (off_cpu.table.event, accounts.len());
            accounts.extend(drained.iter().map(|Drained { cpu, counters, .. }| Account {
                event,
                cpu: *cpu,
                counters: counters[event as usize],
                ..Account::default()
            }));
            off_cpu.count(end, |cpu, is_spilled, entry| {
                let account = &mut accounts
                    [first + drained.binary_search_by_key(&cpu, |it| it.cpu).unwrap_or(0)];
                account.counters.taken += 1;
                account.counters.spilled += u64::from(is_spilled);
                account.spills_received += u64::from(is_spilled);
                resolver.add(account.cpu, entry);
            });
        }
        let mut resolved = resolver.finish();
        resolve::fold_small_threads(&mut resolved.tallies);
        let labels = labels_of(&resolved, inbox);

        inbox.finished.retain(|(slice, ..), _| *slice == next.slice());
        if ends_epoch {
            inbox
                .off_cpu
                .iter()
                .flat_map(OffCpu::chains)
                .for_each(|id| inbox.chains.renew(id, epoch));
            inbox.chains.keep_only(epoch);
        }
        if inbox.history.has_run_out_of_descriptors() {
            inbox.notes.push(NO_DESCRIPTORS.into());
        }
        if inbox.attachments.as_mut().is_some_and(Attachments::has_missed_forks) {
            inbox.notes.push(MISSED_FORKS.into());
        }
        let (events, bpf) = (&mut self.events, inbox.attachments.as_mut());
        if !is_last && self.cpus.catch_up(&mut inbox.sideband, events, bpf, &mut inbox.notes) {
            inbox.recover(end);
        }
        inbox.history.forget_before(end, &inbox.sideband.take_passing_files());
        inbox.sideband.forget_before(end);
        inbox.publisher.forget_before(end, &inbox.history);
        inbox.tables.forget_closed_images();
        inbox.labels.iter_mut().for_each(|it| it.forget_with(&inbox.history));
        let jit_news = inbox.runtimes.end_slice(&inbox.history, ends_epoch, ending > Ending::Slice);
        inbox.notes.append(&mut inbox.runtimes.notes);
        Ok(Slice {
            start: std::mem::replace(&mut self.slice_start, end),
            end,
            ending,
            accounts,
            resolved,
            labels,
            jit_news,
            kernel_code: std::mem::take(&mut inbox.kernel_code),
            notes: std::mem::take(&mut inbox.notes),
        })
    }
}

/// Tries once more for what could not be read at a process's first sample.
fn labels_of(resolved: &Resolved, inbox: &mut Inbox) -> HashMap<u64, Labels> {
    let mut labels = HashMap::default();
    for tally in inbox.labels.is_some().then_some(&resolved.tallies).into_iter().flatten() {
        let process = tally.thread.process;
        labels.entry(process.space).or_insert_with(|| {
            inbox.learn_labels(process.pid, tally.first, None);
            inbox.labels.as_ref().map(|it| it.get(process.pid, process.space)).unwrap_or_default()
        });
    }
    labels
}

/// Whatever a CPU has counted gets an account, even if it has no event to read.
fn add_unmetered(accounts: &mut Vec<Account>, drained: &[Drained], events: usize) {
    let metered: HashSet<(u32, u32)> = accounts.iter().map(|it| (it.event, it.cpu)).collect();
    for Drained { cpu, counters, .. } in drained {
        let used = (0..).zip(&counters[..events]).filter(|(_, counters)| counters.taken > 0);
        let unmetered = used.filter(|(event, _)| !metered.contains(&(*event, *cpu)));
        accounts.extend(unmetered.map(|(event, _)| Account {
            event,
            cpu: *cpu,
            ..Account::default()
        }));
    }
}
