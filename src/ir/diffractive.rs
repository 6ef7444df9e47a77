//! The ops of a diffractive network, which form one chain from an image to its class scores.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ValueType;
use crate::base::error::{Result, bail, ensure};
use crate::base::units::Length;
use crate::spec::grid::Grid;
use crate::spec::mask_process::HeightLevels;
use crate::spec::optical_setup::InputPlane;
use crate::spec::readout::Readout;

/// One op of a diffractive network.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum FreeSpaceOp {
    /// Encodes an image as a field on the masks' grid.
    Illuminate(InputPlane, Grid),
    /// Propagates the field across a gap.
    Propagate(Length),
    /// Multiplies the field by a mask's transmission.
    Mask(Mask),
    /// Sends the field to the combiner with a trained weight.
    Weigh(f64),
    /// The passive beam splitter that realises a `Weigh`.
    Tap(ExpresswayTap),
    /// Replaces the field with the sum of the tapped fields.
    Combine,
    /// Converts the field to class scores.
    Photodetect(Readout),
}

/// One layer's mask, and its division into tiles.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Mask {
    pub(crate) surface: Surface,
    pub(crate) seams: Seams,
}

/// A value for each pixel, row-major.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Surface {
    /// In radians.
    Phase(Vec<f32>),
    /// Heights in metres above the base.
    Relief(Vec<f32>),
    /// The height levels, and each pixel's index into them.
    Levels(Arc<HeightLevels>, Vec<u16>),
}

/// The cuts that divide a plate into tiles, before the indices in `rows` and `columns`. An interlocking key extends
/// `key` pixels across each cut.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seams {
    pub(crate) rows: Vec<usize>,
    pub(crate) columns: Vec<usize>,
    pub(crate) key: usize,
}

/// A beam splitter after a mask, and its path into a lossless combiner before the last gap.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ExpresswayTap {
    /// The fraction of the power after the mask that the splitter couples out of the stack.
    pub(crate) split_ratio: f64,
    /// The fraction of the tapped power that the combiner transmits. The sum over all taps is at most 1.
    pub(crate) combine_ratio: f64,
    /// The phase of the tapped path, in radians.
    pub(crate) phase: f64,
}

impl ExpresswayTap {
    /// Returns whether both ratios are in [0, 1] and the phase is finite.
    pub(crate) fn is_passive(&self) -> bool {
        (0.0..=1.0).contains(&self.split_ratio) && (0.0..=1.0).contains(&self.combine_ratio) && self.phase.is_finite()
    }
}

impl Mask {
    /// Returns the height levels and each pixel's index into them, or an error if the mask is not quantized.
    pub(crate) fn require_levels(&self) -> Result<(&HeightLevels, &[u16])> {
        let Surface::Levels(height_levels, level_indices) = &self.surface else {
            bail!("a mask has not been quantized")
        };
        Ok((height_levels, level_indices))
    }
}

impl Seams {
    /// Checks that the cuts are increasing and inside `grid`.
    pub(crate) fn validate_cuts(&self, grid: Grid) -> Result<()> {
        let are_inside =
            |cuts: &[usize], size| cuts.is_sorted_by(|a, b| a < b) && cuts.iter().all(|cut| (1..size).contains(cut));
        ensure!(
            are_inside(&self.rows, grid.rows) && are_inside(&self.columns, grid.columns),
            "a seam position lies outside the plate's pixel grid"
        );
        Ok(())
    }

    /// Returns the number of rows and columns of tiles.
    pub(crate) fn tile_grid(&self) -> Grid {
        Grid { rows: self.rows.len() + 1, columns: self.columns.len() + 1 }
    }
}

impl FreeSpaceOp {
    /// Validates the op, and returns its result type for an operand of type `operand`.
    pub(super) fn infer_type(&self, operand: &ValueType) -> Result<ValueType> {
        let build_field_type =
            |grid: Grid, tap_count| ValueType::Field { plane: vec![grid.rows, grid.columns], tap_count };
        let (grid, tap_count) = match (self, operand, operand.shape()) {
            (Self::Illuminate(_, grid), ValueType::Digital(_), [_, _]) => return Ok(build_field_type(*grid, 0)),
            (_, ValueType::Field { tap_count, .. }, &[rows, columns]) => (Grid { rows, columns }, *tap_count),
            _ => bail!("does not take {operand}"),
        };
        match self {
            Self::Illuminate(..) => bail!("takes an image"),
            Self::Propagate(gap) => ensure!(gap.si() >= 0.0, "a gap cannot be negative"),
            Self::Mask(Mask { surface, seams }) => {
                let (value_count, is_in_range) = match surface {
                    Surface::Phase(phases) => (phases.len(), phases.iter().all(|phase| phase.is_finite())),
                    Surface::Relief(heights) => {
                        (heights.len(), heights.iter().all(|height| (0.0..1e3).contains(height)))
                    }
                    Surface::Levels(height_levels, levels) => (
                        levels.len(),
                        levels.iter().all(|&level_index| usize::from(level_index) < height_levels.levels.len()),
                    ),
                };
                ensure!(
                    value_count == grid.pixel_count() && is_in_range,
                    "needs a value in range for each of its {grid} pixels"
                );
                seams.validate_cuts(grid)?;
            }
            Self::Weigh(weight) => ensure!(weight.is_finite(), "the weight is not finite"),
            Self::Tap(tap) => ensure!(tap.is_passive(), "is not passive"),
            Self::Combine => ensure!(tap_count > 0, "has no taps to combine"),
            Self::Photodetect(readout) => {
                ensure!(tap_count == 0, "tapped light has not been combined");
                return readout.validate_detectors(grid).map(|()| ValueType::Digital(vec![readout.class_count()]));
            }
        }
        Ok(match self {
            Self::Weigh(_) | Self::Tap(_) => build_field_type(grid, tap_count + 1),
            Self::Combine => build_field_type(grid, 0),
            _ => build_field_type(grid, tap_count),
        })
    }
}

impl fmt::Display for FreeSpaceOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Illuminate(input, _) => write!(f, "illuminate({}, {}, {})", input.size, input.resize, input.encoding),
            Self::Propagate(gap) => write!(f, "propagate({gap})"),
            Self::Mask(Mask { surface: Surface::Phase(_), .. }) => f.write_str("mask(phases)"),
            Self::Mask(Mask { surface: Surface::Relief(heights), .. }) => {
                write!(f, "mask(relief to {:.3})", Length::from_si(heights.iter().copied().fold(0.0, f32::max).into()))
            }
            Self::Mask(Mask { surface: Surface::Levels(height_levels, _), seams }) => {
                let [base, top] = [height_levels.min_height(), height_levels.max_height()].map(Length::from_si);
                write!(
                    f,
                    "mask({} levels from {base:.4} to {top:.4}, {} tiles)",
                    height_levels.levels.len(),
                    seams.tile_grid()
                )
            }
            Self::Weigh(weight) => write!(f, "weigh({weight:.3})"),
            Self::Tap(tap) => {
                write!(f, "tap(split {:.3}, combine {:.3}, {:.3} rad)", tap.split_ratio, tap.combine_ratio, tap.phase)
            }
            Self::Combine => f.write_str("combine"),
            Self::Photodetect(readout) => {
                write!(f, "photodetect({} detectors, {})", readout.iter_regions().count(), readout.pool)
            }
        }
    }
}
