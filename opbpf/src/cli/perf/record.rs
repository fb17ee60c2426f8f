//! `opbpf-perf record`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use opbpf::count::can_count;
use opbpf::event::{self, Catalog, Event, Purpose};
use opbpf::record::{Options, Session};
use opbpf::target::Target;
use opbpf::text::count;
use opbpf::{Engine, Limits};

use super::{event_named, say};
use crate::cli::target::exit_status;

/// A sample's time is that of its slice, and JMH cuts out the warm-up by those times.
const SLICE: Duration = Duration::from_millis(25);

#[derive(Args)]
pub struct Arguments {
    /// The events, with commas between
    #[arg(short, long, value_name = "LIST", default_value = "cycles")]
    event: String,
    /// Samples a second on each busy CPU, or max
    #[arg(short = 'F', long, value_name = "HZ", default_value = "1000", value_parser = frequency)]
    freq: u32,
    /// The profile to write, or - for none
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// Print only errors
    #[arg(short, long)]
    quiet: bool,
    /// The command to run
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn frequency(text: &str) -> Result<u32> {
    if text == "max" {
        // The recorder keeps a clock to half of the kernel's limit, where it is not throttled.
        let limit = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate")?;
        return Ok((limit.trim().parse::<u32>()? / 2).clamp(1, 100_000));
    }
    text.parse().ok().filter(|hz| *hz > 0).context("give a number above 0, or max")
}

fn events(list: &str) -> Result<Vec<Event>> {
    let catalog = Catalog::of_host()?;
    event::split_list(list).map(|spec| event_named(&catalog, spec, Purpose::Sampling)).collect()
}

/// With this very command line, the `perfasm` of JMH 1.37 asks whether events can be sampled. An
/// answer about counting would make it refuse `cycles` where a clock serves for those.
pub fn asked_through_stat(words: &[OsString]) -> Option<&str> {
    let words: Vec<&str> = words.iter().map(|word| word.to_str()).collect::<Option<_>>()?;
    match words[..] {
        [_, "stat", "--event", list, "--log-fd", "2", "echo", "1"] => Some(list),
        _ => None,
    }
}

pub fn probe(list: &str) -> Result<()> {
    for event in events(list)? {
        let name = &event.name;
        ensure!(can_count(&event), "the kernel refuses {name}. `opbpf doctor` may say why");
        say(&event.substitution.unwrap_or_else(|| format!("{name} can be sampled")));
    }
    Ok(())
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { event, freq, output, quiet, command } = arguments;
    // JMH asks for standard output only to see whether recording works.
    let output = if output == Path::new("-") { "/dev/null".into() } else { output };
    // JMH makes the file beforehand, and would not remove the `.old` that came of it.
    if output.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0) {
        fs::remove_file(&output).ok();
    }
    let mut session = Session::start(Options {
        target: Target::Command { words: command, user: None },
        follow_children: true,
        cpus: None,
        engine: Engine::Auto,
        events: events(&event)?,
        frequency_hz: freq,
        off_cpu: false,
        delay: Duration::ZERO,
        duration: None,
        start_paused: false,
        slice: SLICE,
        output,
        read_debug_info: false,
        keep_code: false,
        debug_folders: Vec::new(),
        cache_folder: None,
        limits: Limits::default(),
        allow_risky_kernel: false,
    })?;
    let written = session.record(|_| {});
    let status = exit_status(session.target(), "the recording", say)?;
    let written = written?;
    if !quiet {
        say(&format!("{} samples", count(written.totals.iter().map(|it| it.counted).sum())));
        written.totals.iter().flat_map(|it| it.warnings()).for_each(|warning| say(&warning));
        written.notes.iter().for_each(|note| say(note));
    }
    Ok(status.into())
}
