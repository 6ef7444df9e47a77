//! The command-line interface: argument parsing, dispatch and printing of results.

mod calibrate;
mod check;
mod compile;
mod decompose;
mod design;
mod first_steps;
mod monte_carlo;
mod options;
mod progress;
mod schedule;
#[cfg(unix)]
mod signals;
mod simulate;
mod sweep;
mod train;
mod verify;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::num::NonZeroU16;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde::Serialize;

use crate::base::error::{Error, Result};

/// Compiles trained neural networks to optical hardware, and proves the files by simulating them.
#[derive(Parser)]
#[command(name = "phasewright", version)]
#[command(after_help = "Exit status: 0 passed; 1 the design fails a check or its verification; 2 bad input or usage.")]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// Worker threads [default: one per CPU]
    #[arg(long, global = true, value_name = "N", help_heading = "Common options")]
    threads: Option<NonZeroU16>,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented design file for a model
    Init(first_steps::InitArguments),
    /// Show a model's layers, what runs optically and the expected cost, without compiling
    Inspect(Box<first_steps::InspectArguments>),
    /// Write a design directory, check it, and verify it when there is test data
    Compile(Box<compile::CompileArguments>),
    /// Run a design as its files describe it
    Simulate(simulate::SimulateArguments),
    /// Compare a design's files with the trained model
    Verify(verify::VerifyArguments),
    /// Check fabrication rules and, for a design directory, layout against netlist and budgets
    Check(check::CheckArguments),
    /// Train the model or the masks that a design file describes
    Train(train::TrainArguments),
    /// Find the most accurate network cell within the design's budgets
    Search(train::SearchArguments),
    /// Create the die file of one chip from measurements of it
    #[command(subcommand)]
    Calibrate(calibrate::CalibrateCommand),
    /// Estimate the fraction of dies or printed stacks that pass
    Yield(Box<monte_carlo::YieldArguments>),
    /// Compile at several tile sizes, bits or levels, and report the cheapest that passes
    Sweep(Box<sweep::SweepArguments>),
    /// Decompose one unitary into exact MZI phases
    Decompose(decompose::DecomposeArguments),
    /// Compute the delay lines of one convolution
    Schedule(schedule::ScheduleArguments),
    /// List the built-in processes, or print one
    Processes(first_steps::ProcessesArguments),
    /// Print the JSON Schema of design or process files
    Schema(first_steps::SchemaArguments),
    /// Print a shell's completion script
    Completions(first_steps::CompletionsArguments),
}

#[derive(clap::Args)]
struct OutputFlags {
    /// How results are printed
    #[arg(long, value_enum, default_value_t, ignore_case = true, help_heading = "Common options")]
    format: OutputFormat,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum OutputFormat {
    #[default]
    Text,
    Json,
}

/// Runs the command that `arguments` specify and returns its exit status. The first argument is the program name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments = CommandLine::parse_from(arguments);
    #[cfg(unix)]
    signals::install_handlers();
    match progress::run_with_progress_bar(|| execute_command(arguments)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            _ = writeln!(std::io::stderr(), "error: {error}");
            ExitCode::from(2)
        }
    }
}

/// Runs the subcommand in a thread pool. Returns whether the design passed.
fn execute_command(CommandLine { command, threads }: CommandLine) -> Result<bool> {
    crate::flow::configure_thread_pool(threads).build().map_err(Error::new)?.install(|| match command {
        Command::Init(arguments) => arguments.run(),
        Command::Inspect(arguments) => arguments.run(),
        Command::Processes(arguments) => arguments.run(),
        Command::Schema(arguments) => arguments.run(),
        Command::Completions(arguments) => arguments.run(),
        Command::Compile(arguments) => compile::run(*arguments),
        Command::Simulate(arguments) => simulate::run(arguments),
        Command::Verify(arguments) => verify::run(arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Train(arguments) => train::run(arguments),
        Command::Search(arguments) => train::run_search(arguments),
        Command::Calibrate(step) => calibrate::run(step),
        Command::Yield(arguments) => monte_carlo::run(*arguments),
        Command::Sweep(arguments) => sweep::run(*arguments),
        Command::Decompose(arguments) => decompose::run(arguments),
        Command::Schedule(arguments) => schedule::run(arguments),
    })
}

impl OutputFlags {
    /// Prints `text` or `json` to standard output, as `--format` selects.
    fn print_result(&self, text: impl Display, json: &impl Serialize) -> Result<()> {
        match self.format {
            OutputFormat::Text => print_to_stdout(text),
            OutputFormat::Json => {
                print_to_stdout(format_args!("{}\n", serde_json::to_string_pretty(json).map_err(Error::new)?))
            }
        }
    }
}

/// Writes `text` to standard output. A broken pipe, as when the output is piped to `head`, is not an error.
fn print_to_stdout(text: impl Display) -> Result<()> {
    match progress::suspend_progress_bar(|| write!(std::io::stdout().lock(), "{text}")) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Error::new(error).at("standard output")),
        _ => Ok(()),
    }
}
