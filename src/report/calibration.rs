//! The result of fitting a die, as JSON and as text.

use std::fmt;

use serde::Serialize;

use super::{format_count, format_percent};
use crate::backends::mesh::MeshDesign;
use crate::calibrate::FitQuality;
use crate::optics::{CoreDeviations, Die, FitResult};

const MAX_LISTED_DEAD_HEATERS: usize = 20;

/// The verdict of a calibration fit, and the figures of each fitted core.
#[derive(Serialize)]
pub(crate) struct FitSummary {
    pub(crate) passed: bool,
    faults: Vec<String>,
    cores: Vec<FittedCore>,
}

#[derive(Serialize)]
struct FittedCore {
    core: usize,
    #[serde(flatten)]
    quality: FitQuality,
    dead: Vec<String>,
    /// The minimum and the maximum over the outputs.
    output_loss_db: [f64; 2],
}

impl FitSummary {
    /// `fits` holds the index and the fit quality of each fitted core. `max_error` is the limit on relative errors.
    pub(crate) fn new(design: &MeshDesign, die: &Die, fits: Vec<(usize, FitQuality)>, max_error: f64) -> Self {
        let describe_failure = |(core, quality): &(usize, FitQuality)| {
            Some(format!("core {core} {}", quality.describe_failure(max_error)?))
        };
        let mut faults: Vec<String> = fits.iter().filter_map(describe_failure).collect();
        let is_unknown = |&(core, deviations): &(&usize, &CoreDeviations)| {
            deviations.fit == Some(FitResult::Failed) && fits.iter().all(|fit| fit.0 != *core)
        };
        if let unknown_count @ 1.. = die.iter().filter(is_unknown).count() {
            faults.push(format!("{unknown_count} of the chip's cores have neither readings nor known offsets"));
        }
        let summarise_core = |(core, quality)| {
            let heaters = design.core.heaters().iter().zip(&die[&core].heaters);
            let losses = die[&core].outputs.iter().map(|port| port.loss.si());
            let output_loss_db = [losses.clone().fold(f64::MAX, f64::min), losses.fold(f64::MIN, f64::max)];
            FittedCore {
                core,
                quality,
                output_loss_db,
                dead: heaters.filter(|heater| heater.1.is_dead).map(|heater| heater.0.format_name(core)).collect(),
            }
        };
        Self { passed: faults.is_empty(), faults, cores: fits.into_iter().map(summarise_core).collect() }
    }
}

impl fmt::Display for FitSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for FittedCore { core, quality, dead, output_loss_db: [min_loss, max_loss] } in &self.cores {
            let [fitted_count, holdout_count] = [quality.fitted, quality.held_apart].map(format_count);
            writeln!(f, "Core {core}: fitted to {fitted_count} measurements, and validated on {holdout_count} more")?;
            writeln!(f, "  Error of powers    {:>8}", format_percent(quality.power_error))?;
            writeln!(
                f,
                "  Error of homodyne  {:>8}",
                quality.homodyne_error.map_or("not read".to_owned(), format_percent)
            )?;
            writeln!(f, "  Output loss        {min_loss:>8.2} to {max_loss:.2} dB")?;
            writeln!(f, "  Dead heaters       {:>8}", dead.len())?;
            dead.iter().take(MAX_LISTED_DEAD_HEATERS).try_for_each(|name| writeln!(f, "    {name}"))?;
        }
        writeln!(f, "\n{}", if self.passed { "PASSED" } else { "FAILED" })?;
        self.faults.iter().try_for_each(|fault| writeln!(f, "  {fault}"))
    }
}
