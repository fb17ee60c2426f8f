//! Reads the kernel's list of a process's mappings, which is a maple tree of `vm_area_struct`.
//! `bpf_find_vma` serves only one call in an interrupt. No lock is taken here, so what the tree
//! gives counts only if it says itself that it is this process's, and holds the address.

use opbpf_common::catalog::Identity;

use crate::maps::setting;
use crate::primitives::{copy_kernel, opaque, read_kernel};
use crate::task::Current;

const VM_EXEC: u64 = 4;
/// From Linux 6.13 on, this bit of the nanoseconds tells whether anyone has asked for them.
const I_CTIME_QUERIED: u32 = 1 << 31;
/// The namespace of the mounts through which overlayfs opens the files below it.
const MNT_NS_INTERNAL: u64 = -22_i64 as u64;

/// Enough for several hundred areas.
const MAX_HEIGHT: usize = 3;
const NODE_WORDS: usize = 32;
/// A pointer to a node has the node's type in these bits.
const TYPE_MASK: u64 = 0xf << 3;
const LEAF: u64 = 1 << 3;
/// A node has a word, then the last address of each of its slots but one, then the slots.
const LEAF_SLOTS: u64 = 16;
const BRANCH_SLOTS: u64 = 10;

macro_rules! member {
    ($address:expr, $offset:ident) => {
        read_kernel($address + u64::from(setting!(areas.$offset)))
    };
}

pub type Node = [u64; NODE_WORDS];

/// An `mm_struct`.
#[repr(C)]
pub struct Memory {
    address: u64,
    /// It is higher after any change of the mappings.
    pub version: u32,
}

impl Memory {
    #[inline(always)]
    pub fn current() -> Self {
        let (memory, offset) = (Current::get().memory(), setting!(areas.mm_lock_seq) as usize);
        // SAFETY: the verifier checks the offset and the size against the kernel's types.
        let read = || unsafe { memory.add(offset).cast::<u32>().read_volatile() };
        Self { address: memory as u64, version: if memory.is_null() { 0 } else { read() } }
    }
}

/// An executable mapping of a file.
pub struct Area {
    pub start: u64,
    pub end: u64,
    /// The address that the start of the file would have.
    pub base: u64,
    pub file: Identity,
    pub witness: Witness,
}

/// Tells later whether an area is still as it was. The kernel marks an area with the version of the
/// mappings before it changes or removes it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Witness {
    /// 0 if it was being changed, or had no mark yet.
    area: u64,
    mark: u32,
}

impl Witness {
    /// Take it before anything else is read of the area.
    #[inline(always)]
    fn new(area: u64, memory: &Memory) -> Self {
        let mark: u32 = member!(area, area_lock_seq);
        Self { area: if mark < memory.version { area } else { 0 }, mark }
    }

    /// Another process may have been given the area's place, and has its own versions.
    #[inline(always)]
    pub fn is_unchanged(self, memory: &Memory) -> bool {
        self.area != 0
            && (member!(self.area, area_lock_seq), member!(self.area, area_mm))
                == (self.mark, memory.address)
    }
}

#[inline(always)]
pub fn can_be_read() -> bool {
    setting!(areas.page_bytes) != 0
}

#[inline(always)]
pub fn find(memory: &Memory, address: u64, node: &mut Node) -> Option<Area> {
    let mut next: u64 = member!(memory.address, mm_tree);
    for _ in 0..MAX_HEIGHT {
        let is_leaf = next & TYPE_MASK == LEAF;
        copy_kernel(node, (next & !(size_of::<Node>() as u64 - 1)) as *const _);
        let slots = if is_leaf { LEAF_SLOTS } else { BRANCH_SLOTS };
        next = node[opaque(slots + slots_below(node, address)) as usize % NODE_WORDS];
        if is_leaf {
            return describe(next, memory, address);
        }
    }
    None
}

/// Counts without a branch. An unused limit is 0, and a slot is 0 or a kernel address, so neither counts.
#[inline(never)]
fn slots_below(node: &Node, address: u64) -> u64 {
    let is_below =
        |last: &u64| opaque((last.wrapping_sub(1) >> 12).wrapping_sub(address >> 12)) >> 63;
    node[1..LEAF_SLOTS as usize].iter().map(is_below).sum()
}

#[inline(always)]
fn describe(area: u64, memory: &Memory, address: u64) -> Option<Area> {
    let witness = Witness::new(area, memory);
    let [start, end]: [u64; 2] = member!(area, area_start);
    let (owner, flags, file): (u64, u64, u64) =
        (member!(area, area_mm), member!(area, area_flags), member!(area, area_file));
    if owner != memory.address
        || !(start..end).contains(&address)
        || flags & VM_EXEC == 0
        || file == 0
    {
        return None;
    }
    // The recorder is told of the overlay's file, which it can open only while the process lives.
    let mount: u64 = member!(file, file_mount);
    let namespace: u64 = member!(mount, mount_namespace);
    if namespace == MNT_NS_INTERNAL {
        return None;
    }
    let (page, inode): (u64, u64) = (member!(area, area_pgoff), member!(file, file_inode));
    let (super_block, nanoseconds): (u64, u32) =
        (member!(inode, inode_sb), member!(inode, inode_ctime_nsec));
    let file = Identity {
        device: member!(super_block, super_block_dev),
        inode: member!(inode, inode_ino),
        seconds: member!(inode, inode_ctime_sec),
        nanoseconds: nanoseconds & !I_CTIME_QUERIED,
    };
    let base = start.wrapping_sub(page.wrapping_mul(setting!(areas.page_bytes).into()));
    Some(Area { start, end, base, file, witness })
}
