//! Simulates a diffractive design's plates, and compares them with the trained masks.

mod conventions;
mod notes;
mod quantization;
pub(crate) mod variation;

use rayon::prelude::*;
use serde::Serialize;

pub(crate) use self::notes::collect_notes;
pub(crate) use self::quantization::check_level_error;
use super::import::images::fit_images;
use super::plates::{MaskDesign, MaskHardware};
use super::propagation::{ConvolutionWorkspace, ImageScorer, ImageSet, MaskStack, OpticalField};
use crate::base::error::{Result, Violation};
use crate::base::units::Length;
use crate::import::data::{Dataset, SampleBatch};
use crate::sim::batches;
use crate::sim::verify::{ClassificationRule, Verification, VerificationSums};
use crate::spec::design::Limits;
use crate::spec::grid::Grid;
use crate::spec::mask_process::FabricationMethod;
use crate::spec::mask_process::Medium;
use crate::spec::optical_setup::OpticalSetup;
use crate::spec::readout::{Pool, Readout};

/// The maximum numbers of samples and of values that are retained to diagnose mismatches and measure efficiency.
const MAX_RETAINED_SAMPLES: usize = 160;
const MAX_RETAINED_VALUES: usize = 1 << 24;
/// Efficiency is measured on as many retained samples as have this many field points in total.
const MAX_EFFICIENCY_POINTS: usize = 1 << 21;
/// A design with more classes than this gets no confusion matrix.
const MAX_CONFUSION_MATRIX_CLASSES: usize = 1000;
/// The thin-mask model is inaccurate at a height step of more than this many pitches between adjacent pixels.
pub(crate) const TALL_STEP_PITCHES: f64 = 2.0;

/// The geometry of the plates and, given test samples, their optical performance.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct MaskMeasures {
    pub(crate) grid: Grid,
    /// The number of tiles in each plate.
    pub(crate) tiles: usize,
    /// The relief statistics of each plate.
    pub layers: Vec<ReliefStatistics>,
    /// The assembled distances from flat side to flat side.
    pub(crate) built_gaps_mm: Vec<f64>,
    /// n and κ at the design's wavelength. A modulator has none.
    pub(crate) refractive_index: Option<[f64; 2]>,
    #[serde(flatten)]
    pub(crate) light: Option<OpticalPerformance>,
}

/// The height statistics of one plate.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ReliefStatistics {
    /// The number of distinct heights.
    pub(crate) levels: usize,
    pub(crate) thinnest_mm: f64,
    pub(crate) thickest_mm: f64,
    /// The fraction of pixels that are adjacent to a tall step.
    pub(crate) tall: f64,
}

/// The optical performance of the plates on the test samples.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct OpticalPerformance {
    /// The fraction of the input power that reaches the detectors.
    pub(crate) efficiency: f64,
    /// The fraction of the input power that reaches the detector plane within the masks' area.
    pub(crate) transmission: f64,
    /// The number of samples that `efficiency` and `transmission` are measured on.
    pub(crate) efficiency_samples: usize,
    /// The output error that is left after the best common gain.
    pub(crate) scaled_error: f64,
    /// Sample counts. The row is the label or, without labels, the trained model's class. The column is the hardware's.
    pub(crate) confusion: Vec<Vec<usize>>,
    /// The first sample, which the report shows.
    #[serde(skip)]
    pub(crate) example_image: ImageSet,
}

/// Simulates `data`, and calls `consume_rows` with each batch of class scores in order, one row per sample.
pub(crate) fn simulate_plates(
    design: &MaskDesign,
    data: &mut Dataset,
    consume_rows: &mut dyn FnMut(&[f32]) -> Result<()>,
) -> Result<()> {
    let (stack, image_grid) = (&design.fabricated_stack.build_stack(), fit_images(data, design.hardware.image)?);
    let scorer = ImageScorer::new(stack, image_grid, data.sample_count());
    batches::for_each_batch(
        data,
        scorer.batch_size(),
        |batch| Ok(scorer.compute_scores(&batch.values)),
        |rows| consume_rows(&rows),
    )
}

/// Compares the plates with the trained masks on `data`. Also returns the violations of `limits`.
pub(crate) fn verify_plates(
    design: &MaskDesign,
    data: &mut Dataset,
    limits: &Limits,
) -> Result<(Verification, OpticalPerformance, Vec<Violation>)> {
    let (setup, class_count) = (&design.hardware.setup, design.hardware.setup.readout.class_count());
    let image_grid = fit_images(data, design.hardware.image)?;
    data.resolve_class_labels(class_count)?;
    let stacks = [design.hardware.trained.build_stack(setup), design.fabricated_stack.build_stack()];
    let scorers = [0, 1].map(|stack_index| ImageScorer::new(&stacks[stack_index], image_grid, data.sample_count()));
    let score_batch = |batch: &SampleBatch| {
        Ok((batch.clone(), [0, 1].map(|stack_index| scorers[stack_index].compute_scores(&batch.values))))
    };
    let (mut total, mut inner_products) = (VerificationSums::default(), [0.0; 3]);
    let mut confusion =
        vec![vec![0; class_count]; if class_count <= MAX_CONFUSION_MATRIX_CLASSES { class_count } else { 0 }];
    let mut retained_images = ImageSet { grid: image_grid, pixels: Vec::new(), labels: Vec::new() };
    batches::for_each_batch(data, scorers[0].batch_size(), score_batch, |(batch, [trained, hardware])| {
        let decision_rule = ClassificationRule::Argmax(class_count);
        total.add_batch(VerificationSums::new(
            &trained,
            &hardware,
            batch.sample_count,
            decision_rule,
            batch.labels.as_deref(),
        )?);
        for (sample_index, (trained, hardware)) in
            trained.chunks(class_count).zip(hardware.chunks(class_count)).enumerate()
        {
            let expected = batch
                .labels
                .as_ref()
                .map_or_else(|| decision_rule.classify_row(trained), |labels| labels[sample_index]);
            confusion
                .get_mut(expected as usize)
                .into_iter()
                .for_each(|row| row[decision_rule.classify_row(hardware) as usize] += 1);
        }
        for (a, b) in trained.into_iter().map(f64::from).zip(hardware.into_iter().map(f64::from)) {
            inner_products = [inner_products[0] + a * a, inner_products[1] + a * b, inner_products[2] + b * b];
        }
        if retained_images.image_count() < MAX_RETAINED_SAMPLES && retained_images.pixels.len() < MAX_RETAINED_VALUES {
            retained_images.pixels.extend(batch.values);
            retained_images.labels.extend(batch.labels.unwrap_or_default());
        }
        Ok(())
    })?;
    let (verification, retained_images) = (total.to_verification([]), retained_images.take_first(MAX_RETAINED_SAMPLES));
    let mut violations = verification
        .find_violations(&self::apply_default_limits(limits, verification.compute_accuracy_drop().is_some()));
    for violation in
        violations.iter_mut().filter(|violation| violation.rule == "output-error" && limits.max_output_error.is_none())
    {
        violation.message +=
            ". It counts absorbed light: give labels, or judge by --min-agreement with --max-output-error 1";
    }
    violations.extend(conventions::diagnose_mismatch(
        &design.hardware.trained,
        &stacks,
        &retained_images,
        &verification,
    ));

    let efficiency_images = retained_images.take_first((MAX_EFFICIENCY_POINTS / stacks[1].grid().pixel_count()).max(1));
    let [efficiency, transmission] = compute_power_fractions(&stacks[1], &efficiency_images);
    let scaled_error = (1.0
        - inner_products[1].powi(2) / (inner_products[0] * inner_products[2]).max(f64::MIN_POSITIVE))
    .max(0.0)
    .sqrt();
    let performance = OpticalPerformance {
        efficiency,
        transmission,
        efficiency_samples: efficiency_images.image_count(),
        scaled_error,
        confusion,
        example_image: retained_images.take_first(1),
    };
    Ok((verification, performance, violations))
}

/// Returns `given_limits` with the defaults for masks. Absorption scales every score and changes no class, so with
/// labels the output error has no default limit.
pub(crate) fn apply_default_limits(given_limits: &Limits, has_labels: bool) -> Limits {
    Limits { max_output_error: given_limits.max_output_error.or(has_labels.then_some(f64::MAX)), ..*given_limits }
}

/// Returns the field of an image at the input plane and at the detector plane.
pub(crate) fn propagate_image(stack: &MaskStack, pixels: &[f32], image_grid: Grid) -> [OpticalField; 2] {
    let mut field = OpticalField::zeros(stack.grid());
    stack.write_input_field(pixels, image_grid, &mut field);
    let input = field.clone();
    stack.propagate_forward(&mut field, &mut ConvolutionWorkspace::default(), |_, _| ());
    [input, field]
}

/// Returns whether each pixel of the plate at `layer_index` is adjacent to a tall step.
pub(crate) fn find_tall_steps(design: &MaskDesign, layer_index: usize) -> Vec<bool> {
    mark_tall_steps(&design.fabricated_stack.heights[layer_index], &design.hardware.setup)
}

fn mark_tall_steps(heights: &[f32], setup: &OpticalSetup) -> Vec<bool> {
    let (mut is_tall, limit) = (vec![false; heights.len()], (TALL_STEP_PITCHES * setup.pitch.si()) as f32);
    for (pixel, (row, column)) in setup.grid.iter_positions().enumerate() {
        for neighbour in
            [(column > 0).then(|| pixel - 1), (row > 0).then(|| pixel - setup.grid.columns)].into_iter().flatten()
        {
            if (heights[pixel] - heights[neighbour]).abs() > limit {
                (is_tall[pixel], is_tall[neighbour]) = (true, true);
            }
        }
    }
    is_tall
}

impl MaskMeasures {
    /// Measures the plates of `design` as they were read.
    pub(crate) fn new(design: &MaskDesign) -> Self {
        Self::from_heights(
            &design.hardware,
            &design.fabricated_stack.heights,
            &design.distances,
            design.fabricated_stack.medium,
        )
    }

    /// Measures plates with `heights` in metres, assembled at `distances`.
    pub(crate) fn from_heights(
        hardware: &MaskHardware,
        heights: &[Vec<f32>],
        distances: &[Length],
        medium: Medium,
    ) -> Self {
        let measure_relief = |heights: &Vec<f32>| {
            let to_picometres = |height: &f32| (f64::from(*height) * 1e12) as i64;
            let mut distinct_heights: Vec<i64> =
                heights.iter().map(to_picometres).collect::<rustc_hash::FxHashSet<_>>().into_iter().collect();
            distinct_heights.sort_unstable();
            // Heights that differ only by single-precision rounding are the same level.
            distinct_heights.dedup_by(|next, kept| *next - *kept <= kept.abs() >> 21);
            let to_millimetres = |picometres: i64| (picometres as f64 / 1e3).round() / 1e6;
            let tall_fraction = mark_tall_steps(heights, &hardware.setup).iter().filter(|&&is_tall| is_tall).count()
                as f64
                / heights.len() as f64;
            ReliefStatistics {
                levels: distinct_heights.len(),
                thinnest_mm: to_millimetres(distinct_heights[0]),
                thickest_mm: to_millimetres(distinct_heights[distinct_heights.len() - 1]),
                tall: tall_fraction,
            }
        };
        let layers = heights.par_iter().map(measure_relief).collect();
        let has_material = !matches!(hardware.process.method(), FabricationMethod::Slm(_));
        Self {
            grid: hardware.setup.grid,
            tiles: hardware.seams.tile_grid().pixel_count(),
            layers,
            built_gaps_mm: distances.iter().map(|distance| distance.nm() as f64 / 1e6).collect(),
            refractive_index: has_material.then_some([medium.index.re, medium.index.im]),
            light: None,
        }
    }
}

/// Returns the fractions of the input power that reach the detectors and the entire detector plane.
fn compute_power_fractions(stack: &MaskStack, images: &ImageSet) -> [f64; 2] {
    let (readout, mut sums) = (Readout { pool: Pool::Sum, ..stack.setup.readout.clone() }, [0.0; 3]);
    for index in 0..images.image_count() {
        let [input, output] = propagate_image(stack, images.get(index), images.grid);
        let detected_power = f64::from(
            readout.compute_readings(&stack.sample_detector_points(&output), stack.oversample()).iter().sum::<f32>(),
        );
        sums = [
            sums[0] + detected_power * stack.oversample().pow(2) as f64,
            sums[1] + output.total_power(),
            sums[2] + input.total_power(),
        ];
    }
    [sums[0], sums[1]].map(|power| power / sums[2].max(f64::MIN_POSITIVE))
}
