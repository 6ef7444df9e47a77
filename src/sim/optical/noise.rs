//! Seeded receiver noise.
//!
//! Each reading has independent Gaussian noise, so an output's noise is Gaussian with the sum of its readings'
//! variances. One number is drawn per output as a function of its indices only, so the result does not depend on the
//! batch size or thread count.

use crate::base::random::derive_seed;

/// Selects the noise of a batch.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct NoiseSeed {
    pub(crate) seed: u64,
    /// The index of the batch's first sample in its data set.
    pub(crate) first_sample_index: usize,
}

impl NoiseSeed {
    /// Returns the seed of the random stream for one output of the layer that starts at `first_program_index`.
    #[inline(always)]
    pub(super) fn derive_stream_seed(self, first_program_index: usize, output_index: usize) -> u64 {
        derive_seed(self.seed, [first_program_index, output_index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::sample_approximate_normal;

    #[test]
    fn noise_has_zero_mean_unit_variance_and_no_correlation() {
        let (noise, draw_count) = (NoiseSeed { seed: 1, first_sample_index: 0 }, 100_000);
        let draw_noise = |output_index| {
            (0..=draw_count)
                .map(|vector_index| sample_approximate_normal(noise.derive_stream_seed(0, output_index), vector_index))
                .collect::<Vec<_>>()
        };
        let compute_mean_product =
            |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>() / draw_count as f64;
        let (first, second) = (draw_noise(0), draw_noise(1));
        assert!((compute_mean_product(&first, &first) - 1.0).abs() < 0.02);
        for sequence in [&second, &first[1..], &vec![1.0; draw_count]] {
            assert!(compute_mean_product(&first, sequence).abs() < 0.015);
        }
    }
}
