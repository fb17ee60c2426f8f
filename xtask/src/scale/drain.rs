//! Machines of up to 256 CPUs. The real recorder is told that so many are present, and so makes
//! tables for them. This fills those as the sampler would, with copies of what CPU 0 has counted.

use std::fs;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use memmap2::{MmapOptions, MmapRaw};
use opbpf_common::counts::{Counters, Entry, Lane, Ledger, Turn};

use crate::bench::bpf_time::Programs;
use crate::shell::workspace;
use crate::trial::{Trial, cpu_s, interrupt, megabytes};

const CPUS: [u32; 3] = [16, 64, 256];
const RATES_HZ: [u32; 2] = [999, 10_000];
/// The first are not measured: in them, the recorder reads symbols and its memory grows.
const SLICES: usize = 9;
const WARM_SLICES: usize = 3;
/// How much more an entry may cost on the most CPUs than on the fewest, for noise and cache misses.
const ALLOWANCE: f64 = 1.5;

struct Cost {
    entries: f64,
    slice_s: f64,
    maps_mb: f64,
    own_mb: f64,
}

/// A BPF array of the recorder.
struct Shared(MmapRaw);

pub fn run(trial: &Trial) -> Result<()> {
    println!(
        "| Rate (Hz) | CPUs | Entries in a slice | CPU for a slice (ms) | For an entry (µs) | Maps (MB) | Recorder (MB) |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|");
    for rate in RATES_HZ {
        let mut costs = Vec::new();
        for cpus in CPUS {
            let Cost { entries, slice_s, maps_mb, own_mb } = measure(trial, cpus, rate)?;
            let (slice_ms, entry_us) = (slice_s * 1e3, slice_s * 1e6 / entries);
            println!(
                "| {rate} | {cpus} | {entries:.0} | {slice_ms:.0} | {entry_us:.2} | {maps_mb:.0} | {own_mb:.0} |"
            );
            costs.push([entry_us, maps_mb / f64::from(cpus), own_mb / f64::from(cpus)]);
        }
        let (fewest, most) = (costs[0], costs[CPUS.len() - 1]);
        let is_linear =
            most[0] <= fewest[0] * ALLOWANCE && most[1] <= fewest[1] && most[2] <= fewest[2];
        ensure!(is_linear, "at {rate} Hz, the cost grows faster than the CPUs");
    }
    Ok(())
}

fn measure(trial: &Trial, cpus: u32, rate: u32) -> Result<Cost> {
    fs::write(trial.folder().join("present"), format!("0-{}\n", cpus - 1))?;
    let script = format!(
        "mount --bind present /sys/devices/system/cpu/present && \
         exec \"$0\" record -q --engine=bpf -F {rate} -- taskset -c 0 /usr/bin/python3 \"$1\" 600"
    );
    let mut recorder = trial.command("unshare");
    recorder.args(["--mount", "sh", "-c", &script]).arg(&trial.opbpf);
    recorder.arg(workspace().join("examples/json_work.py")).stdout(Stdio::null());
    let mut recorder = recorder.stderr(Stdio::null()).spawn()?;
    let fed = Programs::of(&recorder).and_then(|programs| feed(recorder.id(), &programs, cpus));
    interrupt(recorder.id());
    recorder.wait()?;
    let (cost, samples) = fed?;
    let report = trial.report(&["--by", "process"])?;
    let (totals, warnings) = (&report["totals"], &report["warnings"]);
    let [taken, counted] = ["taken", "counted"].map(|name| totals[name].as_u64().unwrap_or(0));
    ensure!(taken == counted && counted > samples, "of {samples} samples fed: {totals} {warnings}");
    Ok(cost)
}

/// The thread ends with the sender, and gives the peak in MB. That comes right after the end of a
/// slice, while the feeder is busy.
fn watch_memory(pid: u32) -> (mpsc::Sender<()>, JoinHandle<f64>) {
    let (sender, end) = mpsc::channel();
    let watch = std::thread::spawn(move || {
        let goes_on =
            || end.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout);
        let sizes = std::iter::from_fn(|| megabytes(pid, "RssAnon").ok().filter(|_| goes_on()));
        sizes.fold(0.0, f64::max)
    });
    (sender, watch)
}

/// Returns the cost, and how many samples it has made up.
fn feed(pid: u32, programs: &Programs, cpus: u32) -> Result<(Cost, u64)> {
    let [turn, lanes, entries] =
        ["TURN", "LANES", "ENTRIES"].map(|name| Shared::of(programs, name));
    let (turn, lanes, entries) = (turn?, lanes?, entries?);
    let turn = || Turn(turn.words()[0].load(Ordering::SeqCst));
    let capacity = (entries.0.len() / size_of::<Entry>()) as u32 / (2 * cpus);
    let table =
        |turn: Turn, cpu: u32| turn.first_entry(cpu, capacity) as usize * size_of::<Entry>();
    let ledger = |turn: Turn, cpu: u32| {
        cpu as usize * size_of::<Lane>()
            + offset_of!(Lane, ledgers)
            + turn.buffer() * size_of::<Ledger>()
    };
    let first_made_up = std::thread::available_parallelism()?.get() as u32;
    let (mut samples, mut marks) = (0, Vec::new());
    let (feeding, watch) = watch_memory(pid);
    let mut all_entries = 0;
    for _ in 0..SLICES {
        let (ended, mut used) = (turn(), 0);
        while turn() == ended {
            used = used.max(lanes.read::<u64>(ledger(ended, 0)) as usize);
            std::thread::sleep(Duration::from_millis(5));
        }
        marks.push((cpu_s(pid)?, all_entries));
        let model = (0..used).map(|it| entries.read(table(ended, 0) + it * size_of::<Entry>()));
        let mut model: Vec<Entry> = model.collect();
        let period_ns = model.first().map_or(0, |entry| entry.period / entry.count.max(1));
        for cpu in first_made_up..cpus {
            // Exact copies would pack so well that a report takes them for a hostile file.
            for entry in &mut model {
                (entry.key.tid, entry.count) = (entry.key.pid + cpu, fastrand::u64(1..=2));
                entry.period = entry.count * period_ns;
            }
            let taken = model.iter().map(|entry| entry.count).sum();
            let sequence = &lanes.words()[cpu as usize * size_of::<Lane>() / 8];
            sequence.fetch_add(1, Ordering::SeqCst);
            let now = turn();
            if lanes.read::<u64>(ledger(now, cpu)) == 0 {
                entries.write(table(now, cpu), &model);
                lanes.write(ledger(now, cpu), &[used as u64]);
                let counters = Counters { taken, ..Counters::default() };
                lanes.write(ledger(now, cpu) + offset_of!(Ledger, counters), &[counters]);
                (samples, all_entries) = (samples + taken, all_entries + used);
            }
            sequence.fetch_add(1, Ordering::SeqCst);
        }
    }
    drop(feeding);
    let own_mb = watch.join().ok().context("the watch of memory has failed")?;
    let ((first_s, first), (last_s, last)) = (marks[WARM_SLICES], marks[SLICES - 1]);
    let slices = (SLICES - 1 - WARM_SLICES) as f64;
    let (entries, slice_s) = ((last - first) as f64 / slices, (last_s - first_s) / slices);
    Ok((Cost { entries, slice_s, maps_mb: programs.map_bytes()? / 1e6, own_mb }, samples))
}

impl Shared {
    fn of(programs: &Programs, name: &str) -> Result<Self> {
        let maps = programs.maps()?;
        let map = maps.iter().find(|it| it.name_as_str() == Some(name));
        let map = map.with_context(|| format!("the recorder has no map {name}"))?;
        let bytes = map.value_size() as usize * map.max_entries() as usize;
        Ok(Self(MmapOptions::new().len(bytes).map_raw(map.fd()?.as_fd().as_raw_fd())?))
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is used in no other way.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }

    fn read<T: bytemuck::Pod>(&self, offset: usize) -> T {
        let words = self.words()[offset / 8..][..size_of::<T>() / 8].iter();
        let words: Vec<u64> = words.map(|word| word.load(Ordering::Relaxed)).collect();
        bytemuck::cast_slice(&words)[0]
    }

    fn write<T: bytemuck::Pod>(&self, offset: usize, values: &[T]) {
        let pairs = self.words()[offset / 8..].iter().zip(bytemuck::cast_slice(values));
        pairs.for_each(|(to, from)| to.store(*from, Ordering::Relaxed));
    }
}
