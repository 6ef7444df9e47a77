//! Monte Carlo trials on dies of a chip.

use std::path::Path;

use rayon::prelude::*;

use super::classes::resolve_classes;
use super::verification::{list_output_sizes, load_reference_model};
use crate::backends::mesh::MeshDesign;
use crate::base::error::{Error, Result, ensure};
use crate::flow::monte_carlo::{Population, TrialContext, TrialEvaluator, load_batches};
use crate::import::data::{Dataset, SampleBatch};
use crate::ir::{HeaterSettings, LayerPrograms, Op, PerTile};
use crate::layout::MAX_HEATERS;
use crate::optics::PhaseShifterModel;
use crate::optics::mzi;
use crate::passes::quantize::{self, Quantizer};
use crate::sim::batches::concatenate_outputs;
use crate::sim::mesh::Simulator;
use crate::sim::trials::YieldRecord;
use crate::sim::variation;
use crate::spec::chip::Variation;
use crate::spec::design::Rounding;

/// The dies that a process can make of one design.
struct DiePopulation<'a> {
    design: &'a MeshDesign,
    design_directory: &'a Path,
}

/// Runs the trials that `context` describes. Rejects a design that was compiled for one measured die.
pub(super) fn run_die_trials(
    design: &MeshDesign,
    context: TrialContext<'_>,
    mut test_data: Dataset,
) -> Result<YieldRecord> {
    let TrialContext { request, design_directory, .. } = context;
    let classes = resolve_classes(&design.graph, design_directory, &mut test_data)?;
    if design.hardware.for_one_die {
        return Err(Error::new("the design is for one measured die").hint("compile it without --die"));
    }
    ensure!(
        design.hardware.cores * design.core.heaters().len() <= MAX_HEATERS,
        "a chip has at most {MAX_HEATERS} heaters"
    );
    let batch_size = Simulator::new(design)?.compute_batch_size();
    let evaluator = TrialEvaluator {
        context,
        batches: load_batches(&mut test_data, request.max_sample_count, batch_size)?,
        classes,
        output_sizes: list_output_sizes(&design.graph),
        correction_cases: request.is_corrected.map_or(vec![false, true], |is_corrected| vec![is_corrected]),
    };
    evaluator.run_study(&DiePopulation { design, design_directory }, design.hardware.process.variation)
}

impl Population for DiePopulation<'_> {
    type Variation = Variation;

    fn compute_trained_outputs(&self, batches: &[SampleBatch]) -> Result<Vec<Vec<f32>>> {
        let model = load_reference_model(&self.design.graph, self.design_directory, self.design.graph.outputs())?;
        let run_batch = |batch: &SampleBatch| {
            Ok(concatenate_outputs(model.compute_tensors(&batch.values, batch.sample_count)?, batch.sample_count))
        };
        batches.par_iter().map(run_batch).collect()
    }

    fn simulate_trial(
        &self,
        batches: &[SampleBatch],
        variation: &Variation,
        seed: u64,
        is_corrected: bool,
    ) -> Result<Vec<Vec<f32>>> {
        let MeshDesign { hardware, core, .. } = self.design;
        let die = variation::sample_die(variation, core, hardware.cores, &hardware.build_heater_model(), seed);
        let mut design = MeshDesign { die, ..self.design.clone() };
        if is_corrected {
            self.correct_codes(&mut design)?;
        }
        // Every trial has the same noise, so that the noise cancels from the error that a cause adds.
        let simulator = Simulator::with_noise(&design, Some(0))?;
        let run_batch = |batch: &SampleBatch| {
            Ok(concatenate_outputs(simulator.run_batch(batch, design.graph.outputs())?, batch.sample_count))
        };
        batches.par_iter().map(run_batch).collect()
    }
}

impl DiePopulation<'_> {
    /// Chooses codes with which the die of `design`, known exactly, gives the weights of a nominal die.
    fn correct_codes(&self, design: &mut MeshDesign) -> Result<()> {
        let chip = self.design.build_nominal_parameters()?.build_chip_model(&design.die);
        for node in design.graph.topological_order() {
            let Op::Core(LayerPrograms { settings, .. }) = &mut design.graph[node].op else { continue };
            let HeaterSettings::Codes { codes, .. } = settings else { continue };
            let phases = codes
                .values
                .chunks(codes.width)
                .flat_map(|codes| chip.nominal.drive.compute_phases(codes))
                .map(mzi::wrap_phase);
            *settings = HeaterSettings::Phases(PerTile { width: codes.width, values: phases.collect() });
        }
        let quantizer = Quantizer {
            chip: &chip,
            intended_optics: &chip.nominal.optics,
            rounding: Rounding::Best,
            calibration: None,
        };
        quantize::run(&mut design.graph, &quantizer)
    }
}
