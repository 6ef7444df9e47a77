//! Checks that `f32` resolves the samples of a model that computes in float64 or integers.
//!
//! The samples and constants are already rounded. The model runs again with each of them moved to a neighbouring
//! `f32`, and the change in its outputs measures what the rounding lost.

use super::ReferenceModel;
use crate::base::error::{Error, InFile, Result};
use crate::import::data::SampleBatch;
use crate::import::onnx::{Model, WideInput};

/// The maximum output change, relative to its norm. The error of rounding to nearest is about 1/√12 of the change.
const MAX_OUTPUT_CHANGE: f64 = 0.005;
/// The number of perturbed models. Steps that cancel in one of them add up in another.
const VARIANT_COUNT: usize = 2;

/// Accumulates the sensitivity of a model's outputs to `f32` rounding of its input.
pub(crate) struct PrecisionCheck {
    reference: ReferenceModel,
    /// The model with perturbed constants, once per variant.
    perturbed_references: Vec<ReferenceModel>,
    input: WideInput,
    rng: fastrand::Rng,
    /// For each variant and output, over the samples so far: the squared change and the squared norm.
    sums: Vec<[f64; 2]>,
}

impl PrecisionCheck {
    /// Returns `None` if the model needs no check. `output_names` names its output tensors.
    pub(crate) fn new(model: &Model, sample_shape: &[usize], output_names: &[String]) -> Result<Option<Self>> {
        let Some(input) = model.detect_wide_input() else { return Ok(None) };
        let reference = ReferenceModel::new(model, sample_shape, output_names)?;
        let build_variant =
            |variant| ReferenceModel::new(&model.perturb_constants(input, variant)?, sample_shape, output_names);
        let perturbed_references = (0..VARIANT_COUNT).map(build_variant).collect::<Result<_>>()?;
        let sums = vec![[0.0; 2]; VARIANT_COUNT * output_names.len()];
        Ok(Some(Self { reference, perturbed_references, input, rng: fastrand::Rng::with_seed(0), sums }))
    }

    /// Adds the next `batch` of a data set. Returns an error if an output's accumulated change exceeds the limit.
    pub(crate) fn check_batch(&mut self, batch: &SampleBatch) -> Result<()> {
        let perturb_value = |&value: &f32| match self.rng.bool() {
            _ if value == 0.0 || (value.fract() == 0.0 && value.abs() < self.input.exact_integer_limit) => value,
            true => value.next_up(),
            false => value.next_down(),
        };
        let perturbed_values: Vec<f32> = batch.values.iter().map(perturb_value).collect();
        let original = self.reference.compute_tensors(&batch.values, batch.sample_count)?;
        let run_variant = |reference: &ReferenceModel| reference.compute_tensors(&perturbed_values, batch.sample_count);
        let variants = self.perturbed_references.iter().map(run_variant).collect::<Result<Vec<_>>>()?;
        let outputs = variants.iter().flat_map(|outputs| outputs.iter().enumerate());
        for ((index, perturbed_values), [change, norm]) in outputs.zip(&mut self.sums) {
            let pairs = original[index].iter().zip(perturbed_values).map(|(&a, &b)| (f64::from(a), f64::from(b)));
            for (original, perturbed_values) in pairs.filter(|(a, b)| a.is_finite() && b.is_finite()) {
                *change += (perturbed_values - original).powi(2);
                *norm += original.powi(2).max(perturbed_values.powi(2));
            }
            if *change > MAX_OUTPUT_CHANGE.powi(2) * *norm {
                let cause = format!(
                    "the model needs float64 or integer precision for these samples, and a design computes in 32-bit \
                     floats: one rounding step in the input and the constants changes output {index} by {:.1}%, where \
                     the limit is {}%",
                    100.0 * (*change / *norm).sqrt(),
                    100.0 * MAX_OUTPUT_CHANGE
                );
                let hint = "subtract the large offset from the data, and remove it from the model";
                return Err(Error::new(cause).hint(hint)).in_file(&self.reference.path);
            }
        }
        Ok(())
    }
}
