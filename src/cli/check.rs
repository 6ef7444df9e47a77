//! `phasewright check`

use std::io::Write;
use std::path::PathBuf;

use super::{options, print_to_stdout};
use crate::backends::output::{self, OutputKind};
use crate::base::error::{Error, Result};
use crate::flow;
use crate::report::verdict;
use crate::spec::signoff::Waiver;

#[derive(clap::Args)]
pub(crate) struct CheckArguments {
    /// A design directory, or a layout from any tool
    #[arg(value_name = "DIR|FILE.gds")]
    input: PathBuf,
    /// The process of a layout: a built-in one or a file. A design directory records its process
    #[arg(long, value_name = "NAME|FILE")]
    fab: Option<String>,
    /// Violations to accept, each with its reason
    #[arg(long, value_name = "FILE.yaml")]
    waivers: Option<PathBuf>,
    /// Also write the violations as markers for KLayout
    #[arg(long, value_name = "FILE.lyrdb")]
    markers: Option<PathBuf>,
    /// How results are printed
    #[arg(long, value_enum, default_value_t, ignore_case = true, help_heading = "Common options")]
    format: CheckOutputFormat,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum CheckOutputFormat {
    #[default]
    Text,
    Json,
    Junit,
    Sarif,
}

/// Checks a design directory or layout and prints the violations. Returns whether the check passed.
pub(crate) fn run(
    CheckArguments { input, fab, waivers: waiver_file, markers, format }: CheckArguments,
) -> Result<bool> {
    let waivers = waiver_file.as_deref().map(Waiver::read_file).transpose()?.unwrap_or_default();
    let (check_result, inputs) = flow::check_input(&input, fab.as_deref(), &waivers)?;
    if let Some(path) = &markers {
        options::check_output_path(path, inputs.into_iter().chain(waiver_file))?;
        output::write_file(path, OutputKind::Markers, |writer| {
            Ok(writer.write_all(verdict::render_lyrdb(&check_result)?.as_bytes())?)
        })?;
    }
    match format {
        CheckOutputFormat::Text => print_to_stdout(&check_result),
        CheckOutputFormat::Json => {
            print_to_stdout(serde_json::to_string_pretty(&check_result).map_err(Error::new)? + "\n")
        }
        CheckOutputFormat::Junit => print_to_stdout(verdict::render_junit(&check_result)?),
        CheckOutputFormat::Sarif => print_to_stdout(format_args!("{:#}\n", verdict::build_sarif(&check_result))),
    }?;
    Ok(check_result.passed)
}
