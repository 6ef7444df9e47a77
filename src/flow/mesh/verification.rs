//! Compares a simulated chip with the trained model.

use std::borrow::Cow;
use std::path::Path;

use rayon::prelude::*;

use super::classes::resolve_classes;
use crate::backends::mesh::MeshDesign;
use crate::base::error::{Result, ensure};
use crate::import::data::{Dataset, SampleBatch};
use crate::import::onnx::{self, Model};
use crate::ir::{Graph, NodeId, count_elements};
use crate::sim::batches::{self, concatenate_outputs};
use crate::sim::mesh::Simulator;
use crate::sim::reference::ReferenceModel;
use crate::sim::verify::{Verification, VerificationSums};

/// Compares the design with the copy of the trained model in `directory`, once for each of `seeds`. A seed selects the
/// receiver noise, and `None` disables it.
pub(crate) fn compare_with_model(
    design: &MeshDesign,
    directory: &Path,
    data: &mut Dataset,
    seeds: &[Option<u64>],
) -> Result<Vec<Verification>> {
    let simulators: Vec<_> =
        seeds.par_iter().map(|&seed| Simulator::with_noise(design, seed)).collect::<Result<_>>()?;
    let (graph, simulator) = (&design.graph, &simulators[0]);
    let compared_layers: Vec<_> =
        simulator.layers().iter().filter(|layer| graph[layer.detect].tensor_name.is_some()).collect();
    let nodes: Vec<NodeId> =
        graph.outputs().iter().copied().chain(compared_layers.iter().map(|layer| layer.detect)).collect();
    let reference = load_reference_model(graph, directory, &nodes)?;

    let (classes, output_count) = (resolve_classes(graph, directory, data)?, graph.outputs().len());
    let compare_batch = |batch: &SampleBatch| {
        let trained_outputs = reference.compute_tensors(&batch.values, batch.sample_count)?;

        let expected = concatenate_rows(&trained_outputs, output_count, batch.sample_count);
        let compare_simulator = |simulator: &Simulator<'_>| {
            let hardware = simulator.run_batch(batch, &nodes)?;
            let actual = concatenate_rows(&hardware, output_count, batch.sample_count);
            let mut tally =
                VerificationSums::new(&expected, &actual, batch.sample_count, classes, batch.labels.as_deref())?;
            for (node_index, (trained_outputs, hardware)) in trained_outputs.iter().zip(&hardware).enumerate() {
                if node_index >= output_count {
                    tally.push_layer(trained_outputs, hardware)?;
                } else if output_count > 1 {
                    tally.push_output(trained_outputs, hardware)?;
                }
            }
            Ok(tally)
        };
        simulators.iter().map(compare_simulator).collect::<Result<Vec<_>>>()
    };
    let mut totals = vec![VerificationSums::default(); seeds.len()];
    batches::for_each_batch(data, simulator.compute_batch_size(), compare_batch, |tallies| {
        totals.iter_mut().zip(tallies).for_each(|(total, tally)| total.add_batch(tally));
        Ok(())
    })?;
    Ok(totals
        .iter()
        .map(|total| total.to_verification(compared_layers.iter().map(|layer| layer.name.to_owned())))
        .collect())
}

/// Concatenates the first `output_count` tensors of a batch into one row per sample.
fn concatenate_rows(values: &[Vec<f32>], output_count: usize, sample_count: usize) -> Cow<'_, [f32]> {
    if output_count == 1 {
        Cow::Borrowed(&values[0])
    } else {
        concatenate_outputs(values[..output_count].to_vec(), sample_count).into()
    }
}

/// Loads the copy of the trained model in `directory`, configured to return the values of `nodes`.
pub(super) fn load_reference_model(graph: &Graph, directory: &Path, nodes: &[NodeId]) -> Result<ReferenceModel> {
    let tensors: Vec<String> = nodes.iter().filter_map(|&node| graph[node].tensor_name.clone()).collect();
    ensure!(tensors.len() == nodes.len(), "an output of the design names no tensor of the trained model");
    ReferenceModel::new(&Model::read(&directory.join(onnx::FILE_NAME))?, graph.input_shape(), &tensors)
}

/// Returns the number of values in each of the graph's outputs, for one sample.
pub(super) fn list_output_sizes(graph: &Graph) -> Vec<usize> {
    graph.outputs().iter().map(|&node| count_elements(graph[node].value_type.shape())).collect()
}
