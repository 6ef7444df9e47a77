//! Propagation through a stack of masks: fields forward to the detectors, and gradients backward to the masks.

use std::sync::Arc;

use num_complex::Complex32;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::convolution::{ConvolutionWorkspace, FftConvolution};
use super::field::OpticalField;
use super::free_space::PropagationModel;
use super::operator::{Operator, OperatorContext};
use crate::base::units::Length;
use crate::spec::grid::Grid;
use crate::spec::optical_setup::{Boundary, OpticalSetup, Propagator};

/// Trained phase masks, with the propagation model that was used in training.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TrainedMasks {
    pub(crate) propagator: Propagator,
    pub(crate) boundary: Boundary,
    /// The weight of the field after each mask in the sum that propagates across the last gap.
    pub(crate) expressway: Option<Vec<f64>>,
    /// The field's loss in nepers per radian of phase from 0 to 2π, if the masks were trained with a process model.
    pub(crate) absorption: Option<f64>,
    /// Each layer's phases in row-major order. A mask multiplies the field by e^(+i·phase).
    #[serde(skip)]
    pub(crate) phases: Vec<Vec<f32>>,
}

/// A setup with its masks, as a list of operators. Clones share the propagation kernels.
#[derive(Debug, Clone)]
pub(crate) struct MaskStack {
    pub(crate) setup: OpticalSetup,
    /// Each mask's complex transmission, on the oversampled grid.
    pub(crate) masks: Vec<OpticalField>,
    oversample: usize,
    /// The operators from the input plane to the detector plane.
    operators: Vec<Operator>,
    detector_points: Vec<(usize, usize)>,
}

impl TrainedMasks {
    /// Builds the stack under the propagation model that was used in training.
    pub(crate) fn build_stack(&self, setup: &OpticalSetup) -> MaskStack {
        let mut stack = MaskStack::new(setup, self.propagator, self.boundary, 1);
        stack.set_expressway(
            self.expressway.as_ref().map(|weights| weights.iter().map(|&weight| (weight as f32).into()).collect()),
        );
        stack.with_masks(|layer_index, pixel_index| self.compute_transmission(self.phases[layer_index][pixel_index]))
    }

    /// Returns the complex transmission of a pixel with `phase`, including absorption.
    pub(crate) fn compute_transmission(&self, phase: f32) -> Complex32 {
        Complex32::from_polar(self.absorption.map_or(1.0, |loss| (-loss as f32 * phase).exp()), phase)
    }
}

impl MaskStack {
    /// Builds a stack without masks, on a grid `oversample` times finer than the setup's.
    pub(crate) fn new(setup: &OpticalSetup, propagator: Propagator, boundary: Boundary, oversample: usize) -> Self {
        let (grid, pitch) = (setup.grid.oversampled(oversample), setup.pitch * (1.0 / oversample as f64));
        let propagation = PropagationModel { propagator, boundary, grid, pitch, wavelength: setup.wavelength };
        let mut convolutions: Vec<(Length, Arc<FftConvolution>)> = Vec::new();
        let mut operators = Vec::new();
        for (gap_index, &gap) in setup.gaps.iter().enumerate() {
            operators.extend(gap_index.checked_sub(1).map(Operator::ThinMask));
            if gap.si() > 0.0 {
                let convolution = match convolutions.iter().find(|(earlier_gap, _)| *earlier_gap == gap) {
                    Some((_, convolution)) => convolution.clone(),
                    None => Arc::new(propagation.build_convolution(gap)),
                };
                convolutions.push((gap, convolution.clone()));
                operators.push(Operator::Propagate(convolution));
            }
        }
        let detector_points = setup.readout.list_points(oversample);
        Self { setup: setup.clone(), masks: Vec::new(), oversample, operators, detector_points }
    }

    /// Builds a stack without masks under the physical model: flat pixels and an open boundary.
    pub(crate) fn with_physical_propagator(setup: &OpticalSetup, oversample: usize) -> Self {
        Self::new(setup, Propagator::Physical, Boundary::Open, oversample)
    }

    /// Sets the masks from `transmission`, which maps a layer index and a row-major pixel index to a value.
    pub(crate) fn with_masks(mut self, transmission: impl Fn(usize, usize) -> Complex32 + Sync) -> Self {
        let (oversample, column_count) = (self.oversample, self.setup.grid.columns);
        let coarse_indices: Vec<usize> =
            (0..self.grid().rows.max(self.grid().columns)).map(|fine_index| fine_index / oversample).collect();
        let build_mask = |layer_index| {
            OpticalField::from_fn(self.grid(), |row, column| {
                transmission(layer_index, coarse_indices[row] * column_count + coarse_indices[column])
            })
        };
        self.masks = (0..self.setup.layer_count()).into_par_iter().map(build_mask).collect();
        self
    }

    /// Replaces the expressway. `weights` holds, for each layer, the weight of the field after its mask in the sum that
    /// enters the last gap. `None` removes the expressway.
    pub(crate) fn set_expressway(&mut self, weights: Option<Vec<Complex32>>) {
        self.operators.retain(|operator| !operator.is_expressway());
        let Some(weights) = weights else { return };
        for operator in std::mem::take(&mut self.operators) {
            let layer_index = operator.layer_index();
            self.operators.push(operator);
            self.operators.extend(layer_index.map(|layer_index| Operator::Tap(weights[layer_index])));
            if layer_index == Some(self.setup.layer_count() - 1) {
                self.operators.push(Operator::Combine);
            }
        }
    }

    /// Returns the weights that were passed to [`MaskStack::set_expressway`].
    pub(crate) fn expressway_weights(&self) -> Option<Vec<Complex32>> {
        let get_weight = |operator: &Operator| if let Operator::Tap(weight) = operator { Some(*weight) } else { None };
        Some(Vec::from_iter(self.operators.iter().filter_map(get_weight))).filter(|weights| !weights.is_empty())
    }

    /// Returns the number of simulation points along each side of a pixel.
    pub(crate) fn oversample(&self) -> usize {
        self.oversample
    }

    /// Returns the number of points of the oversampled grid that the detectors cover.
    pub(crate) fn detector_point_count(&self) -> usize {
        self.detector_points.len()
    }

    /// Returns the oversampled grid, which all fields use.
    pub(crate) fn grid(&self) -> Grid {
        self.setup.grid.oversampled(self.oversample)
    }

    /// Overwrites `field` with the input field of an image.
    pub(crate) fn write_input_field(&self, pixels: &[f32], image_grid: Grid, field: &mut OpticalField) {
        let input = &self.setup.input;
        input.write_input_field(
            &input.encode_image(pixels, image_grid),
            input.term_grid(image_grid),
            self.oversample,
            field,
        );
    }

    /// Propagates `field` from the input to the detector plane. Calls `visit_incident` with each layer index and the
    /// field incident on that mask.
    pub(crate) fn propagate_forward(
        &self,
        field: &mut OpticalField,
        workspace: &mut ConvolutionWorkspace,
        mut visit_incident: impl FnMut(usize, &OpticalField),
    ) {
        let mut context = OperatorContext::new(&self.masks, workspace);
        for operator in &self.operators {
            if let Some(layer_index) = operator.layer_index() {
                visit_incident(layer_index, field);
            }
            operator.apply_forward(field, &mut context);
        }
    }

    /// Propagates `field` from the input to just before the last mask, and calls `visit_incident` before each mask.
    pub(crate) fn propagate_to_last_mask(
        &self,
        field: &mut OpticalField,
        workspace: &mut ConvolutionWorkspace,
        mut visit_incident: impl FnMut(usize, &OpticalField),
    ) {
        let mut context = OperatorContext::new(&self.masks, workspace);
        // The expressway affects only the field after the last mask.
        for operator in self.operators.iter().filter(|operator| !operator.is_expressway()) {
            if let Some(layer_index) = operator.layer_index() {
                visit_incident(layer_index, field);
                if layer_index + 1 == self.masks.len() {
                    break;
                }
            }
            operator.apply_forward(field, &mut context);
        }
    }

    /// Returns the values of the detector plane's `field` at the detector points.
    pub(crate) fn sample_detector_points(&self, field: &OpticalField) -> Vec<Complex32> {
        self.detector_points.iter().map(|&(row, column)| field.get(row, column)).collect()
    }

    /// Backpropagates `weights`, which are pairs of a detector point index and a weight. Calls `visit_adjoint` for each
    /// mask, last first, with the adjoint field: the derivative of the weighted sum of the detector points by the field
    /// after that mask. On return, `field` is the first mask's adjoint field.
    pub(crate) fn propagate_backward(
        &self,
        weights: impl IntoIterator<Item = (usize, Complex32)>,
        field: &mut OpticalField,
        workspace: &mut ConvolutionWorkspace,
        mut visit_adjoint: impl FnMut(usize, &OpticalField),
    ) {
        field.clear();
        for (point_index, weight) in weights {
            let (row, column) = self.detector_points[point_index];
            field.set(row, column, field.get(row, column) + weight);
        }
        let mut context = OperatorContext::new(&self.masks, workspace);
        for operator in self.operators.iter().rev() {
            if let Some(layer_index) = operator.layer_index() {
                visit_adjoint(layer_index, field);
                if layer_index == 0 {
                    break;
                }
            }
            operator.apply_adjoint(field, &mut context);
        }
    }

    /// Continues [`MaskStack::propagate_backward`] from just after the first mask to the input plane.
    pub(super) fn backpropagate_to_input(&self, field: &mut OpticalField, workspace: &mut ConvolutionWorkspace) {
        let mut context = OperatorContext::new(&self.masks, workspace);
        for operator in self.operators.iter().rev().skip_while(|operator| operator.layer_index() != Some(0)) {
            operator.apply_adjoint(field, &mut context);
        }
    }

    /// Converts a loss's `gradient` by a mask's transmission t to the h of each mask pixel for which
    /// dL = Re Σ h · d(ln t).
    pub(crate) fn to_log_transmission_gradient(
        &self,
        layer_index: usize,
        mut gradient: OpticalField,
    ) -> Vec<Complex32> {
        gradient.multiply(&self.masks[layer_index]);
        let (oversample, grid) = (self.oversample, self.setup.grid);
        let mut sums = vec![Complex32::ZERO; grid.pixel_count()];
        for (row_offset, column_offset) in Grid::from([oversample, oversample]).iter_positions() {
            for (row, sums) in sums.chunks_mut(grid.columns).enumerate() {
                for (column, sum) in sums.iter_mut().enumerate() {
                    *sum += gradient.get(row * oversample + row_offset, column * oversample + column_offset);
                }
            }
        }
        sums
    }
}
