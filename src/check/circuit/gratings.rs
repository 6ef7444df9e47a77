//! Checks that each port has a grating coupler.

use super::foundry::FoundryPlacements;
use crate::backends::terminals::PortRecord;
use crate::base::error::{Result, Violation};
use crate::check::create_violation;
use crate::check::merged_layout::MergedLayout;
use crate::geometry::{Point, Rect};
use crate::spec::ChipProcess;

/// A foundry's grating has silicon at least this far behind its port, in nanometres. A black box may show
/// no more than a stub: those of SiEPIC are 400 nm long.
const MIN_STUB_LENGTH_NM: i64 = 200;

/// Reports each port that lies on a waveguide but has no complete grating.
pub(crate) fn find_missing_gratings(
    drawing: &MergedLayout,
    ports: &[PortRecord],
    process: &ChipProcess,
) -> Result<Vec<Violation>> {
    let foundry_cell = process.cells.grating.as_ref();
    let placements = foundry_cell
        .map(|cell| FoundryPlacements::find_instances(&drawing.library, cell, &process.layers))
        .transpose()?;
    let silicon = drawing.layer("core");
    let has_grating = |port: &PortRecord| match &placements {
        Some(placements) => {
            let is_connected = silicon.find_net_at(port.position - Point::new(MIN_STUB_LENGTH_NM, 0))
                == silicon.find_net_at(port.position);
            FoundryPlacements::is_instance_present(
                placements.as_ref(),
                Rect::from_points([port.position]),
                is_connected,
            )
        }
        None => has_generated_grating(drawing, port.position, process),
    };
    // A port on no waveguide is reported with that waveguide.
    let ports_without_grating =
        ports.iter().filter(|port| silicon.find_net_at(port.position).is_some() && !has_grating(port));
    Ok(ports_without_grating
        .map(|port| create_violation("open", port.position, format!("port {} has no whole grating", port.name)))
        .collect())
}

/// Returns whether a taper lies west of `port`, followed by periods whose first and last have a tooth and a trench.
fn has_generated_grating(drawing: &MergedLayout, port: Point, process: &ChipProcess) -> bool {
    let (silicon, etch, grating) = (drawing.layer("core"), drawing.layer("etch"), &process.grating);
    let (taper, period, trench) = (grating.taper.nm(), grating.period.nm(), grating.trench.nm());
    let offset_west = |distance: i64| port - Point::new(distance, 0);
    let is_solid = |point: Point| silicon.find_net_at(point).is_some() && etch.find_net_at(point).is_none();
    let step = (trench.min(period - trench) / 3).max(1) as usize;
    let is_periodic = |index: i64| {
        let generate_samples = || (1..period).step_by(step).map(|offset| offset_west(taper + index * period + offset));
        generate_samples().any(is_solid) && !generate_samples().all(is_solid)
    };
    silicon.find_net_at(offset_west(taper)) == silicon.find_net_at(port)
        && [0, i64::from(grating.periods) - 1].into_iter().all(is_periodic)
}
