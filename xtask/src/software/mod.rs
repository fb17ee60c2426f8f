//! Profiles real software under load, and checks its stacks and names against gdb and addr2line.

mod names;
mod profile;
mod programs;
mod stops;

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use self::profile::Profile;
use self::programs::{PROGRAMS, Program, Stage};
pub use self::programs::{UNPACKED, install};
use crate::shell::{Run, as_root, cargo_as_shipped, is_root, target_folder};

const LEAST_SAMPLES: u64 = 5000;
const LEAST_PERCENT: f64 = 99.0;
/// How long each phase of a load lasts. A busy machine needs longer for its samples.
const SECONDS: [u32; 3] = [2, 6, 18];

pub fn run(name: Option<&str>, opbpf: Option<&Path>) -> Result<()> {
    let chosen: Vec<&Program> =
        PROGRAMS.iter().filter(|it| name.is_none_or(|name| it.name == name)).collect();
    ensure!(!chosen.is_empty(), "choose one of {:?}", PROGRAMS.map(|it| it.name));
    let built = target_folder().join("release/opbpf");
    if opbpf.is_none() {
        cargo_as_shipped().args(["build", "--release", "--locked"]).run()?;
    }
    let opbpf = opbpf.unwrap_or(&built).canonicalize()?;
    if !is_root() {
        // Stopping the programs and reading their maps takes root too.
        let kept =
            ["PATH", "HOME"].map(|it| format!("{it}={}", std::env::var(it).unwrap_or_default()));
        let mut again = as_root("env");
        again.args(kept).arg(std::env::current_exe()?).arg("software").args(name);
        return again.arg("--opbpf").arg(opbpf).run();
    }
    install()?;
    println!(
        "| Program | Samples | Whole | Known leaves | Names as addr2line | Stacks as gdb | gdb gave up |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let mut misses = Vec::new();
    for program in chosen {
        if !measure(program, &opbpf)? {
            misses.push(program.name);
        }
    }
    ensure!(misses.is_empty(), "these fall short: {}", misses.join(", "));
    Ok(())
}

/// Prints the program's row, and returns whether it meets the bounds.
fn measure(program: &Program, opbpf: &Path) -> Result<bool> {
    let mut profile = Profile::default();
    for seconds in SECONDS {
        let stage = Stage::new(program, opbpf)?;
        stage.finish(stage.record(&["-F", "4999"], seconds)?)?;
        profile = Profile::read(&stage, "cpu-clock", program.processes)?;
        if profile.count(|_| true) >= LEAST_SAMPLES {
            break;
        }
    }
    let samples = profile.count(|_| true);
    let percent = |part: u64| 100.0 * part as f64 / samples as f64;
    let whole = percent(profile.count(|it| it.is_whole()));
    let known = percent(profile.count(|it| it.frames[0].is_in_known_image()));
    profile.print_commonest_cuts();
    let names = names::compare(&profile)?;
    let stacks = stops::compare(program, opbpf)?;
    println!(
        "| {} | {samples} | {whole:.2}% | {known:.2}% | {} of {} | {} of {} | {} |",
        program.name, names.same, names.compared, stacks.same, stacks.compared, stacks.given_up
    );
    Ok(samples >= LEAST_SAMPLES && whole.min(known) >= LEAST_PERCENT)
}

/// A program of binutils or gdb, which would otherwise ask a server for debug files.
fn offline(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_remove("DEBUGINFOD_URLS");
    command
}
