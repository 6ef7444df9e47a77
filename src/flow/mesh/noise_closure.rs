//! Noise closure: chooses how long heaters settle and how often each symbol is sent, from the link budget.
//! Test data has no part in it.

use crate::backends::mesh::MeshDesign;
use crate::base::error::Result;
use crate::base::random::sample_normal;
use crate::base::units::Time;
use crate::import::data::{Dataset, SampleBatch};
use crate::ir::{Op, OpticalLayer, count_elements, count_programs_by_core};
use crate::sim::link_budget::{
    LayerErrors, compute_settling_sensitivity, get_noise_amplification, predict_layer_errors, sum_layer_noise,
};
use crate::sim::mesh::Simulator;
use crate::spec::DesignSpec;
use crate::spec::limits::DEFAULT_MAX_OUTPUT_ERROR;
use crate::spec::system::MAX_SYMBOL_REPEATS;

/// The fractions of `max_output_error` that are allocated to receiver noise and to the settling residual.
const NOISE_FRACTION: f64 = 0.3;
const SETTLING_FRACTION: f64 = 0.1;
/// On a reprogrammed core, repeats that add less than this fraction of the settling time cost almost nothing.
const LOW_COST_TIME_FRACTION: f64 = 0.1;
/// Such repeats stop when a layer's noise is this fraction of its quantization error.
const NEGLIGIBLE_NOISE_RATIO: f64 = 0.3;
/// The smallest error budget that is planned for, so that a limit of 0 gives a finite settling time.
const MIN_ERROR_BUDGET: f64 = 1e-6;
/// The noise gain is measured on up to this many samples, whose largest value holds up to this many numbers.
const MAX_PROBE_SAMPLE_COUNT: usize = 128;
const MAX_PROBE_ELEMENT_COUNT: usize = 1 << 18;
/// A network with a larger value than this is not probed, since one sample would dominate the compile time.
const MAX_PROBED_VALUE_SIZE: usize = 1 << 22;

/// Sets the settling time, the noise gain and each layer's symbol repeats of a design whose codes are chosen.
pub(crate) fn close_noise_budget(design: &mut MeshDesign, spec: &DesignSpec) -> Result<()> {
    // A looser limit on the output error does not loosen the limit on accuracy.
    let error_budget = spec.limits.max_output_error().clamp(MIN_ERROR_BUDGET, DEFAULT_MAX_OUTPUT_ERROR);
    let settling_time = choose_settling_time(design, &design.graph.optical_layers()?, SETTLING_FRACTION * error_budget);
    design.hardware.settling_time = Some(settling_time);

    let errors = predict_layer_errors(design)?;
    set_symbol_repeats(design, &errors, NOISE_FRACTION * error_budget)?;
    let predicted_noise = sum_layer_noise(&design.graph.optical_layers()?, &errors);
    let noise_gain = measure_noise(design, spec)?.map(|measured_noise| measured_noise / predicted_noise);
    design.hardware.noise_gain = noise_gain.filter(|gain| gain.is_finite() && *gain > 0.0);
    set_symbol_repeats(design, &errors, NOISE_FRACTION * error_budget / get_noise_amplification(design))
}

/// Simulates the relative error that receiver noise causes at the last optical layer, on calibration samples or
/// else on Gaussian ones. Sparse activations and cancellation can make it several times the sum of the layers' own.
/// Returns `None` where there is nothing to learn from it, or where the network cannot take such samples.
fn measure_noise(design: &MeshDesign, spec: &DesignSpec) -> Result<Option<f64>> {
    let (graph, layers) = (&design.graph, design.graph.optical_layers()?);
    let largest_size =
        graph.topological_order().iter().map(|&node| count_elements(graph[node].value_type.shape())).max().unwrap_or(1);
    let is_informative = layers.len() > 1 || spec.data.calibration.is_some();
    let Some(last_layer) = layers.last().filter(|_| is_informative && largest_size <= MAX_PROBED_VALUE_SIZE) else {
        return Ok(None);
    };
    let sample_count = (MAX_PROBE_ELEMENT_COUNT / largest_size).clamp(1, MAX_PROBE_SAMPLE_COUNT);
    let batch = match &spec.data.calibration_source() {
        Some(source) => {
            let mut data = Dataset::open(source, &spec.data.preprocessing())?;
            data.fit_static_shape(graph.input_shape())?;
            data.read_subsample(sample_count)?
        }
        None => {
            let random = &mut fastrand::Rng::with_seed(0);
            let values =
                (0..sample_count * count_elements(graph.input_shape())).map(|_| sample_normal(random) as f32).collect();
            SampleBatch { first_index: 0, sample_count, values, labels: None }
        }
    };
    let (simulator, nodes) = (Simulator::with_noise(design, Some(0))?, [last_layer.detect]);
    let (Ok(clean), Ok(noisy)) = rayon::join(
        || simulator.run(&batch.values, batch.sample_count, &nodes),
        || simulator.run_batch(&batch, &nodes),
    ) else {
        return Ok(None);
    };
    let signal: f64 = clean[0].iter().map(|&value| f64::from(value).powi(2)).sum();
    let noise: f64 = clean[0].iter().zip(&noisy[0]).map(|(clean, noisy)| f64::from(noisy - clean).powi(2)).sum();
    Ok(Some((noise / signal).sqrt()))
}

fn set_symbol_repeats(design: &mut MeshDesign, errors: &[LayerErrors], max_noise: f64) -> Result<()> {
    let layers = design.graph.optical_layers()?;
    let repeat_counts = match design.hardware.system.symbol_repeats {
        Some(repeat_count) => vec![repeat_count; layers.len()],
        None => choose_symbol_repeats(design, &layers, errors, max_noise),
    };
    let core_nodes = Vec::from_iter(layers.iter().map(|layer| layer.core));
    for (node, repeat_count) in core_nodes.into_iter().zip(repeat_counts) {
        if let Op::Core(programs) = &mut design.graph[node].op {
            programs.symbol_repeats = repeat_count;
        }
    }
    Ok(())
}

/// A first-order heater leaves e^(−t/τ) of a phase step after time t. The result is a multiple of τ/10.
fn choose_settling_time(design: &MeshDesign, layers: &[OpticalLayer<'_>], max_error: f64) -> Time {
    let time_constant_count = libm::log(compute_settling_sensitivity(&design.core, layers) / max_error).max(0.0);
    design.hardware.process.heater.time_constant * ((10.0 * time_constant_count).ceil() / 10.0)
}

fn choose_symbol_repeats(
    design: &MeshDesign,
    layers: &[OpticalLayer<'_>],
    errors: &[LayerErrors],
    max_noise: f64,
) -> Vec<u32> {
    let program_counts = count_programs_by_core(layers);
    let low_cost_periods = LOW_COST_TIME_FRACTION * design.compute_overheads().settling_periods;
    let describe_layer = |(layer, errors): (&OpticalLayer<'_>, &LayerErrors)| {
        let is_reprogrammed = layer.cores.iter().all(|core| program_counts[core] > 1);
        let batch_periods = layer.symbol_count() as f64 * f64::from(design.hardware.system.batch);
        let useful_repeats = (errors.single_symbol_noise / (NEGLIGIBLE_NOISE_RATIO * errors.quantization)).powi(2);
        RepeatProblem {
            noise: errors.single_symbol_noise,
            cost: layer.tile_count() as f64 * layer.symbol_count() as f64,
            min_repeats: if is_reprogrammed { (low_cost_periods / batch_periods).min(useful_repeats) } else { 1.0 },
        }
    };
    let problems = Vec::from_iter(layers.iter().zip(errors).map(describe_layer));
    allocate_repeats(&problems, max_noise)
}

/// One layer's part in the choice of repeats.
struct RepeatProblem {
    /// Its relative error with one repeat.
    noise: f64,
    /// The symbol periods that one repeat takes.
    cost: f64,
    min_repeats: f64,
}

/// Minimises Σ cost·R subject to Σ noise²/R ≤ `max_noise`². With a Lagrange multiplier λ, the optimum is
/// R = λ·noise/√cost. If no λ satisfies the constraint, every noisy layer gets [`MAX_SYMBOL_REPEATS`].
fn allocate_repeats(problems: &[RepeatProblem], max_noise: f64) -> Vec<u32> {
    let compute_repeats = |log_multiplier: f64| {
        let multiplier = libm::exp(log_multiplier);
        problems.iter().map(move |layer| {
            let repeats = (multiplier * layer.noise / layer.cost.sqrt()).max(layer.min_repeats);
            (repeats.ceil() as u32).clamp(1, MAX_SYMBOL_REPEATS)
        })
    };
    let (mut lower, mut upper) = (-64.0, 64.0);
    for _ in 0..40 {
        let middle = 0.5 * (lower + upper);
        let variances = problems
            .iter()
            .zip(compute_repeats(middle))
            .map(|(layer, repeats)| layer.noise.powi(2) / f64::from(repeats));
        if variances.sum::<f64>() <= max_noise.powi(2) {
            upper = middle;
        } else {
            lower = middle;
        }
    }
    compute_repeats(upper).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocate(layers: &[[f64; 2]], max_noise: f64) -> Vec<u32> {
        let problems = layers.iter().map(|&[noise, cost]| RepeatProblem { noise, cost, min_repeats: 1.0 });
        allocate_repeats(&Vec::from_iter(problems), max_noise)
    }

    #[test]
    fn repeats_follow_the_square_of_the_noise_up_to_the_limit() {
        assert_eq!(allocate(&[[0.0999, 1.0]], 0.01), [100]);
        assert_eq!(allocate(&[[0.001, 1.0], [0.0, 1.0]], 0.01), [1, 1]);
        assert_eq!(allocate(&[[10.0, 1.0], [f64::INFINITY, 1.0]], 0.01), [MAX_SYMBOL_REPEATS; 2]);
    }

    #[test]
    fn a_layer_with_a_hundredth_of_the_cost_gets_ten_times_the_repeats() {
        let repeats = allocate(&[[0.1, 100.0], [0.1, 1.0]], 0.01);
        assert!(repeats[0].abs_diff(110) <= 1 && repeats[1].abs_diff(1100) <= 10, "{repeats:?}");
    }
}
