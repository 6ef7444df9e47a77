//! The `hardware` section of a manifest.

use serde::{Deserialize, Serialize};

use crate::backends::manifest::Manifest;
use crate::backends::mesh;
use crate::diffractive::plates;

/// The manifest of a chip or mask design.
pub(crate) type DesignManifest = Manifest<StoredHardware>;

/// The hardware settings that a design directory stores beside its fabrication files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Hardware", rename_all = "snake_case")]
pub(crate) enum StoredHardware {
    /// An MZI chip.
    Mesh(Box<mesh::ChipHardware>),
    /// A stack of diffractive plates.
    Masks(Box<plates::MaskHardware>),
}
