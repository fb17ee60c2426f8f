//! Code that targets generate as they run. HotSpot is read from its own memory. Any other runtime
//! is named by the perf map or the jitdump that it writes.

mod code;
pub mod files;
mod hotspot;
mod java_names;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

pub use self::code::{Body, Frame, Function, Handover};
use self::files::Follower;
use self::hotspot::Search;
#[cfg(any(test, fuzzing))]
pub use self::hotspot::fuzzing::jvm as fuzz_jvm;
pub use self::hotspot::{Hotspot, is_jvm};
use crate::spaces::{History, Space};
use crate::target::Memory;
use crate::units::Time;
use crate::unwind::{Generated, Overlay};

/// What the caches of all JVMs may take in one epoch.
const MAX_JVM_CACHE_BYTES: usize = 48 << 20;

/// A spill is unwound with the process's code as it is now. A runtime takes longer than this to
/// retire code that was running, free it and generate other code in its place.
const MAX_SPILL_AGE: Duration = Duration::from_millis(250);

/// The address spaces that have generated code and have been sampled, by their serial numbers.
#[derive(Default)]
pub struct Runtimes {
    by_space: HashMap<u64, Runtime>,
    /// Warnings for the user.
    pub notes: Vec<String>,
}

pub struct Runtime {
    pub overlay: Overlay,
    /// `None` without the right to read it.
    memory: Option<Arc<Memory>>,
    pub files: Follower,
    jvm: Search,
    born: Time,
}

impl Runtime {
    pub fn jvm(&mut self) -> Option<&mut Hotspot> {
        self.jvm.found()
    }

    /// What it takes to unwind a sample that was taken at `time`.
    pub fn as_of(&mut self, time: Time) -> Generated<'_> {
        let is_unchanged = Time::now().since(time) <= MAX_SPILL_AGE
            && self.jvm().is_none_or(|jvm| jvm.collections.spare_classes_since(time));
        Generated {
            overlay: &self.overlay,
            memory: self.memory.as_deref().filter(|_| is_unchanged),
        }
    }
}

impl Runtimes {
    /// Looks for what a sample in `space` may need. Call it for each spill.
    pub fn prepare(&mut self, space: &Space) -> Option<&mut Runtime> {
        if !self.by_space.contains_key(&space.serial) && space.has_generated_code() {
            let parent = space.parent.and_then(|parent| self.by_space.get(&parent));
            let runtime = Runtime {
                overlay: Overlay::default(),
                memory: Memory::open(space.pid).ok().map(Into::into),
                files: Follower::new(space, parent.map(|parent| &parent.files)),
                jvm: Search::default(),
                born: space.born,
            };
            self.by_space.insert(space.serial, runtime);
        }
        let runtime = self.by_space.get_mut(&space.serial)?;
        runtime.jvm.go_on(space, runtime.memory.as_ref(), &mut runtime.overlay, &mut self.notes);
        Some(runtime)
    }

    /// Does the slow work of a JVM's first spill ahead of time, so that no samples pile up behind it.
    pub fn anticipate(&mut self, space: &Space) {
        if Search::may_find_in(space) && self.prepare(space).is_some_and(|it| it.jvm().is_some()) {
            for mapping in space.mappings.current() {
                let image = mapping.code.locate(mapping.addresses.start);
                image.and_then(|it| it.0.file.as_ref()).inspect(|file| _ = file.call_frames());
            }
        }
    }

    pub fn get(&mut self, space: &Space) -> Option<&mut Runtime> {
        self.by_space.get_mut(&space.serial)
    }

    pub fn is_empty(&self) -> bool {
        self.by_space.is_empty()
    }

    pub fn has_restless_file(&self) -> bool {
        self.by_space.values().any(|runtime| runtime.files.is_restless())
    }

    /// When the youngest JVM was started, or 0 if that was before the recording. `None` without a JVM.
    pub fn latest_jvm_birth(&mut self) -> Option<Time> {
        self.by_space.values_mut().filter_map(|it| it.jvm().is_some().then_some(it.born)).max()
    }

    /// Reads the names of new Java frames, for about so long in each JVM. Returns whether any are left.
    pub fn read_names(&mut self, patience: Duration) -> bool {
        let jvms = self.by_space.values_mut().filter_map(Runtime::jvm);
        jvms.fold(false, |is_left, jvm| is_left | jvm.read_names(patience))
    }

    /// Keeps up with the runtimes: reads what their JIT files have gained. `is_thorough` also looks for those that were missing.
    /// Calls `changed` for each space whose overlay this changes.
    pub fn follow_files(
        &mut self,
        history: &History,
        is_thorough: bool,
        mut changed: impl FnMut(&Space),
    ) {
        for (serial, runtime) in &mut self.by_space {
            if let Some(jvm) = runtime.jvm.found() {
                jvm.collections.look();
                continue;
            }
            let Some(space) = history.space_by_serial(runtime.files.pid(), *serial) else {
                continue;
            };
            let version = runtime.overlay.version();
            runtime.files.read(space, is_thorough, &mut runtime.overlay, &mut self.notes);
            if runtime.overlay.version() != version {
                changed(space);
            }
        }
    }

    pub fn is_over_budget(&mut self) -> bool {
        let jvms = self.by_space.values_mut().filter_map(Runtime::jvm);
        jvms.map(|jvm| jvm.cached_bytes()).sum::<usize>() > MAX_JVM_CACHE_BYTES
    }

    /// Ends a slice, and forgets the runtimes whose spaces `history` has forgotten. At the end of a
    /// profile, all tentative names become final.
    pub fn end_slice(
        &mut self,
        history: &History,
        ends_epoch: bool,
        ends_profile: bool,
    ) -> files::News {
        let mut news = files::News::default();
        self.by_space.retain(|serial, runtime| {
            let lives = history.space_by_serial(runtime.files.pid(), *serial).is_some();
            match runtime.jvm.found() {
                Some(jvm) => jvm.end_slice(ends_epoch, &mut self.notes),
                None => runtime.files.end_slice(ends_profile || !lives, &mut news, &mut self.notes),
            }
            lives
        });
        news
    }
}
