//! The ops and their types.

use faer::Mat;

use super::diffractive::FreeSpaceOp;
use super::digital::Digital;
use super::optical::{LayerPrograms, ModeAssignments, PerTile};
use super::schedule::Schedule;
use super::value_type::{MAX_ELEMENTS, Shape, ValueType, count_elements};
use super::window::Window;
use crate::base::error::{Result, bail, ensure};
use crate::optics::MeshKind;

/// An operation. An optical op represents all tiles of its layer, so a graph's size grows with layers, not weights.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Op {
    Input(Shape),
    /// An op that runs in electronics. Valid at every level of the IR.
    Digital(Digital),
    Dense(Dense),
    Conv(Conv),

    /// Streams an image past taps to form patches. An optical delay line follows the modulators, so all of its
    /// patches share one scale.
    Delay(Box<Schedule>),
    /// Selects each tile's inputs from a patch or the last axis, scales them and drives the modulators through DACs.
    Modulate(ModeAssignments),
    /// A real K×K matrix per tile, row-major.
    Tiles(PerTile<f64>),
    /// A real orthogonal K×K matrix per tile, row-major.
    Unitary(PerTile<f64>),
    /// A field factor from 0 to 1 per mode and tile.
    Attenuator(PerTile<f64>),
    /// [`crate::optics::CoreArchitecture::phase_count`] per tile, in the order of a core's heaters.
    Mesh(MeshKind, PerTile<f64>),
    /// A program of a physical core per tile.
    Core(LayerPrograms),
    /// Reads each tile's real part through ADCs, scales it, and adds it to the bias of its output.
    Detect {
        rows: ModeAssignments,
        bias: Vec<f32>,
    },

    /// An op of a diffractive network. Valid at every level of the IR.
    FreeSpace(FreeSpaceOp),
}

/// y = W·x + b along the last axis.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Dense {
    /// Outputs × inputs.
    pub(crate) weights: Mat<f64>,
    pub(crate) bias: Vec<f64>,
}

/// A convolution, as cross-correlation, of a value shaped [channels, height, width] or of its patches.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Conv {
    /// Output channels × (input channel of the group, kernel row, kernel column), with the last varying fastest.
    pub(crate) weights: Mat<f64>,
    pub(crate) bias: Vec<f64>,
    /// The number of contiguous groups of input and output channels. An output group reads only its input group.
    pub(crate) group_count: usize,
    pub(crate) window: Window,
}

impl Op {
    /// Returns whether the op is a `Delay` that is implemented with optical delay lines.
    pub(crate) fn is_delay_line(&self) -> bool {
        matches!(self, Self::Delay(schedule) if schedule.line.is_some())
    }

    /// Returns the type of the op's result, or an error if the op is malformed or incompatible with `operands`.
    pub(crate) fn infer_type(&self, operands: &[&ValueType]) -> Result<ValueType> {
        let value = match (self, operands) {
            (Self::Input(shape), []) => ValueType::Digital(shape.clone()),
            (Self::Digital(op), _) => {
                let shapes =
                    operands.iter().map(|operand| operand.require_digital_shape()).collect::<Result<Vec<_>>>()?;
                ValueType::Digital(op.infer_shape(&shapes)?)
            }
            (Self::Dense(dense), [operand]) => dense.infer_type(operand)?,
            (Self::Conv(conv), [operand]) => conv.infer_type(operand)?,
            (Self::Delay(schedule), [operand]) => schedule.infer_type(operand.require_digital_shape()?)?,
            (Self::FreeSpace(op), [operand]) => op.infer_type(operand)?,
            (Self::Modulate(columns), [operand]) => {
                let (input_count, vectors) = operand.split_feature_axis()?;
                columns.verify(input_count)?;
                let is_from_patches = matches!(operand, ValueType::Patches { .. });
                ValueType::Light {
                    vectors,
                    tile_count: columns.tile_count(),
                    mode_count: columns.mode_count,
                    is_from_patches,
                }
            }
            (_, [light @ ValueType::Light { vectors, tile_count, mode_count, is_from_patches }]) => {
                match self {
                    Self::Tiles(per_tile) | Self::Unitary(per_tile) => {
                        per_tile.verify(*tile_count, mode_count * mode_count, f64::is_finite)?
                    }
                    Self::Attenuator(per_tile) => {
                        per_tile.verify(*tile_count, *mode_count, |factor| (0.0..=1.0).contains(&factor))?
                    }
                    Self::Mesh(kind, per_tile) => per_tile.verify(
                        *tile_count,
                        kind.architecture().phase_count(*mode_count),
                        super::optical::is_wrapped,
                    )?,
                    Self::Core(programs) => programs.verify(*tile_count, *mode_count)?,
                    Self::Detect { rows, bias } => {
                        rows.verify(bias.len())?;
                        ensure!(
                            (rows.tile_count(), rows.mode_count) == (*tile_count, *mode_count),
                            "the detector's rows do not match {light}"
                        );
                        ensure!(bias.iter().all(|value| value.is_finite()), "a bias is not finite");
                        let mut shape = vectors.clone();
                        shape.insert(if *is_from_patches { 0 } else { vectors.len() }, bias.len());
                        return check_element_count(ValueType::Digital(shape));
                    }
                    _ => bail!("the op does not take light"),
                }
                (*light).clone()
            }
            _ => bail!("the op cannot take these {} operands", operands.len()),
        };
        check_element_count(value)
    }
}

impl Dense {
    fn infer_type(&self, operand: &ValueType) -> Result<ValueType> {
        let (input_count, mut shape) = operand.split_feature_axis()?;
        shape.push(verify_layer_parameters(&self.weights, &self.bias, input_count)?);
        Ok(ValueType::Digital(shape))
    }
}

impl Conv {
    fn infer_type(&self, operand: &ValueType) -> Result<ValueType> {
        let channel_count = match operand {
            ValueType::Patches { size, .. } => size / self.window.tap_count(),
            _ => self.window.verify_and_count_channels(operand.require_digital_shape()?)?,
        };
        let (group_count, row_count) = (self.group_count, self.weights.nrows());
        let is_divisible = channel_count.is_multiple_of(group_count) && row_count.is_multiple_of(group_count);
        ensure!(is_divisible, "{channel_count} input and {row_count} output channels do not make {group_count} groups");
        let output_count =
            verify_layer_parameters(&self.weights, &self.bias, channel_count / group_count * self.window.tap_count())?;
        Ok(ValueType::Digital([&[output_count], &self.window.output_size()[..]].concat()))
    }
}

/// Checks that `weights` and `bias` are finite and match `input_count`, and returns the number of outputs.
fn verify_layer_parameters(weights: &Mat<f64>, bias: &[f64], input_count: usize) -> Result<usize> {
    let (row_count, column_count) = weights.shape();
    ensure!(input_count == column_count, "the weights take {column_count} inputs but are given {input_count}");
    ensure!(bias.len() == row_count, "there are {row_count} outputs but {} biases", bias.len());
    let are_finite = weights.is_all_finite() && bias.iter().all(|value| value.is_finite());
    ensure!(are_finite, "a weight or bias is not finite (NaN or infinity)");
    Ok(row_count)
}

/// Returns `value_type` if it has 1 to [`MAX_ELEMENTS`] elements, and otherwise an error.
fn check_element_count(value_type: ValueType) -> Result<ValueType> {
    let element_count = count_elements(value_type.shape());
    ensure!(element_count > 0, "the result {value_type} is empty");
    ensure!(
        element_count <= MAX_ELEMENTS,
        "the result {value_type} is past the limit of {MAX_ELEMENTS} numbers per sample"
    );
    Ok(value_type)
}
