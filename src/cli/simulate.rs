//! `phasewright simulate`

use std::path::PathBuf;

use serde_json::json;

use super::{OutputFlags, options};
use crate::backends::output::{self, OutputKind};
use crate::base::error::Result;
use crate::spec::design::Limits;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("result").args(["output", "test_vectors"]).required(true).multiple(true))]
pub(crate) struct SimulateArguments {
    /// A design directory
    #[arg(value_name = "DIR")]
    design: PathBuf,
    /// Samples: .npz, .npy, IDX or CSV
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Where to write the outputs, a row per sample
    #[arg(long, value_name = "Y.npy")]
    output: Option<PathBuf>,
    /// Where to write one sample's DAC and ADC codes, for hardware testing
    #[arg(long, value_name = "FILE.csv", conflicts_with = "noise")]
    test_vectors: Option<PathBuf>,
    /// Zero-based index of the sample for --test-vectors
    #[arg(long, value_name = "N", default_value_t, requires = "test_vectors")]
    sample: usize,
    #[command(flatten)]
    conditions: super::options::ConditionFlags,
    #[command(flatten)]
    printing: OutputFlags,
}

/// Writes the simulated outputs or test vectors. Returns `false`, and writes nothing, if the design has faults.
pub(crate) fn run(flags: SimulateArguments) -> Result<bool> {
    options::check_outputs_differ(flags.output.as_deref(), flags.test_vectors.as_deref())?;
    let (design, source) = (flags.conditions.open_design(&flags.design)?, flags.data.clone().into());
    for (path, kind) in [(&flags.output, OutputKind::SimulatedOutputs), (&flags.test_vectors, OutputKind::TestVectors)]
    {
        let Some(path) = path else { continue };
        options::check_output_path(
            path,
            design.list_files().chain([flags.data.clone()]).chain(flags.conditions.die.clone()),
        )?;
        output::check_target(path, kind)?;
    }
    if !design.faults.is_empty() {
        let summary = design.compute_summary(None, &Limits::default())?;
        return flags.printing.print_result(&summary, &summary).map(|()| false);
    }
    let (mut data, mut text) = (design.open_dataset(&source)?, String::new());
    if let Some(path) = &flags.test_vectors {
        design.write_test_vectors(&mut design.open_dataset(&source)?, flags.sample, path)?;
        text += &format!("Wrote the codes of sample {} to {}\n", flags.sample, path.display());
    }
    let (sample_count, output_count) = (data.sample_count(), design.output_count());
    if let Some(path) = &flags.output {
        design.simulate_to_file(&mut data, path)?;
        text += &format!("Wrote {sample_count} × {output_count} outputs to {}\n", path.display());
    }
    let [output, test_vectors] =
        [&flags.output, &flags.test_vectors].map(|path| path.as_deref().map(|path| path.to_string_lossy()));
    flags.printing.print_result(
        text,
        &json!({ "samples": sample_count, "outputs": output_count, "output": output, "test_vectors": test_vectors }),
    )?;
    Ok(true)
}
