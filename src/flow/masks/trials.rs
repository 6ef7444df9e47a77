//! Monte Carlo trials on fabricated stacks of plates.

use rayon::prelude::*;

use crate::base::error::{Result, ensure};
use crate::diffractive::import::images::fit_images;
use crate::diffractive::plates::MaskDesign;
use crate::diffractive::propagation::{ImageScorer, MaskStack};
use crate::diffractive::simulation::{self, variation::sample_stack};
use crate::flow::monte_carlo::{Population, TrialContext, TrialEvaluator, load_batches};
use crate::import::data::{Dataset, SampleBatch};
use crate::sim::trials::YieldRecord;
use crate::sim::verify::ClassificationRule;
use crate::spec::grid::Grid;
use crate::spec::mask_process::MaskVariation;

/// The number of test samples in each batch.
const BATCH_SIZE: usize = 256;

/// The stacks that a process can make of one design.
struct StackPopulation<'a> {
    design: &'a MaskDesign,
    image_grid: Grid,
}

/// Runs the trials that `context` describes.
pub(super) fn run_stack_trials(
    design: &MaskDesign,
    mut context: TrialContext<'_>,
    mut test_data: Dataset,
) -> Result<YieldRecord> {
    ensure!(context.request.is_corrected != Some(true), "plates cannot be corrected once they are made");
    let class_count = design.hardware.setup.readout.class_count();
    test_data.resolve_class_labels(class_count)?;
    let image_grid = fit_images(&mut test_data, design.hardware.image)?;
    let batches = load_batches(&mut test_data, context.request.max_sample_count, BATCH_SIZE)?;
    context.limits = simulation::apply_default_limits(&context.limits, test_data.has_labels());
    let evaluator = TrialEvaluator {
        context,
        batches,
        classes: ClassificationRule::Argmax(class_count),
        output_sizes: vec![class_count],
        correction_cases: vec![false],
    };
    evaluator.run_study(&StackPopulation { design, image_grid }, design.hardware.process.variation)
}

impl Population for StackPopulation<'_> {
    type Variation = MaskVariation;

    fn compute_trained_outputs(&self, batches: &[SampleBatch]) -> Result<Vec<Vec<f32>>> {
        Ok(self.compute_scores(batches, &self.design.hardware.trained.build_stack(&self.design.hardware.setup)))
    }

    fn simulate_trial(
        &self,
        batches: &[SampleBatch],
        variation: &MaskVariation,
        seed: u64,
        _is_corrected: bool,
    ) -> Result<Vec<Vec<f32>>> {
        Ok(self.compute_scores(batches, &sample_stack(variation, &self.design.fabricated_stack, seed).build_stack()))
    }
}

impl StackPopulation<'_> {
    /// Returns the class scores of each batch on `stack`.
    fn compute_scores(&self, batches: &[SampleBatch], stack: &MaskStack) -> Vec<Vec<f32>> {
        let scorer = ImageScorer::new(stack, self.image_grid, batches.iter().map(|batch| batch.sample_count).sum());
        let score_batch = |batch: &SampleBatch| {
            let chunks = batch.values.par_chunks(scorer.batch_size() * self.image_grid.pixel_count());
            chunks.flat_map_iter(|images| scorer.compute_scores(images)).collect()
        };
        batches.par_iter().map(score_batch).collect()
    }
}
