//! Searches for a cell architecture that meets the design's budgets.

use std::path::Path;

use fastrand::Rng;
use serde_json::json;

use super::cell_costs::CellCostTable;
use super::train;
use crate::backends::output::OutputKind;
use crate::base::error::{Error, Result};
use crate::flow::training_run::{TrainingOptions, TrainingOutcome, TrainingRun, compute_data_checksum};
use crate::report::search::{self as report, SearchReport};
use crate::spec::DesignSpec;
use crate::spec::network::{NasCell, NetworkSpec};
use crate::train::chip::search::{MIXING_WEIGHT_COUNT, Search, is_admissible};
use crate::train::chip::{Cells, Layers, Network, Plan, choose_batch_size_and_rate};
use crate::train::{GradientDescent, TrainableModel, TrainingState};

/// Searches for the cell of the design's network, and writes the result in `output_directory`.
pub fn search_cell(
    spec: &DesignSpec,
    output_directory: &Path,
    session: TrainingOptions<'_>,
) -> Result<(TrainingOutcome, Option<SearchReport>)> {
    spec.validate()?;
    let Some(network) = spec.network.as_ref().filter(|network| network.has_cells()) else {
        return Err(Error::new("a search needs a `network` with a layer of cells")
            .hint("add `- {cells: 1}` to `network.layers`"));
    };
    let (settings, mut training) = (spec.search.unwrap_or_default(), spec.train.clone().unwrap_or_default());
    training.epochs = settings.epochs;
    let run = TrainingRun::new(
        &output_directory.join(report::SEARCH_RESULT_FILE),
        ["a search's result is here", "another directory with --out"],
        session,
    )?;
    run.check_secondary_output(&output_directory.join(report::SEARCH_PAGE_FILE), OutputKind::Report)?;
    let (data, shape) = train::open_training_data(spec)?;
    let plan = Plan::new(network, &shape, Some(Cells::Mixed))?;
    let (mode, mode_count) = train::select_parameterisation(spec, &plan)?;
    let cost_table =
        CellCostTable::new(spec, network, &shape, NasCell::iter_all().filter(|&cell| is_admissible(cell, &settings)))?;

    let samples = train::read_samples(data, &plan, settings.samples)?;
    let (descent, layers) = (
        GradientDescent::new(&training, samples.labels.len(), choose_batch_size_and_rate(&mode, samples.labels.len()))?,
        Layers::new(plan, &mode),
    );
    let noise = training.hardware.then(|| train::measure_noise(spec, mode_count)).transpose()?;
    let run_description = json!({
        "network": NetworkSpec { cell: None, ..network.clone() },
        "shape": shape,
        "tile": json!([spec.mesh, mode_count]),
        "excess": cost_table.list_excesses(),
        "roughness": noise,
        "search": settings,
        "train": training,
        "data": compute_data_checksum(&samples.values, &samples.labels),
    });
    let parameters =
        [layers.initialise_parameters(&mut Rng::with_seed(training.seed))?, vec![0.0; MIXING_WEIGHT_COUNT]].concat();
    let supernetwork = Network::new(&layers, &training, &samples, &descent.training_indices, noise)?;
    let model = Search::new(supernetwork, &settings, descent.peak_learning_rate, |cell| cost_table.get_excess(cell));
    let (state, mut search_result) = (run.resume_state(TrainingState::new(run_description, parameters))?, None);
    let outcome = run.run_descent(descent, model, state, |model, state| {
        let mixing_weights = model.compute_mixing_weights(&state.parameters[model.tracked_parameter_range()]);
        let best_feasible = model
            .rank_cells(&mixing_weights)
            .into_iter()
            .find_map(|cell| Some((cell, cost_table.compute_feasible_cost(cell)?)));
        let (cell, cost) = best_feasible.ok_or_else(|| Error::new("no cell meets the budgets"))?;
        let history = state
            .curve
            .iter()
            .zip(&state.history)
            .map(|(point, architecture)| (point.epoch, model.compute_mixing_weights(architecture)));
        search_result.insert(SearchReport::new(spec, cell, cost, history.collect())).write_files(output_directory)
    })?;
    Ok((TrainingOutcome { parameters: layers.parameter_count() + MIXING_WEIGHT_COUNT, ..outcome }, search_result))
}
