//! The file that a recording goes to. It is made under a temporary name and takes its own only once
//! the recording has started, so a run that fails to start destroys nothing.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tempfile::TempPath;

pub struct Output {
    path: PathBuf,
    /// `None` for a device or a pipe, which is written in place.
    temporary: Option<TempPath>,
}

impl Output {
    pub fn create(path: &Path) -> Result<(Self, File)> {
        Self::try_create(path).with_context(|| {
            format!("cannot write the profile to {}. Choose another place with -o", path.display())
        })
    }

    fn try_create(path: &Path) -> Result<(Self, File)> {
        let names_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(!names_folder, "it is a folder");
        match fs::symlink_metadata(path) {
            // Root may be writing in another user's folder, so a link could lead anywhere.
            Ok(existing) if existing.is_symlink() => bail!("it is a symbolic link"),
            Ok(existing) if !existing.is_file() => {
                // A pipe without a reader is an error, and no reason to wait.
                let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
                let file = OpenOptions::new().write(true).custom_flags(flags).open(path)?;
                ensure!(!file.metadata()?.is_file(), "it changed as it was opened");
                fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
                return Ok((Self { path: path.into(), temporary: None }, file));
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
        let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        // It is made with mode 0600: a profile holds addresses, the kernel's among them.
        let made = tempfile::Builder::new().prefix(".opbpf-").make_in(folder, |path| {
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
        });
        let (file, temporary) = made?.into_parts();
        let sudo_id = |name: &str| std::env::var(name).ok()?.parse::<u32>().ok();
        if nix::unistd::geteuid().is_root() {
            // Some file systems have no owners to change, which is no reason not to record.
            fchown(&file, sudo_id("SUDO_UID"), sudo_id("SUDO_GID")).ok();
        }
        Ok((Self { path: path.into(), temporary: Some(temporary) }, file))
    }

    /// Gives the file its name. What had that name gets `.old` added to it.
    pub fn install(self) -> Result<()> {
        let Some(temporary) = self.temporary else { return Ok(()) };
        let old = self.path.with_added_extension("old");
        match fs::rename(&self.path, &old) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).with_context(|| {
                    format!("cannot rename {} to {}", self.path.display(), old.display())
                })
            }
            _ => (temporary.persist(&self.path))
                .with_context(|| format!("cannot write the profile to {}", self.path.display())),
        }
    }
}
