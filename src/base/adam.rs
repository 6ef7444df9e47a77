//! The Adam optimizer (Kingma and Ba), shared by training and refinement.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// Elementwise work on parameters is split into parallel tasks of this length. Shorter tasks cost more to schedule
/// than they save.
pub(crate) const PARALLEL_CHUNK_LENGTH: usize = 1 << 18;
const MEAN_DECAY: f32 = 0.9;
const SQUARE_DECAY: f32 = 0.99;

/// The state of the optimizer, which checkpoints store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Adam {
    /// The number of updates so far.
    pub(crate) steps: u32,
    /// For each parameter, the moving averages of its gradient and of its squared gradient.
    pub(crate) moments: Vec<[f32; 2]>,
}

impl Adam {
    /// Creates the initial state for `parameter_count` parameters.
    pub(crate) fn new(parameter_count: usize) -> Self {
        Self { steps: 0, moments: vec![[0.0; 2]; parameter_count] }
    }

    /// Moves each parameter against its gradient, by at most about `learning_rate`.
    pub(crate) fn update_parameters(&mut self, parameters: &mut [f32], gradient: &[f32], learning_rate: f32) {
        self.steps += 1;
        let [mean_correction, square_correction] =
            [MEAN_DECAY, SQUARE_DECAY].map(|decay| 1.0 / (1.0 - decay.powf(self.steps as f32)));
        let chunks = parameters
            .par_chunks_mut(PARALLEL_CHUNK_LENGTH)
            .zip(gradient.par_chunks(PARALLEL_CHUNK_LENGTH))
            .zip(self.moments.par_chunks_mut(PARALLEL_CHUNK_LENGTH));
        chunks.for_each(|((parameters, gradient), moments)| {
            // Local copies cannot alias the parameters, so the loop vectorises.
            let [learning_rate, mean_correction, square_correction] =
                [learning_rate, mean_correction, square_correction];
            let elements = parameters.iter_mut().zip(gradient).zip(moments);
            dispatch!(Level::new(), _simd => for ((parameter, derivative), [mean, square]) in elements {
                *mean += (1.0 - MEAN_DECAY) * (derivative - *mean);
                *square += (1.0 - SQUARE_DECAY) * (derivative * derivative - *square);
                *parameter -= learning_rate * *mean * mean_correction / ((*square * square_correction).sqrt() + 1e-12);
            });
        });
    }
}
