//! `phasewright decompose`

use std::path::PathBuf;

use serde_json::json;

use super::{OutputFlags, options};
use crate::backends::output::{self, OutputKind};
use crate::base::error::{InFile, Result};
use crate::import::array;
use crate::optics::MeshKind;
use crate::passes::decompose::table;
use crate::passes::decompose::{decompose_unitary, get_topology};

#[derive(clap::Args)]
pub(crate) struct DecomposeArguments {
    /// A real or complex unitary matrix, in a .npy, .npz or MAT file
    #[arg(value_name = "U.npy")]
    unitary: PathBuf,
    /// The arrangement of MZIs
    #[arg(long, value_name = "clements|reck", default_value_t)]
    mesh: MeshKind,
    /// Where to write the phases
    #[arg(long, value_name = "P.csv")]
    output: PathBuf,
    #[command(flatten)]
    printing: OutputFlags,
}

/// Decomposes the unitary and writes its phases to `output`.
pub(crate) fn run(DecomposeArguments { unitary, mesh, output, printing }: DecomposeArguments) -> Result<bool> {
    let topology = get_topology(mesh)?;
    options::check_output_path(&output, [unitary.clone()])?;
    let (matrix, epsilon) = array::read_complex_matrix(&unitary)?;
    let phases = decompose_unitary(matrix.as_ref(), mesh, epsilon).in_file(&unitary)?;
    output::write_file(&output, OutputKind::Decomposition, |writer| table::write_phase_table(writer, &phases))?;
    let (mode_count, output) = (phases.mode_count, output.to_string_lossy());
    let (mzi_count, column_count) = (mode_count * (mode_count - 1) / 2, topology.mzi_column_count(mode_count));
    printing.print_result(
        format_args!(
            "Wrote a {mesh} mesh of {mode_count} modes to {output}: {mzi_count} MZIs in {column_count} columns\n"
        ),
        &json!({ "mesh": mesh, "modes": mode_count, "mzis": mzi_count, "columns": column_count, "output": output }),
    )?;
    Ok(true)
}
