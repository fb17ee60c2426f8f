//! Finds the JVM in a process, waits until it has started, and decides whether it can be read.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use opbpf_common::unwind::Rule;

use super::bodies::Bodies;
use super::cache::Cache;
use super::collections::{Collections, UNCOUNTED};
use super::interpreter::Interpreter;
use super::methods::Methods;
use super::structs::{EXPORT_PREFIX, Structs, Unreadable};
use super::threads::{self, Threads};
use super::{Hotspot, Vm, layout};
use crate::jit::code::may_copy_code_of;
use crate::spaces::{Code, Space};
use crate::symbols;
use crate::target::{Memory, procfs};
use crate::units::Pid;
use crate::unwind::Overlay;

/// Beyond its tables, this relies on the shape of frames and of some code, which is checked for each.
const KNOWN_VERSIONS: [std::ops::RangeInclusive<u32>; 2] = [8..=22, 25..=25];
const LIBRARY: &str = "libjvm.so";
const ALL_INLINING: &str = "DebugNonSafepoints";
/// After this many spills, a JVM that has not started no longer makes its process spill.
const MAX_TRIES: u32 = 2000;

pub enum Search {
    /// There was no `libjvm.so` when the space had had this many changes.
    Absent {
        changes: Option<u64>,
    },
    Starting {
        structs: Box<Structs>,
        tries: u32,
    },
    Found(Box<Hotspot>),
    GivenUp,
}

impl Default for Search {
    fn default() -> Self {
        Self::Absent { changes: None }
    }
}

/// Whether the file at `path` is a JVM's library.
pub fn is_jvm(path: &Path) -> bool {
    path.ends_with(LIBRARY)
}

impl Search {
    pub fn may_find_in(space: &Space) -> bool {
        let mut images =
            space.mappings.current().filter_map(|it| it.code.locate(it.addresses.start));
        images.any(|(image, _)| is_jvm(&image.path))
    }

    pub fn found(&mut self) -> Option<&mut Hotspot> {
        if let Self::Found(jvm) = self { Some(jvm) } else { None }
    }

    pub fn go_on(
        &mut self,
        space: &Space,
        memory: Option<&Arc<Memory>>,
        overlay: &mut Overlay,
        notes: &mut Vec<String>,
    ) {
        if let Err(error) = self.step(space, memory, overlay) {
            *self = Self::GivenUp;
            // A JVM that has exited, or a child of one that has run `exec`, is no cause for a warning.
            let mappings = procfs::executable_mappings(space.pid).unwrap_or_default();
            let is_there = mappings.iter().any(|it| is_jvm(&it.path));
            // Nor is one whose agent describes its code.
            if (is_there || !error.is::<Unreadable>()) && space.jitdump.is_none() {
                notes.push(format!(
                    "the JVM with pid {} cannot be read: {error:#}. Its Java frames need \
                     -XX:+PreserveFramePointer and a perf map, from -XX:+UnlockDiagnosticVMOptions \
                     -XX:+DumpPerfMapAtExit or `jcmd PID Compiler.perfmap`. A JVM other than HotSpot \
                     needs -agentpath with libjvmti_oprofile.so",
                    space.pid
                ));
            }
        }
        overlay.hide_generated_code(matches!(self, Self::Starting { tries: ..MAX_TRIES, .. }));
    }

    fn step(
        &mut self,
        space: &Space,
        memory: Option<&Arc<Memory>>,
        overlay: &mut Overlay,
    ) -> Result<()> {
        if let Self::Absent { changes } = self
            && changes.replace(space.mappings.changes()) != Some(space.mappings.changes())
            && let Some(exports) = exports(space)
        {
            let memory = memory.ok_or(Unreadable).context("opbpf lacks CAP_SYS_PTRACE")?;
            ensure!(!exports.is_empty(), "it does not export HotSpot's tables");
            let structs = Structs::read(memory, &exports).ok_or(Unreadable)?;
            *self = Self::Starting { structs: Box::new(structs), tries: 0 };
        }
        if let (Self::Starting { structs, tries }, Some(memory)) = (&mut *self, memory) {
            *tries = tries.saturating_add(1);
            if let Some(jvm) = open(structs, memory, space.pid, overlay)? {
                *self = Self::Found(Box::new(jvm));
            }
        }
        Ok(())
    }
}

/// The addresses of the JVM's symbols, if the process has a JVM.
fn exports(space: &Space) -> Option<HashMap<String, u64>> {
    space.mappings.current().find_map(|mapping| {
        let (image, offset) = mapping.code.locate(mapping.addresses.start)?;
        let file = image.file.as_ref().filter(|_| is_jvm(&image.path))?;
        // The tables are complete once the library has gone on to map its code cache.
        space
            .mappings
            .current()
            .find(|it| it.code == Code::Anonymous && it.from >= mapping.from)?;
        // A mapping starts at a page, which may be a little before its segment.
        let segment =
            file.layout()?.code_segments().find(|it| it.offset.0 + it.bytes > offset.0)?;
        let file_start = mapping.addresses.start.0.wrapping_sub(offset.0);
        let bias = file_start.wrapping_add(segment.offset.0).wrapping_sub(segment.address.0);
        let found = symbols::exports(file, EXPORT_PREFIX).into_iter();
        Some(found.map(|(name, address)| (name, address.0.wrapping_add(bias))).collect())
    })
}

/// `None` while the JVM is still generating its interpreter.
pub(super) fn open(
    structs: &Structs,
    memory: &Arc<Memory>,
    pid: Pid,
    overlay: &mut Overlay,
) -> Result<Option<Hotspot>> {
    let thread_count = structs.global(memory, "Threads::_number_of_threads")?;
    if thread_count == 0 {
        return Ok(None);
    }
    // JDK 8 has HotSpot's own version there, 25, and is the last without a third number.
    let version = match structs.has("Abstract_VM_Version::_vm_security_version") {
        true => structs.global(memory, "Abstract_VM_Version::_vm_major_version")? as u32,
        false => (structs.global(memory, "Abstract_VM_Version::_vm_major_version")? as u32)
            .saturating_sub(17),
    };
    ensure!(
        KNOWN_VERSIONS.iter().any(|known| known.contains(&version)),
        "opbpf does not know JDK {version}"
    );
    let interpreter = match Interpreter::read(structs, memory) {
        Ok(interpreter) if thread_count > 1 || interpreter.is_known_complete() => interpreter,
        Err(error) if thread_count > 1 || !error.is::<Unreadable>() => return Err(error),
        _ => return Ok(None),
    };
    let (mut layout, heaps) = layout::read(structs, memory, version, &interpreter)?;
    let flags = structs.flags_on(memory, &[&[ALL_INLINING, UNCOUNTED], threads::FLAGS].concat())?;
    let collections = Collections::new(structs, memory.clone())?;
    layout.collections = collections.counter_for_sampler(version, &flags);
    let may_copy_code = may_copy_code_of(procfs::file_owner(pid));
    let vm = Vm { memory: memory.clone(), layout, version, may_copy_code };
    let jvm = Hotspot {
        methods: Methods::new(structs)?,
        bodies: Bodies::new(structs, &vm, heaps.clone())?,
        threads: Threads::new(structs, &vm, &flags, pid).ok(),
        frames: Cache::default(),
        collections,
        unnamed: VecDeque::new(),
        last_learned: Vec::new(),
        records_all_inlining: flags.contains(&ALL_INLINING),
        vm,
    };
    for (heap, addresses) in (0..).zip(heaps) {
        overlay.paint(addresses, Some(Rule::JavaCode { heap }.pack()));
    }
    interpreter.paint(overlay);
    overlay.set_jvm(layout);
    Ok(Some(jvm))
}
