//! The loss that training and refinement minimise. Its gradient does not depend on the source power.

use crate::spec::readout::{Readout, Score};

/// The cross-entropy of the detector scores, with a reward for detected power.
pub(crate) struct ClassificationObjective<'a> {
    pub(crate) readout: &'a Readout,
    /// The factor that converts fractions of the detected power to logits.
    pub(crate) logit_scale: f32,
    /// The weight of the reward, which is the natural logarithm of the detected power.
    pub(crate) power_reward_weight: f32,
}

impl ClassificationObjective<'_> {
    /// Returns each class's score, normalised by the detected power and scaled to a logit.
    pub(crate) fn compute_logits(&self, readings: &[f32]) -> Vec<f32> {
        let scale = self.logit_scale / if self.is_score_normalised() { 1.0 } else { sum_readings(readings) };
        self.readout.compute_scores(readings).iter().map(|score| score * scale).collect()
    }

    /// Returns the softmax of the logits.
    pub(crate) fn compute_class_probabilities(&self, readings: &[f32]) -> Vec<f32> {
        compute_softmax(&self.compute_logits(readings))
    }

    /// Returns the cross-entropy against the class distribution `target` minus the power reward, and the gradient of
    /// that loss by `readings`.
    pub(crate) fn compute_loss(&self, readings: &[f32], target: &[f32]) -> (f32, Vec<f32>) {
        let (logits, total_power) = (self.compute_logits(readings), sum_readings(readings));
        let probabilities = compute_softmax(&logits);
        let logit_gradient: Vec<f32> =
            probabilities.iter().zip(target).map(|(probability, target)| probability - target).collect();
        let (scale, normalisation_term) = if self.is_score_normalised() {
            (self.logit_scale, 0.0)
        } else {
            (
                self.logit_scale / total_power,
                logit_gradient.iter().zip(&logits).map(|(derivative, logit)| derivative * logit).sum(),
            )
        };
        let mut gradient = self.readout.compute_reading_gradient(readings, &logit_gradient);
        gradient.iter_mut().for_each(|derivative| {
            *derivative = scale * *derivative - (normalisation_term + self.power_reward_weight) / total_power
        });
        let cross_entropy: f32 =
            probabilities.iter().zip(target).map(|(probability, target)| -target * probability.max(1e-30).ln()).sum();
        (cross_entropy - self.power_reward_weight * total_power.ln(), gradient)
    }

    /// Returns whether the scores are already independent of the total power, as a contrast is.
    fn is_score_normalised(&self) -> bool {
        self.readout.score == Score::Contrast
    }
}

/// Returns the total detected power, with a lower bound that keeps division and the logarithm finite.
fn sum_readings(readings: &[f32]) -> f32 {
    readings.iter().sum::<f32>().max(1e-30)
}

fn compute_softmax(logits: &[f32]) -> Vec<f32> {
    let max_logit = logits.iter().copied().fold(f32::MIN, f32::max);
    let mut probabilities: Vec<f32> = logits.iter().map(|logit| (logit - max_logit).exp()).collect();
    let total: f32 = probabilities.iter().sum();
    probabilities.iter_mut().for_each(|probability| *probability /= total);
    probabilities
}
