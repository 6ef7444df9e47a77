//! Tiles as a core's transfer matrices, computed by the simulator's optics. Each tile's parameters are its heater
//! phases and then one gain.

use faer::Mat;
use fastrand::Rng;
use num_complex::Complex64;
use rayon::prelude::*;

use super::sample_orthogonal_matrix;
use crate::base::error::Result;
use crate::optics::{BeamMatrix, Core, CoreOptics, HeaterFields, mzi};
use crate::passes::decompose::decompose_unitary;

/// The attenuators' initial transmission, from which training can both raise and lower it.
const INITIAL_SINGULAR_VALUE: f64 = 0.6;

pub(crate) fn count_tile_parameters(core: &Core) -> usize {
    core.heaters().len() + 1
}

/// Returns the parameters of tiles whose entries have the standard deviation `deviation`.
///
/// Each mesh starts as a random orthogonal matrix, since independent random phases give a nearly banded one.
pub(crate) fn initialise_parameters(core: &Core, tile_count: usize, deviation: f64, rng: &mut Rng) -> Result<Vec<f64>> {
    let size = core.mode_count();
    let (theta, attenuator_phase) = mzi::solve_attenuator_phase(INITIAL_SINGULAR_VALUE);
    let mut sample_mesh_phases = |factor: Complex64| {
        let matrix = sample_orthogonal_matrix(size, rng);
        let unitary = Mat::from_fn(size, size, |row, column| factor * matrix[(row, column)]);
        decompose_unitary(unitary.as_ref(), core.kind(), f64::EPSILON).map(|decomposition| decomposition.phases)
    };
    let mut parameters = Vec::with_capacity(tile_count * count_tile_parameters(core));
    for _ in 0..tile_count {
        parameters.extend(sample_mesh_phases(mzi::compute_phasor(-attenuator_phase))?);
        parameters.extend(vec![theta; size]);
        parameters.extend(sample_mesh_phases(Complex64::ONE)?);
        parameters.push(deviation * (size as f64).sqrt() / INITIAL_SINGULAR_VALUE);
    }
    Ok(parameters)
}

pub(crate) fn compute_tiles(core: &Core, parameters: &[f32]) -> Vec<f32> {
    let optics = CoreOptics::new_ideal(core);
    let compute_tile = |tile_parameters: &[f32]| {
        let (phases, gain) = split_parameters(tile_parameters);
        optics.compute_detected_matrix(&phases).into_iter().map(move |entry| entry as f32 * gain)
    };
    parameters.par_chunks(count_tile_parameters(core)).flat_map_iter(compute_tile).collect()
}

/// Uses the adjoint method: a phase's gradient is the overlap of the forward and backward fields at its heater.
pub(crate) fn backpropagate(core: &Core, parameters: &[f32], tile_gradients: &[f32]) -> Vec<f32> {
    let optics = CoreOptics::new_ideal(core);
    let size = core.mode_count();
    let heater_count = core.heaters().len();
    let backpropagate_tile = |[forward, backward]: &mut [HeaterFields; 2],
                              (tile_parameters, gradient): (&[f32], &[f32])| {
        let (phases, gain) = split_parameters(tile_parameters);
        let phasors = optics.compute_phasors(&phases);
        let mut light = BeamMatrix::from_diagonal(&vec![1.0; size]);
        let mut adjoint = BeamMatrix::new(size, size, |i, j| f64::from(gradient[i * size + j]).into());
        forward.select_heaters(0..heater_count, 1, size);
        backward.select_heaters(0..heater_count, 1, size);
        optics.propagate_forward(&phasors, &mut light, forward);
        optics.propagate_backward(&phasors, &mut adjoint, backward);
        let gain_gradient =
            light.to_real_parts().into_iter().zip(gradient).map(|(entry, gradient)| entry as f32 * gradient).sum();
        let phase_gradients =
            (0..heater_count).map(|heater| -forward.compute_overlap(backward, heater, [0; 2]).im as f32 * gain);
        phase_gradients.chain([gain_gradient]).collect::<Vec<f32>>()
    };
    let tiles = parameters.par_chunks(count_tile_parameters(core)).zip(tile_gradients.par_chunks(size * size));
    tiles.map_init(<[HeaterFields; 2]>::default, backpropagate_tile).flatten_iter().collect()
}

/// Returns one tile's phases and its gain.
fn split_parameters(tile_parameters: &[f32]) -> (Vec<f64>, f32) {
    let (phases, gain) = tile_parameters.split_at(tile_parameters.len() - 1);
    (phases.iter().copied().map(f64::from).collect(), gain[0])
}
