//! The sampler with and without its code for Java and for 32-bit programs. The kernel's check of that
//! code is much of what it costs to start a recording, and most commands run neither. So they start without
//! it. When one appears, the whole sampler is loaded and the first jumps to it. Meanwhile that one spills.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{Builder, JoinHandle};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::ProgramArray;
use aya::programs::{PerfEvent, ProgramFd};
use nix::sys::resource::{Resource, getrlimit};

const WHOLE: &str = "sample";
const NATIVE: &str = "sample_native";
/// To load a program later takes a descriptor for each map meanwhile.
const AMPLE_DESCRIPTORS: u64 = 256;

/// Holds all programs, and the maps to which those that are not loaded yet refer by descriptor.
pub struct Variants {
    programs: Arc<Mutex<Ebpf>>,
    loading: Option<JoinHandle<Result<()>>>,
    failure: Option<anyhow::Error>,
    is_partial: bool,
}

/// Returns the program for the events to run.
pub(super) fn load_first(programs: &mut Ebpf, expects_java: bool) -> Result<ProgramFd> {
    let is_short = getrlimit(Resource::RLIMIT_NOFILE)?.0 < AMPLE_DESCRIPTORS;
    // Before Linux 6.0, arm64 has no jumps out of a program that has functions.
    let native = if expects_java || is_short { None } else { load(programs, NATIVE).ok() };
    native.map_or_else(|| load(programs, WHOLE).context("the kernel refused the sampler"), Ok)
}

fn load(programs: &mut Ebpf, name: &str) -> Result<ProgramFd> {
    let program =
        programs.program_mut(name).with_context(|| format!("the BPF object lacks {name}"));
    let program: &mut PerfEvent = program?.try_into()?;
    program.load()?;
    Ok(program.fd()?.try_clone()?)
}

fn load_successor(programs: &Mutex<Ebpf>) -> Result<()> {
    let programs = &mut *programs.lock().unwrap_or_else(PoisonError::into_inner);
    let whole = load(programs, WHOLE)?;
    let map = programs.map_mut("SUCCESSOR").context("the BPF object lacks SUCCESSOR")?;
    Ok(ProgramArray::try_from(map)?.set(0, &whole, 0)?)
}

impl Variants {
    pub(super) fn new(mut programs: Ebpf) -> Self {
        let is_partial = programs.program(WHOLE).is_none_or(|it| it.fd().is_err());
        if !is_partial {
            // The programs that are loaded hold their maps.
            let names: Vec<String> = programs.maps().map(|(name, _)| name.into()).collect();
            names.iter().for_each(|name| drop(programs.take_map(name)));
        }
        Self { programs: Mutex::new(programs).into(), loading: None, failure: None, is_partial }
    }

    /// Returns at once, since spills must be read while the kernel checks the program.
    pub fn complete(&mut self) {
        if std::mem::take(&mut self.is_partial) {
            let programs = self.programs.clone();
            match Builder::new().spawn(move || load_successor(&programs)) {
                Ok(loading) => self.loading = Some(loading),
                // The targets have taken all the threads that their cgroup or their user may have.
                Err(_) => self.failure = load_successor(&self.programs).err(),
            }
        }
    }

    /// Ends what [`Self::complete`] has begun, if that is done or `waits` is set. Returns a warning.
    pub fn settle(&mut self, waits: bool) -> Option<String> {
        if let Some(loading) = self.loading.take_if(|it| waits || it.is_finished()) {
            self.failure = loading.join().unwrap_or_else(|panic| resume_unwind(panic)).err();
        }
        Some(format!(
            "the sampler for Java and 32-bit programs did not load, so each of their samples \
             spills: {}. `opbpf doctor` says more",
            self.failure.take()?.root_cause()
        ))
    }
}
