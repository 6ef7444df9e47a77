//! Data augmentation: random, class-preserving changes to an image, which is one or more row-major planes.

use fastrand::Rng;

use crate::base::random::sample_approximate_normal;
use crate::spec::train::TrainSpec;

/// Applies the jitter, mirroring and noise of `settings` to `image`. `size` is its row and column count.
pub(crate) fn augment_image(image: &mut [f32], size: [usize; 2], settings: &TrainSpec, rng: &mut Rng) {
    if settings.jitter > 0 {
        translate_randomly(image, size, settings.jitter, rng);
    }
    if settings.mirror && rng.bool() {
        image.chunks_mut(size[1]).for_each(<[f32]>::reverse);
    }
    if settings.noise > 0.0 {
        let stream = rng.u64(..);
        image
            .iter_mut()
            .enumerate()
            .for_each(|(index, value)| *value += settings.noise * sample_approximate_normal(stream, index));
    }
}

/// Translates `image` by a random number of pixels, up to `max_shift` along each axis, replicating its edge pixels.
fn translate_randomly(image: &mut [f32], [rows, columns]: [usize; 2], max_shift: usize, rng: &mut Rng) {
    let [row_shift, column_shift] = [(); 2].map(|()| rng.i32(-(max_shift as i32)..=max_shift as i32) as isize);
    let original = image.to_vec();
    for (plane, original) in image.chunks_mut(rows * columns).zip(original.chunks(rows * columns)) {
        for (row, row_pixels) in plane.chunks_mut(columns).enumerate() {
            let source_row = &original[row.saturating_add_signed(row_shift).min(rows - 1) * columns..];
            for (column, pixel) in row_pixels.iter_mut().enumerate() {
                *pixel = source_row[column.saturating_add_signed(column_shift).min(columns - 1)];
            }
        }
    }
}
