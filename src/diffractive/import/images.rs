//! Converts a dataset's samples to the input images of a diffractive network.

use crate::base::error::Result;
use crate::diffractive::propagation::ImageSet;
use crate::import::data::{Dataset, SampleBatch};
use crate::spec::grid::Grid;

/// Configures `data` to yield greyscale images, and returns their size, which must equal `size` if that is given.
/// Without `size`, a one-dimensional sample is reshaped to a square.
pub(crate) fn fit_images(data: &mut Dataset, size: Option<Grid>) -> Result<Grid> {
    let dimensions = match (size, &data.sample_shape()[..]) {
        (Some(size), _) => [Some(size.rows), Some(size.columns)],
        (_, [length]) => [Some(length.isqrt()); 2],
        _ => [None; 2],
    };
    let hint = "samples are grey images; `diffractive.input.size` resizes them, and `data.shape` unflattens them";
    let fitted_shape = data.fit_shape(&dimensions).map_err(|error| error.with_hint(hint))?;
    Ok(Grid { rows: fitted_shape[0], columns: fitted_shape[1] })
}

/// Reads at most `max_count` evenly spaced samples, or fewer if they would exceed the array size limit.
/// [`fit_images`] must have been applied to `data`.
pub(crate) fn read_images(data: &mut Dataset, grid: Grid, class_count: usize, max_count: usize) -> Result<ImageSet> {
    data.resolve_class_labels(class_count)?;
    let SampleBatch { values: pixels, labels, .. } =
        data.read_subsample(max_count.min(crate::import::array::MAX_VALUES / grid.pixel_count()))?;
    Ok(ImageSet { grid, pixels, labels: labels.unwrap_or_default() })
}
