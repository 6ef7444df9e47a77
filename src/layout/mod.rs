//! Generates a chip layout from a core's netlist: cells, floorplan and routing, in integer nanometres.
//!
//! Every waveguide is planar, and every wire joins a heater to an adjacent pad, so there is no routing search and paths
//! intersect only at crossings. A layout is correct by construction, or it exceeds the die and is not drawn.

mod array;
pub(crate) mod cell;
mod chip;
mod circuit;
mod crossing;
mod delay;
mod devices;
mod dimensions;
pub mod export;
mod feed;
mod floorplan;
mod routing;
mod spiral;
mod stage;
mod test_structures;
#[cfg(test)]
mod tests;
mod trace;
mod wiring;

use self::cell::CellLibrary;
use self::circuit::CoreLayout;
use self::dimensions::{LayoutDimensions, StageKind};
use self::feed::InputFeeds;
use self::floorplan::Floorplan;
use crate::backends::terminals::RETURN_NET;
use crate::base::error::{Result, Violation};
use crate::base::keyword::keywords;
use crate::base::units::{Length, Loss, Size};
use crate::geometry::Point;
use crate::optics::{Core, DelayLine, HeaterWiring, OpticalPaths};
use crate::spec::ChipProcess;
use crate::spec::chip::mounting::MountedCells;

/// The maximum number of heaters on one chip.
pub(crate) const MAX_HEATERS: usize = 1 << 20;

/// A drawn chip. Its outline runs from the origin to `size`.
#[derive(Debug, Clone, PartialEq)]
pub struct ChipLayout {
    pub(crate) size: Size,
    pub(crate) core: Core,
    pub(crate) lines: Vec<DelayLine>,
    /// The index of the first core of each group with identical delay lines (or with none).
    pub(crate) distinct_cores: Vec<usize>,
    pub(crate) paths: OpticalPaths,
    /// The loss of the reference waveguide, from grating to grating like `paths`.
    pub(crate) reference_loss: Loss,
    pub(crate) pads: Vec<LayoutPad>,
    pub(crate) ports: Vec<LayoutPort>,
    /// The devices that are generated from process parameters, and that no foundry has measured.
    pub(crate) uncharacterised: Vec<&'static str>,
    /// All cells. The last is the top cell.
    pub(crate) library: CellLibrary,
}

/// An electrical pad of a drawn chip.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct LayoutPad {
    /// The pad's centre.
    pub(crate) centre: Point,
    /// The heater's name, or `None` for a return pad.
    pub(crate) heater: Option<String>,
    /// The DAC channel that drives the pad, or `None` for a return pad or a test structure.
    pub(crate) channel: Option<usize>,
}

/// An optical port (a grating coupler) of a drawn chip.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct LayoutPort {
    pub(crate) name: String,
    /// The point where the waveguide meets the grating, which lies west of it.
    pub(crate) position: Point,
    /// The core's index, or `None` for a test structure.
    pub(crate) core_index: Option<usize>,
    pub(crate) role: PortRole,
    pub(crate) direction: Direction,
}

/// What a port connects to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PortRole {
    Mode(usize),
    /// The input of the delay line whose first tap feeds this mode.
    DelayLine(usize),
    /// The local oscillator's path, as long as every mode's.
    Reference,
    Loopback,
    Test,
}

keywords! {
    pub(crate) enum Direction {
        In = "in",
        Out = "out",
    }
}

/// Draws `core_count` copies of `core`, and the delay `lines` that feed them, within `process.die`.
pub fn draw(
    core: &Core,
    core_count: usize,
    lines: &[DelayLine],
    process: &ChipProcess,
    title: &str,
) -> Result<ChipLayout, Violation> {
    let (dimensions, feeds, floorplan) = plan_layout(core, core_count, lines, process)?;
    Ok(chip::assemble_chip(&dimensions, core, core_count, lines, &feeds, &floorplan, title))
}

/// Returns the size that [`draw`] needs without test structures, or the violation that it would return. Draws nothing.
pub(crate) fn compute_required_size(
    core: &Core,
    core_count: usize,
    lines: &[DelayLine],
    process: &ChipProcess,
) -> Result<Size, Violation> {
    plan_layout(core, core_count, lines, process).map(|(.., plan)| to_size(plan.size))
}

/// Returns the optical paths of the chip that [`draw`] generates or, if none fits the die, of the closest floorplan.
/// For a mode that a delay line feeds, the path runs through the line's first tap and excludes that tap's coupler.
pub(crate) fn compute_optical_paths(
    core: &Core,
    core_count: usize,
    lines: &[DelayLine],
    process: &ChipProcess,
) -> OpticalPaths {
    measure_floorplan(core, core_count, lines, process, |circuit| circuit.compute_paths(), array::compute_array_paths)
}

/// Returns the position and wiring of each heater of a core, for the same floorplan as [`compute_optical_paths`].
pub(crate) fn compute_heater_wiring(
    core: &Core,
    core_count: usize,
    lines: &[DelayLine],
    process: &ChipProcess,
) -> Vec<HeaterWiring> {
    measure_floorplan(core, core_count, lines, process, |circuit| circuit.compute_wiring(), array::compute_array_wiring)
}

/// Applies `measure_mesh` to the floorplan of a coherent core, or `measure_array` to an attenuator core.
fn measure_floorplan<T>(
    core: &Core,
    core_count: usize,
    lines: &[DelayLine],
    process: &ChipProcess,
    measure_mesh: fn(CoreLayout) -> T,
    measure_array: fn(&LayoutDimensions, &Core) -> T,
) -> T {
    let dimensions = LayoutDimensions::for_core(process, MountedCells::new(process).unwrap_or_default(), core);
    if !core.kind().is_coherent() {
        return measure_array(&dimensions, core);
    }
    let feeds = InputFeeds::new(&dimensions, core.mode_count(), core_count, lines)
        .unwrap_or_else(|_| InputFeeds::without_lines(&dimensions, core.mode_count()));
    measure_mesh(CoreLayout {
        dimensions: &dimensions,
        core,
        plan: &Floorplan::new(&dimensions, core, core_count, &feeds).core,
        feeds: &feeds,
    })
}

/// Returns the reason if this kind of core has no layout in `process` at any die size. This is not a design error.
pub(crate) fn find_unsupported_reason(core: &Core, process: &ChipProcess) -> Option<String> {
    let format_reason =
        || format!("an attenuator core ends in photodiodes on the chip, and the process `{}` has none", process.name);
    (!core.kind().is_coherent()).then(format_reason)
}

/// Fails if `core_count` cores that have no layout (see [`find_unsupported_reason`]) would exceed `process.die`.
pub(crate) fn check_planned_size(core: &Core, core_count: usize, process: &ChipProcess) -> Result<(), Violation> {
    let dimensions = LayoutDimensions::for_core(process, MountedCells::new(process).unwrap_or_default(), core);
    check_die_size(&dimensions, array::compute_size(&dimensions, core, core_count), core, core_count, &[])
}

/// Rejects foundry cells whose ports or size the layout cannot use. The error's location is the process key.
pub(crate) fn validate_cells(process: &ChipProcess) -> Result<()> {
    MountedCells::new(process).map(drop)
}

/// Validates the inputs, and chooses the dimensions, input feeds and floorplan.
fn plan_layout<'a>(
    core: &Core,
    core_count: usize,
    lines: &[DelayLine],
    process: &'a ChipProcess,
) -> Result<(LayoutDimensions<'a>, InputFeeds, Floorplan), Violation> {
    if let Some(reason) = find_unsupported_reason(core, process) {
        return Err(Violation::new("layout", reason));
    }
    let foundry = MountedCells::new(process).map_err(|error| Violation::new("layout", error.to_string()))?;
    let mut stages = core.stages().iter();
    if let Some(stage) = stages.find(|stage| {
        stage.elements.iter().any(|element| StageKind::from_element(element) != StageKind::from_stage(stage))
    }) {
        let message = format!("column {}{} mixes kinds of element, and cannot be routed", stage.section, stage.column);
        return Err(Violation::new("layout", message));
    }
    let dimensions = LayoutDimensions::for_core(process, foundry, core);
    let feeds = InputFeeds::new(&dimensions, core.mode_count(), core_count, lines)?;
    let floorplan = Floorplan::new(&dimensions, core, core_count, &feeds);
    check_die_size(&dimensions, floorplan.size, core, core_count, lines)?;
    let heater_count = core_count.saturating_mul(core.heaters().len());
    if !(1..=MAX_HEATERS).contains(&heater_count) {
        return Err(Violation::new("layout", format!("a chip has 1 to {MAX_HEATERS} heaters, not {heater_count}")));
    }
    Ok((dimensions, feeds, floorplan))
}

fn check_die_size(
    dimensions: &LayoutDimensions,
    extent: Point,
    core: &Core,
    core_count: usize,
    lines: &[DelayLine],
) -> Result<(), Violation> {
    let die = floorplan::compute_die_size(dimensions);
    if extent.x <= die.x && extent.y <= die.y {
        return Ok(());
    }
    let [width, height] = [extent.x, extent.y].map(|side| (side as f64 / 1e4).ceil() / 100.0);
    let cores_text = if core_count == 1 { "a core".to_owned() } else { format!("{core_count} cores") };
    let (die_size, mode_count, lines_text) =
        (to_size(die), core.mode_count(), if lines.is_empty() { "" } else { " with delay lines" });
    let message = format!(
        "a die of {die_size} is too small for {cores_text} of {mode_count} modes{lines_text}; required size: {width} × {height} mm"
    );
    Err(Violation::new("die-size", message))
}

fn to_size(corner: Point) -> Size {
    Size { width: Length::from_nm(corner.x), height: Length::from_nm(corner.y) }
}

impl LayoutPad {
    /// Returns the heater's name, or `gnd` for a return pad.
    pub(crate) fn net_name(&self) -> &str {
        self.heater.as_deref().unwrap_or(RETURN_NET)
    }
}
