//! Keeps what was worked out from a binary for the next recording. The cache only saves time, so
//! whatever goes wrong with it is a miss, and is not reported.
//!
//! An entry is a file of bytes, followed by their CRC-32. A target can give its binary any build id,
//! so the entry's name also has the binary's inode and change time, which only the kernel sets.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Write};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use memmap2::{Mmap, MmapOptions};
use nix::sys::statvfs::fstatvfs;

const MAX_BYTES: u64 = 256 << 20;
/// An entry counts for this much at least, which bounds their number.
const LEAST_ENTRY_BYTES: u64 = 128 << 10;
/// The services beside the recorder need the disk too.
const LEAST_FREE_BYTES: u64 = 1 << 30;
/// A change within the same tick of the file system's clock leaves the change time as it is.
const LEAST_AGE: Duration = Duration::from_secs(2);
const MAX_BUILD_ID_BYTES: usize = 32;
/// No other file is ever removed.
const SUFFIX: &str = ".opbpf";

pub struct DiskCache {
    folder: File,
    /// Stands for this build of opbpf, as another may work out something else.
    maker: u32,
}

/// Names one part of what is known of one version of a file.
pub struct Key(String);

pub struct Entry(Mmap);

impl Deref for Entry {
    type Target = [u8];

    /// They start on a page.
    fn deref(&self) -> &[u8] {
        &self.0[..self.0.len() - size_of::<u32>()]
    }
}

pub fn default_folder() -> Option<PathBuf> {
    xdg::BaseDirectories::with_prefix("opbpf").get_cache_home()
}

fn version_of(file: &Metadata) -> String {
    let changed = format!("{}.{}", file.ctime(), file.ctime_nsec());
    format!("{:x}-{:x}-{changed}-{:x}", file.dev(), file.ino(), file.len())
}

impl DiskCache {
    /// `None` if anyone else can write there. It makes `~/.cache` too if need be, but no home, and
    /// nothing in that of another user, as under `sudo -E`.
    pub fn open(path: &Path) -> Option<Self> {
        let is_own = |metadata: &Metadata| metadata.uid() == nix::unistd::geteuid().as_raw();
        path.ancestors().take(3).find_map(|it| it.metadata().ok()).filter(is_own)?;
        DirBuilder::new().recursive(true).mode(0o700).create(path).ok()?;
        // Only a folder has this entry.
        let folder = File::open(path.join(".")).ok()?;
        folder.metadata().ok().filter(|it| is_own(it) && it.mode() & 0o022 == 0)?;
        let maker = version_of(&fs::metadata("/proc/self/exe").ok()?);
        Some(Self { folder, maker: crc32fast::hash(maker.as_bytes()) })
    }

    /// `None` for a file that cannot be known again for sure. Without a block device, as on FUSE and
    /// overlayfs, the number of the device passes from mount to mount, and the rest can be made up.
    pub fn key(&self, file: &Metadata, build_id: &[u8], part: &str) -> Option<Key> {
        let changed = UNIX_EPOCH.checked_add(Duration::from_secs(file.ctime().try_into().ok()?))?;
        let is_lasting = libc::major(file.dev()) != 0 && changed.elapsed().ok()? > LEAST_AGE;
        // In an image such as squashfs, all files may have one time, in whole seconds.
        let is_distinct = !build_id.is_empty() || file.ctime_nsec() != 0;
        (is_lasting && is_distinct && build_id.len() <= MAX_BUILD_ID_BYTES).then(|| {
            let (build_id, version) = (hex::encode(build_id), version_of(file));
            Key(format!("{version}-{build_id}-{:08x}{part}{SUFFIX}", self.maker))
        })
    }

    pub fn get(&self, key: &Key) -> Option<Entry> {
        let file = File::open(self.path().join(&key.0)).ok()?;
        // SAFETY: only this user can write to it, and an entry is replaced and never changed.
        let mapping = unsafe { MmapOptions::new().populate().map(&file) }.ok()?;
        let (bytes, sum) = mapping.split_last_chunk()?;
        (crc32fast::hash(bytes) == u32::from_le_bytes(*sum)).then_some(())?;
        file.set_modified(SystemTime::now()).ok();
        Some(Entry(mapping))
    }

    /// Then removes the entries that were used longest ago, if there are too many.
    pub fn put(&self, entries: impl IntoIterator<Item = (Key, impl AsRef<[u8]>)>) {
        let written = entries.into_iter().filter(|it| self.write(&it.0, it.1.as_ref()).is_ok());
        if written.count() > 0 {
            self.trim(MAX_BYTES).ok();
        }
    }

    fn write(&self, key: &Key, bytes: &[u8]) -> io::Result<()> {
        let disk = fstatvfs(&self.folder)?;
        if disk.blocks_available() * disk.fragment_size() < LEAST_FREE_BYTES {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(self.path())?;
        file.write_all(bytes)?;
        file.write_all(&crc32fast::hash(bytes).to_le_bytes())?;
        file.persist(self.path().join(&key.0))?;
        Ok(())
    }

    fn trim(&self, most_bytes: u64) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            entry.file_name().to_str().filter(|name| name.ends_with(SUFFIX))?;
            let metadata = entry.metadata().ok()?;
            Some((Reverse(metadata.modified().ok()?), metadata.len(), entry.path()))
        };
        let mut entries: Vec<_> =
            fs::read_dir(self.path())?.flatten().filter_map(describe).collect();
        entries.sort_unstable();
        let mut sum = 0;
        for (_, bytes, path) in entries {
            sum += bytes.max(LEAST_ENTRY_BYTES);
            if sum > most_bytes {
                fs::remove_file(path).ok();
            }
        }
        Ok(())
    }

    /// Of the very folder that was checked, whatever is renamed.
    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.folder.as_raw_fd()).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_removes_the_entries_used_longest_ago_and_no_other_file() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::open(&folder.path().join("opbpf")).unwrap();
        let key = |number: u64| Key(format!("{number}{SUFFIX}"));
        for (age, name) in (1..).zip([key(0).0, key(1).0, key(2).0, key(3).0, "notes".into()]) {
            let mut file = File::create(cache.path().join(name)).unwrap();
            file.write_all(&crc32fast::hash(&[]).to_le_bytes()).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        cache.get(&key(3)).unwrap();
        cache.trim(2 * LEAST_ENTRY_BYTES).unwrap();
        assert_eq!(
            [0, 1, 2, 3].map(|it| cache.get(&key(it)).is_some()),
            [true, false, false, true]
        );
        assert!(cache.path().join("notes").exists());
    }
}
