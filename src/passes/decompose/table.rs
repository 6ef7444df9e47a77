//! The CSV table of phases that the `decompose` command writes.

use std::io::Write;

use crate::base::atomic::FileWriter;
use crate::base::error::Result;
use crate::passes::decompose::MeshPhases;

/// Writes the columns `column,mode,role,phase_rad`. Each phase has the fewest digits that parse back exactly.
pub(crate) fn write_phase_table(writer: FileWriter<'_>, mesh: &MeshPhases) -> Result<()> {
    writer.write_all(b"column,mode,role,phase_rad\n")?;
    let columns: Vec<_> = mesh.iter_columns().collect();
    crate::backends::rows::write_rows(writer, &columns, mesh.mode_count, |&(column, phases), text| {
        let (mut integer_buffer, mut float_buffer) = (itoa::Buffer::new(), zmij::Buffer::new());
        let column_text = integer_buffer.format(column).to_owned();
        for ((mode, role), &phase) in mesh.topology.iter_shifters(mesh.mode_count, column).zip(phases) {
            for cell in [&column_text, integer_buffer.format(mode), role.word()] {
                text.push_str(cell);
                text.push(',');
            }
            text.push_str(float_buffer.format_finite(phase));
            text.push('\n');
        }
    })
}
