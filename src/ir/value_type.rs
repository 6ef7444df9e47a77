//! The shapes and types of the nodes' values.

use crate::base::error::{Error, Result, ensure};

/// The maximum number of elements per sample at any node.
pub(crate) const MAX_ELEMENTS: usize = 1 << 28;

/// The axis sizes of a row-major array, without the batch axis.
pub(crate) type Shape = Vec<usize>;

/// The type of a node's value.
#[derive(Debug, Clone, PartialEq)]
pub enum ValueType {
    /// 32-bit floats in electronic memory.
    Digital(Shape),
    /// A vector of pixels for each position of a convolution's output. The vectors are never all stored.
    Patches {
        /// The shape of the output positions.
        vectors: Shape,
        /// The number of pixels in one vector.
        size: usize,
    },
    /// Fields on waveguides, once per tile for each position.
    Light {
        /// The shape of the positions.
        vectors: Shape,
        /// The number of tiles.
        tile_count: usize,
        /// The number of waveguides of a tile.
        mode_count: usize,
        /// Whether the light is detected as an image with its channels first.
        is_from_patches: bool,
    },
    /// A free-space field.
    Field {
        /// The plane's size, as rows and columns.
        plane: Shape,
        /// The number of taps that are split off to a combiner.
        tap_count: usize,
    },
}

/// Returns the number of elements in `shape`, saturating at `usize::MAX`.
pub fn count_elements(shape: &[usize]) -> usize {
    shape.iter().fold(1, |product, &size| product.saturating_mul(size))
}

impl ValueType {
    /// Returns the value's shape or, for patches and light, the shape of their positions.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Digital(shape) | Self::Patches { vectors: shape, .. } | Self::Light { vectors: shape, .. } => shape,
            Self::Field { plane, .. } => plane,
        }
    }

    /// Returns the shape of a digital value, or an error for any other type.
    pub(super) fn require_digital_shape(&self) -> Result<&[usize]> {
        ensure!(matches!(self, Self::Digital(_)), "the op takes digital values, not {self}");
        Ok(self.shape())
    }

    /// Returns the size of each feature vector, and the shape of the vectors' positions.
    pub(super) fn split_feature_axis(&self) -> Result<(usize, Shape)> {
        if let Self::Patches { vectors, size } = self {
            return Ok((*size, vectors.clone()));
        }
        let (&feature_count, leading_dims) =
            self.require_digital_shape()?.split_last().ok_or_else(|| Error::new("the op takes at least one axis"))?;
        Ok((feature_count, leading_dims.to_vec()))
    }
}
