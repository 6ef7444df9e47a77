//! The report of a diffractive design.

use std::f32::consts::TAU;
use std::path::Path;

use askama::Template;
use base64::Engine;

use super::{Figure, Summary, format_count, format_percent};
use crate::backends::picture;
use crate::base::error::Result;
use crate::base::units::Length;
use crate::diffractive::plates::{
    HOLE_DIAMETER_FRACTION, MaskDesign, MaskHardware, PlateFrame, Spacer, UNITS_PER_PIXEL,
};
use crate::diffractive::propagation::OpticalField;
use crate::diffractive::simulation;
use crate::diffractive::simulation::{MaskMeasures, OpticalPerformance, TALL_STEP_PITCHES};
use crate::ir::diffractive::ExpresswayTap;
use crate::spec::grid::Grid;
use crate::spec::mask_process::FabricationMethod;

/// The maximum side of an image in pixels. A larger plane is subsampled.
const MAX_IMAGE_SIDE: usize = 400;
const MAX_CONFUSION_CLASSES: usize = 40;
/// Colour scales, as evenly spaced stops.
const PHASE_COLOUR_MAP: [[u8; 3]; 5] = [[40, 20, 60], [70, 110, 190], [230, 225, 230], [190, 85, 70], [40, 20, 60]];
const THICKNESS_COLOUR_MAP: [[u8; 3]; 5] = [[60, 10, 85], [58, 82, 140], [32, 145, 140], [95, 200, 98], [250, 230, 40]];
const AMPLITUDE_COLOUR_MAP: [[u8; 3]; 5] = [[0, 0, 5], [85, 15, 110], [188, 55, 85], [250, 140, 10], [252, 255, 165]];
const TALL_STEP_COLOUR_MAP: [[u8; 3]; 5] =
    [[232, 236, 241], [232, 236, 241], [232, 236, 241], [232, 236, 241], [179, 38, 30]];

#[derive(Template)]
#[template(path = "masks.html")]
struct MaskPage<'a> {
    summary: &'a Summary,
    hardware: &'a MaskHardware,
    measures: &'a MaskMeasures,
    material: String,
    /// For each layer, the images of the trained phase, the thickness, and the tall steps.
    pictures: Vec<[String; 3]>,
    /// The images of the field at the input and at the detectors.
    field_images: [String; 2],
    /// The sample count and the shade, from 0 to 1, of each entry of the confusion matrix.
    confusion: Vec<Vec<(usize, f64)>>,
    planes: Vec<AssemblyPlane>,
    /// The frame's width in pixels, if there is one, and its holes' centres from the top left pixel.
    frame: Option<(f64, [[f64; 2]; 4])>,
    taps: Vec<ExpresswayTap>,
}

/// A plane along the optical axis.
struct AssemblyPlane {
    name: String,
    files: String,
    /// The x coordinate in the assembly drawing.
    x: f64,
    /// The distance from the input plane.
    distance: String,
    /// The gap to the next plane, as built.
    gap: String,
    /// The gap to the next plane, as the design file states it.
    design_gap: String,
    spacer: String,
}

/// Writes `report.html` into `design_directory`.
pub(crate) fn write_mask_report(design_directory: &Path, summary: &Summary, design: &MaskDesign) -> Result<()> {
    let measures = &summary.masks.clone().unwrap_or_else(|| MaskMeasures::new(design));
    let (hardware, medium) = (&design.hardware, design.fabricated_stack.medium);
    let (setup, grid) = (&hardware.setup, hardware.setup.grid);
    let render_layer = |(layer, relief): (usize, &simulation::ReliefStatistics)| {
        let (phases, heights) = (&hardware.trained.phases[layer], &design.fabricated_stack.heights[layer]);
        let (min_thickness, thickness_range) =
            (relief.thinnest_mm as f32, (relief.thickest_mm - relief.thinnest_mm) as f32);
        let is_tall = simulation::find_tall_steps(design, layer);
        Ok([
            render_image(grid, &PHASE_COLOUR_MAP, |pixel| (phases[pixel] / TAU).rem_euclid(1.0))?,
            render_image(grid, &THICKNESS_COLOUR_MAP, |pixel| {
                (1e3 * heights[pixel] - min_thickness) / thickness_range
            })?,
            render_image(grid, &TALL_STEP_COLOUR_MAP, |pixel| is_tall[pixel].into())?,
        ])
    };
    let (pixels, size) = measures
        .light
        .as_ref()
        .map_or((&[1.0][..], [1, 1].into()), |light| (&light.example_image.pixels, light.example_image.grid));
    let [input, output] = simulation::propagate_image(&design.fabricated_stack.build_stack(), pixels, size);
    let render_phase = |field: &OpticalField| {
        let column_count = field.grid().columns;
        render_image(field.grid(), &PHASE_COLOUR_MAP, |pixel| {
            (field.get(pixel / column_count, pixel % column_count).arg() / TAU).rem_euclid(1.0)
        })
    };
    let shade_row = |row: &Vec<usize>| {
        row.iter()
            .map(|&sample_count| (sample_count, (sample_count as f64 / row.iter().sum::<usize>().max(1) as f64).sqrt()))
            .collect()
    };
    let confusion =
        measures.light.iter().flat_map(|light| &light.confusion).filter(|row| row.len() <= MAX_CONFUSION_CLASSES);
    let frame_width = match hardware.process.method() {
        FabricationMethod::Print(print) => print.frame,
        FabricationMethod::Etch(etch) => etch.frame,
        FabricationMethod::Slm(_) => Length::default(),
    };
    let (frame, to_pixels) = (PlateFrame::new(setup, frame_width), |units: i64| units as f64 / UNITS_PER_PIXEL as f64);
    let holes = frame.compute_hole_centres().map(|[x, y]| [to_pixels(x), to_pixels(frame.size[1] - y)]);
    let page = MaskPage {
        summary,
        hardware,
        measures,
        material: format!(
            "n = {:.4}, κ = {:.4}; a turn of phase is {:.4}",
            medium.index.re,
            medium.index.im,
            Length::from_si(medium.turn_height())
        ),
        pictures: measures.layers.iter().enumerate().map(render_layer).collect::<Result<_>>()?,
        field_images: [
            if setup.input.is_complex() { render_phase(&input) } else { render_amplitude(&input) }?,
            render_amplitude(&output)?,
        ],
        confusion: confusion.map(shade_row).collect(),
        planes: list_planes(design),
        frame: (frame.width > 0).then(|| (to_pixels(frame.width), holes)),
        taps: design.compute_built_taps(),
    };
    super::write_design_report(design_directory, &page)
}

impl MaskMeasures {
    /// Returns the figures that the terminal summary and the report show.
    pub(crate) fn list_figures(&self) -> Vec<Figure> {
        let find_maximum = |get_value: fn(&simulation::ReliefStatistics) -> f64| {
            self.layers.iter().map(get_value).fold(f64::MIN, f64::max)
        };
        let [thinnest, thickest] =
            [-find_maximum(|relief| -relief.thinnest_mm), find_maximum(|relief| relief.thickest_mm)]
                .map(|mm| Length::from_si(mm / 1e3));
        let tile_note = if self.tiles > 1 { format!(", in {} tiles each", self.tiles) } else { String::new() };
        let mut figures = vec![
            Figure::new("Plates", format_count(self.layers.len()), format!("of {} pixels{tile_note}", self.grid)),
            Figure::new(
                "Levels",
                format_count(find_maximum(|relief| relief.levels as f64) as usize),
                format!("from {thinnest:.5} to {thickest:.5}"),
            ),
            Figure::new(
                "Tall relief",
                format_percent(find_maximum(|relief| relief.tall)),
                format!("of a plate's pixels, at most, are beside a step of over {TALL_STEP_PITCHES} pitches"),
            ),
        ];
        if let Some(OpticalPerformance { efficiency, transmission, efficiency_samples, scaled_error, .. }) = &self.light
        {
            let note = format!(
                "on the detectors and {} in their plane, for {efficiency_samples} samples",
                format_percent(*transmission)
            );
            figures.push(Figure::new("Efficiency", format!("{:.3}%", 100.0 * efficiency), note));
            figures.push(Figure::new(
                "Scaled error",
                format_percent(*scaled_error),
                "the output error after the best common gain",
            ));
        }
        figures
    }
}

fn list_planes(design: &MaskDesign) -> Vec<AssemblyPlane> {
    let (setup, layer_count) = (&design.hardware.setup, design.hardware.setup.layer_count());
    let build_plane = |plane_index: usize| {
        let (name, files) = match plane_index {
            0 => ("Input".to_owned(), if design.hardware.objects.is_empty() { "" } else { "object_*" }.to_owned()),
            _ if plane_index > layer_count => ("Detectors".to_owned(), "aperture".to_owned()),
            _ => (format!("L{plane_index}"), format!("layer_{plane_index:02}")),
        };
        let spacer =
            design.spacers.get(plane_index).copied().flatten().map(|Spacer { length, piece_count: pieces }| {
                format!("{} × spacer_{plane_index:02}, {length:.5}", 4 * pieces)
            });
        let distance = design.distances[..plane_index].iter().fold(Length::default(), |sum, &gap| sum + gap);
        let gap = design.distances.get(plane_index).map(|gap| format!("{gap:.5}")).unwrap_or_default();
        AssemblyPlane {
            name,
            files,
            x: 70.0 + 120.0 * plane_index as f64,
            distance: format!("{distance:.5}"),
            gap,
            design_gap: setup.gaps.get(plane_index).map(|gap| format!("{gap:.5}")).unwrap_or_default(),
            spacer: spacer.unwrap_or_default(),
        }
    };
    (0..layer_count + 2).map(build_plane).collect()
}

/// Renders |field|, normalised to its maximum, as a data URL.
fn render_amplitude(field: &OpticalField) -> Result<String> {
    let (grid, column_count) = (field.grid(), field.grid().columns);
    let max_intensity =
        grid.iter_positions().map(|(row, column)| field.get(row, column).norm_sqr()).fold(f32::MIN_POSITIVE, f32::max);
    render_image(grid, &AMPLITUDE_COLOUR_MAP, |pixel| {
        (field.get(pixel / column_count, pixel % column_count).norm_sqr() / max_intensity).sqrt()
    })
}

/// Renders a PNG data URL. `get_value` maps a row-major pixel index to a value from 0 to 1 on the scale `stops`.
fn render_image(grid: Grid, stops: &[[u8; 3]; 5], get_value: impl Fn(usize) -> f32) -> Result<String> {
    let stride = grid.rows.max(grid.columns).div_ceil(MAX_IMAGE_SIDE);
    let image_grid = Grid { rows: grid.rows.div_ceil(stride), columns: grid.columns.div_ceil(stride) };
    let values: Vec<u8> = image_grid
        .iter_positions()
        .map(|(row, column)| (255.0 * get_value((row * grid.columns + column) * stride)) as u8)
        .collect();
    let interpolate_colour = |index: usize| {
        let (stop, offset) = (index / 64, index % 64);
        [0, 1, 2].map(|channel| {
            ((usize::from(stops[stop][channel]) * (63 - offset) + usize::from(stops[stop + 1][channel]) * offset) / 63)
                as u8
        })
    };
    let mut bytes = Vec::new();
    picture::write_8_bit(
        &mut bytes,
        image_grid,
        &values,
        Some(&(0..256).flat_map(interpolate_colour).collect::<Vec<_>>()),
    )?;
    Ok(format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(bytes)))
}
