//! The kernel's reports of forks, execs, exits and executable mappings, put in order of time.
//! The records are described in perf_event_open(2).

use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use perf_event::data::{KSymbolFlags, Record};
use perf_event::events::Software;
use perf_event::{Clock, SampleFlag};

use super::events::on_cpu;
use crate::image::{FileId, MappedFile};
use crate::units::{Address, FileOffset, Pid, ThreadName, Time};

/// For each CPU. With its header page, this is what `perf_event_mlock_kb` allows by default.
const RING_BYTES: usize = 512 << 10;
/// A mapping's record with a path of PATH_MAX is the longest.
const LONGEST_RECORD_BYTES: usize = 4200;
const PERF_RECORD_MISC_COMM_EXEC: u16 = 1 << 13;

#[derive(Debug)]
pub enum Change {
    Fork {
        parent: Pid,
        child: Pid,
    },
    Exec {
        pid: Pid,
        name: ThreadName,
    },
    /// The main thread, whose name is the process's, took a new one.
    Rename {
        pid: Pid,
        name: ThreadName,
    },
    /// Other threads may live on.
    MainThreadExit {
        pid: Pid,
    },
    Map {
        pid: Pid,
        file: MappedFile,
    },
    KernelCode(KernelCode),
}

/// Code that the kernel generated or freed, such as a BPF program.
#[derive(Debug)]
pub struct KernelCode {
    pub start: Address,
    pub end: Address,
    /// `None` if it was freed.
    pub name: Option<String>,
}

pub struct Sideband {
    rings: Vec<CpuRing>,
    /// Read already, but later than the last horizon.
    early: Vec<(Time, Change)>,
}

struct CpuRing {
    ring: perf_event::Sampler,
    /// When it was last read to its end.
    emptied: Time,
    /// Whether the last record read had filled it.
    was_full: bool,
}

pub struct Batch {
    /// In order of time.
    pub changes: Vec<(Time, Change)>,
    /// Every change up to this time has now been delivered or lost.
    pub horizon: Time,
    /// If a ring overflowed, the time from which changes may be missing.
    pub lost_since: Option<Time>,
}

impl Sideband {
    pub fn open(cpus: &[u32]) -> Result<Self> {
        let open = |cpu: u32| -> std::io::Result<perf_event::Sampler> {
            let mut builder = on_cpu(Software::DUMMY, cpu);
            builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true).ksymbol(true);
            builder.sample(SampleFlag::TIME).sample_id_all(true).clockid(Clock::MONOTONIC);
            let mut ring = builder.wakeup_watermark(RING_BYTES / 4).build()?.sampled(RING_BYTES)?;
            ring.enable()?;
            Ok(ring)
        };
        let mut rings = Vec::new();
        for cpu in cpus {
            let ring = open(*cpu).with_context(|| format!("cannot watch mappings on CPU {cpu}"))?;
            rings.push(CpuRing { ring, emptied: Time::now(), was_full: false });
        }
        Ok(Self { rings, early: Vec::new() })
    }

    /// These become readable when a ring is a quarter full. A storm of threads would otherwise wake
    /// the recorder for each one.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        // SAFETY: each ring owns its descriptor, and is borrowed for as long.
        self.rings.iter().map(|it| unsafe { BorrowedFd::borrow_raw(it.ring.as_raw_fd()) })
    }

    /// Takes the changes up to now. Later ones wait: the change that one of them depends on may
    /// have gone to a ring just after that ring was read.
    pub fn read(&mut self) -> Batch {
        let horizon = Time::now();
        let mut changes = std::mem::take(&mut self.early);
        let lost_since =
            self.rings.iter_mut().filter_map(|it| it.read(horizon, &mut changes)).min();
        changes.sort_by_key(|(time, _)| *time);
        self.early = changes.split_off(changes.partition_point(|(time, _)| *time <= horizon));
        Batch { changes, horizon, lost_since }
    }
}

impl CpuRing {
    /// Returns the time from which records may be missing, if any may.
    fn read(&mut self, now: Time, changes: &mut Vec<(Time, Change)>) -> Option<Time> {
        let (mut bytes, mut last) = (0, std::mem::replace(&mut self.emptied, now));
        let mut lost_since = None;
        while let Some(record) = self.ring.next_record() {
            // With `sample_id_all` and only the time sampled, that is a record's last word.
            let time =
                Time(record.to_contiguous().last_chunk().map_or(0, |it| u64::from_ne_bytes(*it)));
            bytes += record.len() + 8;
            // The kernel reports a loss only with the next record that fits, which may come much
            // later or never. So a ring that was as good as full counts as one, in its stead.
            let is_full = bytes > RING_BYTES - LONGEST_RECORD_BYTES;
            let was_full = std::mem::replace(&mut self.was_full, is_full);
            match record.parse_record() {
                Ok(Record::Lost(_)) if was_full => {}
                Ok(Record::Lost(_)) | Err(_) => lost_since = lost_since.or(Some(last)),
                Ok(parsed) => changes.extend(change(parsed, record.misc()).map(|it| (time, it))),
            }
            lost_since = lost_since.or(is_full.then_some(last));
            last = time;
            if time > now && bytes > RING_BYTES {
                break;
            }
        }
        lost_since
    }
}

/// Processes outside the recorder's PID namespace have pid 0, which nothing follows.
fn change(record: Record<'_>, misc: u16) -> Option<Change> {
    Some(match record {
        Record::Fork(fork) if fork.pid == fork.tid => {
            Change::Fork { parent: Pid(fork.ppid), child: Pid(fork.pid) }
        }
        Record::Exit(exit) if exit.pid == exit.tid => Change::MainThreadExit { pid: Pid(exit.pid) },
        Record::Comm(comm) if comm.pid == comm.tid => {
            let (pid, name) = (Pid(comm.pid), ThreadName::new(&comm.comm));
            match misc & PERF_RECORD_MISC_COMM_EXEC {
                0 => Change::Rename { pid, name },
                _ => Change::Exec { pid, name },
            }
        }
        Record::Mmap2(map) => Change::Map {
            pid: Pid(map.pid),
            file: MappedFile {
                thread: Pid(map.tid),
                addresses: Address(map.addr)..Address(map.addr.saturating_add(map.len)),
                offset: FileOffset(map.pgoff),
                id: FileId { device: libc::makedev(map.maj()?, map.min()?), inode: map.ino()? },
                path: map.filename_os().into(),
            },
        },
        Record::KSymbol(code) => Change::KernelCode(KernelCode {
            start: Address(code.addr),
            end: Address(code.addr.saturating_add(code.len.into())),
            name: (!code.flags.contains(KSymbolFlags::UNREGISTER))
                .then(|| String::from_utf8_lossy(&code.name).into_owned()),
        }),
        _ => return None,
    })
}
