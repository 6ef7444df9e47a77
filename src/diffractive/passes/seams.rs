//! Cuts a plate that is too large for the printer into the fewest tiles that fit, frame and keys included.

use crate::base::error::{Error, Result};
use crate::base::units::Length;
use crate::ir::Graph;
use crate::ir::diffractive::Seams;
use crate::spec::MaskProcess;
use crate::spec::mask_process::FabricationMethod;
use crate::spec::optical_setup::OpticalSetup;

const MAX_TILE_COUNT: usize = 4096;

/// Assigns `seams` to every mask.
pub(crate) fn run(graph: &mut Graph, seams: &Seams) -> Result<()> {
    graph.collect_masks_mut().into_iter().for_each(|mask| mask.seams = seams.clone());
    Ok(())
}

/// Returns the seams with the fewest tiles that fit the process's build plate in either orientation.
/// Only printed masks are cut. For a modulator, fails if the mask does not fit the panel.
pub(crate) fn plan_seams(setup: &OpticalSetup, process: &MaskProcess) -> Result<Seams> {
    let (print, plate) = match (process.method(), process.rules) {
        (FabricationMethod::Print(print), Some(rules)) => (print, rules.plate),
        (FabricationMethod::Slm(slm), _) => {
            return slm.compute_placement(setup.grid, setup.pitch).map(|_| Seams::default());
        }
        _ => return Ok(Seams::default()),
    };
    // The widths of the frame and of the interlocking keys, in pixels.
    let frame_width = print.frame / setup.pitch;
    let key_width = (((plate.width / setup.pitch).min(plate.height / setup.pitch) / 24.0) as usize).max(1);
    let compute_cuts = |pixel_count: usize, max_length: Length| {
        let (total_length, max_length) = (pixel_count as f64 + 2.0 * frame_width, max_length / setup.pitch);
        let tile_count = if total_length <= max_length {
            1.0
        } else {
            (total_length / (max_length - key_width as f64 - 1.0)).ceil()
        };
        let compute_cut = |index: usize| (total_length * index as f64 / tile_count - frame_width).round() as usize;
        // An edge tile must be wide enough for its keys in addition to the frame.
        (tile_count == 1.0 || (tile_count > 1.0 && compute_cut(1) >= 4 * key_width))
            .then(|| (1..tile_count as usize).map(compute_cut).collect::<Vec<_>>())
    };
    let plan_orientation = |(max_height, max_width)| {
        Some(Seams {
            rows: compute_cuts(setup.grid.rows, max_height)?,
            columns: compute_cuts(setup.grid.columns, max_width)?,
            key: key_width,
        })
    };
    let best = [(plate.height, plate.width), (plate.width, plate.height)]
        .into_iter()
        .filter_map(plan_orientation)
        .min_by_key(|seams| seams.tile_grid().pixel_count());
    best.filter(|seams| seams.tile_grid().pixel_count() <= MAX_TILE_COUNT).ok_or_else(|| {
        Error::new(format!(
            "a mask of {} pixels of {} cannot be cut into {MAX_TILE_COUNT} or fewer tiles of {plate}",
            setup.grid, setup.pitch
        ))
        .hint("check the pitch, or choose a process with a larger plate")
    })
}
