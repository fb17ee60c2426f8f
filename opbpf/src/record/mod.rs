//! Runs a recording on three threads. The first keeps up with the kernel and never waits for a
//! symbol or a write, the second names and writes each slice, and the third reads DWARF.

mod builder;
mod code;
mod collector;
mod file_frames;
mod fileless;
mod frames;
mod heap;
mod inbox;
mod kernel_frames;
mod kins;
mod labels;
mod lines;
mod numbering;
mod off_cpu;
mod output;
mod places;
mod session;
mod sink;
mod writer;

use std::path::PathBuf;
use std::time::Duration;

pub use self::output::give_to_sudo_user;
pub use self::session::Session;
pub(crate) use self::sink::Sink;
pub use self::writer::Written;
pub use crate::disk_cache::default_folder as default_cache_folder;
use crate::event::Event;
use crate::sampler::{Engine, Limits};
use crate::target::{CpuList, Target};

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    pub follow_children: bool,
    /// By default, all on which the target can run.
    pub cpus: Option<CpuList>,
    pub engine: Engine,
    pub events: Vec<Event>,
    /// Sets the period of a clock, of cycles and of instructions, where an event has no count.
    pub frequency_hz: u32,
    /// Whether to add the event `off-cpu`: the time for which threads are blocked.
    pub off_cpu: bool,
    /// The time before sampling starts.
    pub delay: Duration,
    /// The time from then to the end, pauses included.
    pub duration: Option<Duration>,
    pub start_paused: bool,
    pub slice: Duration,
    pub output: PathBuf,
    /// Whether to add source lines and inlined functions.
    pub read_debug_info: bool,
    /// Whether to keep the machine code of hot functions.
    pub keep_code: bool,
    /// Searched for separate debug files, before the system's folder.
    pub debug_folders: Vec<PathBuf>,
    /// Where unwind tables and unpacked DWARF are kept for later recordings.
    pub cache_folder: Option<PathBuf>,
    pub limits: Limits,
    pub allow_risky_kernel: bool,
}

/// What a [`Session`] tells its caller as it goes.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// At the end of each slice.
    Sampled {
        elapsed: Duration,
        samples: u64,
    },
    Paused,
    Resumed,
    /// Sampling is over, and the last names are being written.
    Finishing,
}
