//! Top-1 selection, shared by verification, training and the diffractive readout.

/// Returns the index of the largest score. Ties go to the lowest index, as in NumPy's `argmax` and ONNX's `ArgMax`.
pub(crate) fn find_top_class(scores: &[f32]) -> u32 {
    (0..scores.len()).fold(0, |best_class, class| if scores[class] > scores[best_class] { class } else { best_class })
        as u32
}
