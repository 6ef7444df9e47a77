//! Diagnoses very low accuracy as a convention mismatch: sign, transpose, mirror or layer order.
//!
//! Plates that differ from the trained masks are correlated with each of them. If the trained masks also fail, the
//! design file describes them incorrectly, and every interpretation is tried. A mismatch is reported only if
//! simulation shows that correcting it improves the accuracy.

use num_complex::Complex32;
use rayon::prelude::*;

use crate::base::error::Violation;
use crate::diffractive::propagation::{ImageSet, MaskStack, OpticalField, TrainedMasks};
use crate::sim::verify::Verification;
use crate::spec::optical_setup::OpticalSetup;

/// The diagnosis runs if agreement or accuracy is below this fraction.
const LOW_ACCURACY_THRESHOLD: f64 = 0.7;
/// The minimum increase in accuracy that confirms a mismatch.
const MIN_ACCURACY_GAIN: f64 = 0.25;
/// Every interpretation is tried on this many samples, and the best is confirmed on all samples.
const SCREENING_SAMPLE_COUNT: usize = 24;
/// The number of random points on which a plate is correlated with a mask.
const CORRELATION_POINT_COUNT: usize = 4096;

/// A difference in orientation or phase sign between two descriptions of one mask.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct ConventionMismatch {
    is_transposed: bool,
    /// Whether the rows and the columns are reversed, after any transpose.
    is_reversed: [bool; 2],
    is_negated: bool,
}

/// Returns a violation that describes the mismatch which explains `result`, if there is one.
pub(crate) fn diagnose_mismatch(
    model: &TrainedMasks,
    [trained, printed]: &[MaskStack; 2],
    samples: &ImageSet,
    result: &Verification,
) -> Option<Violation> {
    let plate_diagnosis =
        (result.agreement < LOW_ACCURACY_THRESHOLD).then(|| diagnose_plates(trained, printed, samples)).flatten();
    let diagnose_design = || {
        result
            .trained_accuracy
            .filter(|&accuracy| accuracy < LOW_ACCURACY_THRESHOLD)
            .and_then(|_| diagnose_design_file(model, trained, samples))
    };
    plate_diagnosis.or_else(diagnose_design).map(|message| Violation::new("slip", message))
}

/// Describes how the `printed` plates differ from the `trained` masks, if correcting that improves the result.
fn diagnose_plates(trained: &MaskStack, printed: &MaskStack, samples: &ImageSet) -> Option<String> {
    let (grid, oversample) = (trained.grid(), printed.oversample());
    let mut rng = fastrand::Rng::with_seed(1);
    let points: Vec<_> =
        (0..CORRELATION_POINT_COUNT).map(|_| (rng.usize(..grid.rows), rng.usize(..grid.columns))).collect();
    let find_best_match = |(layer_index, expected_mask): (usize, &OpticalField)| {
        let compute_correlation = |plate_index: usize, mismatch: ConventionMismatch| {
            let pairs = points.iter().map(|&(row, column)| {
                (
                    mismatch.read_corrected(&printed.masks[plate_index], row * oversample, column * oversample),
                    expected_mask.get(row, column),
                )
            });
            let (overlap, norm) =
                pairs.fold((Complex32::ZERO, 1e-30), |sum, (a, b)| (sum.0 + a * b.conj(), sum.1 + (a * b).norm()));
            overlap.norm() / norm
        };
        // A symmetric mask has several equal matches, so a mismatch must correlate clearly better than no mismatch.
        let original_setup = (
            compute_correlation(layer_index, ConventionMismatch::default()) + 0.1,
            layer_index,
            ConventionMismatch::default(),
        );
        let candidates = (0..printed.masks.len()).flat_map(|plate_index| {
            ConventionMismatch::iter_all(grid.rows == grid.columns).map(move |mismatch| (plate_index, mismatch))
        });
        let (_, plate_index, mismatch) = candidates
            .map(|(plate_index, mismatch)| (compute_correlation(plate_index, mismatch), plate_index, mismatch))
            .fold(original_setup, |best, next| if next.0 > best.0 + 1e-3 { next } else { best });
        (plate_index, mismatch)
    };
    let matches: Vec<(usize, ConventionMismatch)> = trained.masks.par_iter().enumerate().map(find_best_match).collect();
    let describe_match = |(layer_index, &(plate_index, mismatch)): (usize, &(usize, ConventionMismatch))| {
        let wrong_position = (plate_index != layer_index).then(|| format!("holds mask {}", layer_index + 1));
        let faults: Vec<String> =
            wrong_position.into_iter().chain(mismatch.iter_phrases().map(|phrase| format!("is {phrase}"))).collect();
        (!faults.is_empty()).then(|| format!("plate {} {}", plate_index + 1, faults.join(" and ")))
    };
    let mut faults: Vec<String> = matches.iter().enumerate().filter_map(describe_match).collect();
    if faults.is_empty() {
        return None;
    }
    if matches.iter().enumerate().any(|(layer_index, plate_match)| plate_match.0 != layer_index) {
        faults.push("so the layer order is wrong".to_owned());
    }
    let has_labels = !samples.labels.is_empty();
    let samples = ImageSet {
        labels: if has_labels { samples.labels.clone() } else { samples.predict_classes(trained) },
        ..samples.clone()
    };
    let gain = describe_accuracy_gain(printed, &correct_mismatches(printed, &matches), &samples)?;
    Some(format!(
        "{}; undoing that takes {} {gain}",
        faults.join(", "),
        if has_labels { "accuracy" } else { "agreement" }
    ))
}

/// Describes the change to the design file that improves the accuracy of the `trained` masks, if there is one.
fn diagnose_design_file(model: &TrainedMasks, trained: &MaskStack, samples: &ImageSet) -> Option<String> {
    let (layer_count, grid, screening_samples) =
        (trained.masks.len(), trained.grid(), samples.take_first(SCREENING_SAMPLE_COUNT));
    // A transpose exchanges the grid's sides, and is possible only if the input and the detectors still fit.
    let transposed_setup = OpticalSetup { grid: [grid.columns, grid.rows].into(), ..trained.setup.clone() };
    let transposed_setup = transposed_setup
        .check_limits(1)
        .ok()
        .map(|()| MaskStack::new(&transposed_setup, model.propagator, model.boundary, 1));
    let build_candidate = |(mismatch, order, is_input_conjugated): &(ConventionMismatch, Vec<usize>, bool)| {
        let mut stack = if mismatch.is_transposed { transposed_setup.clone()? } else { trained.clone() };
        stack.set_expressway(trained.expressway_weights());
        let transform_mask = |&layer_index: &usize| {
            OpticalField::from_fn(stack.grid(), |row, column| {
                mismatch.read_corrected(&trained.masks[layer_index], row, column)
            })
        };
        stack.masks = order.iter().map(transform_mask).collect();
        if *is_input_conjugated {
            stack.setup.input.encoding = stack.setup.input.encoding.conjugate()?;
        }
        Some(stack)
    };
    let (forward_order, reverse_order): (Vec<usize>, Vec<usize>) =
        ((0..layer_count).collect(), (0..layer_count).rev().collect());
    let mut candidates = Vec::new();
    for (is_input_conjugated, order) in [(false, &forward_order), (true, &forward_order), (false, &reverse_order)] {
        candidates
            .extend(ConventionMismatch::iter_all(true).map(|mismatch| (mismatch, order.clone(), is_input_conjugated)));
    }
    for second_index in 1..layer_count {
        let mut order = forward_order.clone();
        order.swap(second_index - 1, second_index);
        candidates.push((ConventionMismatch::default(), order, false));
    }
    let scored_candidates = candidates
        .iter()
        .filter_map(|candidate| Some((screening_samples.compute_accuracy(&build_candidate(candidate)?), candidate)));
    let (_, best @ (mismatch, order, is_input_conjugated)) =
        scored_candidates.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
    let (gain, is_swapped) = (
        describe_accuracy_gain(trained, &build_candidate(best)?, samples)?,
        *order != forward_order && *order != reverse_order,
    );
    let first_layer = 1 + order.iter().zip(&forward_order).position(|(a, b)| a != b).unwrap_or(0);
    let exchange_advice = format!("exchange layers {first_layer} and {}", first_layer + 1);
    let encoding_advice =
        format!("set `input.encoding` to {}", trained.setup.input.encoding.conjugate().unwrap_or_default());
    let stack_faults = [
        (*order != forward_order, "in the wrong layer order"),
        (*is_input_conjugated, "with an input of the opposite sign"),
    ];
    let faults: Vec<&str> = mismatch
        .iter_phrases()
        .chain(stack_faults.into_iter().filter_map(|(applies, phrase)| applies.then_some(phrase)))
        .collect();
    let keys = [
        (mismatch.is_negated, "negate `sign`"),
        (mismatch.is_transposed, "swap row and column in `axes`"),
        (mismatch.is_reversed[0], "toggle row in `flip`"),
        (mismatch.is_reversed[1], "toggle column in `flip`"),
        (*order != forward_order && !is_swapped, "toggle layer in `flip`"),
        (is_swapped, &exchange_advice),
        (*is_input_conjugated, &encoding_advice),
    ];
    let keys: Vec<&str> = keys.into_iter().filter_map(|(is_needed, key)| is_needed.then_some(key)).collect();
    let (faults, keys) = (faults.join(" and "), keys.join(", "));
    Some(format!("the masks were read {faults}; undoing that takes accuracy {gain}. In the design file, {keys}"))
}

/// Describes the gain in accuracy from `before` to `after`, if it is large and statistically significant.
fn describe_accuracy_gain(before: &MaskStack, after: &MaskStack, samples: &ImageSet) -> Option<String> {
    let ([before, after], sample_count) =
        ([before, after].map(|stack| samples.compute_accuracy(stack)), samples.image_count());
    (after - before >= MIN_ACCURACY_GAIN.max(2.5 / (sample_count as f64).sqrt()))
        .then(|| format!("from {:.0}% to {:.0}% on {sample_count} samples", 100.0 * before, 100.0 * after))
}

/// Returns `stack` with each layer replaced by the plate that `matches` gives, with its mismatch corrected.
fn correct_mismatches(stack: &MaskStack, matches: &[(usize, ConventionMismatch)]) -> MaskStack {
    let mut corrected_stack = stack.clone();
    for (mask, &(plate_index, mismatch)) in corrected_stack.masks.iter_mut().zip(matches) {
        *mask = OpticalField::from_fn(stack.grid(), |row, column| {
            mismatch.read_corrected(&stack.masks[plate_index], row, column)
        });
    }
    corrected_stack
}

impl ConventionMismatch {
    /// Iterates over all mismatches, those with the fewest changes first.
    fn iter_all(includes_transposes: bool) -> impl Iterator<Item = Self> {
        let mut bit_patterns: Vec<u8> = (0..if includes_transposes { 16 } else { 8 }).collect();
        bit_patterns.sort_by_key(|bits| bits.count_ones());
        bit_patterns.into_iter().map(|bits| Self {
            is_negated: bits & 1 > 0,
            is_reversed: [bits & 2 > 0, bits & 4 > 0],
            is_transposed: bits & 8 > 0,
        })
    }

    /// Returns the value at `row` and `column` of `mask` with the mismatch corrected.
    fn read_corrected(self, mask: &OpticalField, row: usize, column: usize) -> Complex32 {
        let sides: [usize; 2] = mask.grid().into();
        let row = if self.is_reversed[0] { sides[usize::from(self.is_transposed)] - 1 - row } else { row };
        let column = if self.is_reversed[1] { sides[usize::from(!self.is_transposed)] - 1 - column } else { column };
        let value = if self.is_transposed { mask.get(column, row) } else { mask.get(row, column) };
        if self.is_negated { value.conj() } else { value }
    }

    /// Iterates over the phrases that describe the mismatch.
    fn iter_phrases(self) -> impl Iterator<Item = &'static str> {
        let orientation = match (self.is_transposed, self.is_reversed) {
            (false, [false, false]) => None,
            (false, [false, true]) => Some("mirrored left to right"),
            (false, [true, false]) => Some("mirrored top to bottom"),
            (false, [true, true]) => Some("turned by a half"),
            (true, [false, false]) => Some("transposed"),
            (true, [true, true]) => Some("transposed and turned by a half"),
            (true, _) => Some("turned by a quarter"),
        };
        orientation.into_iter().chain(self.is_negated.then_some("of the opposite sign"))
    }
}
