//! `phasewright compile`

use std::path::PathBuf;

use super::OutputFlags;
use super::design::SingleDesignFlags;
use super::progress::log_line;
use crate::base::error::Result;
use crate::flow;
use crate::ir::Graph;

/// Each flag overrides the design file's key of the same name.
#[derive(clap::Args)]
pub(crate) struct CompileArguments {
    #[command(flatten)]
    design: SingleDesignFlags,
    /// The design directory to write [default: out/<name>]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the IR after each pass, to standard error
    #[arg(long)]
    dump_ir: bool,
    #[command(flatten)]
    printing: OutputFlags,
}

/// Compiles the design and prints its summary. Returns whether the design passed.
pub(crate) fn run(flags: CompileArguments) -> Result<bool> {
    let spec = flags.design.load_spec()?;
    let output_directory = flags.out.unwrap_or_else(|| spec.default_output_directory());
    let mut dump_graph = |pass: &str, graph: &Graph| {
        if flags.dump_ir {
            log_line(format_args!("; after {pass}\n{graph}"));
        }
    };
    let summary = flow::compile(&spec, &output_directory, &mut dump_graph)?;
    let report_path = output_directory.join(crate::report::REPORT_FILE);
    flags.printing.print_result(format_args!("{summary}\nReport: {}\n", report_path.display()), &summary)?;
    Ok(summary.passed())
}
