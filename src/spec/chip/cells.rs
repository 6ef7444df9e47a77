//! Describes cells from a foundry's GDSII that replace generated devices.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::keyword::keywords;
use crate::base::units::Length;

/// The foundry cell for each device. A device without one is generated.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cells {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) coupler: Option<FoundryCell>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) grating: Option<FoundryCell>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) terminator: Option<FoundryCell>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pad: Option<FoundryCell>,
}

/// A cell in a foundry's GDSII file. Omitted properties are measured from `file` at compile time and stored in the
/// manifest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FoundryCell {
    /// The GDSII file. The manifest omits this path, because a design holds a copy of the cell.
    #[serde(default, skip_serializing)]
    pub(crate) file: PathBuf,
    pub(crate) name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ports: Vec<CellPort>,
    /// The left, bottom, right and top bounds of a pad's metal, or of all shapes in any other cell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) bounds: Option<[Length; 4]>,
    /// The length of a waveguide through a coupler, from port to port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) length: Option<Length>,
    /// Declares that the foundry replaces the cell by name. Shapes on the process's `BlackBox` layer declare the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) black_box: bool,
}

/// The position where a waveguide leaves a cell, in the cell's coordinates.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CellPort {
    pub(crate) x: Length,
    pub(crate) y: Length,
    /// The direction that points away from the cell.
    pub(crate) facing: Facing,
}

keywords! {
    /// A port's direction, in order of anticlockwise quarter turns.
    pub(crate) enum Facing {
        East = "east",
        North = "north",
        West = "west",
        South = "south",
    }
}

impl Cells {
    pub(crate) const KEYS: [&str; 4] = ["coupler", "grating", "terminator", "pad"];

    /// Iterates over the specified cells, each with its key.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static str, &FoundryCell)> {
        let cells = [&self.coupler, &self.grating, &self.terminator, &self.pad];
        Self::KEYS.into_iter().zip(cells).filter_map(|(key, cell)| Some((key, cell.as_ref()?)))
    }

    /// Iterates mutably over the specified cells, each with its key.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut FoundryCell)> {
        let cells = [&mut self.coupler, &mut self.grating, &mut self.terminator, &mut self.pad];
        Self::KEYS.into_iter().zip(cells).filter_map(|(key, cell)| Some((key, cell.as_mut()?)))
    }

    /// Returns whether no foundry cell is specified.
    pub(crate) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}
