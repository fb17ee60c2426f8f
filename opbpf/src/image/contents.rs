//! Bounded reads of a file that notice when it has been written to. A descriptor pins an inode but
//! not its contents, and a mapping of the file would turn truncation into SIGBUS.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::unistd::{Whence, lseek};

use super::descriptor::{Descriptor, Held};
use crate::units::FileOffset;

/// The most that is read at once. The largest real symbol and unwind sections are a fifth of it.
const MAX_READ_BYTES: u64 = 1 << 30;
/// A sparse file costs its maker nothing, so a longer read must be mostly of data.
const MAX_SPARSE_READ_BYTES: u64 = 1 << 20;

pub struct Contents {
    descriptor: Arc<Descriptor>,
    opened: Metadata,
    has_failed: AtomicBool,
}

impl Contents {
    pub fn new(file: File) -> io::Result<Self> {
        let (opened, has_failed) = (file.metadata()?, AtomicBool::new(false));
        Ok(Self { opened, descriptor: Descriptor::new(file), has_failed })
    }

    /// As it was when the file was opened.
    pub fn metadata(&self) -> &Metadata {
        &self.opened
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.opened.dev(), self.opened.ino()) == (other.opened.dev(), other.opened.ino())
    }

    /// As it is now.
    pub fn current_metadata(&self) -> Option<Metadata> {
        self.hold().ok()?.0.metadata().ok()
    }

    pub fn is_unchanged(&self) -> bool {
        let stamp = |metadata: &Metadata| (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        self.current_metadata().is_some_and(|now| stamp(&now) == stamp(&self.opened))
    }

    /// `None` if the range is too long, not in the file or mostly holes, or if the file has changed.
    pub fn read(&self, offset: FileOffset, bytes: u64) -> Option<Vec<u8>> {
        let data = self.try_read(offset, bytes);
        self.has_failed.fetch_or(data.is_none(), Ordering::Relaxed);
        data
    }

    /// Whether any [`Self::read`] has.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    fn try_read(&self, offset: FileOffset, bytes: u64) -> Option<Vec<u8>> {
        if bytes > MAX_READ_BYTES || offset.0.checked_add(bytes)? > self.opened.len() {
            return None;
        }
        let Held(file) = self.hold().ok()?;
        if bytes > MAX_SPARSE_READ_BYTES && holes_in(&file, offset.0, offset.0 + bytes) > bytes / 2
        {
            return None;
        }
        let mut data = bytemuck::try_zeroed_vec(bytes as usize).ok()?;
        file.read_exact_at(&mut data, offset.0).ok()?;
        self.is_unchanged().then_some(data)
    }

    /// Up to `bytes` of a file that is expected to change.
    pub fn read_growing(&self, offset: u64, bytes: usize) -> Vec<u8> {
        let Ok(Held(file)) = self.hold() else { return Vec::new() };
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        let mut data = vec![0; length.saturating_sub(offset).min(bytes as u64) as usize];
        let read = file.read_at(&mut data, offset).unwrap_or(0);
        data.truncate(read);
        data
    }

    pub fn hold(&self) -> io::Result<Held> {
        self.descriptor.hold()
    }
}

/// In bytes. A file system that cannot tell has none.
fn holes_in(file: &File, mut start: u64, end: u64) -> u64 {
    let next = |from: u64, kind| {
        lseek(file, from as i64, kind).map_or(end, |at| (at as u64).max(from).min(end))
    };
    let mut holes = 0;
    while start < end {
        let hole = next(start, Whence::SeekHole);
        start = next(hole + 1, Whence::SeekData);
        holes += start - hole;
    }
    holes
}
