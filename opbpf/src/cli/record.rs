//! `opbpf record`.

use std::io::{self, IsTerminal, Write};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use console::Term;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use opbpf::event::Purpose;
use opbpf::profile::Profile;
use opbpf::record::{Options, Progress, Session, Written, default_cache_folder};
use opbpf::report::summary::Summary;
use opbpf::report::{self, Look, View};
use opbpf::text::{count, printable};
use opbpf::{Engine, Limits};
use opbpf_common::counts::ENTRY_BITS;

use super::events::Source;
use super::target::{TargetArguments, exit_status};
use super::{DEFAULT_PROFILE, values};

const HOTTEST_FUNCTIONS: usize = 10;
/// A larger profile is not read back for its hottest functions.
const MAX_READ_BACK_BYTES: u64 = 16 << 20;

#[derive(Args)]
#[command(
    override_usage = "opbpf record [OPTIONS] -- <COMMAND>...\n       \
                      opbpf record [OPTIONS] <--pid <PID>|--all|--cgroup <PATH>>",
    after_help = "SIGUSR1 pauses a recording and SIGUSR2 resumes it. Ctrl-C or SIGTERM ends it."
)]
pub struct Arguments {
    /// End the recording after this long, as in 30 or 500ms
    #[arg(short, long, value_name = "TIME", value_parser = values::nonzero_duration)]
    duration: Option<Duration>,
    /// Wait this long before the first sample
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    delay: Option<Duration>,
    /// Take no samples until SIGUSR2 comes
    #[arg(long)]
    paused: bool,
    /// The steps of the profile's time axis
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = values::slice)]
    slice: Duration,
    /// The profile to write; an older one gets .old added to its name
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE)]
    output: PathBuf,
    /// Do not read source lines and inlined functions
    #[arg(long)]
    no_debug_info: bool,
    /// Do not keep the machine code of hot functions in the profile
    #[arg(long)]
    no_code: bool,
    /// Do not use ~/.cache/opbpf, which has the unwind tables and DWARF of earlier recordings
    #[arg(long)]
    no_cache: bool,
    /// Print only errors and warnings
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    sampling: Sampling,
}

/// What `top` takes too.
#[derive(Args)]
pub struct Sampling {
    /// The events to sample, as in cycles:2000000,page-faults; `opbpf events` lists them
    #[arg(
        short,
        long = "event",
        alias = "events",
        value_name = "EVENTS",
        default_value = "cpu-clock"
    )]
    events: Vec<String>,
    #[command(flatten)]
    source: Source,
    /// Samples a second on each busy CPU, for a clock, cycles or instructions without a count
    #[arg(short = 'F', long, alias = "freq", value_name = "HZ", default_value_t = 999, value_parser = value_parser!(u32).range(1..))]
    frequency: u32,
    /// Also record the time for which threads are blocked, as the event off-cpu
    #[arg(long)]
    off_cpu: bool,
    /// What takes the samples
    #[arg(long, default_value = "auto", ignore_case = true)]
    engine: Engine,
    /// Look for separate debug files here too
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,

    #[command(flatten)]
    target: TargetArguments,

    #[command(flatten)]
    sizes: Sizes,
    /// Record on a kernel version that can freeze, if you know that it has the fix
    #[arg(long, help_heading = "Limits")]
    allow_risky_kernel: bool,
}

#[derive(Args)]
pub struct Sizes {
    /// Distinct samples that a CPU can count in a slice [default: enough for the rate]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(8..=1 << ENTRY_BITS), help_heading = "Limits")]
    table_entries: Option<u32>,
    /// The buffer for new stacks [default: 4M for each CPU, from 8M to 128M]
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = "Limits")]
    ring_size: Option<u32>,
    /// The most kernel memory for unwind tables [default: 8M]
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = "Limits")]
    unwind_memory: Option<u32>,
    /// The stack that the perf engine copies, up to 64K; 0 follows frame pointers [default: 32K]
    #[arg(long, value_name = "SIZE", value_parser = values::stack_size, help_heading = "Limits")]
    stack_size: Option<u32>,
}

impl Sizes {
    pub fn limits(&self) -> Limits {
        Limits {
            table_entries: self.table_entries,
            ring_bytes: self.ring_size,
            unwind_bytes: self.unwind_memory,
            stack_bytes: self.stack_size,
        }
    }
}

impl Sampling {
    /// Those of a recording that goes on until it is ended, and reads no DWARF.
    pub fn options(self) -> Result<Options> {
        Ok(Options {
            engine: self.engine,
            events: self.source.catalog()?.parse(&self.events.join(","), Purpose::Sampling)?,
            target: self.target.target(),
            follow_children: !self.target.no_children,
            cpus: self.target.cpus,
            frequency_hz: self.frequency,
            off_cpu: self.off_cpu,
            delay: Duration::ZERO,
            duration: None,
            start_paused: false,
            slice: Duration::from_secs(1),
            output: DEFAULT_PROFILE.into(),
            read_debug_info: false,
            keep_code: false,
            debug_folders: self.debug_dir,
            cache_folder: None,
            limits: self.sizes.limits(),
            allow_risky_kernel: self.allow_risky_kernel,
        })
    }
}

impl Arguments {
    fn into_options(self) -> Result<Options> {
        Ok(Options {
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
            start_paused: self.paused,
            slice: self.slice,
            output: self.output,
            read_debug_info: !self.no_debug_info,
            keep_code: !self.no_code,
            cache_folder: default_cache_folder().filter(|_| !self.no_cache),
            ..self.sampling.options()?
        })
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let (is_quiet, is_paused) = (arguments.quiet, arguments.paused);
    let (has_command, path) = (arguments.sampling.target.has_command(), arguments.output.clone());
    let ends_with_command = has_command && arguments.duration.is_none();
    let mut session = Session::start(arguments.into_options()?)?;

    // A line that is redrawn would erase what a command writes to the same terminal.
    let shares_terminal = has_command && io::stdout().is_terminal();
    let line = if is_quiet || shares_terminal {
        ProgressBar::hidden()
    } else {
        ProgressBar::new_spinner()
    };
    line.set_style(ProgressStyle::with_template("{spinner} {msg}")?);
    // A closed standard error is no reason to lose a profile or an exit status.
    let say = |text: &str| {
        line.suspend(|| (!is_quiet).then(|| writeln!(io::stderr(), "opbpf: {text}").ok()));
    };
    if is_paused {
        say(&format!("paused; to start sampling: kill -USR2 {}", std::process::id()));
    } else if !has_command {
        say("recording; Ctrl-C ends it");
    }
    let written = session.record(|progress| match progress {
        Progress::Sampled { elapsed, samples } => {
            line.set_message(format!("{} s, {} samples", elapsed.as_secs(), count(samples)));
        }
        Progress::Paused => say("paused"),
        Progress::Resumed => say("resumed"),
        Progress::Finishing => {
            if !is_quiet && ends_with_command {
                line.set_draw_target(indicatif::ProgressDrawTarget::stderr());
            }
            line.set_message("reading source lines; Ctrl-C skips them");
            line.enable_steady_tick(Duration::from_millis(100));
        }
    });
    line.finish_and_clear();
    match &written {
        Ok(written) => drop(conclude(written, &path, is_quiet, &mut io::stderr().lock())),
        Err(error) => super::print_error(error),
    }

    let status = exit_status(session.target(), "the recording", say)?;
    Ok(if written.is_ok() { ExitCode::from(status) } else { ExitCode::FAILURE })
}

fn conclude(written: &Written, path: &Path, is_quiet: bool, output: &mut dyn Write) -> Result<()> {
    let Written { recording, totals, notes, duration, bytes } = written;
    let summary = Summary {
        recording,
        events: recording.events.iter().zip(totals).collect(),
        duration: *duration,
        notes,
    };
    if is_quiet {
        return Ok(summary.write_warnings(output)?);
    }
    summary.write(output)?;
    writeln!(output, "Profile: {} ({})", printable(&path.to_string_lossy()), HumanBytes(*bytes))?;
    if totals.iter().any(|it| it.counted > 0) && *bytes <= MAX_READ_BACK_BYTES && path.is_file() {
        let options = report::Options {
            limit: Some(HOTTEST_FUNCTIONS),
            look: Look::of(&Term::stderr()),
            ..report::Options::default()
        };
        writeln!(output)?;
        // The process ends soon, and need not free these piece by piece.
        let profile = ManuallyDrop::new(Profile::open(path)?);
        ManuallyDrop::new(View::new(&profile, &options)?).write_rows(output)?;
    }
    Ok(())
}
