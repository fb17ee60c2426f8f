//! The catalog leads from a file to its unwind tables. With it the sampler unwinds a young process
//! that nobody has published: it finds the files in the kernel's own list of the mappings.
//!
//! It is a table of sets, in which a slot is `join(tag, position)`. At that position in the arena is a
//! [`Listing`]. The last set is no file's: its first word is the arena's seed, or 0 while that is emptied.

use bytemuck::{Pod, Zeroable};

use crate::arena::{self, Directory, Words};
use crate::hash::{self, mix};

const SET_BITS: u32 = 9;
pub const SEED_SET: u32 = 1 << SET_BITS;
pub const WAYS: usize = 4;

/// One version of a file, as its inode has it.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// In the kernel's own encoding: the major number, and then 20 bits of the minor.
    pub device: u32,
    pub inode: u64,
    /// Of the last change, which no target can set.
    pub seconds: u64,
    pub nanoseconds: u32,
}

impl Identity {
    #[inline(always)]
    const fn words(self) -> [u64; 3] {
        [arena::join(self.device, self.nanoseconds), self.inode, self.seconds]
    }

    /// Its set, and its tag.
    #[inline(always)]
    pub const fn place(self) -> (u32, u32) {
        let [first, second, third] = self.words();
        let digest = mix(mix(mix(0, first), second), third);
        (hash::slot(digest, SET_BITS) as u32, digest as u32)
    }
}

pub struct Listing {
    pub identity: Identity,
    pub directory: Directory,
}

impl Listing {
    pub const fn encode(&self) -> [u64; 4] {
        let [first, second, third] = self.identity.words();
        [first, second, third, self.directory.encode()]
    }

    /// The encoded directory of the listing at `position`, if that is of this very file. Otherwise 0.
    #[inline(always)]
    pub fn directory_of(arena: &impl Words, position: u32, identity: Identity) -> u64 {
        let word = |index: u32| arena.word(position.wrapping_add(index));
        let [first, second, third] = identity.words();
        if (word(0) ^ first) | (word(1) ^ second) | (word(2) ^ third) == 0 { word(3) } else { 0 }
    }
}

/// Like [`crate::settings::KernelLayout`]. With all zeros, the sampler does not use the catalog.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct AreaLayout {
    pub page_bytes: u32,
    /// The root of the tree of areas.
    pub mm_tree: u32,
    /// It changes whenever the areas may have.
    pub mm_lock_seq: u32,
    /// `vm_end` follows it.
    pub area_start: u32,
    pub area_mm: u32,
    pub area_lock_seq: u32,
    pub area_flags: u32,
    pub area_pgoff: u32,
    pub area_file: u32,
    pub file_inode: u32,
    pub file_mount: u32,
    /// From the `vfsmount` within a `mount` to that one's namespace.
    pub mount_namespace: u32,
    pub inode_ino: u32,
    pub inode_sb: u32,
    pub inode_ctime_sec: u32,
    pub inode_ctime_nsec: u32,
    pub super_block_dev: u32,
    pub _padding: u32,
}
