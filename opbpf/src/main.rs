//! The `opbpf` command: parses its arguments and calls the library.

mod cli;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use opbpf::symbols::debug_info;
use opbpf::target::NotStarted;

/// A sampling profiler that unwinds and counts stacks inside the kernel
#[derive(Parser)]
#[command(name = "opbpf", version, max_term_width = 100)]
enum Command {
    /// Record a profile of a command, of running processes, of a cgroup or of everything
    Record(cli::record::Arguments),
    /// Record without end, for an OpenTelemetry Collector or into rotating files
    Agent(cli::agent::Arguments),
    /// Show recorded profiles
    Report(cli::report::Arguments),
    /// Show the samples of each source line and instruction of a function
    Annotate(cli::annotate::Arguments),
    /// List and search the events that can be recorded and counted
    Events(cli::events::Arguments),
    /// Compare two profiles
    Diff(cli::diff::Arguments),
    /// Watch the hottest functions live
    Top(cli::top::Arguments),
    /// Check what this machine and this user can record, and say how to fix the rest
    Doctor,
    /// Count events: in all, by CPU, process or thread, or within one function
    Count(cli::count::Arguments),
    /// Run one of OProfile's commands, such as operf or opreport
    Oprofile {
        /// Its name, and then its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
        words: Vec<OsString>,
    },
    /// Make links by which opbpf is OProfile's commands, and the perf that JMH runs
    Links { folder: PathBuf },
    /// Print a shell's script for completing opbpf's words
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write the man pages to a folder
    Man { folder: PathBuf },
    #[command(hide = true)]
    Stat {
        #[arg(allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    if let Some(status) = cli::fronts::run(words.clone()) {
        return status;
    }
    let result = match words.as_slice() {
        // It runs once for each file, and need not build the parser of all commands.
        [_, word, file] if word == debug_info::HELPER_COMMAND => {
            debug_info::serve(file.as_ref()).map(|()| ExitCode::SUCCESS)
        }
        _ => run(Command::parse()),
    };
    result.unwrap_or_else(|error| {
        cli::print_error(&error);
        error.downcast_ref::<NotStarted>().map_or(ExitCode::FAILURE, |it| it.exit_status().into())
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Record(arguments) => cli::record::run(arguments),
        Command::Agent(arguments) => cli::agent::run(arguments),
        Command::Report(arguments) => cli::report::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Annotate(arguments) => cli::annotate::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Events(arguments) => cli::events::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Diff(arguments) => cli::diff::run(arguments).map(|()| ExitCode::SUCCESS),
        Command::Top(arguments) => cli::top::run(arguments),
        Command::Completions { shell } => {
            cli::shell::completions(shell, Command::command()).map(|()| ExitCode::SUCCESS)
        }
        Command::Man { folder } => {
            cli::shell::man(&folder, Command::command()).map(|()| ExitCode::SUCCESS)
        }
        Command::Oprofile { words } => cli::fronts::run_named(words),
        Command::Links { folder } => cli::fronts::link(&folder).map(|()| ExitCode::SUCCESS),
        Command::Doctor => Ok(cli::doctor::run()),
        Command::Count(arguments) => cli::count::run(arguments),
        Command::Stat { .. } => cli::perf::refuse_other_name(),
    }
}
