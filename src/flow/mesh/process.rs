//! Loads the process of a chip design.

use std::path::Path;

use crate::base::error::Result;
use crate::layout::export;
use crate::spec::{ChipProcess, DesignSpec, Process};

/// The process of a chip design that names none.
pub(crate) const DEFAULT_FAB: &str = "siepic-ebeam";

/// Loads the process that `spec` names, with its cells measured and the design's `die_size` applied.
pub fn load_chip_process(spec: &DesignSpec) -> Result<ChipProcess> {
    let mut process = Process::load(spec.fab.as_deref().unwrap_or(DEFAULT_FAB), Path::new(""))?.into_chip_process()?;
    export::measure_cells(&mut process)?;
    process.die = spec.die_size.unwrap_or(process.die);
    Ok(process)
}
