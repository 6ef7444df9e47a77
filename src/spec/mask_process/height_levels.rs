//! The heights that a process can make at a wavelength.

use std::f64::consts::TAU;

use num_complex::Complex64;

use super::medium::{HeightLevel, HeightLevels, Medium};
use super::{FabricationMethod, MAX_LEVEL_COUNT, MaskProcess, Material};
use crate::base::error::{Error, Result, ensure};
use crate::base::units::Length;

impl MaskProcess {
    /// Returns the material at `wavelength`: interpolated, or else from an entry within 1% of it.
    /// A modulator has index 2, so that its "height" equals the optical path that it adds.
    pub(crate) fn resolve_medium(&self, wavelength: Length) -> Result<Medium> {
        let get_index = |point: &Material| Complex64::new(point.index, point.extinction);
        let interpolate_index = |pair: &[Material]| {
            let fraction = (wavelength - pair[0].wavelength) / (pair[1].wavelength - pair[0].wavelength);
            (0.0..=1.0)
                .contains(&fraction)
                .then(|| get_index(&pair[0]) * (1.0 - fraction) + get_index(&pair[1]) * fraction)
        };
        let find_listed_index =
            || self.material.iter().find(|point| (wavelength / point.wavelength - 1.0).abs() < 0.01).map(get_index);
        match self
            .slm
            .as_ref()
            .map(|_| 2.0.into())
            .or_else(|| self.material.windows(2).find_map(interpolate_index))
            .or_else(find_listed_index)
        {
            Some(index) => Ok(Medium { index, wavelength }),
            None => {
                let (first, last) = (self.material[0].wavelength, self.material[self.material.len() - 1].wavelength);
                let cause = format!(
                    "the process `{}` knows its material from {first} to {last}, not at {wavelength}",
                    self.name
                );
                Err(Error::new(cause)
                    .hint("choose another with --fab, or extend it with a `material` at this wavelength"))
            }
        }
    }

    /// Returns the heights from which a mask of at most `max_level_count` levels may select.
    /// Etched heights are sums of a few depths, so they remain uniformly spaced.
    pub(crate) fn resolve_height_levels(
        &self,
        wavelength: Length,
        max_level_count: Option<usize>,
    ) -> Result<HeightLevels> {
        self.build_uniform_levels(wavelength, max_level_count.filter(|_| self.etch.is_some()))
    }

    /// Returns all heights within one turn of phase that the process can make, or `max_level_count` of them, uniformly
    /// spaced.
    pub(crate) fn build_uniform_levels(
        &self,
        wavelength: Length,
        max_level_count: Option<usize>,
    ) -> Result<HeightLevels> {
        let (medium, max_level_count) = (self.resolve_medium(wavelength)?, max_level_count.unwrap_or(MAX_LEVEL_COUNT));
        let turn_height = medium.turn_height();
        let mut levels: Vec<HeightLevel> = match self.method() {
            FabricationMethod::Print(print) => {
                let (base_layer_count, layers_per_turn) =
                    (print.count_layers(print.base), turn_height / print.layer.si());
                ensure!(
                    f64::from(base_layer_count) + layers_per_turn < 1e9,
                    "a turn of phase takes too many layers of {}",
                    print.layer
                );
                let level_count = max_level_count.min(layers_per_turn.round() as usize);
                let spacing = if level_count == layers_per_turn.round() as usize {
                    1.0
                } else {
                    layers_per_turn / level_count as f64
                };
                let codes = (0..level_count).map(|level| base_layer_count + (level as f64 * spacing).round() as u32);
                codes.map(|code| HeightLevel { height: f64::from(code) * print.layer.si(), code }).collect()
            }
            FabricationMethod::Etch(etch) => {
                let level_count = max_level_count.min(1 << etch.masks) as u32;
                let compute_height = |code| {
                    etch.substrate.si()
                        - (0..16)
                            .filter(|bit| code >> bit & 1 == 1)
                            .map(|bit| etch.compute_depth(turn_height, level_count, bit))
                            .sum::<f64>()
                };
                ensure!(
                    compute_height(level_count - 1) > 0.0,
                    "a turn of phase is {:.3} deep, through the substrate",
                    Length::from_si(turn_height)
                );
                (0..level_count).map(|code| HeightLevel { height: compute_height(code), code }).collect()
            }
            FabricationMethod::Slm(slm) => {
                let measured_levels = (0..)
                    .zip(&slm.response)
                    .filter_map(|(code, phase)| Some(HeightLevel { height: (*phase)? / TAU * turn_height, code }));
                let measured_levels =
                    HeightLevels { medium, levels: restrict_to_one_turn(measured_levels.collect(), turn_height) };
                let find_uniform_level = |level| {
                    measured_levels.levels[usize::from(
                        measured_levels
                            .find_nearest_level(
                                measured_levels.min_height() + turn_height * level as f64 / max_level_count as f64,
                            )
                            .0,
                    )]
                };
                if max_level_count < measured_levels.levels.len() {
                    (0..max_level_count).map(find_uniform_level).collect()
                } else {
                    measured_levels.levels
                }
            }
        };
        levels = restrict_to_one_turn(levels, turn_height);
        ensure!(
            levels.len() > 1,
            "the process `{}` cannot make two levels within a turn of phase at {wavelength}",
            self.name
        );
        Ok(HeightLevels { medium, levels })
    }
}

/// Sorts `levels` by height, and removes duplicates and those at least `turn_height` above the lowest.
fn restrict_to_one_turn(mut levels: Vec<HeightLevel>, turn_height: f64) -> Vec<HeightLevel> {
    levels.sort_by(|a, b| a.height.total_cmp(&b.height));
    levels.dedup_by_key(|level| level.height);
    let base = levels.first().map_or(0.0, |level| level.height);
    levels.retain(|level| level.height < base + turn_height * (1.0 - 1e-9));
    levels
}
