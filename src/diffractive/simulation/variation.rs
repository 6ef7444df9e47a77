//! Samples fabricated stacks from a process's variation.

use fastrand::Rng;

use crate::base::random::{derive_seed, sample_normal};
use crate::diffractive::propagation::FabricatedStack;
use crate::spec::mask_process::MaskVariation;

/// Returns `nominal` with random errors in its refractive index, alignment and heights.
///
/// All plates are made from one batch of material, so they share the index. The random numbers depend only on `seed`,
/// so setting one standard deviation of `variation` to zero leaves the other errors unchanged.
pub(crate) fn sample_stack(variation: &MaskVariation, nominal: &FabricatedStack, seed: u64) -> FabricatedStack {
    let mut stack = nominal.clone();
    let rng = &mut Rng::with_seed(derive_seed(seed, []));
    stack.medium.index.re = 1.0 + (stack.medium.index.re - 1.0 + variation.index * sample_normal(rng)).max(1e-6);
    stack.shifts = stack.heights.iter().map(|_| [0; 2].map(|_| variation.misalignment * sample_normal(rng))).collect();
    for height in stack.heights.iter_mut().flatten() {
        *height = (*height + (variation.height.si() * sample_normal(rng)) as f32).max(0.0);
    }
    stack
}
