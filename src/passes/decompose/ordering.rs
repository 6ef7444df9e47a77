//! The order in which the rotations of a decomposition fill each mesh topology.
//!
//! In the rectangular mesh, sweeps alternate between the matrix's columns and its rows. Column sweeps fill the
//! rectangle from its input corner on mode 0, and row sweeps from the opposite corner (Clements et al., Optica 3, 1460,
//! 2016). In the triangular mesh, every sweep mixes the matrix's columns and becomes one diagonal of the triangle (Reck
//! et al., Phys. Rev. Lett. 73, 58, 1994).

use crate::optics::MeshTopology;

/// The side of the matrix that a rotation multiplies: it mixes columns on the input side, rows on the output side.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RotationSide {
    Input,
    Output,
}

/// Identifies a rotation by its side, its sweep and its step within that sweep.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RotationIndex {
    pub(crate) side: RotationSide,
    pub(crate) sweep: usize,
    pub(crate) step: usize,
}

/// Returns the side of the matrix that sweep `sweep_index` multiplies.
pub(crate) fn get_sweep_side(topology: MeshTopology, sweep_index: usize) -> RotationSide {
    match topology {
        MeshTopology::Rectangular if !sweep_index.is_multiple_of(2) => RotationSide::Output,
        MeshTopology::Rectangular | MeshTopology::Triangular => RotationSide::Input,
    }
}

/// Returns the index of the rotation that becomes the MZI on modes (`mode`, `mode` + 1) in `column`.
#[inline]
pub(crate) fn locate_rotation(topology: MeshTopology, mode_count: usize, column: usize, mode: usize) -> RotationIndex {
    match topology {
        MeshTopology::Rectangular if column + mode <= mode_count - 2 => {
            RotationIndex { side: RotationSide::Input, sweep: column + mode, step: column }
        }
        MeshTopology::Rectangular => RotationIndex {
            side: RotationSide::Output,
            sweep: 2 * mode_count - 3 - column - mode,
            step: mode_count - 1 - column,
        },
        MeshTopology::Triangular => {
            RotationIndex { side: RotationSide::Input, sweep: (column + mode) / 2, step: (column - mode) / 2 }
        }
    }
}
