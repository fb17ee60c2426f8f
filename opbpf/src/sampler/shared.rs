//! A BPF array as memory of the recorder.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail};
use aya::maps::Map;
use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};
use opbpf_common::arena::Words;

/// Words that the kernel reads and writes at the same time, hence atomic.
pub struct SharedWords {
    memory: MmapRaw,
}

impl SharedWords {
    pub fn map(map: &Map) -> Result<Self> {
        let Map::Array(array) = map else { bail!("only arrays can be mapped") };
        let info = array.info()?;
        let bytes = info.value_size() as usize * info.max_entries() as usize;
        let memory = MmapOptions::new().len(bytes).map_raw(array.fd().as_fd().as_raw_fd());
        Ok(Self { memory: memory.context("cannot map a BPF array")? })
    }

    /// Zeros that no kernel program sees.
    pub fn private(bytes: usize) -> Result<Self> {
        let memory = MmapOptions::new().len(bytes).map_anon();
        Ok(Self { memory: memory.context("cannot allocate the unwind memory")?.into() })
    }

    /// Puts the start of a BPF array in the place of those of `positions` that there are. They start on a page.
    pub(super) fn replace(
        &mut self,
        positions: Range<usize>,
        array: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let words = &self.words()[positions.start..positions.end.min(self.words().len())];
        let (at, bytes) = (words.as_ptr().cast_mut().cast(), size_of_val(words));
        let (rights, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: it replaces only pages of this mapping, of which nothing is borrowed.
        match unsafe { libc::mmap(at, bytes, rights, flags, array.as_raw_fd(), 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is never accessed in
        // another way by this process.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8) }
    }

    /// Copies the `T` that starts `offset_bytes` into the array.
    pub fn read<T: Pod>(&self, offset_bytes: usize) -> T {
        let mut value = T::zeroed();
        let destination: &mut [u64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut value));
        let source = &self.words()[offset_bytes / 8..][..destination.len()];
        for (to, from) in destination.iter_mut().zip(source) {
            *to = from.load(Ordering::Relaxed);
        }
        value
    }

    pub fn write(&self, position: usize, words: &[u64]) {
        for (to, from) in self.words()[position..position + words.len()].iter().zip(words) {
            to.store(*from, Ordering::Relaxed);
        }
    }
}

impl Words for SharedWords {
    fn word(&self, position: u32) -> u64 {
        self.words().get(position as usize).map_or(0, |word| word.load(Ordering::Relaxed))
    }
}
