//! Detector readings and class scores, and their gradients.

use num_complex::Complex32;

use crate::base::argmax::find_top_class;
use crate::spec::readout::{Pool, Readout, Score};

impl Readout {
    /// Returns each detector's reading from `detector_field`, which has one value for each detector point.
    /// Power is in units of a fully lit mask pixel.
    pub(crate) fn compute_readings(&self, detector_field: &[Complex32], oversample: usize) -> Vec<f32> {
        let read_detector = |point_range: std::ops::Range<usize>| {
            let intensities = detector_field[point_range].iter().map(Complex32::norm_sqr);
            match self.pool {
                Pool::Sum => intensities.sum::<f32>() / (oversample * oversample) as f32,
                Pool::Max => intensities.fold(0.0, f32::max),
                Pool::MaxAmplitude => intensities.fold(0.0, f32::max).sqrt(),
            }
        };
        self.iter_point_ranges(oversample).map(read_detector).collect()
    }

    /// Returns each class's score.
    pub(crate) fn compute_scores(&self, readings: &[f32]) -> Vec<f32> {
        (0..self.class_count()).map(|class| self.compute_class_score(readings, class).0).collect()
    }

    /// Returns the class with the largest score, or the first such class in a tie.
    pub(crate) fn predict_class(&self, readings: &[f32]) -> u32 {
        find_top_class(&self.compute_scores(readings))
    }

    /// Converts a loss's gradient by the scores to its gradient by the readings.
    pub(crate) fn compute_reading_gradient(&self, readings: &[f32], score_gradient: &[f32]) -> Vec<f32> {
        let class_count = self.class_count();
        (0..readings.len())
            .map(|index| {
                score_gradient[index % class_count]
                    * self.compute_class_score(readings, index % class_count).1[index / class_count]
            })
            .collect()
    }

    /// Converts a loss's gradient by the readings to the b at each detector point for which dL = Re Σ b · d(field).
    pub(crate) fn compute_field_gradient(
        &self,
        detector_field: &[Complex32],
        oversample: usize,
        reading_gradient: &[f32],
    ) -> Vec<Complex32> {
        let mut gradient = vec![Complex32::ZERO; detector_field.len()];
        for (point_range, &derivative) in self.iter_point_ranges(oversample).zip(reading_gradient) {
            if self.pool == Pool::Sum {
                point_range.for_each(|index| {
                    gradient[index] =
                        detector_field[index].conj() * (2.0 * derivative / (oversample * oversample) as f32)
                });
            } else if let Some(index) =
                point_range.max_by(|&a, &b| detector_field[a].norm_sqr().total_cmp(&detector_field[b].norm_sqr()))
            {
                let factor = if self.pool == Pool::Max { 2.0 } else { 1.0 / detector_field[index].norm().max(1e-30) };
                gradient[index] = detector_field[index].conj() * factor * derivative;
            }
        }
        gradient
    }

    /// Returns the score of `class`, and its derivatives by the positive and the negative reading.
    fn compute_class_score(&self, readings: &[f32], class: usize) -> (f32, [f32; 2]) {
        let (a, b) = (readings[class], readings.get(self.class_count() + class).copied().unwrap_or(0.0));
        let total = (a + b).max(1e-30);
        match self.score {
            Score::Difference => (a - b, [1.0, -1.0]),
            Score::Contrast => ((a - b) / total, [2.0 * (b / total) / total, -2.0 * (a / total) / total]),
        }
    }

    /// Iterates over each detector's range of detector point indices.
    fn iter_point_ranges(&self, oversample: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.iter_regions().scan(0, move |end, region| {
            let start = std::mem::replace(end, *end + region[2] * region[3] * oversample * oversample);
            Some(start..*end)
        })
    }
}
