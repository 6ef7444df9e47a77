//! A core: the netlist of one architecture at one size. The tables, the layout and the simulator all traverse it.

use std::collections::HashMap;

use super::cores::MeshKind;
use super::netlist::{CoreNetlist, Heater, Stage};
use super::unit_cell::Primitive;
use crate::base::error::{Result, ensure};

/// The maximum number of modes in a core.
pub(crate) const MAX_MODES: usize = 256;

/// The netlist of a core: stages of elements on a set of modes, in propagation order.
#[derive(Debug, Clone, PartialEq)]
pub struct Core {
    kind: MeshKind,
    mode_count: usize,
    stages: Vec<Stage>,
    heaters: Vec<Heater>,
}

impl Core {
    /// Builds the netlist of a core of `kind` with `mode_count` modes.
    pub fn new(kind: MeshKind, mode_count: usize) -> Result<Self> {
        ensure!((1..=MAX_MODES).contains(&mode_count), "a core has 1 to {MAX_MODES} modes, not {mode_count}");
        kind.architecture().validate_mode_count(mode_count)?;
        let CoreNetlist { stages, heaters } = kind.architecture().build_netlist(mode_count);
        Ok(Self { kind, mode_count, stages, heaters })
    }

    /// Returns the key of the core's architecture.
    pub(crate) fn kind(&self) -> MeshKind {
        self.kind
    }

    /// Returns the number of input modes, which equals the number of output modes.
    pub(crate) fn mode_count(&self) -> usize {
        self.mode_count
    }

    /// Returns the stages, in propagation order.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// Returns the heaters, in the order of a program's phases and codes.
    pub fn heaters(&self) -> &[Heater] {
        &self.heaters
    }

    /// Returns a map from each heater's name within the core to its index.
    pub(crate) fn index_heaters_by_name(&self) -> HashMap<String, usize> {
        self.heaters.iter().map(Heater::to_string).zip(0..).collect()
    }

    /// Returns the number of MZIs, including attenuators.
    pub(crate) fn mzi_count(&self) -> usize {
        self.heaters.iter().filter(|heater| heater.role.has_adjacent_couplers() == [true; 2]).count()
    }

    /// Returns the number of couplers, including those of the splitter trees.
    pub(crate) fn coupler_count(&self) -> usize {
        let splitter_count = self.mode_count * (self.kind.architecture().fan_out_count(self.mode_count) - 1);
        splitter_count
            + self
                .heaters
                .iter()
                .flat_map(|heater| heater.role.has_adjacent_couplers())
                .filter(|&is_present| is_present)
                .count()
    }

    /// Returns the number of crossings between two modes, excluding the dummy crossings on idle modes.
    pub(crate) fn crossing_count(&self) -> usize {
        self.stages.iter().filter(|stage| stage.has_crossings()).map(|stage| stage.elements.len()).sum()
    }

    /// Returns, by stage and then mode, the input index of the waveguide that leaves the stage as that mode.
    /// Only crossings permute the waveguides.
    pub(crate) fn trace_input_indices(&self) -> Vec<Vec<usize>> {
        let mut input_indices = Vec::from_iter(0..self.mode_count);
        let apply_crossings = |stage: &Stage| {
            for element in &stage.elements {
                for _ in element.cell.primitives().iter().filter(|&&primitive| primitive == Primitive::Crossing) {
                    input_indices.swap(element.mode, element.mode + 1);
                }
            }
            input_indices.clone()
        };
        self.stages.iter().map(apply_crossings).collect()
    }
}
