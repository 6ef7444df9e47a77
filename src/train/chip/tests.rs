use std::sync::Arc;

use fastrand::Rng;

use super::search::{MIXING_WEIGHT_COUNT, Search};
use super::*;
use crate::base::random::sample_normal;
use crate::import::onnx;
use crate::optics::{Core, MeshKind};
use crate::sim::reference::ReferenceModel;
use crate::spec::network::NetworkSpec;
use crate::spec::search::SearchSpec;

const SHAPE: [usize; 3] = [2, 9, 7];
const CELL: &str = "|nor_conv_3x3~0|+|avg_pool_3x3~0|nor_conv_1x1~1|+|skip_connect~0|none~1|nor_conv_3x3~2|";
/// These cover every kind of step, strides that skip pixels, even kernel sizes, and channels beyond one SIMD vector.
const NETWORKS: [&str; 5] = [
    "{layers: [{dense: 20}, {dense: 3}], activation: sigmoid}",
    "{layers: [{conv: 18, kernel: 4, stride: 3, padding: 2}, {dense: 5}, {dense: 3}], activation: tanh, batch_norm: false}",
    "{layers: [{conv: 3}, {residual: 5, stride: 2, repeat: 2}, {pool: global}, {dense: 3}], activation: tanh}",
    "{layers: [{pool: average, stride: 1}, {conv: 4, padding: 0}, {cells: 1}, {dense: 3}], activation: sigmoid, cell: CELL}",
    "{layers: [{conv: 4}, {pool: max, kernel: 3, stride: 2}, {conv: 33, stride: 2}, {dense: 3}]}",
];

fn parse_network(text: &str) -> NetworkSpec {
    serde_yaml::from_str(&text.replace("CELL", &format!("'{CELL}'"))).unwrap()
}

fn build_layers(text: &str, mode: &Mode) -> Layers {
    let network = parse_network(text);
    Layers::new(Plan::new(&network, &SHAPE, network.cell.map(Cells::Fixed)).unwrap(), mode)
}

fn generate_samples(count: usize) -> (Samples, Vec<usize>) {
    let mut rng = Rng::with_seed(1);
    let values = (0..count * SHAPE.iter().product::<usize>()).map(|_| sample_normal(&mut rng) as f32).collect();
    (Samples { values, labels: (0..count as u32).map(|sample| sample % 3).collect() }, (0..count).collect())
}

/// Compares directional derivatives with central differences, along the gradient and along two random directions.
fn assert_gradient_matches(
    model: &mut impl TrainableModel,
    parameters: &[f32],
    indices: &[usize],
    range: std::ops::Range<usize>,
) {
    let mut loss = |parameters: &[f32]| model.compute_loss_and_gradient(parameters, indices, &mut Rng::with_seed(2));
    let (gradient, mut rng) = (loss(parameters).1, Rng::with_seed(3));
    let norm = gradient[range.clone()].iter().map(|partial| partial * partial).sum::<f32>().sqrt();
    assert!(norm > 1e-3);
    for is_random in [false, true, true] {
        let mut direction = vec![0.0; parameters.len()];
        let rms = norm / (range.len() as f32).sqrt();
        range.clone().for_each(|index| {
            direction[index] = if is_random { rms * sample_normal(&mut rng) as f32 } else { gradient[index] } / norm
        });
        let displace = |distance: f32| {
            Vec::from_iter(parameters.iter().zip(&direction).map(|(value, direction)| value + distance * direction))
        };
        let numerical_derivative = (loss(&displace(2e-3)).0 - loss(&displace(-2e-3)).0) / 4e-3;
        let analytic_derivative: f32 =
            gradient.iter().zip(&direction).map(|(partial, direction)| partial * direction).sum();
        assert!(
            (numerical_derivative - analytic_derivative).abs() < 0.01 * norm + 2e-4,
            "{numerical_derivative} measured, {analytic_derivative} predicted, gradient norm {norm}"
        );
    }
}

#[test]
fn gradients_match_finite_differences_for_every_step_and_mode() {
    let ((samples, indices), settings) =
        (generate_samples(35), TrainSpec { smoothing: 0.1, jitter: 1, mirror: true, ..TrainSpec::default() });
    let core = |kind| Mode::Phase(Arc::new(Core::new(kind, 5).unwrap()));
    let modes = [Mode::Usv(4), core(MeshKind::Clements), Mode::Circulant(4), core(MeshKind::Reck), Mode::Usv(1)];
    for (text, other_mode) in NETWORKS.into_iter().zip(modes) {
        for mode in [Mode::Weight, other_mode] {
            let layers = build_layers(text, &mode);
            let parameters = layers.initialise_parameters(&mut Rng::with_seed(4)).unwrap();
            let mut model = Network::new(&layers, &settings, &samples, &indices, None).unwrap();
            assert_gradient_matches(&mut model, &parameters, &indices, 0..parameters.len());
        }
    }
}

#[test]
fn architecture_gradient_includes_the_loss_and_the_penalty() {
    let ((samples, indices), settings) = (generate_samples(24), TrainSpec::default());
    let layers =
        Layers::new(Plan::new(&parse_network(NETWORKS[3]), &SHAPE, Some(Cells::Mixed)).unwrap(), &Mode::Weight);
    let mut rng = Rng::with_seed(5);
    let parameters =
        [layers.initialise_parameters(&mut rng).unwrap(), (0..MIXING_WEIGHT_COUNT).map(|_| rng.f32()).collect()]
            .concat();
    let network = || Network::new(&layers, &settings, &samples, &indices, None).unwrap();

    struct MixingModel<'a>(Network<'a>, &'a [f32]);
    impl TrainableModel for MixingModel<'_> {
        fn compute_loss_and_gradient(
            &mut self,
            mixing_weights: &[f32],
            samples: &[usize],
            rng: &mut Rng,
        ) -> (f32, Vec<f32>) {
            self.0.compute_gradient(self.1, mixing_weights, GradientTarget::MixingWeights, samples, rng)
        }
        fn compute_accuracy(&self, mixing_weights: &[f32], samples: &[usize]) -> f64 {
            self.0.compute_accuracy(self.1, mixing_weights, samples)
        }
    }
    let (weights, mixing_weights) = parameters.split_at(layers.padded_parameter_count());
    assert_gradient_matches(&mut MixingModel(network(), weights), mixing_weights, &indices, 0..MIXING_WEIGHT_COUNT);

    // Without architecture samples, the architecture gradient is that of the penalty.
    let layer_samples = Vec::from_iter(indices.iter().copied().filter(|&index| super::search::is_layer_sample(index)));
    let search = SearchSpec { warm_up: 0.0, penalty: 1000.0, ..SearchSpec::default() };
    let mut model = Search::new(network(), &search, search.rate, |cell| {
        cell.count_operation(crate::spec::network::CellOperation::Conv3) as f64
    });
    let gradient = model.compute_loss_and_gradient(&parameters, &layer_samples, &mut rng).1;
    assert!(gradient[layers.padded_parameter_count()..].chunks(5).all(|edge| edge[3] > 0.0 && edge[2] < 0.0));
}

#[test]
fn exported_model_reproduces_the_training_logits() {
    let ((samples, indices), settings) = (generate_samples(30), TrainSpec::default());
    for text in NETWORKS {
        let (layers, mut rng) = (build_layers(text, &Mode::Usv(3)), Rng::with_seed(6));
        let parameters =
            Vec::from_iter(layers.initialise_parameters(&mut rng).unwrap().iter().map(|value| value + 0.1 * rng.f32()));
        let bytes = Network::new(&layers, &settings, &samples, &indices, None).unwrap().export_onnx(&parameters);
        let model = onnx::Model::from_bytes(bytes, "test".as_ref()).unwrap();
        let exported_outputs = ReferenceModel::new(&model, &SHAPE, &["scores".to_owned()])
            .unwrap()
            .compute_tensors(&samples.values, 30)
            .unwrap();

        // All samples fit in one shard, so its moments equal the folded moments.
        let weights = &layers.build_weights(&parameters);
        let pass = ForwardPass {
            layers: &layers,
            weights,
            mixing_weights: &[],
            uses_batch_norm: true,
            target: GradientTarget::None,
            noise: None,
        };
        let output = pass.run(samples.gather_images(&indices, layers.plan.volumes[0], None), 0);
        let expected = Vec::from_iter(output.logits().flatten().copied());
        assert_eq!(expected.len(), exported_outputs[0].len());
        assert!(
            expected
                .iter()
                .zip(&exported_outputs[0])
                .all(|(expected, exported_outputs)| (expected - exported_outputs).abs() < 1e-3),
            "{text}"
        );
    }
}

#[test]
fn every_mode_initialises_weights_with_the_same_variance() {
    let core = Mode::Phase(Arc::new(Core::new(MeshKind::Clements, 8).unwrap()));
    for mode in [Mode::Weight, Mode::Circulant(8), Mode::Usv(8), core] {
        let layers = build_layers("{layers: [{dense: 64}]}", &mode);
        let parameters = layers.initialise_parameters(&mut Rng::with_seed(7)).unwrap();
        let weights = layers.build_weights(&parameters);
        let sum_of_squares: f32 = weights[0].filter.weights.iter().map(|weight| weight * weight).sum();
        assert!((sum_of_squares / 64.0 / 2.0 - 1.0).abs() < 0.15, "{sum_of_squares}");
    }
}
