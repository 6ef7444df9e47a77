//! The jobs that start from a chip's design directory.

use std::io::Write;
use std::path::Path;

use super::{codes, precision, signoff, trials, verification};
use crate::backends::mesh::{ChipHardware, MeshDesign};
use crate::backends::output::{self, OutputKind};
use crate::base::error::{Result, Violation, ensure};
use crate::check::{self, RuleResult, Verdict};
use crate::flow::calibrate::check_fit_error;
use crate::flow::design::{BuildArtifacts, CompiledHardware, Design, LayoutTracing};
use crate::flow::monte_carlo::TrialContext;
use crate::flow::stored_hardware::DesignManifest;
use crate::import::data::{Dataset, SampleBatch};
use crate::optics::CoreDeviations;
use crate::report::{self, Summary};
use crate::sim::batches;
use crate::sim::cost::ChipCost;
use crate::sim::mesh::Simulator;
use crate::sim::trials::YieldRecord;
use crate::spec::DesignSpec;
use crate::spec::design::Limits;
use crate::spec::signoff::Waiver;

/// Reads the chip in `directory`. Also returns the faults that tracing its layout finds.
pub(crate) fn read_chip(
    directory: &Path,
    hardware: &ChipHardware,
    tracing: LayoutTracing,
) -> Result<(Box<dyn CompiledHardware>, Vec<Violation>)> {
    let should_trace =
        tracing == LayoutTracing::Trace && hardware.size.is_some() && hardware.process.validate().is_ok();
    let (mesh, layout) = rayon::join(
        || MeshDesign::read_files(directory, hardware.clone()),
        || should_trace.then(|| check::TraceInputs::from_directory(directory, &hardware.process)),
    );
    let mut mesh = mesh?;
    // The optical paths come from the layout, which may differ from the circuit that the tables drive.
    let faults = match layout {
        Some(layout) => check::trace_loaded_layout(directory, layout?, &mut mesh)?,
        None => Vec::new(),
    };
    Ok((Box::new(mesh), faults))
}

impl CompiledHardware for MeshDesign {
    fn process_name(&self) -> &str {
        &self.hardware.process.name
    }

    fn output_count(&self) -> usize {
        verification::list_output_sizes(&self.graph).iter().sum()
    }

    fn fit_dataset(&self, design: &Design, data: &mut Dataset) -> Result<()> {
        data.fit_static_shape(self.graph.input_shape())?;
        precision::attach_check(&self.graph, &design.directory, data)
    }

    fn simulate_dataset(
        &self,
        design: &Design,
        data: &mut Dataset,
        consume_rows: &mut dyn FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        let simulator = Simulator::with_noise(self, design.noise_seed)?;
        let simulate_batch = |batch: &SampleBatch| {
            let outputs = simulator.run_batch(batch, self.graph.outputs())?;
            Ok(batches::concatenate_outputs(outputs, batch.sample_count))
        };
        batches::for_each_batch(data, simulator.compute_batch_size(), simulate_batch, |rows| consume_rows(&rows))
    }

    fn complete_summary(
        &self,
        design: &Design,
        test_data: Option<Dataset>,
        limits: &Limits,
        summary: &mut Summary,
    ) -> Result<()> {
        summary.chip = Some(ChipCost::new(self)?);
        let has_measured_die = self.hardware.for_one_die || !self.die.is_empty();
        summary.die_offsets = has_measured_die.then(|| self.die.values().map(CoreDeviations::offset_count).sum());
        summary.add_violations(signoff::check_layout_exists(self)?);
        if let Some(mut test_data) = test_data {
            // The verdict includes noise, whether or not the main figures do.
            let seeds = design.noise_seed.map_or(vec![None, Some(0)], |seed| vec![Some(seed)]);
            let mut results = verification::compare_with_model(self, &design.directory, &mut test_data, &seeds)?;
            let main_result = results.remove(0);
            summary.add_violations(main_result.find_violations(limits));
            summary.add_noisy_verification(results.pop().unwrap_or_else(|| main_result.clone()), limits);
            summary.verification = Some(main_result);
        }
        summary.add_violations(check_fit_error(self, summary, limits));
        Ok(())
    }

    fn run_checks(
        &mut self,
        directory: &Path,
        manifest: &DesignManifest,
        waivers: &[Waiver],
    ) -> Result<(Verdict, Vec<Violation>)> {
        signoff::check_chip(directory, self, manifest, waivers)
    }

    fn check_system(&self, manifest: &DesignManifest) -> Result<Vec<RuleResult>> {
        check::check_system(self, &manifest.budgets, &manifest.limits)
    }

    fn check_compilation(
        &self,
        design: &Design,
        spec: &DesignSpec,
        artifacts: &BuildArtifacts,
        summary: &mut Summary,
    ) -> Result<()> {
        summary.weight_error = artifacts.weight_error;
        if spec.data.test.is_none() {
            summary.add_violations(codes::check_rounding(self, artifacts.weight_error, &spec.limits)?);
        }
        summary.add_violations(codes::check_calibration_samples(design, spec, summary)?);
        Ok(())
    }

    fn write_report(&self, directory: &Path, summary: &Summary, artifacts: &BuildArtifacts) -> Result<()> {
        report::mesh::write_mesh_report(directory, summary, self, artifacts.drawing.as_ref())
    }

    fn run_trials(&self, context: TrialContext<'_>, test_data: Dataset) -> Result<YieldRecord> {
        trials::run_die_trials(self, context, test_data)
    }

    fn as_mesh(&self) -> Option<&MeshDesign> {
        Some(self)
    }

    fn as_mesh_mut(&mut self) -> Option<&mut MeshDesign> {
        Some(self)
    }
}

impl Design {
    /// Writes a CSV table of the DAC and ADC codes for the sample of `data` at `sample_index`. Requires a chip.
    pub(crate) fn write_test_vectors(&self, data: &mut Dataset, sample_index: usize, output_path: &Path) -> Result<()> {
        self.ensure_no_faults()?;
        let mesh = self.require_mesh()?;
        ensure!(
            sample_index < data.sample_count(),
            "there is no sample {sample_index}: the data has {}, counted from 0",
            data.sample_count()
        );
        (0..sample_index).try_for_each(|_| data.next_batch(1).map(drop))?;
        let simulator = Simulator::new(mesh)?;
        let inputs = data.next_batch(1)?.map(|batch| batch.values).unwrap_or_default();
        output::write_file(output_path, OutputKind::TestVectors, |writer| {
            writeln!(writer, "program,vector,mode,dac_code,adc_code,scale")?;
            simulator.for_each_conversion(&inputs, |conversion| {
                let (program, vector, scale) = (&conversion.program_index, &conversion.vector_index, &conversion.scale);
                for (mode, (dac_code, adc_code)) in conversion.dac_codes.iter().zip(&conversion.adc_codes).enumerate() {
                    writeln!(writer, "{program},{vector},{mode},{dac_code},{adc_code},{scale:e}")?;
                }
                Ok(())
            })
        })
    }
}
