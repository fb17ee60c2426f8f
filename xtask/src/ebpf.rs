//! Builds the eBPF objects. The sampler's is committed, so that building opbpf takes stable Rust
//! and nothing else.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::setup::{self, BPF_RUST};
use crate::shell::{Run, cargo, target_folder, workspace};

const COMMITTED: &str = "opbpf/bpf/sampler-x86_64.o";
const TARGET: &str = "bpfel-unknown-none";

/// `cargo SUBCOMMAND` for the eBPF crate.
pub fn cargo_for_bpf(subcommand: &str) -> Result<Command> {
    let library_source = setup::bpf_compiler()?;
    let home = std::env::home_dir().unwrap_or_default().join(".cargo");
    let registries =
        std::env::var_os("CARGO_HOME").map_or(home, PathBuf::from).join("registry/src");
    // BTF names source files, and the object must not depend on where they are.
    let mut renamed = vec![(workspace().to_owned(), "."), (library_source, "rust")];
    renamed.extend(
        fs::read_dir(registries).into_iter().flatten().flatten().map(|it| (it.path(), "crates")),
    );
    let remap =
        |(from, to): &(PathBuf, &str)| format!("--remap-path-prefix={}={to}", from.display());
    let flags = [r#"--cfg=bpf_target_arch="x86_64""#, "-Ctarget-cpu=v3", "-Clink-arg=--btf"];
    let flags: Vec<String> =
        flags.map(String::from).into_iter().chain(renamed.iter().map(remap)).collect();
    let mut command = cargo();
    command
        .args([&format!("+{BPF_RUST}"), subcommand, "--locked", "--package=opbpf-ebpf"])
        .args(["--profile=ebpf", "--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(target_folder().join("bpf"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

/// The object of one of the crate's programs, with its BTF and without its DWARF.
pub fn build(program: &str) -> Result<Vec<u8>> {
    let path = setup::bpf_linker()?;
    cargo_for_bpf("build")?.env("PATH", &path).args(["--bin", program]).run()?;
    let built = target_folder().join("bpf").join(TARGET).join("ebpf").join(program);
    let stripped = built.with_extension("o");
    Command::new("llvm-strip")
        .env("PATH", path)
        .arg("--strip-debug")
        .arg(built)
        .arg("-o")
        .arg(&stripped)
        .run()?;
    Ok(fs::read(stripped)?)
}

pub fn update() -> Result<()> {
    fs::write(COMMITTED, build("sampler")?).with_context(|| format!("cannot write {COMMITTED}"))
}

pub fn check() -> Result<()> {
    ensure!(
        build("sampler")? == fs::read(COMMITTED)?,
        "{COMMITTED} is stale. Run `cargo xtask ebpf` and commit it"
    );
    Ok(())
}
