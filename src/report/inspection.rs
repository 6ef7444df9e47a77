//! A model's layers and its expected cost, as `inspect` shows them.

use std::fmt;

use serde::Serialize;

use super::{Figure, Summary, format_count};
use crate::base::error::Violation;
use crate::base::text::replace_control_characters;
use crate::base::units::Time;
use crate::diffractive::simulation::MaskMeasures;
use crate::ir::{Graph, NodeId, Op, Shape, count_elements};
use crate::sim::cost::ChipCost;

/// The output of `inspect`.
#[derive(Serialize)]
pub struct Inspection {
    /// The design's name.
    pub name: String,
    pub(crate) fab: String,
    /// The model's layers, in execution order.
    pub layers: Vec<InspectedLayer>,
    /// The estimated cost of a chip.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chip: Option<ChipCost>,
    /// The dimensions of a diffractive design's plates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub masks: Option<MaskMeasures>,
    /// The violations that are known without sign-off, such as a chip that does not fit its die.
    pub violations: Vec<Violation>,
    #[serde(skip)]
    figures: Vec<Figure>,
}

/// A step of the model, with constant factors and offsets folded in.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct InspectedLayer {
    /// The name of the layer's node.
    pub name: String,
    /// The op, in the IR's text form.
    pub op: String,
    /// The output shape for one sample.
    pub(crate) shape: Shape,
    /// Whether the layer runs in light.
    pub optical: bool,
    /// Whether a convolution's delays are optical delay lines rather than electronic buffers.
    pub(crate) delay_lines: bool,
    pub(crate) weights: usize,
    /// The number of multiplications for one sample.
    pub(crate) multiplications: usize,
    pub(crate) programs: Option<usize>,
    pub(crate) latency_s: Option<f64>,
}

impl Inspection {
    pub(crate) fn new(summary: Summary, mut layers: Vec<InspectedLayer>) -> Self {
        for cost in summary.chip.iter().flat_map(|chip| &chip.layers) {
            if let Some(layer) = layers
                .iter_mut()
                .find(|candidate| candidate.optical && candidate.name == cost.layer && candidate.programs.is_none())
            {
                (layer.programs, layer.latency_s) = (Some(cost.programs), Some(cost.latency_s));
            }
        }
        let figures = summary.masks.as_ref().map_or_else(|| summary.list_chip_figures(), MaskMeasures::list_figures);
        let violations = summary.violations().to_vec();
        let Summary { name, fab, chip, masks, .. } = summary;
        Self { name, fab, layers, chip, masks, violations, figures }
    }
}

impl InspectedLayer {
    /// Lists the layers of `graph`, which must not be tiled yet.
    pub(crate) fn list_from_graph(graph: &Graph) -> Vec<Self> {
        let build_layer = |id: NodeId| {
            let (node, shape) = (&graph[id], graph[id].value_type.shape());
            let (output_count, input_count) = match &node.op {
                Op::Delay(_) => return None,
                Op::Dense(dense) => dense.weights.shape(),
                Op::Conv(conv) => conv.weights.shape(),
                _ => (0, 0),
            };
            Some(Self {
                name: node.name.clone(),
                op: node.op.to_string(),
                shape: shape.to_vec(),
                optical: !matches!(node.op, Op::Input(_) | Op::Digital(_)),
                delay_lines: graph.operands(id).iter().any(|&id| graph[id].op.is_delay_line()),
                weights: output_count * input_count,
                multiplications: count_elements(shape) * input_count,
                programs: None,
                latency_s: None,
            })
        };
        graph.topological_order().into_iter().filter_map(build_layer).collect()
    }

    fn format_cells(&self) -> [String; 7] {
        let execution_domain = match (self.optical, self.delay_lines) {
            (true, true) => "optical, delay lines",
            (true, false) => "optical",
            _ => "digital",
        };
        [
            replace_control_characters(&self.name),
            self.op.clone(),
            Vec::from_iter(self.shape.iter().map(usize::to_string)).join("×"),
            execution_domain.to_owned(),
            if self.weights > 0 { format_count(self.weights) } else { String::new() },
            self.programs.map(format_count).unwrap_or_default(),
            self.latency_s.map(|time| format!("{:.3}", Time::from_si(time))).unwrap_or_default(),
        ]
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} on {}\n", replace_control_characters(&self.name), replace_control_characters(&self.fab))?;
        let heading = ["Layer", "Op", "Output", "Runs", "Weights", "Programs", "Latency"].map(str::to_owned);
        let rows = Vec::from_iter([heading].into_iter().chain(self.layers.iter().map(InspectedLayer::format_cells)));
        let nonempty_columns = (0..rows[0].len()).filter(|&column| rows[1..].iter().any(|row| !row[column].is_empty()));
        let measure_column =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60);
        let columns = Vec::from_iter(nonempty_columns.map(|column| (column, measure_column(column))));
        for row in &rows {
            let format_cell = |&(column, width): &(usize, usize)| match column {
                ..4 => format!("  {:<width$}", row[column]),
                _ => format!("  {:>width$}", row[column]),
            };
            writeln!(f, "{}", String::from_iter(columns.iter().map(format_cell)).trim_end())?;
        }
        writeln!(f)?;
        if self.chip.is_some() {
            let format_total =
                |get_count: fn(&InspectedLayer) -> usize| format_count(self.layers.iter().map(get_count).sum());
            let note = format!(
                "in optical layers, for {} multiplications per sample",
                format_total(|layer| layer.multiplications)
            );
            Figure::new("Weights", format_total(|layer| layer.weights), note).fmt(f)?;
        }
        self.figures.iter().try_for_each(|figure| figure.fmt(f))?;
        self.violations.iter().try_for_each(|violation| {
            writeln!(f, "\nIt would fail. {}: {}", violation.rule, replace_control_characters(&violation.message))
        })
    }
}
