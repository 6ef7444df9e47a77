//! The report of a mesh design.

use std::collections::HashMap;
use std::path::Path;

use askama::Template;
use serde_json::json;

use super::timing::TimingSection;
use super::verdict::mark_violations;
use super::{Summary, format_count, format_percent};
use crate::backends::mesh::{ChipHardware, MeshDesign};
use crate::base::error::Result;
use crate::base::units::{Power, Time};
use crate::ir::{Op, OpticalLayer};
use crate::layout::export;
use crate::layout::{self, ChipLayout};

/// The approximate number of codes in the phase maps, which keeps a large model's report fast to open.
const MAX_DISPLAYED_CODES: usize = 120_000;

#[derive(Template)]
#[template(path = "mesh.html")]
struct MeshPage<'a> {
    summary: &'a Summary,
    hardware: &'a ChipHardware,
    layer_rows: Vec<LayerRow<'a>>,
    timing: TimingSection<'a>,
    picture: Option<String>,
    /// The reason why the core architecture has no layout, if it has none.
    no_layout_reason: Option<String>,
    /// The comma-separated names of the cells that no foundry has measured.
    uncharacterised: String,
    /// Each layer's name, with the indices of its displayed programs.
    programs: Vec<(&'a str, Vec<usize>)>,
    shows_all_programs: bool,
    /// JSON of numbers and fixed words only, so it is safe inside a script.
    phase_data: String,
}

/// A row of the table of layers.
struct LayerRow<'a> {
    name: &'a str,
    op: String,
    shape: String,
    optical: Option<OpticalLayerFigures>,
}

/// The formatted figures of an optical layer.
struct OpticalLayerFigures {
    programs: String,
    symbol_repeats: String,
    power: String,
    latency: String,
    error: String,
    /// The error as a percentage of the largest layer error.
    error_bar_percent: f64,
}

/// Writes `report.html` into `design_directory`.
pub(crate) fn write_mesh_report(
    design_directory: &Path,
    summary: &Summary,
    design: &MeshDesign,
    drawing: Option<&ChipLayout>,
) -> Result<()> {
    let layers = design.graph.optical_layers()?;
    let max_program_count = (MAX_DISPLAYED_CODES / design.core.heaters().len()).max(1);
    let program_count: usize = layers.iter().map(OpticalLayer::tile_count).sum();
    let count_displayed_programs = |layer: &OpticalLayer<'_>| {
        if program_count <= max_program_count {
            layer.tile_count()
        } else {
            layer.tile_count().min(max_program_count.div_ceil(layers.len()))
        }
    };
    let tiles = layers.iter().flat_map(|layer| (0..count_displayed_programs(layer)).map(move |tile| (layer, tile)));
    let heaters =
        design.core.heaters().iter().map(|heater| json!([heater.section, heater.column, heater.mode, heater.role]));
    let heater_model = design.hardware.build_heater_model();
    let phase_data = json!({
        "heaters": heaters.collect::<Vec<_>>(),
        "radiansPerSquare": heater_model.compute_phase(1),
        "voltsPerCode": heater_model.compute_voltage(1).si(),
        "programs": tiles.map(|(layer, tile)| json!([layer.cores[tile], layer.codes.tile(tile)])).collect::<Vec<_>>(),
    });
    let page = MeshPage {
        summary,
        hardware: &design.hardware,
        layer_rows: build_layer_rows(summary, design, &layers),
        timing: TimingSection::new(design, &layers),
        picture: drawing
            .map(|chip| mark_violations(export::render_svg(chip, &design.hardware.process), summary.violations())),
        no_layout_reason: layout::find_unsupported_reason(&design.core, &design.hardware.process),
        uncharacterised: drawing.map(|chip| chip.uncharacterised.join(", ")).unwrap_or_default(),
        programs: layers
            .iter()
            .map(|layer| (layer.name, (layer.first_program..).take(count_displayed_programs(layer)).collect()))
            .collect(),
        shows_all_programs: layers.iter().all(|layer| count_displayed_programs(layer) == layer.tile_count()),
        phase_data: phase_data.to_string(),
    };
    super::write_design_report(design_directory, &page)
}

fn build_layer_rows<'a>(summary: &Summary, design: &'a MeshDesign, layers: &[OpticalLayer<'_>]) -> Vec<LayerRow<'a>> {
    let graph = &design.graph;
    let errors =
        summary.verification.iter().flat_map(|verification| &verification.layer_errors).map(|layer| layer.error);
    let max_error = errors.clone().fold(f64::MIN_POSITIVE, f64::max);
    let compared_nodes = layers.iter().map(|layer| layer.detect).filter(|&id| graph[id].tensor_name.is_some());
    let errors: HashMap<_, _> = compared_nodes.zip(errors).collect();
    let schedules: HashMap<_, _> = layers.iter().map(|layer| (layer.detect, layer.schedule)).collect();
    let mut costs = summary.chip.iter().flat_map(|cost| &cost.layers);
    let build_row = |id| {
        let node: &crate::ir::Node = &graph[id];
        let (op, optical) = match &node.op {
            Op::Digital(op) => (op.to_string(), None),
            Op::Detect { .. } => {
                let (cost, error) = (costs.next()?, errors.get(&id).copied());
                let optical = OpticalLayerFigures {
                    programs: format_count(cost.programs),
                    symbol_repeats: format_count(cost.symbol_repeats as usize),
                    power: format!("{:.3}", Power::from_si(cost.heater_power_w)),
                    latency: format!("{:.3}", Time::from_si(cost.latency_s)),
                    error: error.map(format_percent).unwrap_or_default(),
                    error_bar_percent: error.map_or(0.0, |error| 100.0 * error / max_error),
                };
                let window = schedules[&id].map(|schedule| format!("convolution({})", schedule.stream.window));
                (window.unwrap_or_else(|| "matrix product".to_owned()), Some(optical))
            }
            _ => return None,
        };
        Some(LayerRow { name: &node.name, op, shape: node.value_type.to_string(), optical })
    };
    graph.topological_order().into_iter().filter_map(build_row).collect()
}
