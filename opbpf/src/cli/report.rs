//! `opbpf report`.

use std::io;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use opbpf::profile::Profile;
use opbpf::report::{Filter, Format, Key, Options, Order, View, summary};

use super::filters::Filters;
use super::moments::Moments;
use super::output::{Destination, progress};
use super::{DEFAULT_PROFILE, values};

#[derive(Args)]
pub struct Arguments {
    /// The profiles to read and merge: files, and folders of them
    #[arg(default_value = DEFAULT_PROFILE, value_name = "PROFILE")]
    profiles: Vec<PathBuf>,
    /// [default: what the output's extension implies, or table]
    #[arg(short, long, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What makes a row, one key or several [default: symbol]
    #[arg(long, value_name = "KEYS", value_delimiter = ',', ignore_case = true)]
    by: Vec<Key>,
    /// Show only this event [default: the first, and in a table the others beside it]
    #[arg(long)]
    event: Option<String>,
    /// Show a tree from the sampled functions up to their callers
    #[arg(long)]
    callers: bool,
    /// Show a tree from the outermost functions down to their callees, as a tree is by default
    #[arg(long, conflicts_with = "callers")]
    callees: bool,
    /// Split JIT code into its compiled bodies, and read JIT files that came after the recording
    #[arg(long)]
    jit: bool,
    /// Count inlined functions as the function that holds them
    #[arg(long)]
    no_inline: bool,
    /// The order of a table
    #[arg(long, default_value = "self", ignore_case = true)]
    sort: Order,
    /// Leave out rows with a smaller share [default: 0.5 in a tree, otherwise 0]
    #[arg(short, long, value_name = "PERCENT", value_parser = values::percent)]
    threshold: Option<f64>,
    /// Show no more rows of a table than this
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,

    /// Only stacks with a function of this name, in which * and ? are wildcards
    #[arg(long, value_name = "PATTERN", help_heading = "Filters")]
    symbol: Vec<String>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    moments: Moments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { profiles, output, symbol: symbols, .. } = arguments;
    let wants_tree = arguments.callers || arguments.callees;
    let format = (arguments.format.or_else(|| Format::of_path(output.as_ref()?)))
        .unwrap_or(if wants_tree { Format::Tree } else { Format::Table });
    ensure!(!wants_tree || format == Format::Tree, "--callers and --callees need --format tree");
    let mut destination =
        Destination::new(output, &Vec::from_iter(profiles.iter().map(PathBuf::as_path)))?;
    ensure!(
        format != Format::Pprof || !destination.is_terminal(),
        "pprof is binary. Name a file with -o"
    );
    if format.has_addresses() {
        destination.make_private();
    }
    let mut options = Options {
        look: destination.look(),
        format,
        event: arguments.event,
        keys: arguments.by,
        filter: Filter { symbols, ..arguments.filters.into_filter()? },
        hide_inlined: arguments.no_inline,
        split_bodies: arguments.jit,
        callers: arguments.callers,
        order: arguments.sort,
        threshold_percent: arguments.threshold,
        limit: arguments.limit,
    };
    let (window, working) = (arguments.moments.window()?, progress("reading the profile"));
    let prepare = if arguments.jit { Profile::read_late_jit_files } else { |_: &mut Profile| () };
    // The process ends with the report, and need not free these piece by piece.
    let profile = ManuallyDrop::new(Profile::gather(&profiles, window, prepare)?);
    // These are numbered on each host.
    let is_local = |key: &Key| matches!(key, Key::Process | Key::Thread | Key::Cpu);
    if profile.has_several_hosts() && options.keys.iter().any(is_local) {
        options.keys.push(Key::Host);
    }
    let view = ManuallyDrop::new(View::new(&profile, &options)?);
    drop(working);
    if !format.states_totals() {
        summary::write_for(&view, &mut io::stderr().lock()).ok();
    }
    destination.write(|output| view.write(output))
}
