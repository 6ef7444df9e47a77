//! The incoherent core: a balanced pair of attenuators for each weight, summed as photocurrents. It implements any
//! matrix with entries from −1 to 1.

use super::architecture::{Capabilities, CoreArchitecture, CoreDescription};
use crate::optics::netlist::{CoreNetlist, Element, Heater, Role, Section, Stage};
use crate::optics::unit_cell;

/// The architecture in which a splitter tree divides each input among the attenuators of all outputs.
pub(crate) struct AttenuatorArray;

impl CoreArchitecture for AttenuatorArray {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_coherent: false,
            universal_topology: None,
            requires_circulant_tiles: false,
            has_crossings: false,
            supports_delay_lines: false,
            // The ADCs span √K times the range of a coherent core's ADCs, which is two more bits at K = 16 modes.
            default_adc_bits: 14,
        }
    }

    fn description(&self) -> CoreDescription {
        CoreDescription {
            device_label: "Attenuators",
            phase_map_caption: "Each column is an output and each row an input, with mode 0 at the top; a weight is \
                its plus attenuator, then its minus.",
        }
    }

    /// Builds one stage with the `plus` and `minus` attenuators of each weight, in row-major order. A heater's column
    /// is the output to whose photocurrent it contributes.
    fn build_netlist(&self, mode_count: usize) -> CoreNetlist {
        let positions = (0..mode_count).flat_map(|row| (0..mode_count).map(move |mode| (row, mode)));
        let build_pair =
            |(column, mode)| [Role::Plus, Role::Minus].map(|role| Heater { section: Section::S, column, mode, role });
        let heaters: Vec<Heater> = positions.flat_map(build_pair).collect();
        let build_element = |(first_heater, heater): (usize, &Heater)| Element {
            cell: &unit_cell::ATTENUATOR,
            mode: heater.mode,
            first_heater,
        };
        let elements = heaters.iter().enumerate().map(build_element).collect();
        CoreNetlist { stages: vec![Stage { section: Section::S, column: 0, elements }], heaters }
    }

    fn phase_count(&self, mode_count: usize) -> usize {
        2 * mode_count * mode_count
    }

    fn fan_out_count(&self, mode_count: usize) -> usize {
        2 * mode_count
    }
}
