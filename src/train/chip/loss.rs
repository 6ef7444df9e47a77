//! The softmax cross-entropy loss with label smoothing.

use super::plan::Volume;

/// Returns `scale` times the sum of the samples' losses, and its gradient with respect to `logits`.
///
/// `logits` has `output.pitch` elements for each sample, of which the first `output.channels` are classes.
/// `smoothing` is the fraction of each label's probability that is distributed uniformly over the classes.
pub(crate) fn compute_cross_entropy(
    logits: &[f32],
    output: Volume,
    labels: &[u32],
    smoothing: f32,
    scale: f32,
) -> (f32, Vec<f32>) {
    let mut loss = 0.0;
    let mut gradient = vec![0.0; logits.len()];
    let uniform_target = smoothing / output.channels as f32;
    for ((logits, gradient), &label) in logits.chunks(output.pitch).zip(gradient.chunks_mut(output.pitch)).zip(labels) {
        let logits = &logits[..output.channels];
        let max_logit = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        gradient.iter_mut().zip(logits).for_each(|(exponential, logit)| *exponential = (logit - max_logit).exp());
        let normaliser: f32 = gradient.iter().sum();
        let log_normaliser = normaliser.ln();
        for (class, (gradient, logit)) in gradient.iter_mut().zip(logits).enumerate() {
            let target = uniform_target + if class == label as usize { 1.0 - smoothing } else { 0.0 };
            loss += scale * target * (log_normaliser - (logit - max_logit));
            *gradient = scale * (*gradient / normaliser - target);
        }
    }
    (loss, gradient)
}
