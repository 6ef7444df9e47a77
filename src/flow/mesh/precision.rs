//! Refuses samples that a design's 32-bit floats cannot resolve as its float64 or integer model does.

use std::path::Path;

use crate::base::error::Result;
use crate::import::data::Dataset;
use crate::import::onnx::{self, Model};
use crate::ir::Graph;
use crate::sim::reference::PrecisionCheck;

/// Checks each batch of `data` as it is read. `simulate` also runs without the model's copy, and then has no check.
pub(crate) fn attach_check(graph: &Graph, design_directory: &Path, data: &mut Dataset) -> Result<()> {
    let model_path = design_directory.join(onnx::FILE_NAME);
    if !model_path.exists() {
        return Ok(());
    }
    let outputs: Vec<_> = graph.outputs().iter().filter_map(|&id| graph[id].tensor_name.clone()).collect();
    if let Some(mut check) = PrecisionCheck::new(&Model::read(&model_path)?, graph.input_shape(), &outputs)? {
        data.set_validator(Box::new(move |batch| check.check_batch(batch)));
    }
    Ok(())
}
