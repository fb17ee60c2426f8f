//! Runs other programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Fails unless the command succeeds.
    fn run(&mut self) -> Result<()>;
    /// Likewise, and returns its standard output.
    fn text(&mut self) -> Result<String>;
    /// Whether it can be run and succeeds. Its output is discarded.
    fn works(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot run {}", words(self)))?;
        ensure!(status.success(), "{} failed: {status}", words(self));
        Ok(())
    }

    fn text(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot run {}", words(self)))?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} failed: {said}", words(self));
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn works(&mut self) -> bool {
        self.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|it| it.success())
    }
}

fn words(command: &Command) -> String {
    let words: Vec<&OsStr> =
        [command.get_program()].into_iter().chain(command.get_args()).collect();
    format!("`{}`", words.join(OsStr::new(" ")).display())
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Cargo's output folder, which also takes what the tasks download.
pub fn target_folder() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Its release builds do without the optimization of the whole program, which takes minutes for each
/// executable. The environment can ask for that.
pub fn cargo() -> Command {
    let quick =
        [("CARGO_PROFILE_RELEASE_LTO", "false"), ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16")];
    let mut cargo = cargo_as_shipped();
    cargo.envs(quick.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
    cargo
}

/// Its release builds are those that users get.
pub fn cargo_as_shipped() -> Command {
    let mut cargo = Command::new("cargo");
    // `cargo run` describes xtask in these, and build scripts that watch them would run again.
    let inherited = std::env::vars_os().map(|(name, _)| name).filter(|name| {
        name.to_str()
            .is_some_and(|it| it.starts_with("CARGO_PKG_") || it.starts_with("CARGO_MANIFEST_"))
    });
    for name in inherited {
        cargo.env_remove(name);
    }
    cargo
}

pub fn is_root() -> bool {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() == 0 }
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    command.arg("DEBIAN_FRONTEND=noninteractive").arg(program);
    command
}
