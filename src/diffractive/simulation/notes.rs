//! Notes that accompany the verdict of a diffractive design.

use num_complex::Complex32;

use crate::diffractive::plates::{DISTANCES_FILE, InputObject, MaskDesign, Plane};
use crate::diffractive::propagation::{ConvolutionWorkspace, MaskStack, OpticalField};

/// Returns notes on the assembly distances, and the predicted class of each input object.
pub(crate) fn collect_notes(design: &MaskDesign) -> Vec<String> {
    let mut notes = Vec::new();
    if design.distances != design.fabricated_stack.setup.gaps {
        notes.push(format!(
            "assemble by {DISTANCES_FILE}, which allows for the plates' thickness, not by the design's gaps"
        ));
    } else if !design.hardware.is_thickness_corrected && design.spacers.iter().any(Option::is_some) {
        notes.push("the spacers ignore the plates' thickness, as do the figures: compile again".to_owned());
    }
    if !design.hardware.objects.is_empty() {
        let stack = design.fabricated_stack.build_stack();
        notes.extend(design.hardware.objects.iter().zip(&design.accessory_heights[1..]).map(
            |(&InputObject { sample, label }, heights)| {
                let label = label.map(|label| format!("; its label is {label}")).unwrap_or_default();
                format!(
                    "{}, as made, gives class {}{label}",
                    Plane::Object(sample),
                    classify_object(design, &stack, heights)
                )
            },
        ));
    }
    notes
}

/// Returns the class that `stack` predicts for the input object with `heights`. Light around the image is blocked.
fn classify_object(design: &MaskDesign, stack: &MaskStack, heights: &[f32]) -> u32 {
    let (setup, oversample, mut field) = (&stack.setup, stack.oversample(), OpticalField::zeros(stack.grid()));
    stack.setup.input.write_input_field(&[Complex32::ONE], [1, 1].into(), oversample, &mut field);
    field.multiply(&OpticalField::from_fn(stack.grid(), |row, column| {
        let height = heights[row / oversample * setup.grid.columns + column / oversample];
        if setup.input.is_complex() {
            design.fabricated_stack.medium.compute_transmission(height.into())
        } else {
            f32::from(design.is_open(height)).into()
        }
    }));
    stack.propagate_forward(&mut field, &mut ConvolutionWorkspace::default(), |_, _| ());
    setup.readout.predict_class(&setup.readout.compute_readings(&stack.sample_detector_points(&field), oversample))
}
