//! The netlist of a core: stages of unit cells, and their heaters. It is independent of the core's architecture.

use std::fmt;
use std::ops::Range;

use super::unit_cell::{Primitive, UnitCell};
use crate::base::keyword::keywords;

/// The stages and heaters of a core, in propagation order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CoreNetlist {
    pub(super) stages: Vec<Stage>,
    pub(super) heaters: Vec<Heater>,
}

/// Parallel elements in one column. A mode without an element is idle, and has the same length and loss as the others.
#[derive(Debug, Clone, PartialEq)]
pub struct Stage {
    /// The section of the core that contains the stage.
    pub section: Section,
    /// The index of the column within `section`.
    pub column: usize,
    /// The devices of the stage.
    pub elements: Vec<Element>,
}

/// An instance of a unit cell in a stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Element {
    /// The definition of the device.
    pub cell: &'static UnitCell,
    /// The mode of the upper arm, which carries every heater.
    pub mode: usize,
    /// The index in the core of the cell's heater 0. The cell's other heaters follow consecutively.
    pub first_heater: usize,
}

/// The location and role of a heater in its core.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Heater {
    /// The section of the core that contains the heater.
    pub section: Section,
    /// The index of the column within `section`.
    pub column: usize,
    /// The mode whose phase the heater shifts.
    pub mode: usize,
    /// The function of the heater in its cell.
    pub role: Role,
}

keywords! {
    /// The factors of a singular value decomposition, in propagation order. In a butterfly they are
    /// an FFT, the diagonal and the inverse FFT. An attenuator core has only `S`.
    pub enum Section {
        /// The first mesh.
        V = "v",
        /// The attenuators.
        S = "s",
        /// The second mesh.
        U = "u",
    }
}

keywords! {
    /// The function of a phase shifter. The roles of a universal mesh are listed in propagation order.
    pub enum Role {
        /// On `mode`, before an MZI's first coupler.
        Phi = "phi",
        /// On `mode`, between an MZI's couplers.
        Theta = "theta",
        /// A standalone shifter on `mode`, after the MZIs.
        Out = "out",
        /// On `mode`, before a butterfly's single coupler.
        Twiddle = "twiddle",
        /// Between the couplers of the attenuator whose photocurrent is added to an output.
        Plus = "plus",
        /// Between the couplers of the attenuator whose photocurrent is subtracted from an output.
        Minus = "minus",
    }
}

impl Role {
    /// Returns whether a heater with this role has a coupler just before it, and just after it. The split ratios of
    /// those couplers are stored with the heater.
    pub(crate) fn has_adjacent_couplers(self) -> [bool; 2] {
        match self {
            Self::Phi | Self::Out => [false; 2],
            Self::Twiddle => [false, true],
            Self::Theta | Self::Plus | Self::Minus => [true; 2],
        }
    }
}

impl CoreNetlist {
    /// Appends a stage with an instance of `cell` on each of `modes`. `roles` lists the roles of the cell's heaters.
    pub(super) fn push_stage(
        &mut self,
        (section, column): (Section, usize),
        cell: &'static UnitCell,
        roles: &[Role],
        modes: impl IntoIterator<Item = usize>,
    ) {
        debug_assert_eq!(roles.len(), cell.heater_count());
        let add_element = |mode| {
            let first_heater = self.heaters.len();
            self.heaters.extend(roles.iter().map(|&role| Heater { section, column, mode, role }));
            Element { cell, mode, first_heater }
        };
        let elements = modes.into_iter().map(add_element).collect();
        self.stages.push(Stage { section, column, elements });
    }
}

impl Stage {
    /// Returns a stage that belongs to no core, such as a test structure. Its section and column have no meaning.
    pub(crate) fn new_standalone(elements: Vec<Element>) -> Self {
        Self { section: Section::V, column: 0, elements }
    }

    /// Returns whether the stage consists of crossings. Every idle mode then passes a dummy crossing.
    pub(crate) fn has_crossings(&self) -> bool {
        self.elements.first().is_some_and(|element| element.cell.primitives().contains(&Primitive::Crossing))
    }
}

impl Element {
    /// Returns the modes that the element occupies.
    pub(crate) fn modes(&self) -> Range<usize> {
        self.mode..self.mode + self.cell.mode_count()
    }

    /// Returns the mode of the lower arm, or `None` if that arm is a terminated waveguide.
    pub(crate) fn lower_mode(&self) -> Option<usize> {
        self.modes().nth(1)
    }

    /// Returns the indices in the core of the element's heaters, in propagation order.
    pub(crate) fn heater_indices(&self) -> Range<usize> {
        self.first_heater..self.first_heater + self.cell.heater_count()
    }
}

impl Heater {
    /// Returns a name that is unique on the chip, such as `c0_v3_m7_theta`.
    pub(crate) fn format_name(&self, core_index: usize) -> String {
        format!("c{core_index}_{self}")
    }
}

/// Formats the heater's name within its core.
impl fmt::Display for Heater {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}_m{}_{}", self.section, self.column, self.mode, self.role)
    }
}
