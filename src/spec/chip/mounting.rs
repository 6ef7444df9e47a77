//! Transforms foundry cells into the coordinate frames of the generated devices that they replace.

use crate::base::error::{Error, Result, bail, ensure};
use crate::base::units::Length;
use crate::geometry::{Placement, Point};
use crate::spec::ChipProcess;
use crate::spec::chip::{Facing, FoundryCell};

/// The maximum magnitude of a coordinate in a cell, in nanometres.
const MAX_COORDINATE_NM: i64 = 10_000_000;

/// A process's foundry cells, each with its placement.
#[derive(Debug, Clone, Default)]
pub(crate) struct MountedCells {
    /// The coupler, with its west ports on either side of the origin.
    pub(crate) coupler: Option<MountedCoupler>,
    /// The grating, with its port at the origin and facing east.
    pub(crate) grating: Option<MountedCell>,
    /// The terminator, with its port at the origin and facing east.
    pub(crate) terminator: Option<MountedCell>,
    /// The pad, with its metal centred on the origin.
    pub(crate) pad: Option<MountedCell>,
}

/// A foundry cell with the placement that maps it into the frame of a generated device.
#[derive(Debug, Clone)]
pub(crate) struct MountedCell {
    pub(crate) cell: FoundryCell,
    pub(crate) placement: Placement,
    /// The extent west of the origin, in nanometres.
    pub(crate) west_extent: i64,
    /// The maximum distance from the x axis, in nanometres.
    pub(crate) lateral_extent: i64,
}

/// A mounted coupler cell with its port dimensions, in nanometres.
#[derive(Debug, Clone)]
pub(crate) struct MountedCoupler {
    pub(crate) mounted: MountedCell,
    /// The distance from the axis to each port.
    pub(crate) half_pitch: i64,
    /// The distance from the west ports to the east ports.
    pub(crate) port_span: i64,
    /// The length of a waveguide from a west port to an east port.
    pub(crate) length: i64,
}

impl MountedCells {
    /// Mounts the cells of `process`. Fails if the layout cannot use a cell, with the cell's key as the error location.
    pub(crate) fn new(process: &ChipProcess) -> Result<Self> {
        fn mount_optional_cell<T>(
            key: &str,
            cell: &Option<FoundryCell>,
            mount_device: impl Fn(&FoundryCell) -> Result<T>,
        ) -> Result<Option<T>> {
            cell.as_ref().map(mount_device).transpose().map_err(|error| error.at(format!("cells.{key}")))
        }
        let (cells, grid) = (&process.cells, process.rules.grid.nm());
        Ok(Self {
            coupler: mount_optional_cell("coupler", &cells.coupler, |cell| mount_coupler(cell, grid))?,
            grating: mount_optional_cell("grating", &cells.grating, |cell| mount_grating(cell, process))?,
            terminator: mount_optional_cell("terminator", &cells.terminator, |cell| {
                mount_single_port_cell(cell, grid)
            })?,
            pad: mount_optional_cell("pad", &cells.pad, |cell| mount_pad(cell, process))?,
        })
    }
}

/// Mounts a coupler, whose four ports must form a rectangle, along the x axis.
fn mount_coupler(cell: &FoundryCell, grid: i64) -> Result<MountedCoupler> {
    let ports = get_ports(cell, 4)?;
    let rotation = Placement { quarter_turn_count: ports[0].1 as u8 % 2, ..Placement::default() };
    let mut rotated_ports: Vec<_> = ports
        .iter()
        .map(|&(position, facing)| {
            (rotation.transform_point(position), (facing as u8 + rotation.quarter_turn_count) % 4)
        })
        .collect();
    rotated_ports.sort();
    let (low, high) = (rotated_ports[0].0, rotated_ports[3].0);
    let corners = [(low, 2), (Point::new(low.x, high.y), 2), (Point::new(high.x, low.y), 0), (high, 0)];
    ensure!(
        rotated_ports == corners && low.x < high.x && low.y < high.y,
        "the ports of `{}` must lie at the corners of a rectangle, two facing out of each end",
        cell.name
    );
    ensure!((high.y - low.y) % (2 * grid) == 0, "the axis of `{}` lies off the grid", cell.name);
    let port_span = high.x - low.x;
    let length = cell.length.map_or(port_span, Length::nm);
    ensure!(
        (port_span..=port_span + port_span / 10).contains(&length),
        "`length` must be from the {} between the ports of `{}` to 10% more",
        Length::from_nm(port_span),
        cell.name
    );
    let mounted_cell = mount_cell(cell, rotation, Point::new(low.x, (low.y + high.y) / 2), grid)?;
    Ok(MountedCoupler { mounted: mounted_cell, half_pitch: (high.y - low.y) / 2, port_span, length })
}

/// Mounts a grating. Fails if the cell and its adjacent bends exceed `grating.pitch`.
fn mount_grating(cell: &FoundryCell, process: &ChipProcess) -> Result<MountedCell> {
    let mounted_cell = mount_single_port_cell(cell, process.rules.grid.nm())?;
    let min_pitch = 2 * mounted_cell.lateral_extent + 6 * process.waveguide.radius.nm();
    ensure!(
        process.grating.pitch.nm() >= min_pitch,
        "`{}` and the bends beside it need a grating.pitch of {}",
        cell.name,
        Length::from_nm(min_pitch)
    );
    Ok(mounted_cell)
}

/// Mounts a cell with its only port at the origin, facing east.
fn mount_single_port_cell(cell: &FoundryCell, grid: i64) -> Result<MountedCell> {
    let (position, facing) = get_ports(cell, 1)?[0];
    let rotation = Placement { quarter_turn_count: (4 - facing as u8) % 4, ..Placement::default() };
    mount_cell(cell, rotation, rotation.transform_point(position), grid)
}

/// Mounts a pad, whose metal must be a square that fits two wires and their space.
fn mount_pad(cell: &FoundryCell, process: &ChipProcess) -> Result<MountedCell> {
    let [low, high] = get_bounds(cell)?;
    let min_side = 2 * process.wire.width.nm() + process.layers.metal.space.map_or(0, Length::nm);
    ensure!(
        high.x - low.x == high.y - low.y && high.x - low.x >= min_side,
        "the metal of `{}` must be a square of at least {}",
        cell.name,
        Length::from_nm(min_side)
    );
    let centre = Point::new((low.x + high.x) / 2, (low.y + high.y) / 2);
    mount_cell(cell, Placement::default(), centre, process.rules.grid.nm())
}

/// Applies `rotation` to `cell`, then translates `anchor`, a point of the rotated cell, to the origin.
fn mount_cell(cell: &FoundryCell, rotation: Placement, anchor: Point, grid: i64) -> Result<MountedCell> {
    ensure!(anchor.x % grid == 0 && anchor.y % grid == 0, "`{}` would have to be placed off the grid", cell.name);
    let placement = Placement { origin: Point::new(-anchor.x, -anchor.y), ..rotation };
    let [a, b] = get_bounds(cell)?.map(|corner| placement.transform_point(corner));
    Ok(MountedCell {
        cell: cell.clone(),
        placement,
        west_extent: (-a.x).max(-b.x).max(0),
        lateral_extent: a.y.abs().max(b.y.abs()),
    })
}

/// Returns the position and direction of each port. Fails unless `cell` has `expected_count` ports.
fn get_ports(cell: &FoundryCell, expected_count: usize) -> Result<Vec<(Point, Facing)>> {
    if cell.ports.len() != expected_count {
        return Err(Error::new(format!(
            "`{}` has {} optical ports, not {expected_count}",
            cell.name,
            cell.ports.len()
        ))
        .hint("list the ports, as in `ports: [{x: 0 µm, y: 0 µm, facing: east}]`"));
    }
    cell.ports.iter().map(|port| Ok((convert_to_point(port.x, port.y)?, port.facing))).collect()
}

/// Returns the lower left and upper right corners of `cell`.
fn get_bounds(cell: &FoundryCell) -> Result<[Point; 2]> {
    let Some([left, bottom, right, top]) = cell.bounds else {
        bail!("`{}` has not been measured from its file", cell.name);
    };
    Ok([convert_to_point(left, bottom)?, convert_to_point(right, top)?])
}

/// Converts `x` and `y` to a point in nanometres. Fails if either exceeds [`MAX_COORDINATE_NM`] in magnitude.
fn convert_to_point(x: Length, y: Length) -> Result<Point> {
    let is_in_range = |value: Length| (-MAX_COORDINATE_NM..=MAX_COORDINATE_NM).contains(&value.nm());
    ensure!(
        is_in_range(x) && is_in_range(y),
        "({x}, {y}) is more than {} from the cell's origin",
        Length::from_nm(MAX_COORDINATE_NM)
    );
    Ok(Point::new(x.nm(), y.nm()))
}
