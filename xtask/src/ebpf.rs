//! Builds the eBPF objects. Those that opbpf loads are committed, so that building opbpf takes stable Rust
//! and nothing else.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::setup::{self, BPF_RUST};
use crate::shell::{Run, cargo, target_folder, workspace};

/// The programs whose objects are committed, one for each architecture.
const COMMITTED: &[&str] = &["sampler", "ledger"];
/// BPF is the same everywhere, but the kernel's structures and the code that is unwound are not.
pub const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const TARGET: &str = "bpfel-unknown-none";

fn folder(architecture: &str) -> PathBuf {
    target_folder().join("bpf").join(architecture)
}

/// Fetches the tools. The linker is built when it is first used.
pub fn install() -> Result<()> {
    setup::packages(&[setup::LLVM_PACKAGE])?;
    setup::bpf_compiler().map(drop)
}

/// `cargo SUBCOMMAND` for the eBPF crate.
pub fn cargo_for_bpf(subcommand: &str, architecture: &str) -> Result<Command> {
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
    let chosen = format!(r#"--cfg=bpf_target_arch="{architecture}""#);
    // Without it, to copy or clear a struct is to call a loop over its bytes.
    let copy_words = "-Clink-arg=--disable-expand-memcpy-in-order";
    let flags = [&chosen, "-Ctarget-cpu=v3", "-Clink-arg=--btf", copy_words];
    let flags: Vec<String> =
        flags.map(String::from).into_iter().chain(renamed.iter().map(remap)).collect();
    let mut command = cargo();
    command
        .args([&format!("+{BPF_RUST}"), subcommand, "--locked", "--package=opbpf-ebpf"])
        .args(["--profile=ebpf", "--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(folder(architecture))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

/// The object of one of the crate's programs, with its BTF and without its DWARF or its lines.
pub fn build(program: &str, architecture: &str) -> Result<Vec<u8>> {
    let path = setup::bpf_linker()?;
    cargo_for_bpf("build", architecture)?.env("PATH", &path).args(["--bin", program]).run()?;
    let built = folder(architecture).join(TARGET).join("ebpf").join(program);
    let [stripped, ext] = ["o", "ext"].map(|it| built.with_extension(it));
    let copy = |flags: &[&str], with_ext: &str| {
        let mut objcopy = Command::new("llvm-objcopy");
        objcopy.env("PATH", &path).args(flags).arg(format!("{with_ext}={}", ext.display()));
        objcopy.args([&built, &stripped]).run()
    };
    copy(&[], "--dump-section=.BTF.ext")?;
    fs::write(&ext, without_lines(fs::read(&ext)?)?)?;
    copy(&["--strip-debug", "--remove-section=.rel.BTF.ext"], "--update-section=.BTF.ext")?;
    Ok(fs::read(stripped)?)
}

/// Lines only adorn the verifier's log, and aya copies them all for each function that it loads.
/// The header is `struct btf_ext_header` of <https://docs.kernel.org/bpf/btf.html>.
fn without_lines(mut ext: Vec<u8>) -> Result<Vec<u8>> {
    let header: [u32; 8] = bytemuck::pod_read_unaligned(ext.get(..32).context("no BTF header")?);
    let [magic, header_bytes, 0, function_bytes, _, _, _, 0] = header else {
        bail!("the object's .BTF.ext has more than functions and lines")
    };
    let end = function_bytes;
    ext[..32].copy_from_slice(bytemuck::bytes_of(&[magic, header_bytes, 0, end, end, 0, end, 0]));
    ext.truncate((header_bytes + end) as usize);
    Ok(ext)
}

/// Builds each committed object, and passes it on with its path.
fn each_committed(mut receive: impl FnMut(&str, Vec<u8>) -> Result<()>) -> Result<()> {
    for architecture in ARCHITECTURES {
        for program in COMMITTED {
            receive(
                &format!("opbpf/bpf/{program}-{architecture}.o"),
                build(program, architecture)?,
            )?;
        }
    }
    Ok(())
}

pub fn update() -> Result<()> {
    each_committed(|path, object| {
        // An untouched file saves cargo from building opbpf again.
        if fs::read(path).is_ok_and(|old| old == object) {
            return Ok(());
        }
        fs::write(path, object).with_context(|| format!("cannot write {path}"))
    })
}

pub fn check() -> Result<()> {
    each_committed(|path, object| {
        ensure!(object == fs::read(path)?, "{path} is stale. Run `cargo xtask ebpf` and commit it");
        Ok(())
    })
}
