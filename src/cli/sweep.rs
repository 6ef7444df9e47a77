//! `phasewright sweep`

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::OutputFlags;
use super::design::DesignFlags;
use crate::base::error::{Error, Result};
use crate::flow::sweep::{SweepAxes, run_sweep};
use crate::report::sweep::{CostMetric, SWEEP_PAGE_FILE, SweepPoint};

type ValueRange = RangeInclusive<u16>;

/// A LIST has the form 4,8,16 or 6-10. The other flags are those of `compile`.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("swept").args(["tile", "phase_bits", "input_bits", "adc_bits", "levels"]).required(true).multiple(true))]
pub(crate) struct SweepArguments {
    /// Numbers of modes per core
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_range, help_heading = "Swept")]
    tile: Vec<ValueRange>,
    /// Resolutions of the heater DACs
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_range, help_heading = "Swept")]
    phase_bits: Vec<ValueRange>,
    /// Resolutions of the input DACs
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_range, help_heading = "Swept")]
    input_bits: Vec<ValueRange>,
    /// Resolutions of the ADCs
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_range, help_heading = "Swept")]
    adc_bits: Vec<ValueRange>,
    /// Numbers of thickness levels of a mask's pixels
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_range, help_heading = "Swept")]
    levels: Vec<ValueRange>,
    /// The cost metric that ranks the chips
    #[arg(long, value_name = "area|power|latency|energy", default_value_t = CostMetric::Area)]
    by: CostMetric,
    /// The directory to write sweep.csv and sweep.html in [default: out/<name>-sweep]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    design: DesignFlags,
    #[command(flatten)]
    printing: OutputFlags,
}

/// Compiles every combination of the swept values. Returns whether the sweep passed.
pub(crate) fn run(flags: SweepArguments) -> Result<bool> {
    let lists = [flags.tile, flags.phase_bits, flags.input_bits, flags.adc_bits, flags.levels];
    let [tile, phase_bits, input_bits, adc_bits, levels] =
        lists.map(|list| list.into_iter().flatten().map(usize::from).collect());
    let (spec, axes) = (flags.design.load_spec()?, SweepAxes { tile, phase_bits, input_bits, adc_bits, levels });
    let output_directory = flags.out.unwrap_or_else(|| Path::new("out").join(format!("{}-sweep", spec.name())));
    let log_point = |point: &SweepPoint| {
        super::progress::log_line(format_args!("{} {}", point.format_flags(), point.format_verdict()))
    };
    let sweep = run_sweep(&spec, &axes, flags.by, &output_directory, &log_point)?;
    flags.printing.print_result(
        format_args!("{}Plots: {}\n", sweep.format_text(), output_directory.join(SWEEP_PAGE_FILE).display()),
        &sweep,
    )?;
    Ok(sweep.passed)
}

/// Parses one list item: an integer, or an inclusive range such as `6-10` or `6..10`.
fn parse_range(text: &str) -> Result<ValueRange> {
    let (first, last) = text.split_once('-').or(text.split_once("..")).unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range
        .filter(|range: &ValueRange| !range.is_empty())
        .ok_or_else(|| Error::new("expected an integer or an ascending range such as 6-10"))
}
