//! Tests whether a classifier's predictions are independent of the labels.

/// The one-sided 99.9% quantile of the standard normal distribution.
const CRITICAL_Z: f64 = 3.09;

/// The marginals of a confusion matrix.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ClassCounts {
    /// For each class, the number of samples with that label.
    label_counts: Vec<usize>,
    /// For each class, the number of samples with that prediction.
    prediction_counts: Vec<usize>,
}

impl ClassCounts {
    /// Counts the classes in `labels` and `predictions`, all of which must be less than `class_count`.
    pub(crate) fn new(labels: &[u32], predictions: &[u32], class_count: usize) -> Self {
        let [label_counts, prediction_counts] = [labels, predictions].map(|classes| {
            let mut counts = vec![0; class_count];
            classes.iter().for_each(|&class| counts[class as usize] += 1);
            counts
        });
        Self { label_counts, prediction_counts }
    }

    /// Adds the counts of `other` to these counts.
    pub(crate) fn add_counts(&mut self, other: &Self) {
        for (sums, counts) in
            [(&mut self.label_counts, &other.label_counts), (&mut self.prediction_counts, &other.prediction_counts)]
        {
            sums.resize(counts.len().max(sums.len()), 0);
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
    }

    /// Returns the accuracy of random guessing, if a model with `correct_count` correct predictions is at that level.
    ///
    /// The guess predicts each class as often as the model does, so class imbalance adds no accuracy. The model is at
    /// chance if it is not significantly better than the guess, and is significantly worse than a model that avoids
    /// half of the guess's errors. A test set that is too small to show either gives `None`.
    pub(crate) fn detect_chance_accuracy(&self, correct_count: usize) -> Option<f64> {
        let (sample_count, class_count) =
            (self.label_counts.iter().sum::<usize>() as f64, self.label_counts.len() as f64);
        if sample_count < 2.0 || class_count < 2.0 {
            return None;
        }
        // With one class among the labels, every permutation of the predictions scores the same: guess uniformly.
        let has_one_class = self.label_counts.iter().filter(|&&count| count > 0).count() == 1;
        let sum_over_classes = |term: fn(f64, f64) -> f64| -> f64 {
            let compute_guess_rate =
                |count: usize| if has_one_class { 1.0 / class_count } else { count as f64 / sample_count };
            let counts = self.label_counts.iter().zip(&self.prediction_counts);
            counts
                .map(|(&label_count, &prediction_count)| {
                    term(label_count as f64 / sample_count, compute_guess_rate(prediction_count))
                })
                .sum()
        };
        let chance = sum_over_classes(|label_rate, guess_rate| label_rate * guess_rate);
        // The variance of the number of matches under a random permutation (Hoeffding's combinatorial statistic).
        let guess_variance = if has_one_class {
            sample_count * chance * (1.0 - chance)
        } else {
            let cubic = sum_over_classes(|label_rate, guess_rate| label_rate * guess_rate * (label_rate + guess_rate));
            sample_count.powi(2) / (sample_count - 1.0) * (chance + chance * chance - cubic).max(0.0)
        };
        let halfway_variance =
            sample_count * sum_over_classes(|label_rate, guess_rate| label_rate * (1.0 - guess_rate.powi(2)) / 4.0);
        let (correct_count, halfway) = (correct_count as f64, (1.0 + chance) / 2.0);
        // The continuity correction is 1, because exchanging two predictions changes the count by up to 2.
        let is_above_chance = correct_count - 1.0 - sample_count * chance > CRITICAL_Z * guess_variance.sqrt();
        let is_below_halfway = sample_count * halfway - correct_count > CRITICAL_Z * halfway_variance.sqrt();
        (!is_above_chance && is_below_halfway).then_some(chance)
    }
}
