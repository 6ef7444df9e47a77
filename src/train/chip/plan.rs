//! A network specification lowered to a list of steps, each of which computes one value from earlier values.
//!
//! Convolutions, dense layers and pools describe their geometry with the IR's [`Window`].

use crate::base::error::{Error, Result, ensure};
use crate::ir::Window;
use crate::spec::network::{Activation, CellOperation, EDGES, NasCell, NetworkSpec, Pool, ResolvedLayer};

/// A pixel's channels are contiguous, and padded to a multiple of this.
pub(crate) const LANES: usize = 16;
const MAX_WEIGHT_COUNT: usize = 1 << 23;
/// The limit on the elements of all values of one sample.
const MAX_ACTIVATION_COUNT: usize = 1 << 23;

#[derive(Debug, Clone)]
pub(crate) struct Plan {
    /// The model's input shape without the batch axis: channels, rows and columns, or a length.
    pub(crate) input: Vec<usize>,
    pub(crate) activation: Activation,
    pub(crate) linears: Vec<Linear>,
    /// Step i computes value i + 1, and value 0 is the input.
    pub(crate) steps: Vec<PlanStep>,
    /// One entry for each value.
    pub(crate) volumes: Vec<Volume>,
}

/// The shape and memory layout of a value for one sample, with channels last.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Volume {
    pub(crate) size: [usize; 2],
    pub(crate) channels: usize,
    /// The stride from one pixel to the next, in elements.
    pub(crate) pitch: usize,
}

/// A linear layer. A dense layer is a convolution whose kernel is the whole image.
///
/// Its weight matrix has a row of `output.pitch` elements for each tap and, within a tap, each input channel.
#[derive(Debug, Clone)]
pub(crate) struct Linear {
    pub(crate) name: String,
    pub(crate) window: Window,
    pub(crate) input: Volume,
    pub(crate) output: Volume,
    pub(crate) is_dense: bool,
    pub(crate) has_batch_norm: bool,
    /// Whether the layer is a candidate on a mixed edge. Its gain and bias are then fixed, since a gain would be
    /// redundant with its mixing weight.
    pub(crate) is_candidate: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum PlanStep {
    Linear {
        input: usize,
        layer: usize,
        shortcut: Option<usize>,
        has_activation: bool,
    },
    /// An average excludes the padding.
    Pool {
        input: usize,
        window: Window,
        is_max: bool,
    },
    /// Each term is a value index and, in a mixed cell, the index of the mixing weight that multiplies it.
    Sum(Vec<(usize, Option<usize>)>),
}

/// The contents of `cells` layers.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Cells {
    Fixed(NasCell),
    /// Every operation on every edge, with mixing weights indexed by edge and then by operation.
    Mixed,
}

impl Plan {
    pub(crate) fn new(network: &NetworkSpec, input: &[usize], cells: Option<Cells>) -> Result<Self> {
        let (channels, size) = match *input {
            [channels, rows, columns] => (channels, [rows, columns]),
            _ => (input.iter().product(), [1; 2]),
        };
        let mut volume = Volume::new(size, channels);
        let layers = network.unroll_layers()?;
        if matches!(layers[0].1, ResolvedLayer::Conv { .. } | ResolvedLayer::Dense { .. }) {
            volume.pitch = channels;
        }
        let activation = network.activation;
        let volumes = vec![volume];
        let mut plan = Self { input: input.to_vec(), activation, linears: Vec::new(), steps: Vec::new(), volumes };
        let mut is_flat = input.len() < 3;
        for (number, (key, layer)) in (1..).zip(&layers) {
            if is_flat && !matches!(layer, ResolvedLayer::Dense { .. }) {
                let error = Error::new("the layer needs an image, but its input is a flat list").at(key);
                return Err(if number == 1 {
                    error.hint("unflatten it with `data: {shape: [1, 28, 28]}`")
                } else {
                    error
                });
            }
            is_flat |= matches!(layer, ResolvedLayer::Dense { .. });
            plan.push_layer(*layer, number, number == layers.len(), cells).map_err(|error| error.at(key))?;
            let weight_count: usize = plan.linears.iter().map(Linear::entry_count).sum();
            ensure!(weight_count <= MAX_WEIGHT_COUNT, "the network is past the limit of {MAX_WEIGHT_COUNT} weights");
            let activation_count: usize = plan.volumes.iter().map(Volume::element_count).sum();
            ensure!(
                activation_count <= MAX_ACTIVATION_COUNT,
                "the network is past the limit of {MAX_ACTIVATION_COUNT} activations for a sample"
            );
        }
        plan.linears.iter_mut().for_each(|linear| linear.has_batch_norm &= network.batch_norm);
        Ok(plan)
    }

    pub(crate) fn has_batch_norm(&self) -> bool {
        self.linears.iter().any(|linear| linear.has_batch_norm)
    }

    pub(crate) fn output(&self) -> Volume {
        self.volumes[self.steps.len()]
    }

    /// `number` counts the layers from 1, and is part of their names.
    fn push_layer(&mut self, layer: ResolvedLayer, number: usize, is_last: bool, cells: Option<Cells>) -> Result<()> {
        let input = self.steps.len();
        let Volume { size, channels: input_channels, .. } = self.output();
        match layer {
            ResolvedLayer::Conv { channels, kernel, stride, padding } => {
                self.push_linear(
                    format!("conv{number}"),
                    input,
                    build_square_window(size, kernel, stride, padding)?,
                    channels,
                    None,
                    true,
                );
            }
            ResolvedLayer::Dense { outputs } => {
                let window = Window { strides: size, ..Window::new(size, size) };
                self.push_linear(format!("dense{number}"), input, window, outputs, None, !is_last);
                self.update_last_linear(|linear| (linear.is_dense, linear.has_batch_norm) = (true, !is_last));
            }
            ResolvedLayer::Residual { channels, stride } => {
                let name = |part| format!("residual{number}/{part}");
                let first = self.push_linear(
                    name("first"),
                    input,
                    build_square_window(size, 3, stride, 1)?,
                    channels,
                    None,
                    true,
                );
                let shortcut = match (stride, channels == input_channels) {
                    (1, true) => input,
                    _ => self.push_linear(
                        name("shortcut"),
                        input,
                        build_square_window(size, 1, stride, 0)?,
                        channels,
                        None,
                        false,
                    ),
                };
                let window = build_square_window(self.volumes[first].size, 3, 1, 1)?;
                self.push_linear(name("second"), first, window, channels, Some(shortcut), true);
            }
            ResolvedLayer::Cell => {
                let missing = Error::new("`network.cell` does not say what the cells are");
                self.push_cell(number, cells.ok_or_else(|| missing.hint("`phasewright search` finds one"))?)?;
            }
            ResolvedLayer::Pool { kind: Pool::Global, .. } => _ = self.push_pool(input, Window::new(size, size), false),
            ResolvedLayer::Pool { kind, kernel, stride } => {
                _ = self.push_pool(input, build_square_window(size, kernel, stride, 0)?, kind == Pool::Max)
            }
        }
        Ok(())
    }

    fn push_cell(&mut self, number: usize, cells: Cells) -> Result<()> {
        let Volume { size, channels, .. } = self.output();
        let mut nodes = [self.steps.len(); 4];
        let mut pooled_nodes = [None; 4];
        let mut terms = Vec::new();
        for (edge, (from, to)) in EDGES.into_iter().enumerate() {
            for (operation_index, &operation) in CellOperation::ALL.iter().enumerate() {
                let weight_index = match cells {
                    Cells::Fixed(cell) if cell.prune_edges().0[edge] != operation => continue,
                    Cells::Fixed(_) => None,
                    Cells::Mixed => Some(edge * CellOperation::ALL.len() + operation_index),
                };
                let kernel = if operation == CellOperation::Conv1 { 1 } else { 3 };
                let window = build_square_window(size, kernel, 1, kernel / 2)?;
                let value = match operation {
                    CellOperation::Zero => continue,
                    CellOperation::Identity => nodes[from],
                    CellOperation::Pool => {
                        *pooled_nodes[from].get_or_insert_with(|| self.push_pool(nodes[from], window, false))
                    }
                    CellOperation::Conv1 | CellOperation::Conv3 => {
                        let name = format!("cell{number}/{from}-{to}/{kernel}x{kernel}");
                        let value = self.push_linear(name, nodes[from], window, channels, None, true);
                        self.update_last_linear(|linear| linear.is_candidate = weight_index.is_some());
                        value
                    }
                };
                terms.push((value, weight_index));
            }
            if from + 1 == to && !terms.is_empty() {
                nodes[to] = self.push_step(PlanStep::Sum(std::mem::take(&mut terms)), self.volumes[nodes[0]]);
            }
        }
        Ok(())
    }

    fn push_linear(
        &mut self,
        name: String,
        input: usize,
        window: Window,
        channels: usize,
        shortcut: Option<usize>,
        has_activation: bool,
    ) -> usize {
        let layer = self.linears.len();
        let output = Volume::new(window.output_size(), channels);
        self.linears.push(Linear {
            name,
            window,
            input: self.volumes[input],
            output,
            is_dense: false,
            has_batch_norm: true,
            is_candidate: false,
        });
        self.push_step(PlanStep::Linear { input, layer, shortcut, has_activation }, output)
    }

    fn update_last_linear(&mut self, update: impl FnOnce(&mut Linear)) {
        self.linears.last_mut().map(update);
    }

    fn push_pool(&mut self, input: usize, window: Window, is_max: bool) -> usize {
        self.push_step(
            PlanStep::Pool { input, window, is_max },
            Volume { size: window.output_size(), ..self.volumes[input] },
        )
    }

    fn push_step(&mut self, step: PlanStep, volume: Volume) -> usize {
        self.steps.push(step);
        self.volumes.push(volume);
        self.steps.len()
    }
}

impl Volume {
    fn new(size: [usize; 2], channels: usize) -> Self {
        Self { size, channels, pitch: channels.next_multiple_of(LANES) }
    }

    pub(crate) fn pixel_count(&self) -> usize {
        self.size[0] * self.size[1]
    }

    pub(crate) fn element_count(&self) -> usize {
        self.pixel_count() * self.pitch
    }
}

impl Linear {
    pub(crate) fn row_count(&self) -> usize {
        self.window.tap_count() * self.input.channels
    }

    /// The length of the weight matrix, including padding.
    pub(crate) fn entry_count(&self) -> usize {
        self.row_count() * self.output.pitch
    }

    /// Converts a row index to the input index of ONNX's weights, where the channel is the slower axis.
    pub(crate) fn onnx_input_index(&self, row: usize) -> usize {
        row % self.input.channels * self.window.tap_count() + row / self.input.channels
    }
}

fn build_square_window(input: [usize; 2], kernel: usize, stride: usize, padding: usize) -> Result<Window> {
    let pads = [padding; 2];
    let window =
        Window { strides: [stride; 2], pads_before: pads, pads_after: pads, ..Window::new(input, [kernel; 2]) };
    window.verify().map(|()| window)
}
