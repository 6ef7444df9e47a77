//! The text form of the IR: one line per node, with sizes and value ranges instead of arrays.

use std::fmt;

use super::{Graph, HeaterSettings, Op, PixelStream, ValueType};

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = self.topological_order();
        let mut line_numbers = vec![0; self.id_bound()];
        order.iter().enumerate().for_each(|(line_number, id)| line_numbers[id.index()] = line_number);
        let format_ids =
            |ids: &[super::NodeId]| ids.iter().map(|id| format!(" %{}", line_numbers[id.index()])).collect::<String>();
        for (line_number, &id) in order.iter().enumerate() {
            let node = &self[id];
            writeln!(
                f,
                "%{line_number} = {}{} : {}  ; {:?}",
                node.op,
                format_ids(&self.operands(id)),
                node.value_type,
                node.name
            )?;
        }
        writeln!(f, "return{}", format_ids(self.outputs()))
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Digital(shape) => write!(f, "{shape:?}"),
            Self::Patches { vectors, size } => write!(f, "patches{vectors:?}<{size}>"),
            Self::Light { vectors, tile_count, mode_count, .. } => {
                write!(f, "light{vectors:?}<{tile_count} tiles × {mode_count} modes>")
            }
            Self::Field { plane, tap_count: 0 } => write!(f, "field{plane:?}"),
            Self::Field { plane, tap_count } => write!(f, "field{plane:?}<{tap_count} taps>"),
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(_) => f.write_str("input"),
            Self::Digital(op) => op.fmt(f),
            Self::Dense(dense) => write!(f, "dense({}×{})", dense.weights.nrows(), dense.weights.ncols()),
            Self::Conv(conv) => {
                let group_suffix =
                    if conv.group_count == 1 { String::new() } else { format!(", {} groups", conv.group_count) };
                write!(f, "conv({}×{}, {}{group_suffix})", conv.weights.nrows(), conv.weights.ncols(), conv.window)
            }
            Self::Delay(schedule) => {
                let (PixelStream { scan, strips: strip_count, .. }, period_count) =
                    (schedule.stream, schedule.total_delay());
                let medium = if schedule.line.is_some() { "optical" } else { "electronic" };
                write!(f, "delay({medium}, {period_count} periods, by {scan}, strips {strip_count})")
            }
            Self::Modulate(columns) => write!(f, "modulate(gain {})", format_range(&columns.gains)),
            Self::Tiles(per_tile) => write!(f, "tiles({})", format_range(&per_tile.values)),
            Self::FreeSpace(op) => op.fmt(f),
            Self::Unitary(_) => f.write_str("unitary"),
            Self::Attenuator(per_tile) => write!(f, "attenuator({})", format_range(&per_tile.values)),
            Self::Mesh(kind, per_tile) => write!(f, "mesh({kind}, {} phases)", per_tile.values.len()),
            Self::Core(programs) => {
                let (first_core, last_core) = (programs.cores.iter().min(), programs.cores.iter().max());
                write!(f, "core({}, cores {}..{}, ", programs.kind, first_core.unwrap_or(&0), last_core.unwrap_or(&0))?;
                match &programs.settings {
                    HeaterSettings::Phases(phases) => write!(f, "{} phases)", phases.values.len()),
                    HeaterSettings::Codes { bits: bit_count, codes } => {
                        write!(f, "{} codes of {bit_count} bits)", codes.values.len())
                    }
                }
            }
            Self::Detect { rows, .. } => write!(f, "detect(gain {})", format_range(&rows.gains)),
        }
    }
}

/// Formats the minimum and maximum of `values` as `min..max`.
fn format_range(values: &[f64]) -> String {
    let minimum = values.iter().copied().fold(f64::INFINITY, f64::min);
    format!("{minimum:.3}..{:.3}", values.iter().copied().fold(minimum, f64::max))
}
