//! Numbers the things in a profile, and gathers the new ones into the next record.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::collector::Slice;
use super::labels::Labels;
use super::numbering::{FEW, MANY, Numbering, SOME};
use crate::profile::Drop;
use crate::profile::format::{self, Batch, Record, Recording, TableSizes};
use crate::resolve::{Process, Tally, Thread};
use crate::sampler::Account;
use crate::symbols::Name;
use crate::tree::Tree;
use crate::units::Time;

#[derive(Default)]
pub struct Builder {
    pub record: Record,
    /// The executables of the slice at hand, by space.
    pub programs: HashMap<u64, Arc<Path>>,
    /// Likewise.
    pub labels: HashMap<u64, Labels>,
    /// With what is in `record`.
    sizes: TableSizes,
    images: Numbering<format::Image, FEW>,
    functions: Numbering<(Name, u64), SOME>,
    source_files: Numbering<String, SOME>,
    stacks: Tree,
    processes: Numbering<Process, FEW>,
    threads: Numbering<Thread, FEW>,
}

fn push<T>(table: &mut Vec<T>, size: &mut u32, item: T) -> u32 {
    table.push(item);
    *size += 1;
    *size
}

fn function(Name { bare: name, signature, is_placeholder }: Name, start: u64) -> format::Function {
    format::Function { name, signature, is_placeholder, start }
}

impl Builder {
    pub fn take_record(&mut self) -> Record {
        std::mem::replace(
            &mut self.record,
            Record { before: Some(self.sizes), ..Record::default() },
        )
    }

    pub fn image(&mut self, path: String, build_id: &[u8]) -> u32 {
        self.images.get_or_add(format::Image { path, build_id: build_id.into() }, |image| {
            push(&mut self.record.images, &mut self.sizes.images, image.clone())
        })
    }

    pub fn function(&mut self, name: Name) -> u32 {
        self.symbol(name, 0)
    }

    pub fn symbol(&mut self, name: Name, start: u64) -> u32 {
        self.functions.get_or_add((name, start), |(name, _)| {
            push(
                &mut self.record.functions,
                &mut self.sizes.functions,
                function(name.clone(), start),
            )
        })
    }

    /// For a caller that knows it again by its `start`, which is cheaper than by its name.
    pub fn add_symbol(&mut self, name: Name, start: u64) -> u32 {
        push(&mut self.record.functions, &mut self.sizes.functions, function(name, start))
    }

    pub fn source_file(&mut self, path: String) -> u32 {
        if path.is_empty() {
            return 0;
        }
        self.source_files.get_or_add(path, |path| {
            push(&mut self.record.source_files, &mut self.sizes.source_files, path.clone())
        })
    }

    pub fn add_frame(&mut self, frame: format::Frame) -> u32 {
        push(&mut self.record.frames, &mut self.sizes.frames, frame)
    }

    pub fn expect_stacks(&self, count: usize) {
        self.stacks.preload(count);
    }

    /// The stack that is `frame` on top of `caller`, which is 0 at the root.
    pub fn stack(&mut self, caller: u32, frame: u32) -> u32 {
        self.stacks.forget_beyond(MANY);
        let (number, is_new) = self.stacks.child(caller, frame);
        if is_new {
            push(&mut self.record.stack_frames, &mut self.sizes.stacks, frame);
            self.record.stack_callers.push(if caller == 0 { 0 } else { number - caller });
        }
        number
    }

    pub fn process(&mut self, process: Process) -> u32 {
        self.processes.get_or_add(process, |process| {
            let program = self.programs.get(&process.space);
            let labels = self.labels.get(&process.space).cloned().unwrap_or_default();
            let process = format::Process {
                pid: process.pid.0,
                name: process.name.to_string(),
                program: program.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default(),
                container: labels.container.unwrap_or_default(),
                service: labels.service.unwrap_or_default(),
            };
            push(&mut self.record.processes, &mut self.sizes.processes, process)
        })
    }

    pub fn thread(&mut self, thread: &Thread) -> u32 {
        let process = self.process(thread.process);
        self.threads.get_or_add(thread.clone(), |thread| {
            let tid = thread.tid.map_or(0, |tid| tid.0);
            let name =
                thread.full_name.as_deref().map_or_else(|| thread.name.to_string(), String::from);
            push(
                &mut self.record.threads,
                &mut self.sizes.threads,
                format::Thread { process, tid, name },
            )
        })
    }

    /// Puts `slice` into the record. `stacks` has the stack of each of its tallies.
    pub fn set_slice(&mut self, slice: &Slice, stacks: &[u32], recording: &Recording) {
        let mut batches: BTreeMap<(u32, u32), Batch> =
            slice.accounts.iter().map(|it| ((it.event, it.cpu), empty_batch(it))).collect();
        // Tallies come CPU by CPU, and mostly thread by thread.
        let mut rows: BTreeMap<(u32, u32), Vec<Row>> = BTreeMap::new();
        let mut stacks = stacks.iter().copied();
        let is_alike =
            |a: &Tally, b: &Tally| (a.event, a.cpu, &a.thread) == (b.event, b.cpu, &b.thread);
        for run in slice.resolved.tallies.chunk_by(is_alike) {
            let (source, thread) = ((run[0].event, run[0].cpu), self.thread(&run[0].thread));
            let (batch, rows) =
                (batches.entry(source).or_default(), rows.entry(source).or_default());
            batch.entries += run.len() as u64;
            for (tally, stack) in run.iter().zip(&mut stacks) {
                rows.push(Row { thread, stack, count: tally.count, summed_period: tally.period });
                if let Some(cut) = slice.resolved.chains[tally.chain].cut {
                    *batch.cut.entry(cut.reason().into()).or_default() += tally.count;
                }
            }
        }
        for (source, rows) in rows {
            let period = recording.events[source.0 as usize].period;
            add_rows(batches.entry(source).or_default(), rows, period);
        }
        let origin = Time(recording.start_monotonic_ns);
        let has_news = |it: &Batch| it.event_count > 0 || it.taken > 0 || it.multiplexed_ns > 0;
        self.record.slice = Some(format::Slice {
            start_ns: slice.start.since(origin).as_nanos() as u64,
            end_ns: slice.end.since(origin).as_nanos() as u64,
            batches: batches.into_values().filter(has_news).collect(),
        });
    }
}

struct Row {
    thread: u32,
    stack: u32,
    count: u64,
    summed_period: u64,
}

fn add_rows(batch: &mut Batch, mut rows: Vec<Row>, period: u64) {
    rows.sort_unstable_by_key(|row| u64::from(row.thread) << 32 | u64::from(row.stack));
    rows.dedup_by(|later, first| {
        let is_same = (later.thread, later.stack) == (first.thread, first.stack);
        if is_same {
            first.count += later.count;
            first.summed_period = first.summed_period.wrapping_add(later.summed_period);
        }
        is_same
    });
    let (mut last_thread, mut last_stack) = (0, 0);
    for Row { thread, stack, count, summed_period } in rows {
        batch.threads.push(thread.wrapping_sub(last_thread) as i32);
        batch.stacks.push(stack.wrapping_sub(last_stack) as i32);
        batch.counts.push(count);
        let excess = summed_period.wrapping_sub(count.wrapping_mul(period)) as i64;
        if excess != 0 {
            batch.period_excesses.resize(batch.counts.len() - 1, 0);
            batch.period_excesses.push(excess);
        }
        (last_thread, last_stack) = (thread, stack);
    }
}

fn empty_batch(account: &Account) -> Batch {
    let (counters, reading) = (&account.counters, &account.reading);
    let drops = [
        (Drop::TableFull, counters.dropped_table_full),
        (Drop::SpillLate, counters.spilled - account.spills_received),
        (Drop::RingFull, counters.dropped_ring_full),
        (Drop::PerfRingFull, account.lost),
    ];
    Batch {
        event: account.event,
        cpu: account.cpu,
        event_count: reading.count,
        enabled_ns: reading.enabled_ns,
        multiplexed_ns: reading.multiplexed_ns,
        throttled_ns: reading.throttled_ns,
        idle: counters.idle,
        bystanders: counters.bystanders,
        taken: counters.taken,
        spilled: counters.spilled,
        dropped: (drops.into_iter().filter(|(_, samples)| *samples > 0))
            .map(|(drop, samples)| (drop.cause().into(), samples))
            .collect(),
        ..Batch::default()
    }
}
