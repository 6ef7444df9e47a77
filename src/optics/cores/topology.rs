//! The topologies of universal meshes: the positions of their MZIs and phase shifters.

use std::iter::StepBy;
use std::ops::Range;

use crate::optics::netlist::Role;

/// The roles of an MZI's heaters, in propagation order.
pub(super) const MZI_ROLES: &[Role] = &[Role::Phi, Role::Theta];

/// An arrangement of N(N − 1)/2 MZIs that, with a last column of phase shifters, implements any N×N unitary.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MeshTopology {
    /// The N columns of a Clements mesh.
    Rectangular,
    /// The 2N − 3 columns of a Reck mesh.
    Triangular,
}

impl MeshTopology {
    /// Returns the number of MZI columns, which is also the index of the column of `out` shifters.
    pub(crate) fn mzi_column_count(self, mode_count: usize) -> usize {
        match self {
            Self::Rectangular if mode_count > 2 => mode_count,
            _ => (2 * mode_count).saturating_sub(3),
        }
    }

    /// Returns the first mode m of each MZI on modes (m, m + 1) in `column`.
    pub(crate) fn iter_mzi_modes(self, mode_count: usize, column: usize) -> StepBy<Range<usize>> {
        let end = match self {
            Self::Rectangular => mode_count - 1,
            Self::Triangular => (column + 1).min(self.mzi_column_count(mode_count) - column),
        };
        (column % 2..end).step_by(2)
    }

    /// Returns the number of items that [`Self::iter_shifters`] yields for `column`.
    pub(crate) fn column_shifter_count(self, mode_count: usize, column: usize) -> usize {
        if column < self.mzi_column_count(mode_count) {
            MZI_ROLES.len() * self.iter_mzi_modes(mode_count, column).len()
        } else {
            mode_count
        }
    }

    /// Returns the mode and role of each shifter in `column`, which may be the `out` column.
    /// Concatenated over all columns, this defines the order of a mesh's N² phases throughout the crate.
    pub(crate) fn iter_shifters(self, mode_count: usize, column: usize) -> impl Iterator<Item = (usize, Role)> {
        let (first_modes, roles): (_, &[Role]) = if column < self.mzi_column_count(mode_count) {
            (self.iter_mzi_modes(mode_count, column), MZI_ROLES)
        } else {
            ((0..mode_count).step_by(1), &[Role::Out])
        };
        first_modes.flat_map(move |mode| roles.iter().map(move |&role| (mode, role)))
    }
}
