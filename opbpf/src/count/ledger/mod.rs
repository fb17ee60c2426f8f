//! The source that has BPF credit each CPU's counters to the threads that run on it; its program
//! is in `opbpf-ebpf/src/ledger`. All of it is held by descriptors, so nothing stays in the kernel
//! or in a target when opbpf dies.

mod load;
mod probes;
mod shares;
mod syscalls;

use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Map, MapData, RingBuf};
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use foldhash::HashMap;
use opbpf_common::ledger::{Account, Lane, control};

use self::probes::Probes;
use self::shares::Shares;
use super::book::{Origin, Thread};
use super::source::{Sink, Source};
use super::{Calls, Figures, events};
use crate::event::Event;
use crate::sampler::{SharedWords, skipped_runs};
use crate::text::count;
use crate::units::{Pid, ThreadName};

const MAX_THREADS: u32 = 1 << 15;
/// Of threads in the function, and of nested calls in all of them.
const MAX_CALLERS: u32 = 1 << 13;
const MAX_NESTED_CALLS: u32 = 1 << 15;
const RING_BYTES: u32 = 8 << 20;

pub struct Ledger {
    events: Vec<Event>,
    counts_calls: bool,
    counts_whole_cpus: bool,
    has_accounts: bool,
    /// Before the programs, so that a target is rid of them first.
    probes: Vec<Probes>,
    programs: Ebpf,
    accounts: Map,
    exits: RingBuf<MapData>,
    control: SharedWords,
    lanes: SharedWords,
    /// Each CPU, with what has been delivered of its rest.
    cpus: Vec<(u32, Figures)>,
    /// What has been delivered of each living thread, by its id and birth.
    delivered: HashMap<(Pid, u64), Figures>,
    /// The same of the threads whose accounts have since gone to a rest.
    delivered_of_lost: Figures,
    shares: Shares,
    skipped_runs: u64,
}

impl Ledger {
    fn steer(&self, word: u32, value: u32) {
        self.control.words()[word as usize].store(value.into(), Ordering::SeqCst);
    }

    fn lane(&self, cpu: u32) -> Lane {
        self.lanes.read(cpu as usize * size_of::<Lane>())
    }

    fn figures(&self, account: &Account) -> Figures {
        let readings = self.events.iter().zip(account.readings);
        let calls = || Calls {
            entered: account.calls_entered,
            finished: account.calls_finished,
            extremes: account.extremes[..self.events.len()].to_vec(),
        };
        Figures {
            readings: readings.map(|(event, reading)| events::as_counted(event, reading)).collect(),
            calls: self.counts_calls.then(calls),
        }
    }

    fn deliver(&mut self, account: &Account, has_exited: bool, sink: Sink<'_>) {
        let (key, figures) = (key(account), self.figures(account));
        let growth = self.delivered.remove(&key).map_or(figures.clone(), |it| figures.since(&it));
        if !has_exited {
            self.delivered.insert(key, figures);
        }
        let thread = Thread {
            pid: Pid(account.pid),
            tid: Pid(account.tid),
            birth: account.birth_ns,
            process_birth: account.process_birth_ns,
            name: ThreadName::new(&account.name),
            has_exited,
        };
        sink(Origin::Thread(thread), &self.shares.apply(growth));
    }

    /// Passes on the accounts in the ring, but no more than it can hold at once.
    fn drain(&mut self, mut receive: impl FnMut(&mut Self, &Account)) {
        for _ in 0..RING_BYTES as usize / size_of::<Account>() {
            let Some(account) = self.exits.next().map(|it| bytemuck::pod_read_unaligned(&it))
            else {
                break;
            };
            receive(self, &account);
        }
    }

    fn tracepoint(&mut self, name: &str) -> Result<&mut RawTracePoint> {
        let program = self.programs.program_mut(name);
        Ok(program.with_context(|| format!("the BPF object lacks {name}"))?.try_into()?)
    }

    fn settle_running_threads(&mut self) -> Result<()> {
        for cpu in self.cpus.iter().map(|(cpu, _)| Some(*cpu)).collect::<Vec<_>>() {
            let options = RawTracePointRunOptions { cpu, ..RawTracePointRunOptions::new() };
            // It fails for a CPU that has gone offline, where nothing runs.
            self.tracepoint("on_request")?.test_run(options).ok();
        }
        Ok(())
    }
}

fn key(account: &Account) -> (Pid, u64) {
    (Pid(account.tid), account.birth_ns)
}

impl Source for Ledger {
    fn adopt_command(&mut self, pid: Pid) -> Result<()> {
        self.steer(control::AWAITED, pid.0);
        self.probes.iter_mut().try_for_each(|probes| probes.aim_at(pid, &mut self.programs))
    }

    fn visit(&mut self, sink: Sink<'_>) {
        self.shares.refresh(&self.events);
        self.drain(|this, account| this.deliver(account, true, sink));
        self.probes.iter_mut().for_each(|probes| probes.maintain(&mut self.programs));
    }

    fn take(&mut self, is_last: bool, sink: Sink<'_>) -> Result<()> {
        self.settle_running_threads()?;
        self.shares.refresh(&self.events);
        if is_last {
            let names = ["on_fork", "on_exec", "on_exit"];
            let loaded = names.iter().filter_map(|it| self.programs.program(it)?.fd().ok());
            self.skipped_runs = loaded.map(skipped_runs).sum();
            for name in ["on_switch", "on_exit", "on_free"] {
                self.tracepoint(name)?.unload()?;
            }
        }
        // An account moves from the table to the ring or to a rest. In this order, one that moves
        // meanwhile is seen either in the ring or at the next time, and never twice.
        let rests: Vec<Account> = self.cpus.iter().map(|(cpu, _)| self.lane(*cpu).rest).collect();
        let living =
            syscalls::values::<Account>(&self.accounts).context("cannot read the threads")?;
        let mut living: HashMap<_, _> =
            living.iter().filter(|it| it.birth_ns != 0).map(|it| (key(it), it)).collect();
        self.drain(|this, account| {
            living.remove(&key(account));
            this.deliver(account, true, sink);
        });
        for (_, figures) in self.delivered.extract_if(|key, _| !living.contains_key(key)) {
            self.delivered_of_lost.add(&figures);
        }
        living.into_values().for_each(|account| self.deliver(account, false, sink));
        for (index, rest) in rests.iter().enumerate() {
            let rest = self.figures(rest);
            let (cpu, delivered) = &mut self.cpus[index];
            let growth = rest.since(delivered);
            sink(Origin::Cpu(*cpu), &self.shares.apply(growth.since(&self.delivered_of_lost)));
            (*delivered, self.delivered_of_lost) = (rest, self.delivered_of_lost.since(&growth));
        }
        if is_last {
            self.probes.iter_mut().for_each(Probes::remove);
        }
        Ok(())
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.steer(control::PAUSED, is_paused.into());
    }

    fn notes(&self) -> Vec<String> {
        let sum = |of: fn(Lane) -> u64| self.cpus.iter().map(|(cpu, _)| of(self.lane(*cpu))).sum();
        let (lost, overflows): (u64, u64) = (sum(|it| it.lost_exits), sum(|it| it.overflows));
        let mut notes: Vec<String> = self.probes.iter().flat_map(Probes::notes).collect();
        notes.dedup();
        if lost > 0 {
            notes.push(format!(
                "{} threads exited faster than their records were read, so they are in [rest]. The \
                 totals are whole",
                count(lost)
            ));
        }
        if overflows > 0 && self.counts_calls {
            notes.push(format!(
                "{} calls could not be followed: there is room for {MAX_CALLERS} calling threads, \
                 and for {MAX_NESTED_CALLS} nested calls in all",
                count(overflows)
            ));
        } else if overflows > 0 {
            notes.push(format!("threads beyond {MAX_THREADS} at once are in [rest]"));
        }
        let missed = sum(|it| it.missed_switches) + self.skipped_runs;
        if missed > 0 {
            notes.push(format!(
                "the kernel preempted the ledger, which so missed {} switches, forks or exits. Their \
                 counts may be in another row, or missing",
                count(missed)
            ));
        }
        if self.counts_whole_cpus && self.has_accounts {
            notes.push("[rest] has the idle CPUs, and the last steps of threads that exit".into());
        }
        notes
    }
}
