//! Runs a mesh design's graph.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fearless_simd::Level;

use super::digital::{self, Operand};
use super::optical::arithmetic::TileArithmetic;
use super::optical::noise::NoiseSeed;
use super::optical::{BLOCK_SIZE, Conversion, HeaterSettling, LayerTiles, PreparedLayer};
use crate::backends::mesh::MeshDesign;
use crate::base::error::{Error, Result};
use crate::import::data::SampleBatch;
use crate::ir::{Digital, NodeId, Op, OpticalLayer, count_elements};
use crate::optics::ChipModel;

/// The maximum number of elements in a batch's largest tensor.
const MAX_BATCH_ELEMENTS: usize = 1 << 26;
/// The preferred maximum number of elements in a batch's largest tensor, so that the tensor stays in cache.
const CACHE_ELEMENT_COUNT: usize = 1 << 16;

/// The bit-accurate simulator: its outputs do not depend on the CPU, the threads or the batch size.
pub struct Simulator<'a> {
    design: &'a MeshDesign,
    chip: ChipModel<'a>,
    arithmetic: TileArithmetic,
    layers: Vec<OpticalLayer<'a>>,
    steps: Vec<SimulationStep<'a>>,
    noise_seed: Option<u64>,
}

/// One digital op or optical layer, in execution order.
struct SimulationStep<'a> {
    id: NodeId,
    operands: Vec<NodeId>,
    kernel: StepKernel<'a>,
}

enum StepKernel<'a> {
    Digital(&'a Digital),
    Optical(Box<PreparedLayer>),
}

impl<'a> Simulator<'a> {
    /// Creates a simulator without noise and with completely settled heaters.
    pub fn new(design: &'a MeshDesign) -> Result<Self> {
        Self::with_noise(design, None)
    }

    /// Creates a simulator that, with a `noise_seed`, includes receiver noise and the heaters' settling residual.
    pub fn with_noise(design: &'a MeshDesign, noise_seed: Option<u64>) -> Result<Self> {
        let (graph, chip) = (&design.graph, design.build_chip_model()?);
        let arithmetic =
            TileArithmetic::for_core(design.core.kind(), design.core.mode_count(), &design.hardware.converters);
        let layers = graph.optical_layers()?;
        let previous_codes = noise_seed.map(|_| list_previous_codes(&layers));
        let mut remaining_layers = layers.iter().peekable();
        let steps = graph.topological_order().into_iter().filter_map(|id| {
            match (&graph[id].op, remaining_layers.next_if(|layer| layer.detect == id)) {
                (Op::Digital(op), _) => {
                    Some(SimulationStep { id, operands: graph.operands(id), kernel: StepKernel::Digital(op) })
                }
                (_, Some(layer)) => {
                    let settling = previous_codes.as_ref().map(|codes| HeaterSettling {
                        residual: design.hardware.compute_settling_residual(),
                        previous_codes: &codes[layer.first_program..],
                    });
                    let tiles = LayerTiles::new(layer, &chip, arithmetic, &design.hardware, settling);
                    let action = StepKernel::Optical(Box::new(PreparedLayer::new(&tiles)));
                    Some(SimulationStep { id, operands: vec![layer.source], kernel: action })
                }
                _ => None,
            }
        });
        let steps = steps.collect();
        Ok(Self { design, chip, arithmetic, layers, steps, noise_seed })
    }

    /// The optical layers, in execution order.
    pub(crate) fn layers(&self) -> &[OpticalLayer<'a>] {
        &self.layers
    }

    /// Returns a sample count that fills the SIMD lanes with at most 10% padding and, if possible, fits in cache.
    pub(crate) fn compute_batch_size(&self) -> usize {
        let graph = &self.design.graph;
        let max_element_count =
            graph.topological_order().iter().map(|&id| count_elements(graph[id].value_type.shape())).max().unwrap_or(1);
        let compute_work = |count_lanes: &dyn Fn(usize) -> usize| {
            self.layers.iter().map(|layer| layer.tile_count() * count_lanes(layer.vector_count)).sum::<usize>()
        };
        let fills_lanes = |sample_count: usize| {
            10 * compute_work(&|vector_count| (sample_count * vector_count).next_multiple_of(BLOCK_SIZE))
                <= 11 * compute_work(&|vector_count| sample_count * vector_count)
        };
        let sizes = (0..=BLOCK_SIZE.ilog2()).map(|power| 1 << power);
        let best_size = sizes
            .filter(|&sample_count| 2 * sample_count * max_element_count > CACHE_ELEMENT_COUNT)
            .find(|&sample_count| fills_lanes(sample_count));
        best_size.unwrap_or(BLOCK_SIZE).min(MAX_BATCH_ELEMENTS / max_element_count).max(1)
    }

    /// Returns the sample-major values of the digital nodes `output_ids` for `sample_count` samples in `inputs`.
    pub fn run(&self, inputs: &[f32], sample_count: usize, output_ids: &[NodeId]) -> Result<Vec<Vec<f32>>> {
        self.run_with_simd_level(Level::new(), inputs, sample_count, output_ids, None)
    }

    /// Like [`Self::run`] for a batch of a data set, with receiver noise if the simulator has a noise seed.
    pub fn run_batch(&self, batch: &SampleBatch, output_ids: &[NodeId]) -> Result<Vec<Vec<f32>>> {
        let noise = self.noise_seed.map(|seed| NoiseSeed { seed, first_sample_index: batch.first_index });
        self.run_with_simd_level(Level::new(), &batch.values, batch.sample_count, output_ids, noise)
    }

    /// Calls `visit` with the DAC and ADC codes of each vector of one sample, in program order.
    pub(crate) fn for_each_conversion(
        &self,
        sample: &[f32],
        mut visit: impl FnMut(Conversion) -> Result<()>,
    ) -> Result<()> {
        let sources: Vec<_> = self.layers.iter().map(|layer| layer.source).collect();
        for (layer, inputs) in self.layers.iter().zip(self.run(sample, 1, &sources)?) {
            LayerTiles::new(layer, &self.chip, self.arithmetic, &self.design.hardware, None)
                .for_each_conversion(&inputs, &mut visit)?;
        }
        Ok(())
    }

    /// Runs the graph with the SIMD instruction set `level`, and returns the values of `output_ids`.
    pub(super) fn run_with_simd_level(
        &self,
        level: Level,
        inputs: &[f32],
        sample_count: usize,
        output_ids: &[NodeId],
        noise: Option<NoiseSeed>,
    ) -> Result<Vec<Vec<f32>>> {
        let graph = &self.design.graph;
        let expected_count = sample_count * count_elements(graph.input_shape());
        crate::base::error::ensure!(
            inputs.len() == expected_count,
            "{sample_count} samples need {expected_count} values, not {}",
            inputs.len()
        );
        let mut use_counts = vec![0; graph.id_bound()];
        self.steps.iter().flat_map(|step| &step.operands).chain(output_ids).for_each(|id| use_counts[id.index()] += 1);
        let mut values = vec![Cow::default(); graph.id_bound()];
        values[graph.input().index()] = Cow::Borrowed(inputs);
        // A value is freed at its last use, so that memory scales with the graph's width and not its depth.
        let mut release_value = |values: &mut [Cow<'_, [f32]>], id: NodeId| {
            use_counts[id.index()] -= 1;
            (use_counts[id.index()] == 0).then(|| std::mem::take(&mut values[id.index()]).into_owned())
        };

        let is_last_use =
            |id: NodeId| id != graph.input() && graph.find_single_user(id).is_some() && !output_ids.contains(&id);
        for SimulationStep { id, operands, kernel: action } in &self.steps {
            let get_operand =
                |id: &NodeId| Operand { shape: graph[*id].value_type.shape(), values: &values[id.index()] };
            let result = match action {
                // A value with no other user is modified in place.
                StepKernel::Digital(Digital::Reshape(_) | Digital::Unary(_)) if is_last_use(operands[0]) => {
                    let mut buffer = std::mem::take(&mut values[operands[0].index()]).into_owned();
                    if let StepKernel::Digital(Digital::Unary(op)) = action {
                        op.apply_in_place(&mut buffer);
                    }
                    buffer
                }
                StepKernel::Digital(op) => digital::evaluate_op(
                    op,
                    &operands.iter().map(get_operand).collect::<Vec<_>>(),
                    graph[*id].value_type.shape(),
                    sample_count,
                ),
                StepKernel::Optical(layer) => layer
                    .compute_outputs(level, get_operand(&operands[0]).values, sample_count, noise)
                    .ok_or_else(|| {
                        Error::new("a sample makes a value here NaN, or too large for a 32-bit float")
                            .at(format!("layer `{}`", graph[*id].name))
                            .hint("check that the data is scaled as the model was trained")
                    })?,
            };
            values[id.index()] = Cow::Owned(result);
            operands.iter().filter(|&&id| id != graph.input()).for_each(|&id| drop(release_value(&mut values, id)));
        }
        Ok(output_ids
            .iter()
            .map(|&id| release_value(&mut values, id).unwrap_or_else(|| values[id.index()].to_vec()))
            .collect())
    }
}

/// Returns, for each program, the codes that its core held before it. A core's first program follows its last.
fn list_previous_codes<'a>(layers: &[OpticalLayer<'a>]) -> Vec<&'a [u32]> {
    let programs = layers.iter().flat_map(|layer| layer.cores.iter().zip(layer.codes.values.chunks(layer.codes.width)));
    let mut loaded_codes = BTreeMap::from_iter(programs.clone());
    programs.map(|(core, codes)| loaded_codes.insert(core, codes).unwrap_or(codes)).collect()
}
