//! Maps a flat parameter vector to masks and expressway weights, and saves them to a file.

use std::f32::consts::{PI, TAU};
use std::path::Path;

use fastrand::Rng;
use num_complex::Complex32;

use crate::backends::npy;
use crate::base::atomic;
use crate::base::error::{Result, ensure};
use crate::base::text::has_extension;
use crate::spec::diffractive::{CENTRES_ARRAY_NAME, DiffractiveSpec, Expressway};
use crate::spec::mask_process::HeightLevels;
use crate::spec::optical_setup::OpticalSetup;
use crate::spec::train::PhaseInitialization;

/// A learned weight is exp(`WEIGHT_SCALE` · parameter), so that it changes more slowly than a phase. It needs no
/// sign, which would only add a constant to a mask's phase.
const WEIGHT_SCALE: f32 = 0.25;

/// The layout of the parameter vector: each layer's phases, then any learned weights.
pub(crate) struct MaskParameterization {
    /// The index of each layer's first phase, followed by the total phase count.
    layer_offsets: Vec<usize>,
    /// For ring masks: each layer's centre, and the ring index of each of its pixels.
    rings: Vec<([f64; 2], Vec<u32>)>,
    expressway: Option<Expressway>,
    /// The height levels that phases are rounded to. Their medium also determines the absorption.
    height_levels: Option<HeightLevels>,
}

impl MaskParameterization {
    /// Creates the layout for `network`. Ring centres that it omits are drawn from `rng`.
    pub(crate) fn new(
        network: &DiffractiveSpec,
        setup: &OpticalSetup,
        height_levels: Option<HeightLevels>,
        rng: &mut Rng,
    ) -> Result<Self> {
        let (grid, layer_count, mut rings) = (setup.grid, setup.layer_count(), Vec::new());
        if let Some(spec) = &network.rings {
            let sample_centre = |_| [grid.rows, grid.columns].map(|size| f64::from(rng.u32(..size as u32)));
            let centres = spec.centres.clone().unwrap_or_else(|| (0..layer_count).map(sample_centre).collect());
            let is_in_range = centres.as_flattened().iter().all(|coordinate| coordinate.abs() < 1e5);
            ensure!(
                centres.len() == layer_count && is_in_range,
                "`rings.centres` needs a row and a column under 10⁵ for each of {layer_count} layers"
            );
            let assign_rings = |centre| {
                (
                    centre,
                    grid.iter_positions()
                        .map(|position| spec.compute_ring_index(centre, position) as u32)
                        .collect::<Vec<_>>(),
                )
            };
            rings = centres.into_iter().map(assign_rings).collect();
        }
        if let Some(Expressway::Weights(weights)) = &network.expressway {
            Expressway::validate_weights(weights, layer_count)?;
        }
        if let Some(Expressway::Array(name)) = &network.expressway {
            let is_valid_name = !name.is_empty()
                && name.chars().all(|character| character.is_alphanumeric() || "_-.".contains(character));
            let is_reserved = name == "phases" || name == CENTRES_ARRAY_NAME || name.starts_with("rings_");
            ensure!(
                is_valid_name && !is_reserved,
                "`expressway` needs a plain name that the masks' own arrays do not have, such as `weights`"
            );
        }
        let mut layer_offsets = vec![0];
        for layer in 0..layer_count {
            let last_ring = rings.get(layer).and_then(|(_, rings)| rings.iter().max());
            layer_offsets.push(layer_offsets[layer] + last_ring.map_or(grid.pixel_count(), |&ring| ring as usize + 1));
        }
        Ok(Self { layer_offsets, rings, expressway: network.expressway.clone(), height_levels })
    }

    /// Returns the initial parameters. Flat masks start at half a turn, furthest from where the relief wraps.
    pub(crate) fn initialize_parameters(&self, start: Option<PhaseInitialization>, rng: &mut Rng) -> Vec<f32> {
        let start = start.unwrap_or(if self.rings.is_empty() {
            PhaseInitialization::Flat
        } else {
            PhaseInitialization::Random
        });
        let phases =
            (0..self.phase_count()).map(|_| if start == PhaseInitialization::Flat { PI } else { TAU * rng.f32() });
        phases
            .chain(std::iter::repeat_n(0.0, if self.learns_weights() { self.layer_offsets.len() - 1 } else { 0 }))
            .collect()
    }

    /// Returns the index of the parameter that is the phase of `pixel` in `layer`.
    pub(crate) fn get_parameter_index(&self, layer: usize, pixel: usize) -> usize {
        self.layer_offsets[layer] + self.rings.get(layer).map_or(pixel, |(_, rings)| rings[pixel] as usize)
    }

    /// Returns the complex transmission for each phase in `parameters`, after any rounding to height levels.
    pub(crate) fn compute_transmissions(&self, parameters: &[f32]) -> Vec<Complex32> {
        let phases = parameters[..self.phase_count()].iter();
        let Some(height_levels) = &self.height_levels else {
            return phases.map(|&phase| Complex32::cis(phase)).collect();
        };
        let compute_level_transmission =
            |level| Complex32::new(-self.absorption(), 1.0).scale(compute_level_phase(height_levels, level)).exp();
        let levels: Vec<Complex32> = (0..height_levels.levels.len()).map(compute_level_transmission).collect();
        phases.map(|&phase| levels[usize::from(height_levels.find_level_for_phase(phase).0)]).collect()
    }

    /// Returns the fixed or learned expressway weights, or `None` without an expressway.
    pub(crate) fn compute_weights(&self, parameters: &[f32]) -> Option<Vec<f32>> {
        Some(match self.expressway.as_ref()? {
            Expressway::Weights(fixed) => fixed.iter().map(|&weight| weight as f32).collect(),
            Expressway::Array(_) => {
                parameters[self.phase_count()..].iter().map(|parameter| (WEIGHT_SCALE * parameter).exp()).collect()
            }
        })
    }

    /// Returns the loss's gradient with respect to the parameters, given `log_gradients`, its gradient with respect to
    /// the logarithm of each pixel's transmission. Rounding uses the straight-through estimator.
    pub(crate) fn compute_parameter_gradient(&self, log_gradients: &[Vec<Complex32>]) -> Vec<f32> {
        let (mut gradient, absorption) = (vec![0.0; self.phase_count()], self.absorption());
        for (layer, layer_gradient) in log_gradients.iter().enumerate() {
            for (pixel, derivative) in layer_gradient.iter().enumerate() {
                gradient[self.get_parameter_index(layer, pixel)] -= derivative.im + absorption * derivative.re;
            }
        }
        if self.learns_weights() {
            // Scaling a mask scales its own weight and all later ones.
            let layer_sums: Vec<f32> = log_gradients
                .iter()
                .map(|layer_gradient| layer_gradient.iter().map(|derivative| derivative.re).sum())
                .chain([0.0])
                .collect();
            gradient.extend(layer_sums.array_windows().map(|[current, next]| WEIGHT_SCALE * (current - next)));
        }
        gradient
    }

    /// Returns whether the saved result is a single array, which a `.npy` file can hold.
    pub(crate) fn is_single_array(&self) -> bool {
        self.rings.is_empty() && !self.learns_weights()
    }

    /// Writes the masks, ring centres and learned weights to `path`, in the form that the design file imports.
    pub(crate) fn save_masks(&self, path: &Path, parameters: &[f32], setup: &OpticalSetup) -> Result<()> {
        let compute_saved_phase = |&phase: &f32| match &self.height_levels {
            Some(height_levels) => {
                compute_level_phase(height_levels, height_levels.find_level_for_phase(phase).0.into())
            }
            None => phase.rem_euclid(TAU),
        };
        let phases: Vec<f32> = parameters[..self.phase_count()].iter().map(compute_saved_phase).collect();
        let (layer_count, weights) = (setup.layer_count(), self.compute_weights(parameters).unwrap_or_default());
        let centres: Vec<f32> =
            self.rings.iter().flat_map(|(centre, _)| centre.map(|coordinate| coordinate as f32)).collect();
        let mut arrays =
            vec![("phases".to_owned(), vec![layer_count, setup.grid.rows, setup.grid.columns], &phases[..])];
        if !self.rings.is_empty() {
            let spans = self.layer_offsets.array_windows().zip(1..);
            arrays = spans
                .map(|(&[start, end], layer)| (format!("rings_{layer:02}"), vec![end - start], &phases[start..end]))
                .collect();
            arrays.push((CENTRES_ARRAY_NAME.to_owned(), vec![layer_count, 2], &centres));
        }
        if let Some(Expressway::Array(name)) = &self.expressway {
            arrays.push((name.clone(), vec![layer_count], &weights));
        }
        atomic::replace_file(path, |writer| match &arrays[..] {
            [(_, shape, values)] if has_extension(path, "npy") => {
                npy::write_npy_array(writer, shape, |write_values| write_values(values))
            }
            _ => npy::write_archive(writer, &arrays),
        })
    }

    fn phase_count(&self) -> usize {
        self.layer_offsets[self.layer_offsets.len() - 1]
    }

    fn learns_weights(&self) -> bool {
        matches!(self.expressway, Some(Expressway::Array(_)))
    }

    fn absorption(&self) -> f32 {
        self.height_levels.as_ref().map_or(0.0, |height_levels| height_levels.medium.compute_absorption() as f32)
    }
}

/// Returns the phase of `level` relative to the lowest level, in radians.
fn compute_level_phase(height_levels: &HeightLevels, level: usize) -> f32 {
    TAU * ((height_levels.levels[level].height - height_levels.min_height()) / height_levels.medium.turn_height())
        as f32
}
