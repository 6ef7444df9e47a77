//! One fabricated plane of a stack: its identity, its pixels, and the measurements of its files.

use std::borrow::Cow;
use std::fmt;

use crate::base::error::Violation;
use crate::spec::mask_process::HeightLevels;

/// The subdirectory of the design directory that holds the fabrication files.
pub(crate) const MASKS_DIRECTORY: &str = "masks";

/// Identifies one fabricated plane of the stack.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Plane {
    /// The input object for the test sample with this index.
    Object(usize),
    /// The mask with this index.
    Layer(usize),
    /// The plate that is open only at the detectors.
    Aperture,
}

/// A plane's pixels, row-major.
pub(crate) enum Artwork<'a> {
    /// The height levels, and each pixel's index into them.
    Relief(&'a HeightLevels, Cow<'a, [u16]>),
    /// Whether each pixel transmits light.
    Stencil(Vec<bool>),
}

/// The measured size and the rule violations of one fabrication file.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PlatePart {
    /// The path within the design directory.
    pub(crate) file: String,
    /// In metres; zero for an image.
    pub(crate) size: [f64; 3],
    pub(crate) violations: Vec<Violation>,
}

/// One plane, as its files of one format describe it.
pub(crate) struct MeasuredPlane {
    /// In metres, row-major.
    pub(crate) heights: Vec<f32>,
    pub(crate) parts: Vec<PlatePart>,
}

impl Plane {
    /// Returns the stem of the plane's file names.
    pub(super) fn file_stem(self) -> String {
        match self {
            Self::Object(sample) => format!("object_{sample}"),
            Self::Layer(layer) => format!("layer_{:02}", layer + 1),
            Self::Aperture => "aperture".to_owned(),
        }
    }

    /// Returns the text on the plane's frame. Its letter reveals a mirrored plate even if the digits are symmetric.
    pub(super) fn label(self) -> String {
        match self {
            Self::Object(sample) => format!("P{sample}"),
            Self::Layer(layer) => format!("L{}", layer + 1),
            Self::Aperture => "d".to_owned(),
        }
    }
}

/// Formats the plane's path within the design directory, without the tile suffix and the extension.
impl fmt::Display for Plane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MASKS_DIRECTORY}/{}", self.file_stem())
    }
}

impl PlatePart {
    pub(super) fn new(file: &str, size: [f64; 3]) -> Self {
        Self { file: file.to_owned(), size, violations: Vec::new() }
    }
}
