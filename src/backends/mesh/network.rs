//! `network.json`: the steps of one inference. An optical step names its programs and holds no weights.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::programs::{self, ProgramEntry};
use super::{ChipHardware, schedule};
use crate::base::error::{Error, InFile, Result, bail, ensure};
use crate::base::{atomic, json};
use crate::ir::{
    Digital, Graph, HeaterSettings, LayerPrograms, ModeAssignments, NodeId, Op, OpticalLayer, PerTile, Shape,
};

/// The name of the file in a design directory.
pub(crate) const FILE_NAME: &str = "network.json";

/// One entry of `network.json`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NetworkStep {
    name: String,
    /// The indices of the earlier steps that this step takes as operands.
    operands: Vec<usize>,
    /// The tensor of `model.onnx` that the step's result is compared with.
    tensor: Option<String>,
    /// The indices of the network outputs that this step produces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    outputs: Vec<usize>,
    op: NetworkStepOp,
}

/// The operation of a step.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum NetworkStepOp {
    Input(Shape),
    Digital(Digital),
    /// Consumes the next `programs` programs and, for a convolution, the next schedule.
    Optical {
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        convolution: bool,
        programs: usize,
        /// Absent in format version 1, which sends each symbol once.
        #[serde(default)]
        symbol_repeats: Option<u32>,
        bias: Vec<f32>,
    },
}

/// Writes the steps of the lowered `graph` to `network.json` in `directory`.
pub(crate) fn write_network(directory: &Path, graph: &Graph, layers: &[OpticalLayer<'_>]) -> Result<()> {
    let (mut steps, mut step_indices, mut layers) = (Vec::new(), vec![0; graph.id_bound()], layers.iter().peekable());
    for id in graph.topological_order() {
        let (op, operands) = match (&graph[id].op, layers.next_if(|layer| layer.detect == id)) {
            (_, Some(layer)) => {
                let is_convolution = layer.schedule.is_some();
                (
                    NetworkStepOp::Optical {
                        convolution: is_convolution,
                        programs: layer.tile_count(),
                        symbol_repeats: Some(layer.symbol_repeats),
                        bias: layer.bias.to_vec(),
                    },
                    vec![layer.source],
                )
            }
            (Op::Input(shape), _) => (NetworkStepOp::Input(shape.clone()), Vec::new()),
            (Op::Digital(op), _) => (NetworkStepOp::Digital(op.clone()), graph.operands(id)),
            (Op::Delay(_) | Op::Modulate(_) | Op::Core(_), _) => continue,
            (op, _) => bail!("`{op}` is not lowered"),
        };
        step_indices[id.index()] = steps.len();
        steps.push(NetworkStep {
            name: graph[id].name.clone(),
            operands: operands.iter().map(|operand| step_indices[operand.index()]).collect(),
            tensor: graph[id].tensor_name.clone(),
            outputs: (0..graph.outputs().len()).filter(|&output_index| graph.outputs()[output_index] == id).collect(),
            op,
        });
    }
    atomic::write_staged_file(&directory.join(FILE_NAME), |writer| json::write_array(writer, steps))
}

/// Reads `network.json` in `directory` and rebuilds the lowered graph.
pub(crate) fn read_network(
    directory: &Path,
    hardware: &ChipHardware,
    programs: &[ProgramEntry<'_>],
    codes: &PerTile<u32>,
) -> Result<Graph> {
    let path = directory.join(FILE_NAME);
    build_graph(json::read_json_file(&path)?, hardware, programs, codes, directory).in_file(path)
}

/// Builds and verifies the graph of `steps`, taking the schedules of convolutions from `directory`.
fn build_graph(
    steps: Vec<NetworkStep>,
    hardware: &ChipHardware,
    programs: &[ProgramEntry<'_>],
    codes: &PerTile<u32>,
    directory: &Path,
) -> Result<Graph> {
    let Some(NetworkStep { name, op: NetworkStepOp::Input(shape), .. }) = steps.first() else {
        bail!("the first step must be the input");
    };
    let mut graph = Graph::new(name, shape.clone())?;
    let (programs_path, schedule_path) = (&directory.join(programs::FILE_NAME), &directory.join(schedule::FILE_NAME));
    let has_convolution = steps.iter().any(|step| matches!(step.op, NetworkStepOp::Optical { convolution: true, .. }));
    let mut schedules = if has_convolution { schedule::read_schedules(directory)? } else { Vec::new() }.into_iter();
    let (mut node_ids, mut outputs, mut used_program_count) = (Vec::<NodeId>::new(), Vec::new(), 0usize);
    for step in steps {
        let get_node_id = |&step_index: &usize| node_ids.get(step_index).copied();
        let Some(mut operands) = step.operands.iter().map(get_node_id).collect::<Option<Vec<_>>>() else {
            bail!("step `{}`: each operand must be the index of an earlier step", step.name);
        };
        let id = match step.op {
            NetworkStepOp::Input(_) if node_ids.is_empty() => graph.input(),
            NetworkStepOp::Input(_) => bail!("step `{}` is a second input", step.name),
            NetworkStepOp::Digital(op) => graph.add_node(&step.name, Op::Digital(op), &operands)?,
            NetworkStepOp::Optical { convolution: is_convolution, programs: program_count, symbol_repeats, bias } => {
                if is_convolution {
                    let Some((_, schedule)) = schedules.next().filter(|(layer, _)| *layer == step.name) else {
                        return Err(Error::new(format!("layer `{}` is missing or out of order", step.name))
                            .in_file(schedule_path));
                    };
                    let delay = Op::Delay(Box::new(schedule));
                    operands = vec![graph.add_node(&step.name, delay, &operands).in_file(schedule_path)?];
                }
                let range = used_program_count..used_program_count.saturating_add(program_count);
                let layer_programs = programs.get(range.clone()).filter(|layer_programs| {
                    program_count > 0 && layer_programs.iter().all(|program| program.layer == step.name)
                });
                let Some(layer_programs) = layer_programs else {
                    return Err(Error::new(format!("programs {range:?} must be those of layer `{}`", step.name))
                        .in_file(programs_path));
                };
                used_program_count = range.end;
                let values = codes.values[range.start * codes.width..range.end * codes.width].to_vec();
                let layer_codes = PerTile { width: codes.width, values };
                for op in build_optical_ops(hardware, layer_programs, layer_codes, symbol_repeats.unwrap_or(1), bias) {
                    operands = vec![graph.add_node(&step.name, op, &operands).in_file(programs_path)?];
                }
                operands[0]
            }
        };
        graph[id].tensor_name = step.tensor;
        outputs.extend(step.outputs.iter().map(|&output_index| (output_index, id)));
        node_ids.push(id);
    }
    if let Some((layer, _)) = schedules.next() {
        return Err(Error::new(format!("no convolution takes the last schedule, of `{layer}`")).in_file(schedule_path));
    }
    ensure!(
        used_program_count == programs.len(),
        "the steps take {used_program_count} programs, but {} are listed",
        programs.len()
    );
    outputs.sort();
    graph.set_outputs(outputs.into_iter().map(|(_, id)| id).collect());
    graph.verify().map(|()| graph)
}

/// Returns the `Modulate`, `Core` and `Detect` ops of the layer that consists of `programs`.
fn build_optical_ops(
    hardware: &ChipHardware,
    programs: &[ProgramEntry<'_>],
    codes: PerTile<u32>,
    symbol_repeats: u32,
    bias: Vec<f32>,
) -> [Op; 3] {
    let mut rows = ModeAssignments { mode_count: hardware.modes, ..ModeAssignments::default() };
    let mut columns = rows.clone();
    for program in programs {
        rows.indices.extend_from_slice(&program.rows);
        rows.gains.extend_from_slice(&program.row_gain);
        columns.indices.extend_from_slice(&program.columns);
        columns.gains.extend_from_slice(&program.column_gain);
    }
    let cores = programs.iter().map(|program| program.core).collect();
    let settings = HeaterSettings::Codes { bits: hardware.converters.phase_bits, codes };
    [
        Op::Modulate(columns),
        Op::Core(LayerPrograms { kind: hardware.mesh, cores, settings, symbol_repeats }),
        Op::Detect { rows, bias },
    ]
}
