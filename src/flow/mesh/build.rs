//! Compiles a model to a chip's codes and layout, and writes their files.

use std::path::Path;

use super::delays::DelayLineFloorplan;
use super::process::load_chip_process;
use super::{codes, die_power, noise_closure};
use crate::backends::mesh::{ChipHardware, MeshDesign};
use crate::backends::snapshot;
use crate::base::error::{Error, InFile, Result, Violation};
use crate::flow::design::BuildArtifacts;
use crate::flow::stored_hardware::StoredHardware;
use crate::flow::target::BuiltDesign;
use crate::flow::training_run::has_unfinished_run;
use crate::import::data::Dataset;
use crate::import::onnx::Model;
use crate::ir::{Graph, Shape};
use crate::layout::{self, ChipLayout, export};
use crate::optics::{Core, Die};
use crate::passes::{self, MeshTarget, PassObserver};
use crate::spec::design::Mapping;
use crate::spec::{ChipProcess, DesignSpec};

/// A chip design that is ready to be written.
pub(crate) struct BuiltChip {
    model: Model,
    pub(super) design: MeshDesign,
    drawing: Result<ChipLayout, Violation>,
    /// The largest relative error of a layer's weights, if it was computed.
    weight_error: Option<f64>,
    notes: Vec<String>,
}

/// Compiles and draws the chip. `choose_codes` converts its phases to codes, and returns the weight error.
pub(super) fn build_chip(
    spec: &DesignSpec,
    observer: PassObserver<'_>,
    choose_codes: fn(&mut MeshDesign, &DesignSpec, PassObserver<'_>) -> Result<Option<f64>>,
) -> Result<BuiltChip> {
    let process = load_chip_process(spec)?;
    let model_path =
        spec.model.as_ref().ok_or_else(|| Error::new("the design names no model").hint("add `model: FILE.onnx`"))?;
    if spec.network.is_some() && !model_path.exists() {
        return Err(Error::new("the model has not been trained")
            .in_file(model_path)
            .hint("`phasewright train` makes it"));
    }
    let model = Model::read(model_path)?;
    let graph = model.to_graph(&resolve_sample_shape(spec, &model)?)?;
    if spec.data.test.is_none() {
        model.check_offsets(&graph)?;
    }
    let mut design = lower_to_phases(graph, spec, process, observer).in_file(model_path)?;
    let weight_error = choose_codes(&mut design, spec, observer).in_file(model_path)?;
    plan_operation(&mut design, spec)?;
    let ChipHardware { cores, process, .. } = &design.hardware;
    let drawing = layout::draw(&design.core, *cores, &design.list_delay_lines()?, process, spec.name());
    design.hardware.size = drawing.as_ref().ok().map(|chip| chip.size);
    let is_stale = spec.network.is_some() && has_unfinished_run(model_path);
    let note = is_stale.then(|| "a training run is unfinished, and this is the model from before it".to_owned());
    Ok(BuiltChip { model, design, drawing, weight_error, notes: Vec::from_iter(note) })
}

/// Lowers an imported `graph` to the codes of a chip, without drawing it. Also returns the weight error, if computed.
pub fn lower_to_codes(
    graph: Graph,
    spec: &DesignSpec,
    process: ChipProcess,
    observer: PassObserver<'_>,
) -> Result<(MeshDesign, Option<f64>)> {
    let mut design = lower_to_phases(graph, spec, process, observer)?;
    codes::choose_codes(&mut design, spec, observer).map(|weight_error| (design, weight_error))
}

/// Sets what follows from the codes: the settling time, the symbol repeats and the power of fabricated dies.
pub(super) fn plan_operation(design: &mut MeshDesign, spec: &DesignSpec) -> Result<()> {
    noise_closure::close_noise_budget(design, spec)?;
    design.hardware.die_heater_power = die_power::estimate_die_power(design, spec.rounding)?;
    Ok(())
}

/// Lowers an imported `graph` to the phases of a chip, and plans the chip's optical paths and wiring.
fn lower_to_phases(
    mut graph: Graph,
    spec: &DesignSpec,
    process: ChipProcess,
    observer: PassObserver<'_>,
) -> Result<MeshDesign> {
    let (mode_count, converters) =
        (spec.tile.unwrap_or_else(|| passes::default_mode_count(&graph, spec.mesh)), spec.converters());
    let shared_core_count = (spec.mapping == Mapping::Shared).then(|| spec.cores.unwrap_or(1));
    let target = MeshTarget { kind: spec.mesh, mode_count, core_count: shared_core_count };
    let core = Core::new(spec.mesh, mode_count)?;
    let floorplan = DelayLineFloorplan { process: &process, core: &core };
    passes::lower_to_meshes(&mut graph, &target, floorplan.build_line_constraints(spec).as_ref(), observer)?;

    let layers = graph.mapped_layers()?;
    let core_count = layers.iter().flat_map(|layer| layer.cores).max().map_or(1, |&last_core| last_core as usize + 1);
    let delay_lines: Vec<_> = layers.iter().flat_map(|layer| layer.build_delay_lines()).collect();

    let (paths, wiring) = (
        layout::compute_optical_paths(&core, core_count, &delay_lines, &process),
        layout::compute_heater_wiring(&core, core_count, &delay_lines, &process),
    );
    let hardware = ChipHardware {
        mesh: spec.mesh,
        modes: mode_count,
        cores: core_count,
        mapping: spec.mapping,
        converters,
        system: spec.system,
        receiver_gain: paths.compute_max_loss(&core, process.waveguide.loss, process.coupler.loss),
        size: None,
        process,
        paths,
        for_one_die: spec.die.is_some(),
        settling_time: None,
        noise_gain: None,
        die_heater_power: Vec::new(),
    };
    let mut design = MeshDesign { hardware, core, graph, extracted_paths: Vec::new(), wiring, die: Die::new() };
    if let Some(path) = &spec.die {
        design.die = design.read_die(path)?;
    }
    Ok(design)
}

impl BuiltDesign for BuiltChip {
    fn progress_label(&self) -> &'static str {
        "Writing the chip"
    }

    fn write_files(self: Box<Self>, directory: &Path) -> Result<(StoredHardware, BuildArtifacts)> {
        let Self { model, design, drawing, weight_error, notes } = *self;
        let MeshDesign { hardware: ChipHardware { process, paths, .. }, core, .. } = &design;
        let write_layout = || match &drawing {
            Ok(chip) => export::write_chip_files(chip, process, directory),
            Err(_) if !core.kind().is_coherent() => export::write_array_netlist(core, paths, process, directory),
            Err(_) => Ok(()),
        };
        let (tables_result, layout_result) = rayon::join(|| design.write_files(directory), write_layout);
        tables_result.and(layout_result)?;
        model.save_to_directory(directory)?;
        snapshot::write_snapshot(directory)?;
        let artifacts = BuildArtifacts { notes, weight_error, drawing: drawing.ok() };
        Ok((StoredHardware::Mesh(Box::new(design.hardware)), artifacts))
    }
}

/// Returns the shape of one sample. The design file or the data supplies the model's dynamic sizes. Also checks the
/// data's shape, so that a mismatch is reported before compilation.
pub(crate) fn resolve_sample_shape(spec: &DesignSpec, model: &Model) -> Result<Shape> {
    let mut shape = spec
        .data
        .shape
        .as_ref()
        .map_or_else(|| model.input_shape(), |shape| Ok(shape.iter().copied().map(Some).collect()))?;
    for source in spec.data.calibration_source().iter().chain(&spec.data.test) {
        shape = Dataset::open(source, &spec.data.preprocessing())?.fit_shape(&shape)?.into_iter().map(Some).collect();
    }
    shape.into_iter().collect::<Option<_>>().ok_or_else(|| {
        Error::new("the model leaves the size of its input open")
            .in_file(model.path())
            .hint("give samples with --data, or a shape: `data: {shape: [3, 32, 32]}` in a design file, or --shape 3,32,32 to `init`")
    })
}
