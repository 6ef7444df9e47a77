//! The interface that every core architecture implements.

use super::topology::MeshTopology;
use crate::base::error::Result;
use crate::optics::netlist::CoreNetlist;

/// The structure of one kind of core. Code outside an architecture's own files queries this trait, and never
/// compares kinds.
pub(crate) trait CoreArchitecture {
    /// Returns the properties on which the compiler, the simulator and the checks depend.
    fn capabilities(&self) -> Capabilities;

    /// Returns the text that describes the architecture in reports.
    fn description(&self) -> CoreDescription;

    /// Returns an error if the architecture has no core with `mode_count` modes.
    fn validate_mode_count(&self, _mode_count: usize) -> Result<()> {
        Ok(())
    }

    /// Builds the netlist of a core with a valid `mode_count`.
    fn build_netlist(&self, mode_count: usize) -> CoreNetlist;

    /// Returns the number of phases that a `mesh` op holds for each tile.
    fn phase_count(&self, mode_count: usize) -> usize;

    /// Returns the number of crossings on every path through a core, including dummy crossings.
    fn path_crossing_count(&self, _mode_count: usize) -> usize {
        0
    }

    /// Returns the number of branches among which a splitter tree divides each input, or 1 without such trees.
    fn fan_out_count(&self, _mode_count: usize) -> usize {
        1
    }
}

/// The properties of an architecture that do not depend on its mode count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Capabilities {
    /// Whether the signals are fields, which homodyne receivers detect. Otherwise they are powers, which photodiodes
    /// on the chip detect.
    pub(crate) is_coherent: bool,
    /// The topology of the core's meshes, if they implement any unitary.
    pub(crate) universal_topology: Option<MeshTopology>,
    /// Whether every tile must be a circulant matrix.
    pub(crate) requires_circulant_tiles: bool,
    /// Whether the design uses waveguide crossings.
    pub(crate) has_crossings: bool,
    /// Whether optical delay lines can feed the core.
    pub(crate) supports_delay_lines: bool,
    /// The ADC resolution when the design file specifies none.
    pub(crate) default_adc_bits: u32,
}

/// The text that describes an architecture in reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct CoreDescription {
    /// The plural name of the device that the summary counts.
    pub(crate) device_label: &'static str,
    /// The caption that explains how to read the map of heater phases.
    pub(crate) phase_map_caption: &'static str,
}
