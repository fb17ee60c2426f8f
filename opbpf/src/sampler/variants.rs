//! The sampler with and without its code for Java. The kernel's check of that code is much of
//! what it costs to start a recording, and most commands never run a JVM. So they start without it.
//! When a JVM appears, the whole sampler is loaded and the first jumps to it. Meanwhile the JVM spills.

use std::thread::JoinHandle;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::ProgramArray;
use aya::programs::{PerfEvent, ProgramFd};

const WHOLE: &str = "sample";
const NATIVE: &str = "sample_native";

/// Holds all programs, and the maps to which those that are not loaded yet refer by descriptor.
pub struct Variants {
    /// `None` while they are lent to `loading`.
    programs: Option<Ebpf>,
    loading: Option<JoinHandle<(Ebpf, Result<()>)>>,
    lacks_java: bool,
}

/// Returns the program for the events to run.
pub(super) fn load_first(programs: &mut Ebpf, expects_java: bool) -> Result<ProgramFd> {
    // Before Linux 6.0, arm64 has no jumps out of a program that has functions.
    let native = if expects_java { None } else { load(programs, NATIVE).ok() };
    native.map_or_else(|| load(programs, WHOLE).context("the kernel refused the sampler"), Ok)
}

fn load(programs: &mut Ebpf, name: &str) -> Result<ProgramFd> {
    let program =
        programs.program_mut(name).with_context(|| format!("the BPF object lacks {name}"));
    let program: &mut PerfEvent = program?.try_into()?;
    program.load()?;
    Ok(program.fd()?.try_clone()?)
}

fn load_successor(programs: &mut Ebpf) -> Result<()> {
    let whole = load(programs, WHOLE)?;
    let map = programs.map_mut("SUCCESSOR").context("the BPF object lacks SUCCESSOR")?;
    Ok(ProgramArray::try_from(map)?.set(0, &whole, 0)?)
}

impl Variants {
    pub(super) fn new(programs: Ebpf) -> Self {
        let lacks_java = programs.program(WHOLE).is_none_or(|it| it.fd().is_err());
        Self { programs: Some(programs), loading: None, lacks_java }
    }

    /// Returns at once, since spills must be read while the kernel checks the program.
    pub fn add_java(&mut self) {
        if let Some(mut programs) = self.programs.take_if(|_| std::mem::take(&mut self.lacks_java))
        {
            self.loading = Some(std::thread::spawn(move || {
                let result = load_successor(&mut programs);
                (programs, result)
            }));
        }
    }

    /// Ends what [`Self::add_java`] has begun, if that is done or `waits` is set. Returns a warning.
    pub fn settle(&mut self, waits: bool) -> Option<String> {
        let loaded = self.loading.take_if(|it| waits || it.is_finished())?.join();
        let (programs, result) = loaded.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.programs = Some(programs);
        let cause = result.err()?.root_cause().to_string();
        Some(format!(
            "the sampler for Java did not load, so each sample of a JVM spills: {cause}. Attach \
             with --pid to see why"
        ))
    }
}
