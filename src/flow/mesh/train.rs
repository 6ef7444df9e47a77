//! Trains an on-chip network on labelled samples, and writes the ONNX model that the design file names.

use std::io::Write;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;

use super::build;
use super::process::load_chip_process;
use crate::backends::mesh::MeshDesign;
use crate::base::atomic;
use crate::base::error::{Error, InFile, Result};
use crate::base::random::sample_normal;
use crate::base::text::has_extension;
use crate::flow::training_run::{
    TrainingOptions, TrainingOutcome, TrainingRun, compute_data_checksum, require_training_source,
    validate_training_data,
};
use crate::import::data::{Dataset, SampleBatch};
use crate::import::onnx::Model;
use crate::ir::{Graph, count_elements};
use crate::optics::{Core, MeshKind};
use crate::passes;
use crate::sim::cost::ChipCost;
use crate::sim::mesh::Simulator;
use crate::sim::reference::ReferenceModel;
use crate::spec::DesignSpec;
use crate::spec::design::{Mapping, Rounding};
use crate::spec::network::{LayerSpec, NetworkSpec};
use crate::spec::train::TrainingMode;
use crate::train::chip::{self, Cells, HardwareNoise, Layers, Mode, Network, Plan, Samples};
use crate::train::{GradientDescent, TrainingState};

/// A last axis of at most this size, after longer axes, is assumed to hold an image's colour channels.
const MAX_COLOURS: usize = 4;
/// The number of random input vectors that hardware noise is measured on.
const PROBE_VECTOR_COUNT: usize = 256;

/// Trains `network`, and writes it to the `model` file of `spec`.
pub(crate) fn train_chip_network(
    spec: &DesignSpec,
    network: &NetworkSpec,
    session: TrainingOptions<'_>,
) -> Result<TrainingOutcome> {
    let settings = &spec.train.clone().unwrap_or_default();
    let Some(path) = spec.model.as_deref().filter(|path| has_extension(path, "onnx")) else {
        return Err(Error::new("the trained model goes to an .onnx file").at("model").hint("add `model: model.onnx`"));
    };
    let run = TrainingRun::new(path, ["the model exists", "another file"], session)?;
    let (data, shape) = open_training_data(spec)?;
    let plan = Plan::new(network, &shape, network.cell.map(Cells::Fixed))?;
    let (mode, mode_count) = select_parameterisation(spec, &plan)?;
    check_fixed_budgets(spec, &plan)?;
    let noise = settings.hardware.then(|| measure_noise(spec, mode_count)).transpose()?;
    let samples = read_samples(data, &plan, usize::MAX)?;
    let (descent, layers) = (
        GradientDescent::new(
            settings,
            samples.labels.len(),
            chip::choose_batch_size_and_rate(&mode, samples.labels.len()),
        )?,
        Layers::new(plan, &mode),
    );
    let run_description = json!({
        "network": network,
        "shape": shape,
        "tile": (!matches!(mode, Mode::Weight)).then(|| json!([spec.mesh, mode_count])),
        "roughness": noise,
        "train": settings,
        "data": compute_data_checksum(&samples.values, &samples.labels),
    });
    let model = Network::new(&layers, settings, &samples, &descent.training_indices, noise)?;
    let state = run.resume_state(TrainingState::new(
        run_description,
        layers.initialise_parameters(&mut Rng::with_seed(settings.seed))?,
    ))?;
    let save_model = |model: &Network<'_>, state: &TrainingState| {
        atomic::replace_file(path, |writer| Ok(writer.write_all(&model.export_onnx(&state.best))?))
    };
    Ok(TrainingOutcome { parameters: layers.parameter_count(), ..run.run_descent(descent, model, state, save_model)? })
}

/// Opens the training data. Also returns the network's input shape for one sample.
pub(super) fn open_training_data(spec: &DesignSpec) -> Result<(Dataset, Vec<usize>)> {
    let source = &require_training_source(spec)?;
    let mut data = Dataset::open(source, &spec.data.preprocessing())?;
    let shape = match spec.data.shape.clone().unwrap_or(data.sample_shape())[..] {
        [] => vec![1],
        [length] => vec![length],
        [rows, columns] => vec![1, rows, columns],
        [rows, columns, 1] if rows > MAX_COLOURS && spec.data.shape.is_none() => vec![1, rows, columns],
        [rows, columns, colours] if colours <= MAX_COLOURS && rows > MAX_COLOURS && spec.data.shape.is_none() => {
            let cause = format!("a sample of shape [{rows}, {columns}, {colours}] seems to have its channels last");
            let hint = "add `data: {move_channels: first}`, or confirm channels, rows and columns as `data.shape`";
            return Err(Error::new(cause).in_file(&source.samples).hint(hint));
        }
        [channels, rows, columns] => vec![channels, rows, columns],
        ref unsupported_shape => {
            let cause = format!("a sample is a list or an image, but these have shape {unsupported_shape:?}");
            return Err(Error::new(cause).in_file(&source.samples));
        }
    };
    if shape.len() == 1 && spec.train.as_ref().is_some_and(|settings| settings.mirror || settings.jitter > 0) {
        let error = Error::new("`jitter` and `mirror` need images, and these samples are flat lists").at("train");
        return Err(error.hint("unflatten them with `data: {shape: [1, 28, 28]}`"));
    }
    data.fit_static_shape(&shape)?;
    validate_training_data(&data, count_elements(&shape)).in_file(&source.samples)?;
    Ok((data, shape))
}

/// Reads at most `max_sample_count` samples, evenly spaced through `data`.
pub(super) fn read_samples(mut data: Dataset, plan: &Plan, max_sample_count: usize) -> Result<Samples> {
    data.resolve_class_labels(plan.output().channels)?;
    let SampleBatch { values, labels, .. } = data.read_subsample(max_sample_count)?;
    Ok(Samples { values, labels: labels.unwrap_or_default() })
}

/// Returns the parameterisation of the design's layers, and the mode count of the core that `compile` will use.
pub(super) fn select_parameterisation(spec: &DesignSpec, plan: &Plan) -> Result<(Mode, usize)> {
    let tile = resolve_mode_count(spec, plan)?;
    let mode = match spec.train.as_ref().map_or(TrainingMode::Weight, |settings| settings.mode) {
        TrainingMode::Weight => select_weight_parameterisation(spec.mesh, || Ok(tile))?,
        _ if !spec.mesh.is_universal() => {
            let error = Error::new(format!("a core of the kind `{}` makes no singular value decomposition", spec.mesh));
            return Err(error.at("train.mode").hint("train it with `mode: weight`"));
        }
        TrainingMode::Usv => Mode::Usv(tile),
        TrainingMode::Phase => Mode::Phase(Arc::new(Core::new(spec.mesh, tile)?)),
    };
    Ok((mode, tile))
}

/// Compiles the network of `plan`, with random weights, as far as codes.
pub(super) fn lower_random_network(spec: &DesignSpec, plan: &Plan) -> Result<(Model, MeshDesign)> {
    let (model, graph) =
        build_untrained_model(plan, &select_weight_parameterisation(spec.mesh, || resolve_mode_count(spec, plan))?)?;
    let spec = DesignSpec { data: Default::default(), ..spec.clone() };
    let (mut design, _) = build::lower_to_codes(graph, &spec, load_chip_process(&spec)?, &mut |_, _| ())?;
    build::plan_operation(&mut design, &spec)?;
    Ok((model, design))
}

/// Compiles a random layer of sixteen tiles as the design would be, and measures its errors in the simulator.
pub(super) fn measure_noise(spec: &DesignSpec, mode_count: usize) -> Result<HardwareNoise> {
    let (width, mut rng) = (4 * mode_count, Rng::with_seed(0));
    let layers = vec![LayerSpec { dense: Some(width), ..LayerSpec::default() }];
    let plan = Plan::new(
        &NetworkSpec { layers, activation: Default::default(), batch_norm: false, cell: None },
        &[width],
        None,
    )?;
    let single_core_spec =
        DesignSpec { tile: Some(mode_count), mapping: Mapping::Shared, cores: None, die: None, ..spec.clone() };
    let (model, mut design) = lower_random_network(&single_core_spec, &plan)?;

    // Most layers take the outputs of a ReLU.
    let values = Vec::from_iter((0..PROBE_VECTOR_COUNT * width).map(|_| sample_normal(&mut rng).max(0.0) as f32));
    let (batch, outputs) = (
        SampleBatch { first_index: 0, sample_count: PROBE_VECTOR_COUNT, values, labels: None },
        design.graph.outputs().to_vec(),
    );
    let tensors = Vec::from_iter(design.graph[outputs[0]].tensor_name.clone());
    let expected =
        ReferenceModel::new(&model, &[width], &tensors)?.compute_tensors(&batch.values, batch.sample_count)?.remove(0);
    let compute_squared_error = |design: &MeshDesign, seed| -> Result<f32> {
        let actual = Simulator::with_noise(design, seed)?.run_batch(&batch, &outputs)?.remove(0);
        let error: f32 = actual.iter().zip(&expected).map(|(actual, expected)| (actual - expected).powi(2)).sum();
        Ok(error / expected.iter().map(|expected| expected * expected).sum::<f32>())
    };
    let total_squared_error = compute_squared_error(&design, Some(0))?;
    (design.hardware.converters.input_bits, design.hardware.converters.adc_bits) = (16, 24);
    let weight_squared_error = compute_squared_error(&design, None)?;
    Ok(HardwareNoise {
        weight_error: weight_squared_error.sqrt(),
        output_error: (total_squared_error - weight_squared_error).max(0.0).sqrt(),
    })
}

/// Returns a copy of `spec` that uses the fast nearest rounding.
pub(super) fn with_nearest_rounding(spec: &DesignSpec) -> DesignSpec {
    DesignSpec { rounding: Rounding::Nearest, ..spec.clone() }
}

/// Returns an error if the network of `plan` exceeds a budget whatever its weights.
fn check_fixed_budgets(spec: &DesignSpec, plan: &Plan) -> Result<()> {
    let usage = ChipCost::new(&lower_random_network(&with_nearest_rounding(spec), plan)?.1)?
        .compute_budget_usage(&spec.budgets);
    let exceeded_budget = usage.into_iter().find(|usage| !usage.depends_on_weights && usage.value > usage.limit);
    exceeded_budget
        .map_or(Ok(()), |usage| Err(Error::new(usage.message).at("budgets").hint("no training can change that")))
}

/// Returns the core's mode count: the design's `tile`, or the compiler's default for the network.
fn resolve_mode_count(spec: &DesignSpec, plan: &Plan) -> Result<usize> {
    let compute_default =
        || build_untrained_model(plan, &Mode::Weight).map(|(_, graph)| passes::default_mode_count(&graph, spec.mesh));
    spec.tile.map_or_else(compute_default, Ok)
}

/// Returns the parameterisation that trains the weights directly. Calls `get_mode_count`, which may have to build a
/// model, only for a core that requires circulant tiles.
fn select_weight_parameterisation(kind: MeshKind, get_mode_count: impl FnOnce() -> Result<usize>) -> Result<Mode> {
    if kind.capabilities().requires_circulant_tiles { get_mode_count().map(Mode::Circulant) } else { Ok(Mode::Weight) }
}

/// Returns the ONNX model and the IR of the network of `plan`, with its initial weights.
fn build_untrained_model(plan: &Plan, mode: &Mode) -> Result<(Model, Graph)> {
    let layers = Layers::new(plan.clone(), mode);
    let model = Model::from_bytes(
        layers.export_onnx(&layers.initialise_parameters(&mut Rng::with_seed(0))?),
        "network".as_ref(),
    )?;
    let graph = model.to_graph(&plan.input)?;
    Ok((model, graph))
}
