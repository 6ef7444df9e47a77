//! Flags that several commands share.

use std::path::{Path, PathBuf};

use crate::base::atomic;
use crate::base::error::{Error, Result};
use crate::flow::Design;
use crate::spec::design::Limits;

#[derive(clap::Args)]
pub(crate) struct LimitFlags {
    /// Maximum accuracy loss, as a fraction [default: 0.01]
    #[arg(long, value_name = "FRACTION", help_heading = "Pass limits")]
    max_accuracy_drop: Option<f64>,
    /// Maximum relative error of the outputs [default: 0.05]
    #[arg(long, value_name = "FRACTION", help_heading = "Pass limits")]
    max_output_error: Option<f64>,
    /// Minimum fraction of samples that keep their top class
    #[arg(long, value_name = "FRACTION", help_heading = "Pass limits")]
    min_agreement: Option<f64>,
}

/// The die and noise conditions of a simulation.
#[derive(clap::Args)]
pub(crate) struct ConditionFlags {
    /// Run on this measured chip [default: the one that the design was compiled for]
    #[arg(long, value_name = "FILE")]
    pub(crate) die: Option<PathBuf>,
    /// Add the receivers' shot and amplifier noise
    #[arg(long)]
    noise: bool,
    /// Random seed of the noise
    #[arg(long, value_name = "N", default_value_t, requires = "noise")]
    seed: u64,
}

/// How dies or plates are sampled.
#[derive(clap::Args)]
pub(crate) struct VariationFlags {
    /// Random seed; the same seed gives the same dies or plates
    #[arg(long, value_name = "N", default_value_t)]
    pub(crate) seed: u64,
    /// Override a value of the process's `variation`, such as coupler=0.01
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    pub(crate) vary: Vec<String>,
}

impl ConditionFlags {
    /// Opens the design in `directory` with the selected die and noise.
    pub(crate) fn open_design(&self, directory: &Path) -> Result<Design> {
        Design::open_with_conditions(directory, self.die.as_deref(), self.noise.then_some(self.seed))
    }
}

impl From<LimitFlags> for Limits {
    fn from(LimitFlags { max_accuracy_drop, max_output_error, min_agreement }: LimitFlags) -> Self {
        Self { max_accuracy_drop, max_output_error, min_agreement }
    }
}

/// Returns an error if the output paths `first` and `second` resolve to the same file.
pub(crate) fn check_outputs_differ(first: Option<&Path>, second: Option<&Path>) -> Result<()> {
    let resolve_path = |path: &Path| atomic::resolve_path(path).ok();
    match first.zip(second) {
        Some((first, second)) if resolve_path(first) == resolve_path(second) => {
            Err(Error::new("two outputs have the same path").in_file(first))
        }
        _ => Ok(()),
    }
}

/// Returns an error if `output` is not writable or is one of `inputs`. Commands call this before any long computation.
pub(crate) fn check_output_path(output: &Path, inputs: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    atomic::check_writable(output)?;
    let Ok(canonical_output) = output.canonicalize() else { return Ok(()) };
    if inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == canonical_output)) {
        return Err(Error::new("the output file is also an input, and would be lost")
            .in_file(output)
            .hint("choose another output path"));
    }
    Ok(())
}
