//! The jobs that start from a diffractive design's directory.

use std::path::Path;

use super::trials;
use crate::base::error::{Result, Violation};
use crate::check::Verdict;
use crate::diffractive::import::images::fit_images;
use crate::diffractive::plates::{self, MaskDesign, MaskHardware};
use crate::diffractive::{checks, simulation};
use crate::flow::design::{BuildArtifacts, CompiledHardware, Design};
use crate::flow::monte_carlo::TrialContext;
use crate::flow::stored_hardware::DesignManifest;
use crate::import::data::Dataset;
use crate::report::{self, Summary};
use crate::sim::trials::YieldRecord;
use crate::spec::DesignSpec;
use crate::spec::design::{Limits, Rounding};
use crate::spec::signoff::Waiver;

/// Reads the plates in `directory`. Also returns the faults that prevent their simulation.
pub(crate) fn read_plates(
    directory: &Path,
    hardware: &MaskHardware,
) -> Result<(Box<dyn CompiledHardware>, Vec<Violation>)> {
    let design = MaskDesign::read(directory, hardware.clone())?;
    let faults = design.list_fatal_violations();
    Ok((Box::new(design), faults))
}

impl CompiledHardware for MaskDesign {
    fn process_name(&self) -> &str {
        &self.hardware.process.name
    }

    fn output_count(&self) -> usize {
        self.hardware.setup.readout.class_count()
    }

    fn fit_dataset(&self, _design: &Design, data: &mut Dataset) -> Result<()> {
        fit_images(data, self.hardware.image).map(drop)
    }

    fn simulate_dataset(
        &self,
        _design: &Design,
        data: &mut Dataset,
        consume_rows: &mut dyn FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        simulation::simulate_plates(self, data, consume_rows)
    }

    fn complete_summary(
        &self,
        design: &Design,
        test_data: Option<Dataset>,
        limits: &Limits,
        summary: &mut Summary,
    ) -> Result<()> {
        let mut measures = simulation::MaskMeasures::new(self);
        if let Some(mut test_data) = test_data {
            let (verification, light, violations) = simulation::verify_plates(self, &mut test_data, limits)?;
            summary.add_violations(violations);
            (summary.verification, measures.light) = (Some(verification), Some(light));
        }
        let is_waived =
            |violation: &Violation| design.manifest.waivers.iter().any(|waiver| waiver.matches_violation(violation));
        let defects = self.list_violations().into_iter();
        summary.add_violations(defects.filter(|defect| !is_waived(defect) && !design.faults.contains(defect)));
        summary.notes = simulation::collect_notes(self);
        summary.masks = Some(measures);
        Ok(())
    }

    fn run_checks(
        &mut self,
        directory: &Path,
        _manifest: &DesignManifest,
        waivers: &[Waiver],
    ) -> Result<(Verdict, Vec<Violation>)> {
        let rules = checks::check_files(directory, self)?;
        Ok((
            Verdict::new(&directory.join(plates::MASKS_DIRECTORY), self.process_name(), rules, waivers),
            self.list_fatal_violations(),
        ))
    }

    /// Without test data, verifies the plates on the calibration samples, or else limits the error of their levels.
    fn check_compilation(
        &self,
        design: &Design,
        spec: &DesignSpec,
        _artifacts: &BuildArtifacts,
        summary: &mut Summary,
    ) -> Result<()> {
        if spec.data.test.is_some() || !design.faults.is_empty() {
            return Ok(());
        }
        match spec.data.calibration_source().filter(|_| spec.rounding == Rounding::Best) {
            Some(source) => {
                let (_, _, violations) =
                    simulation::verify_plates(self, &mut design.open_dataset(&source)?, &spec.limits)?;
                let messages =
                    violations.iter().map(|violation| format!("on the calibration samples, {}", violation.message));
                summary.add_violations(messages.map(|message| Violation::new("calibration", message)));
            }
            None => summary.add_violations(simulation::check_level_error(self, &spec.limits)),
        }
        Ok(())
    }

    fn write_report(&self, directory: &Path, summary: &Summary, _artifacts: &BuildArtifacts) -> Result<()> {
        report::masks::write_mask_report(directory, summary, self)
    }

    fn run_trials(&self, context: TrialContext<'_>, test_data: Dataset) -> Result<YieldRecord> {
        trials::run_stack_trials(self, context, test_data)
    }
}
