//! A stack of fabricated plates. To simulate a fabrication or assembly error, modify a field of a clone.

use super::stack::MaskStack;
use crate::base::units::Length;
use crate::ir::diffractive::ExpresswayTap;
use crate::spec::mask_process::Medium;
use crate::spec::optical_setup::OpticalSetup;

/// The physical description of a fabricated and assembled stack.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FabricatedStack {
    pub(crate) setup: OpticalSetup,
    pub(crate) medium: Medium,
    /// Each plate's thickness in metres, row-major.
    pub(crate) heights: Vec<Vec<f32>>,
    /// Each plate's lateral offset from its nominal position, toward higher row and column indices.
    pub(crate) shifts: Vec<[Length; 2]>,
    /// The expressway's taps. Empty without an expressway.
    pub(crate) taps: Vec<ExpresswayTap>,
    /// The number of simulation points along each side of a pixel.
    pub(crate) oversample: usize,
}

impl FabricatedStack {
    /// Builds the simulation with the physical propagator and the medium's absorption.
    pub(crate) fn build_stack(&self) -> MaskStack {
        let mut stack =
            MaskStack::with_physical_propagator(&self.setup, self.oversample).with_masks(|layer_index, pixel_index| {
                self.medium.compute_transmission(self.heights[layer_index][pixel_index].into())
            });
        for (mask, shift) in
            stack.masks.iter_mut().zip(&self.shifts).filter(|(_, shift)| **shift != [Length::default(); 2])
        {
            *mask = mask.translated(shift.map(|shift| shift / self.setup.pitch * self.oversample as f64));
        }
        stack.set_expressway((!self.taps.is_empty()).then(|| ExpresswayTap::compute_weights(&self.taps)));
        stack
    }
}
