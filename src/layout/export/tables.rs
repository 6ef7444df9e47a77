//! The pad and port tables for packaging. All names in them are generated, so none needs CSV quoting.

use crate::geometry::Point;
use crate::layout::{ChipLayout, PortRole};

/// Returns the contents of `pads.csv`.
pub(crate) fn format_pad_table(chip: &ChipLayout) -> String {
    let mut table = String::from("pad,x_um,y_um,heater,channel\n");
    table.extend(chip.pads.iter().enumerate().map(|(index, pad)| {
        format!(
            "P{},{},{},{}\n",
            index + 1,
            format_position_um(pad.centre),
            pad.net_name(),
            format_optional(pad.channel)
        )
    }));
    table
}

/// Returns the contents of `ports.csv`.
pub(crate) fn format_port_table(chip: &ChipLayout) -> String {
    let mut table = String::from("port,x_um,y_um,core,mode,direction,role\n");
    table.extend(chip.ports.iter().map(|port| {
        let (mode, role) = match port.role {
            PortRole::Mode(mode) => (Some(mode), "mode"),
            PortRole::DelayLine(mode) => (Some(mode), "delay_line"),
            PortRole::Reference => (None, "reference"),
            PortRole::Loopback => (None, "loopback"),
            PortRole::Test => (None, "test"),
        };
        let (core, mode) = (format_optional(port.core_index), format_optional(mode));
        format!("{},{},{core},{mode},{},{role}\n", port.name, format_position_um(port.position), port.direction)
    }));
    table
}

fn format_position_um(position: Point) -> String {
    format!("{},{}", position.x as f64 / 1e3, position.y as f64 / 1e3)
}

fn format_optional(number: Option<usize>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}
