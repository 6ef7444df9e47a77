//! Lowers trained masks to the levels and tiles that a process makes.

mod levels;
mod refine;
pub(crate) mod seams;
mod target;

use std::cell::Cell;

pub(crate) use self::target::MaskTarget;
use crate::base::error::Result;
use crate::ir::Graph;
use crate::passes::{PassObserver, run_pass};

/// Lowers an imported network to plates, verifying it after every pass. Returns whether refinement changed it.
pub(crate) fn lower_to_plates(graph: &mut Graph, target: &MaskTarget<'_>, observe: PassObserver<'_>) -> Result<bool> {
    let is_refined = Cell::new(false);
    let (process, wavelength) = (target.process, target.setup.wavelength);
    let (available_levels, uniform_levels) = (
        process.resolve_height_levels(wavelength, target.max_level_count)?,
        process.build_uniform_levels(wavelength, target.max_level_count)?,
    );
    let seams = seams::plan_seams(target.setup, target.process)?;
    let mut apply_pass = |name, run: &dyn Fn(&mut Graph) -> Result<()>| run_pass(graph, name, run, observe);
    apply_pass("import", &|_| Ok(()))?;
    apply_pass("height", &|graph| levels::convert_phases_to_heights(graph, &available_levels))?;
    // Masks that were trained with a process's absorption already have optimal offsets.
    if !target.use_nearest_rounding && target.trained.absorption.is_none() {
        apply_pass("offset", &|graph| levels::optimize_phase_offsets(graph, &available_levels))?;
    }
    apply_pass("quantize", &|graph| {
        levels::quantize_heights(graph, &uniform_levels, (!target.use_nearest_rounding).then_some(&available_levels))
    })?;
    apply_pass("tap", &|graph| levels::convert_weights_to_taps(graph, target.trained))?;
    if let Some(calibration) = target.calibration.filter(|_| !target.use_nearest_rounding) {
        apply_pass("refine", &|graph| {
            refine::run(graph, target, calibration).map(|is_accepted| is_refined.set(is_accepted))
        })?;
    }
    apply_pass("tile", &|graph| seams::run(graph, &seams))?;
    Ok(is_refined.get())
}
