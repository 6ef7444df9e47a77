//! Builds the IR of an imported network.

use crate::base::error::Result;
use crate::diffractive::propagation::TrainedMasks;
use crate::ir::diffractive::{FreeSpaceOp, Mask, Seams, Surface};
use crate::ir::{Graph, Op};
use crate::spec::grid::Grid;
use crate::spec::optical_setup::OpticalSetup;

/// Returns the chain of ops that describes the network as it was trained, for images on `image_grid`.
pub(crate) fn build_graph(setup: &OpticalSetup, trained: &TrainedMasks, image_grid: Grid) -> Result<Graph> {
    let mut named_ops = vec![("input".to_owned(), FreeSpaceOp::Illuminate(setup.input, setup.grid))];
    for (layer_index, gap) in setup.gaps.iter().enumerate() {
        let phases = trained.phases.get(layer_index);
        if phases.is_none() && trained.expressway.is_some() {
            named_ops.push(("combiner".to_owned(), FreeSpaceOp::Combine));
        }
        named_ops.push((format!("gap {layer_index}"), FreeSpaceOp::Propagate(*gap)));
        let mask = phases.map(|phases| Mask { surface: Surface::Phase(phases.clone()), seams: Seams::default() });
        let weight = trained.expressway.as_ref().and_then(|weights| weights.get(layer_index).copied());
        let layer_ops = mask.map(FreeSpaceOp::Mask).into_iter().chain(weight.map(FreeSpaceOp::Weigh));
        named_ops.extend(layer_ops.map(|op| (format!("layer {}", layer_index + 1), op)));
    }
    named_ops.push(("detectors".to_owned(), FreeSpaceOp::Photodetect(setup.readout.clone())));
    let mut graph = Graph::new("image", vec![image_grid.rows, image_grid.columns])?;
    let mut last_node = graph.input();
    for (name, op) in named_ops {
        last_node = graph.add_node(&name, Op::FreeSpace(op), &[last_node])?;
    }
    graph.set_outputs(vec![last_node]);
    Ok(graph)
}
