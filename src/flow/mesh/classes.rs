//! How a chip's outputs and a data set's labels name classes.

use std::path::Path;

use crate::base::error::Result;
use crate::import::data::Dataset;
use crate::import::onnx;
use crate::ir::{Digital, Graph, Op, Unary, count_elements};
use crate::sim::verify::ClassificationRule;

/// Converts the labels of `data` to the class indices of the model in `design_directory`, and returns its decision rule.
///
/// The first output holds the scores. A single score is a probability after a sigmoid, a logit if the labels are
/// binary, and otherwise a regression's value.
pub(super) fn resolve_classes(
    graph: &Graph,
    design_directory: &Path,
    data: &mut Dataset,
) -> Result<ClassificationRule> {
    let mut scores = graph.outputs()[0];
    while matches!(graph[scores].op, Op::Digital(Digital::Reshape(_))) {
        scores = graph.operands(scores)[0];
    }
    let score_count = count_elements(graph[scores].value_type.shape());
    let is_probability =
        matches!(graph[scores].op, Op::Digital(Digital::Unary(Unary::Sigmoid | Unary::HardSigmoid { .. })));
    if data.has_labels() {
        let model_labels = onnx::read_class_labels(&design_directory.join(onnx::FILE_NAME))?;
        data.resolve_labels(if is_probability { score_count.max(2) } else { score_count }, &model_labels)?;
    }
    Ok(match score_count {
        1 if is_probability => ClassificationRule::Threshold(0.5),
        1 if data.has_labels() => ClassificationRule::Threshold(0.0),
        1 => ClassificationRule::None,
        count => ClassificationRule::Argmax(count),
    })
}
