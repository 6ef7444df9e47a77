//! `phasewright verify`

use std::path::PathBuf;

use super::OutputFlags;
use super::options::LimitFlags;
use crate::base::error::Result;
use crate::spec::data::Source;
use crate::spec::signoff::Waiver;

#[derive(clap::Args)]
pub(crate) struct VerifyArguments {
    /// A design directory
    #[arg(value_name = "DIR")]
    design: PathBuf,
    /// Test samples: .npz, .npy, IDX or CSV
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Labels of the samples, if they are in a separate file
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Violations to accept, each with its reason
    #[arg(long, value_name = "FILE.yaml")]
    waivers: Option<PathBuf>,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    conditions: super::options::ConditionFlags,
    #[command(flatten)]
    printing: OutputFlags,
}

/// Verifies the design on the test samples and prints the summary. Returns whether the design passed.
pub(crate) fn run(flags: VerifyArguments) -> Result<bool> {
    let source = Source::new(flags.data, flags.labels);
    let waivers = flags.waivers.as_deref().map(Waiver::read_file).transpose()?.unwrap_or_default();
    let summary =
        flags.conditions.open_design(&flags.design)?.verify_on_dataset(&source, &flags.limits.into(), &waivers)?;
    flags.printing.print_result(&summary, &summary)?;
    Ok(summary.passed())
}
