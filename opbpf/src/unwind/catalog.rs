//! Keeps the sampler's catalog of files: see [`opbpf_common::catalog`].

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};

use opbpf_common::arena;
use opbpf_common::catalog::{Identity, SEED_SET, WAYS};

use crate::sampler::SharedWords;

pub struct Catalog(SharedWords);

/// On btrfs, `stat` gives another device than the inode has. The sampler never finds
/// such a file, so it spills, and the recorder is woken in time to open the file through the process.
pub(super) fn identity(file: &Metadata) -> Identity {
    Identity {
        device: libc::major(file.dev()) << 20 | libc::minor(file.dev()),
        inode: file.ino(),
        seconds: file.ctime() as u64,
        nanoseconds: file.ctime_nsec() as u32,
    }
}

impl Catalog {
    pub fn new(slots: SharedWords) -> Self {
        Self(slots)
    }

    /// Empties it, for an arena with this seed.
    pub(super) fn open(&self, seed: u64) {
        self.0.words().iter().for_each(|slot| slot.store(0, Ordering::Relaxed));
        self.set(SEED_SET)[0].store(seed, Ordering::Release);
    }

    pub(super) fn close(&self) {
        self.set(SEED_SET)[0].store(0, Ordering::Release);
    }

    /// `listing` is a position in the arena. A file that loses its slot gets one again at its next spill.
    pub(super) fn enter(&self, file: Identity, listing: u32) {
        let (set, tag) = file.place();
        let slot = (self.slot(set, |it| arena::split(it).0 == tag))
            .or_else(|| self.slot(set, |it| it == 0))
            .unwrap_or_else(|| &self.set(set)[fastrand::usize(..WAYS)]);
        slot.store(arena::join(tag, listing), Ordering::Release);
    }

    /// Once a file is closed, its device and its inode can be another's.
    pub(super) fn remove(&self, file: Identity, listing: u32) {
        let (set, tag) = file.place();
        let slot = self.slot(set, |it| it == arena::join(tag, listing));
        slot.inspect(|it| it.store(0, Ordering::Release));
    }

    fn set(&self, set: u32) -> &[AtomicU64] {
        &self.0.words()[set as usize * WAYS..][..WAYS]
    }

    fn slot(&self, set: u32, is_wanted: impl Fn(u64) -> bool) -> Option<&AtomicU64> {
        self.set(set).iter().find(|slot| is_wanted(slot.load(Ordering::Relaxed)))
    }
}
