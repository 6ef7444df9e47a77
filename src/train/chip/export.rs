//! Exports a plan and its weights as standard ONNX.

use super::layers::LayerWeights;
use super::plan::{Linear, Plan, PlanStep};
use crate::import::onnx::writer::{Attribute, OnnxWriter};
use crate::ir::Window;
use crate::spec::network::Activation;

impl super::Layers {
    /// Exports the model without batch normalisation. It has the same graph as the trained model, for cost estimates.
    pub(crate) fn export_onnx(&self, parameters: &[f32]) -> Vec<u8> {
        write_onnx(&self.plan, &self.build_weights(parameters))
    }
}

/// Any batch normalisation must be folded into `layer_weights`.
pub(crate) fn write_onnx(plan: &Plan, layer_weights: &[LayerWeights<'_>]) -> Vec<u8> {
    let mut writer = OnnxWriter::default();
    let mut names = vec![OnnxWriter::INPUT_NAME.to_owned()];
    let mut is_flat = plan.input.len() == 1;
    for (number, step) in (1..).zip(&plan.steps) {
        let name = match step {
            &PlanStep::Linear { input, layer, shortcut, has_activation } => {
                let linear = &plan.linears[layer];
                let mut value = names[input].clone();
                let name = |part: &str| format!("{}/{part}", linear.name);
                if linear.is_dense && !std::mem::replace(&mut is_flat, true) {
                    value = writer.add_node("Flatten", name("flatten"), &[&value], Vec::new());
                }
                value = write_linear(&mut writer, linear, &layer_weights[layer], &value);
                if let Some(shortcut) = shortcut {
                    value = writer.add_node("Add", name("add"), &[&value, &names[shortcut]], Vec::new());
                }
                let op = match plan.activation {
                    Activation::Relu => "Relu",
                    Activation::Sigmoid => "Sigmoid",
                    Activation::Tanh => "Tanh",
                };
                if has_activation {
                    writer.add_node(op, name(plan.activation.word()), &[&value], Vec::new())
                } else {
                    value
                }
            }
            PlanStep::Pool { input, window, is_max } => {
                let op = if *is_max { "MaxPool" } else { "AveragePool" };
                writer.add_node(op, format!("pool{number}"), &[&names[*input]], build_window_attributes(window))
            }
            PlanStep::Sum(terms) => {
                (1..).zip(&terms[1..]).fold(names[terms[0].0].clone(), |sum, (term, &(value, _))| {
                    writer.add_node("Add", format!("sum{number}/{term}"), &[&sum, &names[value]], Vec::new())
                })
            }
        };
        names.push(name);
    }
    writer.into_model_bytes(&plan.input, plan.output().channels)
}

fn write_linear(writer: &mut OnnxWriter, linear: &Linear, layer: &LayerWeights<'_>, input: &str) -> String {
    let row_count = linear.row_count();
    let output_count = linear.output.channels;
    let [height, width] = linear.window.kernel;
    let mut weights = vec![0.0; output_count * row_count];
    for (row, row_weights) in layer.filter.weights.chunks(linear.output.pitch).enumerate() {
        weights[linear.onnx_input_index(row)..]
            .iter_mut()
            .step_by(row_count)
            .zip(row_weights)
            .for_each(|(target, source)| *target = *source);
    }
    let (op, shape, attributes) = match linear.is_dense {
        true => ("Gemm", vec![output_count, row_count], vec![Attribute::from_int("transB", 1)]),
        false => {
            ("Conv", vec![output_count, linear.input.channels, height, width], build_window_attributes(&linear.window))
        }
    };
    let weights = writer.add_constant(format!("{}/weights", linear.name), &shape, weights);
    let biases =
        writer.add_constant(format!("{}/biases", linear.name), &[output_count], layer.biases[..output_count].to_vec());
    writer.add_node(op, linear.name.clone(), &[input, &weights, &biases], attributes)
}

fn build_window_attributes(window: &Window) -> Vec<Attribute> {
    let ints = |name, values: &[usize]| Attribute::from_ints(name, values.iter().map(|&value| value as i64));
    let pads = [window.pads_before, window.pads_after];
    vec![ints("kernel_shape", &window.kernel), ints("strides", &window.strides), ints("pads", pads.as_flattened())]
}
