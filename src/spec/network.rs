//! The design file's `network:` section: the layers of the model that `train` builds.

mod cell;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::cell::{CellOperation, EDGES, NasCell};
use super::check_range;
use crate::base::error::{Error, Result};
use crate::base::keyword::keywords;

const MAX_WIDTH: usize = 4096;
const MAX_LAYER_COUNT: usize = 200;
const MAX_KERNEL_SIZE: usize = 32;

/// A classifier, from its input to a last `dense` layer with a score for each class.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NetworkSpec {
    pub(crate) layers: Vec<LayerSpec>,
    /// The electronic activation after every weight layer except the last.
    #[serde(default)]
    pub(crate) activation: Activation,
    /// Normalises each layer's outputs over the batch during training. The export folds it into the weights.
    #[serde(default = "default_batch_norm")]
    pub(crate) batch_norm: bool,
    /// The cell that `cells` layers repeat, in NAS-Bench-201's string form.
    #[serde(default)]
    pub(crate) cell: Option<NasCell>,
}

/// One of `conv`, `dense`, `residual`, `cells` and `pool`, with its settings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LayerSpec {
    /// A convolution to this many channels.
    pub(crate) conv: Option<usize>,
    /// A dense layer with this many outputs.
    pub(crate) dense: Option<usize>,
    /// ResNet's basic block with this many channels.
    pub(crate) residual: Option<usize>,
    /// This many copies of `network.cell`.
    pub(crate) cells: Option<usize>,
    pub(crate) pool: Option<Pool>,
    pub(crate) kernel: Option<usize>,
    pub(crate) stride: Option<usize>,
    pub(crate) padding: Option<usize>,
    /// The number of copies of the layer.
    /// Only the first copy uses `stride`.
    pub(crate) repeat: Option<usize>,
}

/// A [`LayerSpec`] with its defaults filled in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ResolvedLayer {
    Conv { channels: usize, kernel: usize, stride: usize, padding: usize },
    Dense { outputs: usize },
    Residual { channels: usize, stride: usize },
    Cell,
    Pool { kind: Pool, kernel: usize, stride: usize },
}

keywords! {
    #[derive(Default)]
    pub(crate) enum Activation {
        #[default]
        Relu = "relu",
        Sigmoid = "sigmoid",
        Tanh = "tanh",
    }
}

keywords! {
    pub(crate) enum Pool {
        Max = "max",
        Average = "average",
        /// The average over the entire image.
        Global = "global",
    }
}

impl NetworkSpec {
    /// Returns every copy of every layer, with the key that describes it. An error is located at the invalid key.
    pub(crate) fn unroll_layers(&self) -> Result<Vec<(String, ResolvedLayer)>> {
        let mut layers = Vec::new();
        for (layer_index, layer) in self.layers.iter().enumerate() {
            let key = format!("network.layers[{layer_index}]");
            layers.extend(layer.expand_copies(&key)?.into_iter().map(|layer| (key.clone(), layer)));
            check_range("network.layers", layers.len(), 0..=MAX_LAYER_COUNT)?;
        }
        if !matches!(layers.last(), Some((_, ResolvedLayer::Dense { outputs: 2.. }))) {
            let error = Error::new("the last layer must be dense, with an output for each of two or more classes");
            return Err(error.at("network.layers").hint("for ten classes, end with `- {dense: 10}`"));
        }
        Ok(layers)
    }

    /// Returns whether any layer is `cells`.
    pub(crate) fn has_cells(&self) -> bool {
        self.layers.iter().any(|layer| layer.cells.is_some())
    }

    /// Checks the layers and the cell. An error is located at the invalid key.
    pub(crate) fn validate(&self) -> Result<()> {
        self.unroll_layers()?;
        let cause = match self.cell {
            Some(_) if !self.has_cells() => "no layer is `cells`, so the cell would go unused",
            Some(cell) if !cell.is_connected() => "no path leads from the cell's input to its output",
            _ => return Ok(()),
        };
        Err(Error::new(cause).at("network.cell"))
    }
}

impl LayerSpec {
    /// Validates the layer, whose path is `key`, and returns each of its copies with defaults applied.
    fn expand_copies(&self, key: &str) -> Result<Vec<ResolvedLayer>> {
        let Self { conv, dense, residual, cells, pool, kernel, stride, padding, repeat } = *self;
        let numeric_keys = [
            ("conv", conv, 1..=MAX_WIDTH),
            ("dense", dense, 1..=MAX_WIDTH),
            ("residual", residual, 1..=MAX_WIDTH),
            ("cells", cells, 1..=MAX_LAYER_COUNT),
            ("kernel", kernel, 1..=MAX_KERNEL_SIZE),
            ("stride", stride, 1..=MAX_KERNEL_SIZE),
            ("padding", padding, 0..=kernel.unwrap_or(3).saturating_sub(1)),
            ("repeat", repeat, 1..=MAX_LAYER_COUNT),
        ];
        for (name, number, range) in numeric_keys.clone() {
            number.map_or(Ok(()), |number| check_range(&format!("{key}.{name}"), number, range))?;
        }
        let resolve_layer = |stride: Option<usize>| match (conv, dense, residual, cells, pool) {
            (Some(channels), None, None, None, None) => {
                let (kernel, stride) = (kernel.unwrap_or(3), stride.unwrap_or(1));
                Ok(ResolvedLayer::Conv { channels, kernel, stride, padding: padding.unwrap_or((kernel - 1) / 2) })
            }
            (None, Some(outputs), None, None, None) => Ok(ResolvedLayer::Dense { outputs }),
            (None, None, Some(channels), None, None) => {
                Ok(ResolvedLayer::Residual { channels, stride: stride.unwrap_or(1) })
            }
            (None, None, None, Some(_), None) => Ok(ResolvedLayer::Cell),
            (None, None, None, None, Some(kind)) => {
                Ok(ResolvedLayer::Pool { kind, kernel: kernel.unwrap_or(2), stride: stride.or(kernel).unwrap_or(2) })
            }
            _ => Err(Error::new("a layer has exactly one of `conv`, `dense`, `residual`, `cells` and `pool`").at(key)),
        };
        let (first, repeated) = (resolve_layer(stride)?, resolve_layer(None)?);
        let allowed_keys: &[&str] = match first {
            ResolvedLayer::Conv { .. } => &["kernel", "stride", "padding", "repeat"],
            ResolvedLayer::Dense { .. } => &["repeat"],
            ResolvedLayer::Residual { .. } => &["stride", "repeat"],
            ResolvedLayer::Cell | ResolvedLayer::Pool { kind: Pool::Global, .. } => &[],
            ResolvedLayer::Pool { .. } => &["kernel", "stride"],
        };
        if let Some((name, ..)) =
            numeric_keys[4..].iter().find(|(name, value, _)| value.is_some() && !allowed_keys.contains(name))
        {
            return Err(Error::new(format!("the layer type has no `{name}`")).at(format!("{key}.{name}")));
        }
        Ok([first].into_iter().chain(vec![repeated; cells.or(repeat).unwrap_or(1) - 1]).collect())
    }
}

fn default_batch_norm() -> bool {
    true
}
