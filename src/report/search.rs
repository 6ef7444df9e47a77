//! The result of an architecture search: the cell, its cost, and the history of its mixing weights.

use std::fmt;
use std::path::Path;

use askama::Template;
use serde::Serialize;

use super::{Figure, format_count};
use crate::base::atomic;
use crate::base::error::{Error, Result};
use crate::base::units::{Energy, Length, Loss, Power};
use crate::sim::cost::ChipCost;
use crate::spec::DesignSpec;
use crate::spec::network::{CellOperation, EDGES, NasCell};
use crate::spec::signoff::Budgets;

pub(crate) const SEARCH_RESULT_FILE: &str = "search.json";
pub(crate) const SEARCH_PAGE_FILE: &str = "search.html";

/// Okabe and Ito's colour-blind-safe palette, in the order of [`CellOperation::ALL`].
const OPERATION_COLOURS: [&str; 5] = ["#8c8c8c", "#e69f00", "#56b4e9", "#0072b2", "#009e73"];
/// The width and height of each edge's plot.
const PLOT_SIZE: [f64; 2] = [300.0, 150.0];

/// The contents of `search.json` and `search.html`.
#[derive(Debug, Clone, Serialize, Template)]
#[template(path = "search.html")]
pub struct SearchReport {
    pub(crate) name: String,
    pub(crate) cell: NasCell,
    /// The cost of the network with `cell` and random weights.
    pub(crate) cost: ChipCost,
    pub(crate) budgets: Budgets,
    pub(crate) history: Vec<MixingWeightSnapshot>,
}

/// The mixing weights at one epoch, indexed by edge and then by operation, both in the order of the cell's string form.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct MixingWeightSnapshot {
    pub(crate) epoch: f64,
    pub(crate) shares: Vec<Vec<f32>>,
}

/// The SVG geometry of one edge of the cell.
struct EdgeDrawing {
    nodes: (usize, usize),
    operation: CellOperation,
    colour: &'static str,
    /// The SVG path of the edge in the drawing of the cell.
    arc: String,
    label_position: [f64; 2],
    /// The colour and the polyline points of each operation's mixing weight.
    polylines: Vec<(&'static str, String)>,
}

impl SearchReport {
    /// Each entry of `history` is an epoch with the flattened mixing weights of all edges.
    pub(crate) fn new(spec: &DesignSpec, cell: NasCell, cost: ChipCost, history: Vec<(f64, Vec<f32>)>) -> Self {
        let initial_entry = (0.0, vec![1.0 / OPERATION_COLOURS.len() as f32; EDGES.len() * OPERATION_COLOURS.len()]);
        let build_snapshot = |(epoch, mixing_weights): (f64, Vec<f32>)| MixingWeightSnapshot {
            epoch,
            shares: mixing_weights.chunks(OPERATION_COLOURS.len()).map(Vec::from).collect(),
        };
        let history = [initial_entry].into_iter().chain(history).map(build_snapshot).collect();
        Self { name: spec.name().to_owned(), cell, cost, budgets: spec.budgets, history }
    }

    /// Writes the page and the JSON result into `output_directory`.
    pub(crate) fn write_files(&self, output_directory: &Path) -> Result<()> {
        super::write_standalone_page(&output_directory.join(SEARCH_PAGE_FILE), self)?;
        atomic::replace_file(&output_directory.join(SEARCH_RESULT_FILE), |writer| {
            serde_json::to_writer(writer, self).map_err(Error::new)
        })
    }

    fn list_figures(&self) -> Vec<Figure> {
        fn build_figure(label: &'static str, value: String, budget: Option<impl fmt::Display>) -> Figure {
            Figure { label, value, note: budget.map_or(String::new(), |limit| format!("of at most {limit}")) }
        }
        let Self { cost, budgets, .. } = self;
        vec![
            build_figure("Programs", format_count(cost.programs), budgets.max_programs.map(format_count)),
            build_figure("MZIs", format_count(cost.mzis), budgets.max_mzis.map(format_count)),
            build_figure("Loss", format!("{:.3}", Loss::from_si(cost.loss_db)), budgets.max_loss),
            build_figure(
                "Delay polylines",
                format!("{:.3}", Length::from_si(cost.delay_length_mm / 1e3)),
                budgets.max_delay_length,
            ),
            build_figure(
                "Heater power",
                format!("{:.3}", Power::from_si(cost.peak_heater_power_w)),
                budgets.max_heater_power,
            ),
            build_figure("Energy", format!("{:.3}", Energy::from_si(cost.energy_per_inference_j)), budgets.max_energy),
        ]
    }

    fn last_epoch(&self) -> f64 {
        self.history.last().map_or(1.0, |last| last.epoch)
    }

    /// Returns the upper limit of every plot's y axis: the largest mixing weight, rounded up to a tenth.
    fn compute_y_limit(&self) -> f64 {
        let mixing_weights = self.history.iter().flat_map(|snapshot| snapshot.shares.iter().flatten());
        (10.0 * f64::from(mixing_weights.copied().fold(0.0, f32::max))).ceil() / 10.0
    }

    fn iter_legend(&self) -> impl Iterator<Item = (&CellOperation, &'static str)> {
        CellOperation::ALL.iter().zip(OPERATION_COLOURS)
    }

    fn build_edge_drawings(&self) -> Vec<EdgeDrawing> {
        let build_edge = |(edge_index, ((from, to), operation)): (usize, ((usize, usize), CellOperation))| {
            let format_point = |operation_index: usize, snapshot: &MixingWeightSnapshot| {
                let [x, y] = [
                    snapshot.epoch / self.last_epoch(),
                    1.0 - f64::from(snapshot.shares[edge_index][operation_index]) / self.compute_y_limit(),
                ];
                format!("{:.1},{:.1} ", x * PLOT_SIZE[0], y * PLOT_SIZE[1])
            };
            let build_polyline = |(operation_index, colour)| {
                (colour, self.history.iter().map(|snapshot| format_point(operation_index, snapshot)).collect())
            };
            // Nodes lie 200 apart on a line. The edge from node 1 to node 3 goes below, so that no two cross.
            let control_y: f64 = [0.0, -130.0, 0.0, -230.0, 130.0, 0.0][edge_index];
            let (start, end) = (200.0 * from as f64, 200.0 * to as f64);
            let [x_offset, y_offset] = if control_y == 0.0 { [24.0, 0.0] } else { [14.0, 19.0 * control_y.signum()] };
            EdgeDrawing {
                nodes: (from, to),
                operation,
                colour: OPERATION_COLOURS[operation as usize],
                arc: format!(
                    "M{} {y_offset}Q{} {control_y} {} {y_offset}",
                    start + x_offset,
                    (start + end) / 2.0,
                    end - x_offset
                ),
                label_position: [
                    (start + end) / 2.0,
                    (control_y + y_offset) / 2.0 + if control_y > 0.0 { 18.0 } else { -8.0 },
                ],
                polylines: OPERATION_COLOURS.into_iter().enumerate().map(build_polyline).collect(),
            }
        };
        EDGES.into_iter().zip(self.cell.0).enumerate().map(build_edge).collect()
    }

    /// Formats the cell and its cost for a terminal.
    pub(crate) fn format_text(&self) -> String {
        let format_line =
            |Figure { label, value, note }| format!("  {label:<14}{value:>12}   {note}").trim_end().to_owned() + "\n";
        format!("Cell: {}\n\n{}", self.cell, String::from_iter(self.list_figures().into_iter().map(format_line)))
    }
}
