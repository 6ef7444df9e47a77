//! Compares the hardware's outputs with the trained model's.

use serde::Serialize;

use super::chance::ClassCounts;
use crate::base::argmax::find_top_class;
use crate::base::error::{Error, Result, Violation, ensure};
use crate::spec::design::Limits;

/// The default of `max_accuracy_drop`, as a fraction.
pub(crate) const DEFAULT_MAX_ACCURACY_DROP: f64 = 0.01;

/// The result of a comparison. Errors, agreement and accuracies are fractions.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Verification {
    /// The number of test samples.
    pub samples: usize,
    /// ‖hardware − trained‖ / ‖trained‖ over all outputs.
    pub output_error: f64,
    /// The relative error of each output, if there are several, so that a large output cannot mask a small one's error.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output_errors: Vec<f64>,
    /// The fraction of samples whose top class is the same.
    pub agreement: f64,
    /// False for a single output without class labels, whose agreement is that of its sign.
    #[serde(skip)]
    pub(crate) is_classifier: bool,
    /// The trained model's accuracy, if there are labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trained_accuracy: Option<f64>,
    /// The hardware's accuracy, if there are labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware_accuracy: Option<f64>,
    /// The accuracy of random guessing, if the trained model is at that level.
    #[serde(skip)]
    pub(crate) chance_accuracy: Option<f64>,
    /// The error after each optical layer.
    pub layer_errors: Vec<LayerError>,
}

/// The relative error at a layer's output, including the error that earlier layers contribute.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct LayerError {
    /// The layer's name.
    pub layer: String,
    /// ‖hardware − trained‖ / ‖trained‖.
    pub error: f64,
}

/// The rule that maps a row of outputs to a class.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ClassificationRule {
    /// The argmax of this many leading outputs.
    Argmax(usize),
    /// Class 1 if the first output exceeds this threshold, and otherwise class 0.
    Threshold(f32),
    /// A regression, or a logit without labels. Only the sign is compared.
    None,
}

/// Sums over samples. Batches are added in data order, so the sums do not depend on the thread count.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct VerificationSums {
    sample_count: usize,
    agreement_count: usize,
    /// The number of correct predictions of the trained model and of the hardware, if there are labels.
    correct_counts: Option<[usize; 2]>,
    /// The class counts of the labels and of the trained model's predictions.
    class_counts: ClassCounts,
    is_classifier: bool,
    total_error: SquaredError,
    output_errors: Vec<SquaredError>,
    layer_errors: Vec<SquaredError>,
}

/// The squared norms of the difference between hardware and trained values, and of the trained values.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct SquaredError {
    squared_difference: f64,
    squared_trained_norm: f64,
}

impl VerificationSums {
    /// Computes the sums of one batch. `trained` and `hardware` have a row of outputs per sample.
    pub(crate) fn new(
        trained: &[f32],
        hardware: &[f32],
        sample_count: usize,
        rule: ClassificationRule,
        labels: Option<&[u32]>,
    ) -> Result<Self> {
        let total_error = SquaredError::new(trained, hardware)?;
        let [trained, hardware] = [trained, hardware]
            .map(|rows| rows.chunks(rows.len() / sample_count).map(|row| rule.classify_row(row)).collect::<Vec<_>>());
        let count_matches = |a: &[u32], b: &[u32]| a.iter().zip(b).filter(|(a, b)| a == b).count();
        let labels = labels.zip(rule.class_count());
        let is_valid =
            labels.is_none_or(|(labels, class_count)| labels.iter().all(|&label| (label as usize) < class_count));
        ensure!(is_valid, "a label is not the index of one of the model's classes");
        let class_counts =
            labels.map(|(labels, class_count)| ClassCounts::new(labels, &trained, class_count)).unwrap_or_default();
        let correct_counts =
            labels.map(|(labels, _)| [count_matches(&trained, labels), count_matches(&hardware, labels)]);
        let (agreement_count, is_classifier) = (count_matches(&trained, &hardware), rule != ClassificationRule::None);
        Ok(Self {
            sample_count,
            agreement_count,
            correct_counts,
            class_counts,
            is_classifier,
            total_error,
            ..Self::default()
        })
    }

    /// Adds the next of several outputs for the same batch.
    pub(crate) fn push_output(&mut self, trained: &[f32], hardware: &[f32]) -> Result<()> {
        self.output_errors.push(SquaredError::new(trained, hardware)?);
        Ok(())
    }

    /// Adds the next layer's values for the same batch.
    pub(crate) fn push_layer(&mut self, trained: &[f32], hardware: &[f32]) -> Result<()> {
        self.layer_errors.push(SquaredError::new(trained, hardware)?);
        Ok(())
    }

    /// Adds the sums of the next batch.
    pub(crate) fn add_batch(&mut self, batch: Self) {
        self.sample_count += batch.sample_count;
        self.agreement_count += batch.agreement_count;
        let previous_counts = self.correct_counts.unwrap_or_default();
        self.correct_counts = batch
            .correct_counts
            .map(|[trained, hardware]| [previous_counts[0] + trained, previous_counts[1] + hardware]);
        self.layer_errors.resize(batch.layer_errors.len(), SquaredError::default());
        self.output_errors.resize(batch.output_errors.len(), SquaredError::default());
        self.class_counts.add_counts(&batch.class_counts);
        self.is_classifier = batch.is_classifier;
        let error_pairs = self
            .layer_errors
            .iter_mut()
            .zip(batch.layer_errors)
            .chain(self.output_errors.iter_mut().zip(batch.output_errors));
        for (sum, batch_error) in error_pairs.chain([(&mut self.total_error, batch.total_error)]) {
            sum.squared_difference += batch_error.squared_difference;
            sum.squared_trained_norm += batch_error.squared_trained_norm;
        }
    }

    /// Converts the sums to a [`Verification`]. `layer_names` names the layers in the order that they were pushed.
    pub(crate) fn to_verification(&self, layer_names: impl IntoIterator<Item = String>) -> Verification {
        let to_fraction = |count: usize| count as f64 / self.sample_count as f64;
        let layer_errors = layer_names
            .into_iter()
            .zip(&self.layer_errors)
            .map(|(layer, error)| LayerError { layer, error: error.compute_relative_error() });
        Verification {
            samples: self.sample_count,
            output_error: self.total_error.compute_relative_error(),
            output_errors: self.output_errors.iter().map(SquaredError::compute_relative_error).collect(),
            agreement: to_fraction(self.agreement_count),
            is_classifier: self.is_classifier,
            trained_accuracy: self.correct_counts.map(|[trained, _]| to_fraction(trained)),
            hardware_accuracy: self.correct_counts.map(|[_, hardware]| to_fraction(hardware)),
            chance_accuracy: self
                .correct_counts
                .and_then(|[trained, _]| self.class_counts.detect_chance_accuracy(trained)),
            layer_errors: layer_errors.collect(),
        }
    }
}

impl Verification {
    /// Returns the violations of `limits`, with the default for each limit that is not set.
    pub(crate) fn find_violations(&self, limits: &Limits) -> Vec<Violation> {
        let mut violations = Vec::from_iter(self.check_chance_accuracy());
        let (accuracy_drop, max_drop) =
            (self.compute_accuracy_drop(), limits.max_accuracy_drop.unwrap_or(DEFAULT_MAX_ACCURACY_DROP));
        // The margin keeps a drop of exactly the limit from failing by the rounding of a subtraction.
        if let Some(accuracy_drop) = accuracy_drop.filter(|accuracy_drop| *accuracy_drop > max_drop + 1e-12) {
            let message =
                format!("accuracy falls by {:.2} points; the limit is {:.2}", 100.0 * accuracy_drop, 100.0 * max_drop);
            violations.push(Violation::new("accuracy", message));
        }
        let max_error = limits.max_output_error();
        let output_errors = self
            .output_errors
            .iter()
            .enumerate()
            .map(|(output_index, &error)| (format!("the error of output {output_index}"), error));
        let mut errors = [("output error".to_owned(), self.output_error)].into_iter().chain(output_errors);
        if let Some((description, error)) = errors.find(|(_, error)| error.is_nan() || *error > max_error) {
            let message = format!("{description} is {:.2}%; the limit is {:.2}%", 100.0 * error, 100.0 * max_error);
            violations.push(Violation::new("output-error", message));
        }
        if let Some(min_agreement) = limits.min_agreement.filter(|min_agreement| self.agreement < *min_agreement) {
            let message = format!(
                "{:.2}% of top classes agree; the limit is {:.2}%",
                100.0 * self.agreement,
                100.0 * min_agreement
            );
            violations.push(Violation::new("agreement", message));
        }
        violations
    }

    /// Rejects `limits.min_agreement` for a model without classes.
    pub(crate) fn reject_unused_limits(&self, limits: &Limits) -> Result<()> {
        if self.is_classifier || limits.min_agreement.is_none() {
            return Ok(());
        }
        let error = Error::new("the key would have no effect: a single output without class labels is a regression");
        Err(error.at("limits.min_agreement").hint("remove it, or give binary labels if the output is a logit"))
    }

    /// Returns a violation if the trained model is at chance level, where the accuracy limit would pass trivially.
    fn check_chance_accuracy(&self) -> Option<Violation> {
        let (accuracy, chance) = (100.0 * self.trained_accuracy?, 100.0 * self.chance_accuracy?);
        let message = format!(
            "the trained model's accuracy is {accuracy:.2}% on {} samples, not significantly above chance ({chance:.2}%). \
             Check the labels and their order, `data.scale`, `data.mean` and `data.std`, and for masks `values`, `sign`, \
             `axes` and `input`",
            self.samples
        );
        Some(Violation::new("chance-accuracy", message))
    }

    /// Returns the trained accuracy minus the hardware accuracy, or `None` without labels.
    pub(crate) fn compute_accuracy_drop(&self) -> Option<f64> {
        Some(self.trained_accuracy? - self.hardware_accuracy?)
    }
}

impl ClassificationRule {
    /// Returns the class of one `row` of outputs.
    pub(crate) fn classify_row(self, row: &[f32]) -> u32 {
        match self {
            Self::Argmax(class_count) => find_top_class(&row[..class_count]),
            Self::Threshold(threshold) => (row[0] > threshold).into(),
            Self::None => (row[0] > 0.0).into(),
        }
    }

    /// Returns the number of classes, or `None` if the outputs are not class scores.
    pub(crate) fn class_count(self) -> Option<usize> {
        match self {
            Self::Argmax(class_count) => Some(class_count),
            Self::Threshold(_) => Some(2),
            Self::None => None,
        }
    }
}

impl SquaredError {
    fn new(trained: &[f32], hardware: &[f32]) -> Result<Self> {
        let sizes = (trained.len(), hardware.len());
        ensure!(sizes.0 == sizes.1, "the trained model gives {} values, the design {}", sizes.0, sizes.1);
        // Eight running sums in a fixed order vectorise, and give the same bits everywhere.
        let (mut difference, mut norm) = ([0.0; 8], [0.0; 8]);
        for (trained, hardware) in trained.chunks(8).zip(hardware.chunks(8)) {
            for (((difference, norm), &trained), &hardware) in
                difference.iter_mut().zip(&mut norm).zip(trained).zip(hardware)
            {
                *difference += (f64::from(hardware) - f64::from(trained)).powi(2);
                *norm += f64::from(trained).powi(2);
            }
        }
        let squared_error =
            Self { squared_difference: difference.iter().sum(), squared_trained_norm: norm.iter().sum() };
        if !squared_error.squared_trained_norm.is_finite() {
            let error = Error::new("the trained model itself gives NaN or infinity for a sample");
            return Err(error.hint("check that the data is scaled as the model was trained"));
        }
        Ok(squared_error)
    }

    /// Returns ‖hardware − trained‖ / ‖trained‖, or 0 if the values are equal.
    fn compute_relative_error(&self) -> f64 {
        if self.squared_difference == 0.0 { 0.0 } else { (self.squared_difference / self.squared_trained_norm).sqrt() }
    }
}
