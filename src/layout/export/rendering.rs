//! Renders a chip: the layer colours for KLayout, and an SVG in the same colours.

use crate::geometry::{Placement, Point};
use crate::layout::ChipLayout;
use crate::layout::cell::LayoutCell;
use crate::spec::ChipProcess;

/// The grid of SVG coordinates.
const SVG_GRID_NM: i64 = 10;
/// The maximum deviation of a simplified SVG path from the polygon.
const SIMPLIFY_TOLERANCE_NM: f64 = 15.0;

/// Renders `chip` as SVG. The view box is in µm, and the chip's point (x, y) lies at (x, −y). Each cell is defined
/// once, and a foundry cell is drawn as its bounding box.
pub(crate) fn render_svg(chip: &ChipLayout, process: &ChipProcess) -> String {
    let (width, height) = (nm_to_um(chip.size.width.nm()), nm_to_um(chip.size.height.nm()));
    let mut svg = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 -{height} {width} {height}"><defs>"#);
    let cells = chip.library.cells();
    for (index, cell) in cells.iter().enumerate() {
        svg += &format!(r#"<g id="cell{index}">{}"#, render_cell_shapes(cell, process));
        svg.extend(
            cell.instances
                .iter()
                .map(|(id, placement)| format!(r##"<use href="#cell{}"{}/>"##, id.0, format_transform(*placement))),
        );
        svg += "</g>";
    }
    let top = cells.len().saturating_sub(1);
    svg + &format!(r##"</defs><use href="#cell{top}" transform="scale(1 -1)" stroke-width="0.5"/></svg>"##)
}

/// Returns the contents of a KLayout `.lyp` file.
pub(crate) fn format_layer_properties(process: &ChipProcess) -> String {
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<layer-properties>\n");
    xml.extend(process.layers.iter().map(|(name, layer)| {
        let (colour, opacity) = get_layer_style(name);
        // KLayout's patterns: solid, hollow and dotted.
        let pattern = if opacity == 1.0 {
            0
        } else if opacity == 0.0 {
            1
        } else {
            2
        };
        let name: String = name.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
        format!(
            " <properties>\n  <name>{name} {gds}</name>\n  <source>{gds}@1</source>\n  \
             <frame-color>{colour}</frame-color>\n  <fill-color>{colour}</fill-color>\n  \
             <dither-pattern>I{pattern}</dither-pattern>\n </properties>\n",
            gds = layer.gds
        )
    }));
    xml + "</layer-properties>\n"
}

/// Returns a layer's colour and fill opacity.
fn get_layer_style(layer: &str) -> (&'static str, f64) {
    match layer {
        "core" => ("#1f6fd0", 1.0),
        "etch" => ("#12a594", 0.6),
        "heater" => ("#e5484d", 0.6),
        "metal" => ("#d9a21b", 0.6),
        "opening" => ("#8a6508", 0.0),
        _ => ("#8b8d98", 0.0),
    }
}

fn render_cell_shapes(cell: &LayoutCell, process: &ChipProcess) -> String {
    let format_path = |layer: &str, data: String| {
        let (colour, opacity) = get_layer_style(layer);
        // A hairline keeps waveguides visible when the whole chip is shown.
        format!(
            r#"<path fill="{colour}" fill-opacity="{opacity}" stroke="{colour}" vector-effect="non-scaling-stroke" d="{data}"/>"#
        )
    };
    if let Some(foundry) = &cell.foundry {
        let [left, bottom, right, top] = foundry.bounds.unwrap_or_default().map(|side| side.nm());
        let corners = [(left, bottom), (right, bottom), (right, top), (left, top)].map(|(x, y)| Point::new(x, y));
        return format_path(
            if process.cells.pad.as_ref().is_some_and(|pad| pad.name == foundry.name) { "metal" } else { "etch" },
            format_path_data(&corners),
        );
    }
    let render_layer = |(name, layer): (&str, crate::spec::chip::Layer)| {
        let polygons = cell.polygons.iter().filter(|(gds, _)| *gds == layer.gds);
        let data: String = polygons.map(|(_, points)| format_path_data(points)).collect();
        (!data.is_empty()).then(|| format_path(name, data))
    };
    process.layers.iter().filter_map(render_layer).collect()
}

/// Returns SVG path data for `points`, omitting vertices that lie close to the line between their neighbours.
fn format_path_data(points: &[Point]) -> String {
    let snap_to_grid =
        |point: Point| Point::new(point.x / SVG_GRID_NM * SVG_GRID_NM, point.y / SVG_GRID_NM * SVG_GRID_NM);
    let mut last = snap_to_grid(points[0]);
    let mut data = format!("M{} {}l", nm_to_um(last.x), nm_to_um(last.y));
    for (index, &point) in points.iter().enumerate().skip(1) {
        let next = points[(index + 1) % points.len()];
        let [(x, y), (along_x, along_y)] = [point, next].map(|to| ((to.x - last.x) as f64, (to.y - last.y) as f64));
        if (x * along_y - y * along_x).abs() > SIMPLIFY_TOLERANCE_NM * along_x.hypot(along_y) {
            let point = snap_to_grid(point);
            data += &format!(" {} {}", nm_to_um(point.x - last.x), nm_to_um(point.y - last.y));
            last = point;
        }
    }
    format!("{}z", data.trim_end_matches('l'))
}

fn format_transform(placement: Placement) -> String {
    let [east, north] = [Point::new(1, 0), Point::new(0, 1)]
        .map(|unit| Placement { origin: Point::default(), ..placement }.transform_point(unit));
    let (x, y) = (nm_to_um(placement.origin.x), nm_to_um(placement.origin.y));
    if placement.is_mirrored || placement.quarter_turn_count > 0 {
        format!(r#" transform="matrix({} {} {} {} {x} {y})""#, east.x, east.y, north.x, north.y)
    } else {
        format!(r#" x="{x}" y="{y}""#)
    }
}

fn nm_to_um(nanometres: i64) -> f64 {
    nanometres as f64 / 1e3
}
