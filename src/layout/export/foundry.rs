//! Finds a foundry's cells in its GDSII files, measures them for the layout, and copies their records unchanged.

use std::collections::HashMap;

use super::shapes::{CellShapes, compute_port_depth};
use crate::base::error::{Error, InFile, Result, bail, ensure};
use crate::base::keyword;
use crate::base::units::Length;
use crate::geometry::gds;
use crate::geometry::gds::GdsLayer;
use crate::geometry::gds::{CONTEXT_CELL, Library, Reference};
use crate::geometry::{Point, Rect};
use crate::layout::{self, ChipLayout};
use crate::spec::ChipProcess;
use crate::spec::chip::{CellPort, Facing, FoundryCell, Layers};

/// The PinRec layer of SiEPIC.
const PIN_LAYER: GdsLayer = GdsLayer { number: 1, datatype: 10 };
/// The maximum distance between an edge of a port's silicon and that of the waveguide, in nanometres.
const PORT_TOLERANCE: f64 = 10.0;

/// Fills in the ports, bounds and length of each foundry cell, where the process file gives none.
/// Call this before the layout uses any foundry cell.
pub(crate) fn measure_cells(process: &mut ChipProcess) -> Result<()> {
    let (layers, width) = (process.layers.clone(), process.waveguide.width);
    for (key, cell) in process.cells.iter_mut() {
        let (file, key_path) = (cell.file.clone(), format!("cells.{key}"));
        if file.as_os_str().is_empty() {
            return Err(Error::new("missing key `file`").at(key_path));
        }
        measure_cell(key, cell, &layers, width).map_err(|error| error.at(key_path)).in_file(file)?;
    }
    layout::validate_cells(process)
}

/// Returns the GDSII records of the foundry cells that `chip` instantiates and of their descendants, each cell once.
/// Returns an error if two different cells have the same name.
pub(crate) fn collect_cell_records(chip: &ChipLayout, process: &ChipProcess) -> Result<Vec<u8>> {
    let (foundry_cells, generated_cells): (Vec<_>, Vec<_>) =
        chip.library.cells().iter().partition(|cell| cell.foundry.is_some());
    let (mut records, mut copied_cells) = (Vec::new(), HashMap::new());
    // The chip's library has one cell per name, so name collisions are visible only among the process's cells.
    for (_, foundry_cell) in
        process.cells.iter().filter(|(_, cell)| foundry_cells.iter().any(|used_cell| used_cell.name == cell.name))
    {
        let (bytes, library, root_index) = load_cell_library(foundry_cell).in_file(&foundry_cell.file)?;
        for cell in library.collect_subtree(root_index).into_iter().map(|index| &library.cells[index]) {
            let content = normalise_cell(cell, &library);
            let make_collision_error = |description: &str| {
                let error =
                    Error::new(format!("the cell `{}` has the name of {description}", cell.name.escape_debug()));
                Err(error.in_file(&foundry_cell.file).hint("cells are copied unchanged, so rename one of the two"))
            };
            match copied_cells.get(&cell.name) {
                Some((_, copied_content)) if *copied_content == content => {}
                Some((file, _)) => return make_collision_error(&format!("a different cell in {file}")),
                None if generated_cells.iter().any(|generated_cell| generated_cell.name == cell.name) => {
                    return make_collision_error("a generated cell");
                }
                None => {
                    records.extend_from_slice(&bytes[cell.byte_range.clone()]);
                    copied_cells.insert(cell.name.clone(), (foundry_cell.file.display().to_string(), content));
                }
            }
        }
    }
    Ok(records)
}

/// Returns the bytes of the file of `cell`, the parsed library, and the index of `cell` in it.
fn load_cell_library(cell: &FoundryCell) -> Result<(Vec<u8>, Library, usize)> {
    let bytes = gds::read_bytes(&cell.file)?;
    let library = Library::from_bytes(&bytes)?;
    let unit_nm = library.unit_nm;
    ensure!(unit_nm == 1.0, "the database unit is {unit_nm} nm, and a cell can be copied unchanged only at 1 nm");
    let Some(index) = library.find_cell(&cell.name) else {
        let closest_name = keyword::find_closest_match(&cell.name, library.cells.iter().map(|cell| cell.name.as_str()));
        return Err(Error::new(format!("there is no cell `{}`", cell.name))
            .hint(format!("the nearest is `{}`", closest_name.unwrap_or_default().escape_debug())));
    };
    Ok((bytes, library, index))
}

/// Returns `cell` without its byte range and cell indices, and the names of the cells that it references, so that
/// cells of different files can be compared.
fn normalise_cell(cell: &gds::Cell, library: &Library) -> (gds::Cell, Vec<String>) {
    let references = cell.references.iter().map(|reference| Reference { cell_index: 0, ..reference.clone() }).collect();
    let names = cell.references.iter().map(|reference| library.cells[reference.cell_index].name.clone()).collect();
    (gds::Cell { references, byte_range: 0..0, ..cell.clone() }, names)
}

/// Sets the missing bounds, ports and coupler length of `cell` from its file, and validates its ports. `key` is its
/// key under `cells` in the process file, and `width` is the waveguide width.
fn measure_cell(key: &str, cell: &mut FoundryCell, layers: &Layers, width: Length) -> Result<()> {
    let (_, library, index) = load_cell_library(cell)?;
    let shapes = CellShapes::from_cell(&library, index)?;
    let Rect { min, max } = shapes.compute_bounds((key == "pad").then_some(layers.metal.gds));
    ensure!(min.x <= max.x, "`{}` has no {}", cell.name, if key == "pad" { "metal" } else { "shapes" });
    cell.bounds.get_or_insert([min.x, min.y, max.x, max.y].map(Length::from_nm));
    if key == "pad" {
        return Ok(());
    }
    if cell.ports.is_empty() {
        cell.ports = read_siepic_ports(&library.cells[index])?;
    }
    if cell.ports.is_empty() {
        cell.ports = read_gdsfactory_ports(&library, index)?;
    }

    check_pin_widths(&library.cells[index], width)?;
    check_ports(cell, &shapes, layers, width)?;
    let silicon = shapes.select_layer(layers.core.gds);
    if let ("coupler", None, Some(port)) = (key, cell.length, cell.ports.first()) {
        let cell_length = cell.ports.iter().map(|other_port| compute_port_depth(port, other_port)).fold(0.0, f64::max);
        cell.length =
            Some(Length::from_nm(silicon.to_port_frame(port).measure_coupler_length(cell_length).round() as i64));
    }
    Ok(())
}

/// Checks that each port meets a core-layer waveguide of `width`, unless `cell` is a black box without core shapes.
fn check_ports(cell: &FoundryCell, shapes: &CellShapes, layers: &Layers, width: Length) -> Result<()> {
    let (name, core_layer, half_width) = (&cell.name, layers.core.gds, width.nm() as f64 / 2.0);
    let compute_port_section =
        |layer: GdsLayer, port: &CellPort| shapes.select_layer(layer).to_port_frame(port).compute_cross_section(0.5);
    if !shapes.select_layer(core_layer).is_empty() {
        let matches_width =
            |[low, high]: &[f64; 2]| (low + half_width).abs().max((high - half_width).abs()) <= PORT_TOLERANCE;
        for port in &cell.ports {
            let CellPort { x, y, .. } = port;
            let is_connected = compute_port_section(core_layer, port).iter().any(matches_width);
            ensure!(is_connected, "`{name}` has no waveguide {width} wide at its port ({x}, {y})");
        }
        return Ok(());
    }
    // The stub at a black box's port shows which waveguide layer the foundry's content uses.
    for layer in layers.others.iter().filter(|layer| layer.width.is_some()) {
        let covers_port =
            |port: &CellPort| compute_port_section(layer.gds, port).iter().any(|&[low, high]| low < 0.0 && high > 0.0);
        ensure!(
            !cell.ports.iter().any(covers_port),
            "the ports of `{name}` are on layer {} (`{}`), but the waveguides are on the core layer {core_layer}",
            layer.gds,
            layer.name
        );
    }
    if cell.black_box || layers.find_black_box_layer().is_some_and(|layer| !shapes.select_layer(layer).is_empty()) {
        return Ok(());
    }
    Err(Error::new(format!(
        "`{name}` has no shape on the core layer {core_layer}, so no waveguide would connect to it"
    ))
    .hint("use a cell of this process, or set `black_box: true` if the foundry replaces this cell by name"))
}

/// Checks that each SiEPIC pin of `cell` has the waveguide's `width`. A pin of width 0 specifies no width.
fn check_pin_widths(cell: &gds::Cell, width: Length) -> Result<()> {
    for pin in cell.paths.iter().filter(|path| path.layer == PIN_LAYER && path.width != 0) {
        ensure!(
            (pin.width - width.nm()).abs() as f64 <= 2.0 * PORT_TOLERANCE,
            "`{}` has a pin {} wide, but `waveguide.width` is {width}",
            cell.name,
            Length::from_nm(pin.width)
        );
    }
    Ok(())
}

/// Returns the ports of the SiEPIC pins of `cell`. A pin is a short path across the cell's edge, drawn outward.
fn read_siepic_ports(cell: &gds::Cell) -> Result<Vec<CellPort>> {
    let pins = cell.paths.iter().filter(|path| path.layer == PIN_LAYER);
    pins.filter_map(|path| path.points.first().zip(path.points.last()))
        .map(|(&inner, &outer)| {
            let facing = match ((outer.x - inner.x).signum(), (outer.y - inner.y).signum()) {
                (1, 0) => Facing::East,
                (0, 1) => Facing::North,
                (-1, 0) => Facing::West,
                (0, -1) => Facing::South,
                _ => bail!("a pin of `{}` does not point along an axis", cell.name),
            };
            let Point { x, y } = Rect::from_points([inner, outer]).centre();
            Ok(CellPort { x: Length::from_nm(x), y: Length::from_nm(y), facing })
        })
        .collect()
}

/// Returns the optical ports that gdsfactory recorded for the cell at `cell_index`.
/// The context cell references each cell once, with a property for each port, such as
/// `META('kfactory:ports:0')={…,'port_type'=>'optical','trans'=>[trans:r180 0,250]}`.
fn read_gdsfactory_ports(library: &Library, cell_index: usize) -> Result<Vec<CellPort>> {
    let context = library.find_cell(CONTEXT_CELL).into_iter().flat_map(|context| &library.cells[context].references);
    let properties =
        context.filter(|reference| reference.cell_index == cell_index).flat_map(|reference| &reference.properties);
    let parse_port = |text: &str| {
        let (angle, position) = text.split_once("[trans:")?.1.split_once(']')?.0.split_once(' ')?;
        // A mirror is written as the angle of its axis, which is half the port's angle.
        let degrees = match angle.split_at_checked(1)? {
            ("m", half_angle) => 2 * usize::from(half_angle.parse::<u8>().ok()?),
            (_, full_angle) => full_angle.parse().ok()?,
        };
        let parse_length = |number: &str| number.parse::<i32>().ok().map(|nm| Length::from_nm(nm.into()));
        let (x, y) = position.split_once(',')?;
        Some(CellPort { x: parse_length(x)?, y: parse_length(y)?, facing: *Facing::ALL.get(degrees / 90)? })
    };
    (properties.map(|property| property.value.as_str()))
        .filter(|text| text.starts_with("META('kfactory:ports:") && text.contains("'port_type'=>'optical'"))
        .map(|text| {
            parse_port(text).ok_or_else(|| Error::new("a port lies off the grid, or does not point along an axis"))
        })
        .collect()
}
