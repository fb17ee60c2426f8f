//! Finds a binary's separate debug file in the places where GDB looks, in the target's root and in
//! the recorder's debug folders. A file that does not belong to this very build is passed over.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};

use super::debuginfod::Debuginfod;
use super::table::string_at;
use crate::image::{Contents, ImageFile, Root};
use crate::units::FileOffset;

/// Without a build id, a debug file must be read whole to be checked.
const MAX_CHECKED_BYTES: u64 = 4 << 30;

#[derive(Clone)]
pub struct DebugFiles {
    own_root: Arc<Root>,
    folders: Vec<PathBuf>,
    servers: Option<Arc<Debuginfod>>,
    /// Where compressed DWARF is kept unpacked.
    pub cache_folder: Option<PathBuf>,
}

impl DebugFiles {
    pub const SYSTEM_FOLDER: &str = "/usr/lib/debug";

    pub fn new(own_root: Arc<Root>, more_folders: &[PathBuf]) -> Result<Self> {
        let mut folders = Vec::new();
        for folder in more_folders {
            let found = folder.canonicalize();
            folders
                .push(found.with_context(|| {
                    format!("cannot use the debug folder {}", folder.display())
                })?);
        }
        folders.push(Self::SYSTEM_FOLDER.into());
        let servers = Debuginfod::from_environment().map(Arc::new);
        Ok(Self { own_root, folders, servers, cache_folder: None })
    }

    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    /// Those in which the debug data of `file` may be.
    pub fn roots<'a>(&'a self, file: &'a ImageFile) -> impl Iterator<Item = &'a Arc<Root>> {
        [&file.root].into_iter().chain(Some(&self.own_root).filter(|own| !own.is(&file.root)))
    }

    pub fn can_fetch(&self, build_id: &[u8]) -> bool {
        self.servers.is_some() && !build_id.is_empty()
    }

    /// Asks debuginfod, which may take long.
    pub fn fetch(&self, build_id: &[u8], give_up: &AtomicBool) -> Result<Option<ImageFile>> {
        let Some(servers) = self.servers.as_ref().filter(|_| !build_id.is_empty()) else {
            return Ok(None);
        };
        let Some(path) = servers.fetch(build_id, give_up)? else { return Ok(None) };
        let contents = self.own_root.open(&path);
        let contents = contents.with_context(|| format!("cannot open {}", path.display()))?;
        let file = ImageFile::new(contents, self.own_root.clone());
        ensure!(
            file.layout().is_some_and(|layout| layout.build_id == build_id),
            "{} from debuginfod is not of that build, so it is not used",
            path.display()
        );
        Ok(Some(file))
    }

    /// The debug file of `file`, which is at `path` in its root.
    pub fn find(&self, path: &Path, file: &ImageFile) -> Option<ImageFile> {
        let build_id = &file.layout().filter(|_| !file.has_dwarf())?.build_id;
        let link = debug_link(file);
        let mut candidates = self.by_build_id(build_id);
        if let (Some((name, _)), Some(beside)) = (&link, path.parent()) {
            candidates.extend([beside.join(name), beside.join(".debug").join(name)]);
            for folder in &self.folders {
                let mirrored = folder.join(beside.strip_prefix("/").unwrap_or(beside));
                candidates.extend([mirrored.join(name), folder.join(name)]);
            }
        }
        let belongs = |candidate: &ImageFile| match candidate.layout() {
            Some(layout) if !candidate.has_dwarf() && layout.section(".symtab").is_none() => false,
            Some(layout) if !build_id.is_empty() => layout.build_id == *build_id,
            Some(_) => {
                link.as_ref().is_some_and(|(_, sum)| checksum(&candidate.contents) == Some(*sum))
            }
            None => false,
        };
        self.open(file, &candidates).find(belongs)
    }

    /// dwz moves what several debug files share into a supplement. `.gnu_debugaltlink` holds its
    /// path and its build id. DWARF 5's `.debug_sup` holds its path and a checksum.
    pub(super) fn supplement_link(file: &ImageFile) -> Option<(PathBuf, Vec<u8>)> {
        let Some(data) = small_section(file, ".gnu_debugaltlink") else { return sup_link(file) };
        let name = string_at(&data, 0);
        Some((OsStr::from_bytes(name).into(), data.get(name.len() + 1..)?.to_vec()))
    }

    pub fn find_supplement(&self, file: &ImageFile) -> Option<ImageFile> {
        let (name, id) = Self::supplement_link(file).filter(|(_, id)| !id.is_empty())?;
        // A relative name starts where the file really is, and not at a link in `.build-id`.
        let real_path =
            file.contents.hold().and_then(|it| it.path().read_link()).unwrap_or_default();
        let mut candidates = self.by_build_id(&id);
        candidates.push(real_path.parent().unwrap_or(&real_path).join(&name));
        let below = name.strip_prefix(Self::SYSTEM_FOLDER).ok();
        for tail in below.into_iter().chain(name.file_name().map(Path::new)) {
            candidates.extend(self.folders.iter().map(|folder| folder.join(tail)));
        }
        let belongs = |candidate: &ImageFile| {
            candidate.layout().is_some_and(|layout| layout.build_id == id)
                || sup_link(candidate).is_some_and(|(name, sum)| name == Path::new("") && sum == id)
        };
        self.open(file, &candidates).find(belongs)
    }

    fn by_build_id(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let Some((first, rest)) = build_id.split_first() else { return Vec::new() };
        let name = format!(".build-id/{first:02x}/{}.debug", hex::encode(rest));
        self.folders.iter().map(|folder| folder.join(&name)).collect()
    }

    fn open<'a>(
        &'a self,
        file: &'a ImageFile,
        candidates: &'a [PathBuf],
    ) -> impl Iterator<Item = ImageFile> {
        (self.roots(file))
            .flat_map(move |root| candidates.iter().map(move |candidate| (root, candidate)))
            .filter(|(root, path)| root.is(&file.root) || is_within(&self.folders, path))
            .filter_map(|(root, path)| Some(ImageFile::new(root.open(path).ok()?, root.clone())))
            // A link may bear the binary's own name.
            .filter(|candidate| !candidate.contents.is(&file.contents))
    }
}

/// A target chooses the paths of its debug data. Outside its root, they must be in a debug folder.
pub(super) fn is_within(folders: &[PathBuf], path: &Path) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
        && path.components().all(|part| part != Component::ParentDir)
}

fn small_section(file: &ImageFile, name: &str) -> Option<Vec<u8>> {
    file.layout()?.section(name).filter(|it| it.bytes <= 8192)?.read(&file.contents)
}

/// `.debug_sup` holds a version of two bytes, a flag, a path that is empty in the supplement itself,
/// and a checksum after its length.
fn sup_link(file: &ImageFile) -> Option<(PathBuf, Vec<u8>)> {
    let data = small_section(file, ".debug_sup")?;
    let name = string_at(&data, 3);
    let (length, rest) = data.get(3 + name.len() + 1..)?.split_first()?;
    Some((OsStr::from_bytes(name).into(), rest.get(..usize::from(*length))?.to_vec()))
}

/// `.gnu_debuglink` holds a file name, padding, and that file's CRC-32.
fn debug_link(file: &ImageFile) -> Option<(PathBuf, u32)> {
    let data = small_section(file, ".gnu_debuglink")?;
    let name = Path::new(OsStr::from_bytes(string_at(&data, 0))).file_name()?;
    Some((name.into(), u32::from_le_bytes(*data.last_chunk()?)))
}

fn checksum(contents: &Contents) -> Option<u32> {
    const STEP: u64 = 1 << 20;
    let length = Some(contents.metadata().len()).filter(|it| *it <= MAX_CHECKED_BYTES)?;
    let mut sum = crc32fast::Hasher::new();
    for offset in (0..length).step_by(STEP as usize) {
        sum.update(&contents.read(FileOffset(offset), STEP.min(length - offset))?);
    }
    Some(sum.finalize())
}
