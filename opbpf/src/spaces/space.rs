//! One address space: a process from its fork or exec up to its next exec or its exit.

use std::sync::Arc;

use super::timeline::Timeline;
use crate::image::{Image, Root};
use crate::units::{Address, FileOffset, Pid, ThreadName, Time};

pub struct Space {
    /// Unique in a recording.
    pub serial: u64,
    pub pid: Pid,
    /// That of the main thread.
    pub name: ThreadName,
    pub mappings: Timeline<Code>,
    pub(super) born: Time,
    pub(super) root: Arc<Root>,
    /// When `/proc` was last read for it.
    pub(super) synchronized: Time,
}

#[derive(Clone)]
pub enum Code {
    /// `base` is the address that the start of the file would have.
    File { image: Arc<Image>, base: Address },
    /// Memory that is no file's, such as a JIT compiler's.
    Anonymous,
}

impl Code {
    /// The place in a file that `address` is, if this code is a file's.
    pub fn locate(&self, address: Address) -> Option<(&Arc<Image>, FileOffset)> {
        let Self::File { image, base } = self else { return None };
        Some((image, FileOffset(address.0.wrapping_sub(base.0))))
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        let identity = |code: &Self| code.locate(Address(0)).map(|(image, at)| (image.serial, at));
        identity(self) == identity(other)
    }
}
