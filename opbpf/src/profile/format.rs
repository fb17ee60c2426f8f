//! The protobuf messages of a profile file. A tag is never reused or retyped; readers skip those
//! that they do not know.
//!
//! Each table is numbered from 1 in the order of the file, and 0 means none.

use std::collections::BTreeMap;

use prost::{Enumeration, Message};

/// One frame of the file: additions to the tables, and perhaps a slice that refers to them. A new
/// list anywhere in it needs its line in `weight.rs`.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    /// In the first record.
    #[prost(message, optional, tag = 1)]
    pub recording: Option<Recording>,
    /// The sizes of the tables before this record, so that numbers survive the loss of another.
    #[prost(message, optional, tag = 2)]
    pub before: Option<TableSizes>,
    #[prost(message, repeated, tag = 3)]
    pub images: Vec<Image>,
    #[prost(message, repeated, tag = 4)]
    pub functions: Vec<Function>,
    #[prost(string, repeated, tag = 5)]
    pub source_files: Vec<String>,
    #[prost(message, repeated, tag = 6)]
    pub frames: Vec<Frame>,
    /// A stack is a frame on top of an earlier stack: this many numbers earlier, or none if 0.
    #[prost(uint32, repeated, tag = 7)]
    pub stack_callers: Vec<u32>,
    #[prost(uint32, repeated, tag = 8)]
    pub stack_frames: Vec<u32>,
    #[prost(message, repeated, tag = 9)]
    pub processes: Vec<Process>,
    #[prost(message, repeated, tag = 10)]
    pub threads: Vec<Thread>,
    #[prost(message, repeated, tag = 11)]
    pub namings: Vec<Naming>,
    #[prost(message, optional, tag = 12)]
    pub slice: Option<Slice>,
    /// Warnings of the recorder, which every report repeats.
    #[prost(string, repeated, tag = 13)]
    pub notes: Vec<String>,
    /// The recorder ended in good order, and nothing follows.
    #[prost(bool, tag = 14)]
    pub is_last: bool,
    #[prost(message, repeated, tag = 15)]
    pub jit_files: Vec<JitFile>,
    #[prost(message, repeated, tag = 16)]
    pub codes: Vec<Code>,
    #[prost(message, repeated, tag = 17)]
    pub builds: Vec<Build>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Recording {
    #[prost(string, tag = 1)]
    pub recorder_version: String,
    /// The command line, or the pids or the cgroup, in words.
    #[prost(string, tag = 2)]
    pub target: String,
    #[prost(string, tag = 3)]
    pub host: String,
    #[prost(string, tag = 4)]
    pub kernel: String,
    #[prost(string, tag = 5)]
    pub architecture: String,
    /// The moment from which all other times count.
    #[prost(uint64, tag = 6)]
    pub start_unix_ns: u64,
    /// The same moment on CLOCK_MONOTONIC.
    #[prost(uint64, tag = 7)]
    pub start_monotonic_ns: u64,
    /// The CPUs that were sampled.
    #[prost(uint32, repeated, tag = 8)]
    pub cpus: Vec<u32>,
    /// Referred to by index, from 0.
    #[prost(message, repeated, tag = 9)]
    pub events: Vec<Event>,
    /// `bpf` or `perf`. Empty stands for `bpf`.
    #[prost(string, tag = 10)]
    pub engine: String,
    /// How long the recorder took to get ready, before the start.
    #[prost(uint64, tag = 11)]
    pub setup_ns: u64,
    /// No slice ends later. 0 if that was not known at the start.
    #[prost(uint64, tag = 12)]
    pub max_duration_ns: u64,
    /// Of a file that an agent wrote: its name and inode number then. No other is ever removed.
    #[prost(string, tag = 13)]
    pub seal: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub unit: String,
    /// The units that one sample stands for.
    #[prost(uint64, tag = 3)]
    pub period: u64,
    /// It followed the targets' threads, and so counted nothing else. Otherwise it watched CPUs.
    #[prost(bool, tag = 4)]
    pub follows_threads: bool,
    /// It is a clock that ran on in a mode, user or kernel, in which it took no samples.
    #[prost(bool, tag = 5)]
    pub has_blind_mode: bool,
    /// Its rows hold time that was measured, so their numbers of samples say little.
    #[prost(bool, tag = 6)]
    pub is_measured: bool,
}

impl Event {
    pub const NANOSECONDS: &str = "nanoseconds";
    pub const EVENTS: &str = "events";

    pub fn off_cpu() -> Self {
        let (name, unit) = ("off-cpu".into(), Self::NANOSECONDS.into());
        Self { name, unit, period: 1, is_measured: true, ..Self::default() }
    }

    pub fn is_time(&self) -> bool {
        self.unit == Self::NANOSECONDS
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct TableSizes {
    #[prost(uint32, tag = 1)]
    pub images: u32,
    #[prost(uint32, tag = 2)]
    pub functions: u32,
    #[prost(uint32, tag = 3)]
    pub source_files: u32,
    #[prost(uint32, tag = 4)]
    pub frames: u32,
    #[prost(uint32, tag = 5)]
    pub stacks: u32,
    #[prost(uint32, tag = 6)]
    pub processes: u32,
    #[prost(uint32, tag = 7)]
    pub threads: u32,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Image {
    /// As the target saw it, or a name in brackets such as `[kernel]`.
    #[prost(string, tag = 1)]
    pub path: String,
    #[prost(bytes, tag = 2)]
    pub build_id: Vec<u8>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Function {
    #[prost(string, tag = 1)]
    pub name: String,
    /// The name with its parameters, where those are known.
    #[prost(string, tag = 2)]
    pub signature: String,
    /// The real name is not known.
    #[prost(bool, tag = 3)]
    pub is_placeholder: bool,
    /// Of its symbol, in its ELF file or in the kernel. 0 if it is inlined, generated or has none.
    #[prost(uint64, tag = 4)]
    pub start: u64,
}

impl Function {
    pub fn full_name(&self) -> &str {
        if self.signature.is_empty() { &self.name } else { &self.signature }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
#[repr(i32)]
pub enum FrameKind {
    /// Nothing is known of what was at its address.
    Unknown = 0,
    Native = 1,
    Kernel = 2,
    /// Made as the process ran, or interpreted. It has a body if it has a name.
    Generated = 3,
    /// No code: the root of a stack that is cut, named for the reason.
    Cut = 4,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Frame {
    #[prost(enumeration = "FrameKind", tag = 1)]
    pub kind: i32,
    #[prost(uint32, tag = 2)]
    pub image: u32,
    /// In the sampled instruction, or in a caller's call. Processes share the frames of a file, and
    /// this is the address in the first of them.
    #[prost(uint64, tag = 3)]
    pub address: u64,
    #[prost(uint64, tag = 4)]
    pub file_offset: u64,
    /// The function that holds the code, then those inlined there, outermost first.
    #[prost(message, repeated, tag = 5)]
    pub places: Vec<Place>,
    /// Of a frame in no file, whose address means something only there and then.
    #[prost(uint32, tag = 6)]
    pub process: u32,
    #[prost(uint64, tag = 7)]
    pub first_seen_ns: u64,
    /// 0 if it may have been seen at any later time.
    #[prost(uint64, tag = 8)]
    pub last_seen_ns: u64,
    #[prost(message, optional, boxed, tag = 9)]
    pub body: Option<Box<Body>>,
}

/// One compilation of a function, or an interpreter's running of it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub struct Body {
    #[prost(string, tag = 1)]
    pub runtime: String,
    /// Empty if it is not known.
    #[prost(string, tag = 2)]
    pub tier: String,
    /// The runtime's number for the compilation, or its place in a JIT file. 0 if it has none.
    #[prost(uint64, tag = 3)]
    pub number: u64,
}

/// A perf map or a jitdump that may come to name generated frames that have no name yet.
#[derive(Clone, PartialEq, Message)]
pub struct JitFile {
    #[prost(uint32, tag = 1)]
    pub pid: u32,
    /// As the process sees it.
    #[prost(string, tag = 2)]
    pub path: String,
    #[prost(bool, tag = 3)]
    pub is_dump: bool,
    /// The process's user.
    #[prost(uint32, tag = 4)]
    pub owner: u32,
    /// Whether the process had the recorder's root directory.
    #[prost(bool, tag = 5)]
    pub shares_root: bool,
    /// As in `/proc/PID/stat`.
    #[prost(uint64, tag = 6)]
    pub process_start_ticks: u64,
    #[prost(uint64, tag = 7)]
    pub process_start_unix_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Place {
    #[prost(uint32, tag = 1)]
    pub function: u32,
    #[prost(uint32, tag = 2)]
    pub source_file: u32,
    #[prost(uint32, tag = 3)]
    pub line: u32,
}

/// Replaces the places of an earlier frame.
#[derive(Clone, PartialEq, Message)]
pub struct Naming {
    #[prost(uint32, tag = 1)]
    pub frame: u32,
    #[prost(message, repeated, tag = 2)]
    pub places: Vec<Place>,
    /// If this is not 0, it and the body replace the frame's too.
    #[prost(uint32, tag = 3)]
    pub image: u32,
    #[prost(message, optional, boxed, tag = 4)]
    pub body: Option<Box<Body>>,
}

/// The machine code of a hot function, or of one compilation of it.
#[derive(Clone, PartialEq, Message)]
pub struct Code {
    /// The frames that were sampled in it, as differences from the one before.
    #[prost(uint64, repeated, tag = 1)]
    pub frames: Vec<u64>,
    /// Of its first byte: in its ELF file, or where generated code ran.
    #[prost(uint64, tag = 2)]
    pub address: u64,
    #[prost(uint64, tag = 3)]
    pub file_offset: u64,
    #[prost(uint64, tag = 4)]
    pub length: u64,
    /// The parts that are kept, in order.
    #[prost(message, repeated, tag = 5)]
    pub stretches: Vec<Stretch>,
    /// A scope is a place, inlined into an earlier scope or into none. They count from 1.
    #[prost(uint32, repeated, tag = 6)]
    pub scope_callers: Vec<u32>,
    #[prost(message, repeated, tag = 7)]
    pub scope_places: Vec<Place>,
    /// From each offset on, the code is of that scope. Offsets are differences.
    #[prost(uint64, repeated, tag = 8)]
    pub span_offsets: Vec<u64>,
    #[prost(uint32, repeated, tag = 9)]
    pub span_scopes: Vec<u32>,
    /// The names of addresses to which it calls or jumps.
    #[prost(btree_map = "uint64, string", tag = 10)]
    pub targets: BTreeMap<u64, String>,
}

impl Code {
    /// Of a native frame in it.
    pub fn address_of(&self, file_offset: u64) -> u64 {
        self.address.wrapping_add(file_offset.wrapping_sub(self.file_offset))
    }
}

/// Whole instructions.
#[derive(Clone, PartialEq, Message)]
pub struct Stretch {
    #[prost(uint64, tag = 1)]
    pub offset: u64,
    #[prost(bytes, tag = 2)]
    pub bytes: Vec<u8>,
}

/// When the file of an image was written. A source that is newer may not be what it was built from.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Build {
    #[prost(uint32, tag = 1)]
    pub image: u32,
    #[prost(uint64, tag = 2)]
    pub modified_unix_ns: u64,
}

/// A process from a fork or an exec up to its next exec, its next name or its exit.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Process {
    #[prost(uint32, tag = 1)]
    pub pid: u32,
    #[prost(string, tag = 2)]
    pub name: String,
    /// The path of its executable, as it saw that. Empty for a kernel thread, or if it is not known.
    #[prost(string, tag = 3)]
    pub program: String,
    /// The id of its container. Only the agent reads this and the next.
    #[prost(string, tag = 4)]
    pub container: String,
    /// As OpenTelemetry's variables in its environment name it.
    #[prost(string, tag = 5)]
    pub service: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Thread {
    #[prost(uint32, tag = 1)]
    pub process: u32,
    /// 0 for several threads of this name together.
    #[prost(uint32, tag = 2)]
    pub tid: u32,
    #[prost(string, tag = 3)]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Slice {
    #[prost(uint64, tag = 1)]
    pub start_ns: u64,
    #[prost(uint64, tag = 2)]
    pub end_ns: u64,
    #[prost(message, repeated, tag = 3)]
    pub batches: Vec<Batch>,
}

/// The samples of one event on one CPU in one slice, and the account of them.
#[derive(Clone, PartialEq, Message)]
pub struct Batch {
    #[prost(uint32, tag = 1)]
    pub event: u32,
    #[prost(uint32, tag = 2)]
    pub cpu: u32,
    /// What the event itself counted, in its unit.
    #[prost(uint64, tag = 3)]
    pub event_count: u64,
    /// The runs of the sampler, by what they found: an idle CPU, another process or a target.
    #[prost(uint64, tag = 4)]
    pub idle: u64,
    #[prost(uint64, tag = 5)]
    pub bystanders: u64,
    #[prost(uint64, tag = 6)]
    pub taken: u64,
    /// Samples that the recorder unwound.
    #[prost(uint64, tag = 7)]
    pub spilled: u64,
    /// Samples that are in no row, by cause.
    #[prost(btree_map = "string, uint64", tag = 8)]
    pub dropped: BTreeMap<String, u64>,
    /// Samples whose stacks are cut, by reason.
    #[prost(btree_map = "string, uint64", tag = 9)]
    pub cut: BTreeMap<String, u64>,
    /// The rows, as four columns. Threads and stacks are differences from the row before.
    #[prost(sint32, repeated, tag = 10)]
    pub threads: Vec<i32>,
    #[prost(sint32, repeated, tag = 11)]
    pub stacks: Vec<i32>,
    #[prost(uint64, repeated, tag = 12)]
    pub counts: Vec<u64>,
    /// A row's summed period, less its count times the event's period. Zeros at the end are left out.
    #[prost(sint64, repeated, tag = 13)]
    pub period_excesses: Vec<i64>,
    /// The time in which the event should have counted.
    #[prost(uint64, tag = 14)]
    pub enabled_ns: u64,
    /// The parts of it in which other events had the PMU, and in which the kernel held it back.
    #[prost(uint64, tag = 15)]
    pub multiplexed_ns: u64,
    #[prost(uint64, tag = 16)]
    pub throttled_ns: u64,
    /// What left the kernel for the counted samples: entries of its tables, and single samples.
    #[prost(uint64, tag = 17)]
    pub entries: u64,
}

impl Batch {
    /// What `events` would have been if the event had counted all the time.
    pub fn scaled(&self, events: u64) -> u64 {
        let off_ns = self.multiplexed_ns.saturating_add(self.throttled_ns);
        match self.enabled_ns.checked_sub(off_ns) {
            Some(on_ns) if on_ns > 0 && off_ns > 0 => {
                (events as f64 * self.enabled_ns as f64 / on_ns as f64) as u64
            }
            _ => events,
        }
    }

    /// The events that each row stands for, given the event's `period`.
    pub fn row_events(&self, period: u64) -> impl Iterator<Item = u64> {
        let excesses = self.period_excesses.iter().copied().chain(std::iter::repeat(0));
        (self.counts.iter().zip(excesses)).map(move |(count, excess)| {
            // An excess means nothing without its period, which is lost with the first record.
            let excess = if period == 0 { excess.max(0) } else { excess };
            self.scaled(count.wrapping_mul(period.max(1)).wrapping_add_signed(excess))
        })
    }
}
