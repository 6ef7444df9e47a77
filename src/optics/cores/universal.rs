//! The core of two universal meshes around a column of attenuators. It implements any matrix with singular values of
//! at most 1.

use super::architecture::{Capabilities, CoreArchitecture, CoreDescription};
use super::topology::{MZI_ROLES, MeshTopology};
use crate::optics::netlist::{CoreNetlist, Role, Section};
use crate::optics::unit_cell;

/// The architecture whose two meshes have the given topology.
pub(crate) struct UniversalMesh(pub(crate) MeshTopology);

impl CoreArchitecture for UniversalMesh {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_coherent: true,
            universal_topology: Some(self.0),
            requires_circulant_tiles: false,
            has_crossings: false,
            supports_delay_lines: true,
            default_adc_bits: 12,
        }
    }

    fn description(&self) -> CoreDescription {
        CoreDescription {
            device_label: "MZIs",
            phase_map_caption: "Light runs left to right, with mode 0 at the top; an MZI is φ, then θ.",
        }
    }

    fn build_netlist(&self, mode_count: usize) -> CoreNetlist {
        build_factored_netlist(mode_count, |netlist, section| {
            let column_count = self.0.mzi_column_count(mode_count);
            for column in 0..column_count {
                netlist.push_stage(
                    (section, column),
                    &unit_cell::MZI,
                    MZI_ROLES,
                    self.0.iter_mzi_modes(mode_count, column),
                );
            }
            column_count
        })
    }

    fn phase_count(&self, mode_count: usize) -> usize {
        mode_count * mode_count
    }
}

/// Builds the netlist of a mesh, a column of attenuators and a second mesh. `push_columns` appends the columns of one
/// mesh and returns their count. A column of `out` shifters follows them.
pub(super) fn build_factored_netlist(
    mode_count: usize,
    push_columns: impl Fn(&mut CoreNetlist, Section) -> usize,
) -> CoreNetlist {
    let push_mesh = |netlist: &mut CoreNetlist, section| {
        let column_count = push_columns(netlist, section);
        netlist.push_stage((section, column_count), &unit_cell::PHASE_SHIFTER, &[Role::Out], 0..mode_count);
    };
    let mut netlist = CoreNetlist::default();
    push_mesh(&mut netlist, Section::V);
    netlist.push_stage((Section::S, 0), &unit_cell::ATTENUATOR, &[Role::Theta], 0..mode_count);
    push_mesh(&mut netlist, Section::U);
    netlist
}
