//! Reads the offsets of struct members from the running kernel's BTF, since rustc emits no CO-RE
//! relocations. The format: <https://docs.kernel.org/bpf/btf.html>.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use memmap2::MmapOptions;
use nix::unistd::{SysconfVar, sysconf};
use opbpf_common::catalog::AreaLayout;
use opbpf_common::kin::KinLayout;
use opbpf_common::settings::KernelLayout;

const PATH: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u32 = 0xeb9f;

const THREAD_POINTER: &str =
    if cfg!(target_arch = "aarch64") { "thread.uw.tp_value" } else { "thread.fsbase" };

const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// typedef, volatile, const and restrict, which only wrap another type.
const WRAPPERS: std::ops::RangeInclusive<u32> = 8..=11;

/// By kind: the words that follow a type's three, as a fixed number and a number for each item.
const TRAILING_WORDS: [(usize, usize); 20] = [
    (0, 0), // void
    (1, 0), // int
    (0, 0), // pointer
    (3, 0), // array
    (0, 3), // struct
    (0, 3), // union
    (0, 2), // enum
    (0, 0), // forward declaration
    (0, 0), // typedef
    (0, 0), // volatile
    (0, 0), // const
    (0, 0), // restrict
    (0, 0), // function
    (0, 2), // function prototype
    (1, 0), // variable
    (0, 3), // data section
    (0, 0), // float
    (1, 0), // declaration tag
    (0, 0), // type tag
    (0, 3), // 64-bit enum
];

pub fn kernel_layout() -> Result<KernelLayout> {
    read(layout)
}

/// What is not to be had is all zeros.
pub struct Layouts {
    pub kernel: KernelLayout,
    pub kin: KinLayout,
    pub areas: AreaLayout,
    pub has_known_orc: bool,
}

/// There are no areas where kins are told, as the recorder must then see a spill of each process.
pub fn sampler_layouts(tells_kins: bool) -> Result<Layouts> {
    read(|btf| {
        let (kin, areas) = match tells_kins {
            true => (kin_layout(btf).unwrap_or_default(), AreaLayout::default()),
            false => (KinLayout::default(), area_layout(btf).unwrap_or_default()),
        };
        Ok(Layouts { kernel: layout(btf)?, kin, areas, has_known_orc: has_known_orc(btf) })
    })
}

/// `signal` came with Linux 6.3. Before 6.2, to find the tables by name would be slow, too.
fn has_known_orc(btf: &Btf<'_>) -> bool {
    let members = [("sp_offset", 0), ("sp_reg", 4), ("bp_reg", 4), ("type", 5), ("signal", 5)];
    btf.find_struct("orc_entry").is_ok_and(|entry| {
        members.iter().all(|(name, offset)| btf.offset(entry, name).is_ok_and(|it| it == *offset))
    })
}

/// It takes Linux 6.11, with CONFIG_PER_VMA_LOCK.
fn area_layout(btf: &Btf<'_>) -> Result<AreaLayout> {
    let offset = |name: &str, member: &str| btf.offset(btf.find_struct(name)?, member);
    let (area, inode) = (btf.find_struct("vm_area_struct")?, btf.find_struct("inode")?);
    let area_start = btf.offset(area, "vm_start")?;
    let slots = [offset("maple_range_64", "slot")?, offset("maple_arange_64", "slot")?];
    ensure!(slots == [128, 80] && btf.offset(area, "vm_end")? == area_start + 8, "it is unknown");
    Ok(AreaLayout {
        page_bytes: sysconf(SysconfVar::PAGE_SIZE)?.context("it has no pages")?.try_into()?,
        mm_tree: offset("mm_struct", "mm_mt.ma_root")?,
        mm_lock_seq: offset("mm_struct", "mm_lock_seq")?,
        area_start,
        area_mm: btf.offset(area, "vm_mm")?,
        area_lock_seq: btf.offset(area, "vm_lock_seq")?,
        area_flags: btf.offset(area, "vm_flags")?,
        area_pgoff: btf.offset(area, "vm_pgoff")?,
        area_file: btf.offset(area, "vm_file")?,
        file_inode: offset("file", "f_inode")?,
        file_mount: offset("file", "f_path.mnt")?,
        mount_namespace: (offset("mount", "mnt_ns")?.checked_sub(offset("mount", "mnt")?))
            .context("it is unknown")?,
        inode_ino: btf.offset(inode, "i_ino")?,
        inode_sb: btf.offset(inode, "i_sb")?,
        inode_ctime_sec: btf.offset(inode, "i_ctime_sec")?,
        inode_ctime_nsec: btf.offset(inode, "i_ctime_nsec")?,
        super_block_dev: offset("super_block", "s_dev")?,
        _padding: 0,
    })
}

/// A kernel without cgroups has none.
fn kin_layout(btf: &Btf<'_>) -> Result<KinLayout> {
    let offset = |name: &str, member: &str| btf.offset(btf.find_struct(name)?, member);
    Ok(KinLayout {
        task_cgroups: offset("task_struct", "cgroups")?,
        task_fs: offset("task_struct", "fs")?,
        css_set_subsys: offset("css_set", "subsys")?,
        css_set_dfl_cgrp: offset("css_set", "dfl_cgrp")?,
        css_cgroup: offset("cgroup_subsys_state", "cgroup")?,
        css_parent: offset("cgroup_subsys_state", "parent")?,
        cgroup_kn: offset("cgroup", "kn")?,
        kernfs_node_name: offset("kernfs_node", "name")?,
        fs_root: offset("fs_struct", "root")?,
        file_inode: offset("file", "f_inode")?,
        mm_exe_file: offset("mm_struct", "exe_file")?,
        mm_env_start: offset("mm_struct", "env_start")?,
    })
}

fn read<T>(layout: impl FnOnce(&Btf<'_>) -> Result<T>) -> Result<T> {
    let layout = |bytes: &[u8]| layout(&Btf::parse(bytes)?);
    let mut file = File::open(PATH).with_context(|| {
        format!(
            "the kernel has no BTF at {PATH}. Use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as \
             those of the major distributions are; in a container, mount /sys"
        )
    })?;
    // From Linux 6.16 on it can be mapped, which saves copying megabytes a page at a time.
    // SAFETY: the kernel's BTF never changes.
    let layout = match unsafe { MmapOptions::new().map_copy_read_only(&file) } {
        Ok(bytes) => layout(&bytes),
        Err(_) => {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map_err(Into::into).and_then(|_| layout(&bytes))
        }
    };
    layout.with_context(|| format!("cannot use the kernel's BTF, {PATH}"))
}

fn layout(btf: &Btf<'_>) -> Result<KernelLayout> {
    let task = btf.find_struct("task_struct")?;
    let pid = btf.find_struct("pid")?;
    Ok(KernelLayout {
        task_flags: btf.offset(task, "flags")?,
        task_state: btf.offset(task, "__state")?,
        task_comm: btf.offset(task, "comm")?,
        task_pid: btf.offset(task, "pid")?,
        task_tgid: btf.offset(task, "tgid")?,
        task_mm: btf.offset(task, "mm")?,
        task_group_leader: btf.offset(task, "group_leader")?,
        task_thread_pid: btf.offset(task, "thread_pid")?,
        task_signal: btf.offset(task, "signal")?,
        task_start_time: btf.offset(task, "start_time")?,
        task_self_exec_id: btf.offset(task, "self_exec_id")?,
        task_thread_pointer: btf.offset(task, THREAD_POINTER)?,
        signal_pids: btf.offset(btf.find_struct("signal_struct")?, "pids")?,
        pid_level: btf.offset(pid, "level")?,
        pid_numbers: btf.offset(pid, "numbers")?,
        pid_namespace_inum: btf.offset(btf.find_struct("pid_namespace")?, "ns.inum")?,
        mm_start_stack: btf.offset(btf.find_struct("mm_struct")?, "start_stack")?,
        unmapped_area_length: btf.offset(btf.find_struct("vm_unmapped_area_info")?, "length")?,
    })
}

type Word = [u8; 4];

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// Whether the offsets of members also hold the widths of bit fields.
    has_bit_fields: bool,
    /// The type that a wrapper wraps.
    inner: u32,
    trailing: &'a [Word],
}

struct Btf<'a> {
    words: &'a [Word],
    /// In `words`, with that of type N at index N - 1.
    starts: Vec<u32>,
    /// The name and the start of each.
    structs: Vec<(u32, u32)>,
    strings: &'a [u8],
}

impl<'a> Type<'a> {
    fn at(words: &'a [Word], start: u32) -> Option<Self> {
        let (head, rest) = words.get(start as usize..)?.split_first_chunk::<3>()?;
        let [name, info, inner] = head.map(u32::from_ne_bytes);
        let kind = info >> 24 & 0x7f;
        let (fixed, each) = TRAILING_WORDS.get(kind as usize)?;
        let trailing = rest.get(..fixed + each * (info & 0xff_ffff) as usize)?;
        Some(Self { name, kind, has_bit_fields: info >> 31 == 1, inner, trailing })
    }
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header: &[Word; 6] = bytes.as_chunks().0.first_chunk().context("it has no header")?;
        let [magic, header_bytes, types_at, types_bytes, strings_at, strings_bytes] =
            header.map(u32::from_ne_bytes);
        ensure!(magic & 0xffff == MAGIC, "it does not start with BTF's magic number");
        let section = |at: u32, length: u32| -> Result<&'a [u8]> {
            let start = header_bytes as usize + at as usize;
            bytes.get(start..start + length as usize).context("it is cut short")
        };
        let words: &[Word] = section(types_at, types_bytes)?.as_chunks().0;
        let (mut starts, mut start) = (Vec::with_capacity(words.len() / 6), 0);
        let mut structs = Vec::new();
        // The length of a newer kind is unknown, but the types before it may be enough.
        while let Some(found) = Type::at(words, start) {
            starts.push(start);
            structs.extend((found.kind == STRUCT).then_some((found.name, start)));
            start += 3 + found.trailing.len() as u32;
        }
        Ok(Self { words, starts, structs, strings: section(strings_at, strings_bytes)? })
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest =
            self.strings.get(offset as usize..).and_then(|s| s.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    fn find_struct(&self, name: &str) -> Result<Type<'a>> {
        let found = self.structs.iter().find(|(text, _)| self.is_named(*text, name));
        let found = found.and_then(|(_, start)| Type::at(self.words, *start));
        found.with_context(|| format!("it has no struct {name}"))
    }

    /// The struct or union that type `id` is, if it is one.
    fn composite(&self, id: u32) -> Option<Type<'a>> {
        let get = |id: u32| Type::at(self.words, *self.starts.get((id as usize).checked_sub(1)?)?);
        std::iter::successors(get(id), |outer| get(outer.inner))
            .take(16)
            .find(|it| !WRAPPERS.contains(&it.kind))
            .filter(|it| matches!(it.kind, STRUCT | UNION))
    }

    /// The byte offset of `path`, as in `outer.inner`.
    fn offset(&self, of: Type<'a>, path: &str) -> Result<u32> {
        let (mut within, mut total) = (Some(of), 0_u32);
        for name in path.split('.') {
            let Some((offset, id)) = within.and_then(|within| self.member(within, name, 8)) else {
                bail!("it has no member {path}");
            };
            total = total.saturating_add(offset);
            within = self.composite(id);
        }
        Ok(total)
    }

    /// The byte offset and type of a member, which may lie inside `depth` anonymous ones.
    fn member(&self, of: Type<'a>, name: &str, depth: u32) -> Option<(u32, u32)> {
        of.trailing.as_chunks::<3>().0.iter().find_map(|member| {
            let [member_name, id, bits] = member.map(u32::from_ne_bytes);
            let offset = if of.has_bit_fields { bits & 0xff_ffff } else { bits } / 8;
            if member_name != 0 {
                return self.is_named(member_name, name).then_some((offset, id));
            }
            let (inner, id) = self.member(self.composite(id)?, name, depth.checked_sub(1)?)?;
            Some((offset.saturating_add(inner), id))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_btf_is_an_error_and_never_a_panic() {
        let mut bytes = std::fs::read(PATH).unwrap();
        let layout = |bytes: &[u8]| layout(&Btf::parse(bytes)?);
        let whole = layout(&bytes).unwrap();
        assert_eq!(whole.task_tgid, whole.task_pid + 4);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            assert!(layout(&bytes[..random.usize(..bytes.len() / 2)]).is_err());
            let at = random.usize(24..200_000);
            let before = std::mem::replace(&mut bytes[at], random.u8(..));
            let _ = layout(&bytes);
            bytes[at] = before;
        }
    }
}
