//! Minimises a smooth function by limited-memory BFGS with backtracking.

use std::collections::VecDeque;

use faer::Col;

/// The number of recent steps that approximate the Hessian.
const HISTORY_LENGTH: usize = 30;
/// The search stops when this many consecutive steps reduce the objective by less than this fraction in total.
const CONVERGENCE_CRITERION: (usize, f64) = (10, 1e-3);
/// The largest change of any variable in the first step.
const INITIAL_STEP_SIZE: f64 = 0.05;

/// Returns a local minimum near the initial `position`. `objective` returns a positive value and its gradient.
pub(crate) fn find_minimum(
    mut position: Col<f64>,
    max_iterations: usize,
    objective: impl Fn(&Col<f64>) -> (f64, Col<f64>),
) -> Col<f64> {
    let ((mut value, mut gradient), mut values) = (objective(&position), Vec::new());
    let mut history: VecDeque<(Col<f64>, Col<f64>, f64)> = VecDeque::new();
    let dot = |a: &Col<f64>, b: &Col<f64>| a.transpose() * b;
    let progress = crate::base::progress::ProgressTask::with_total("Fitting", max_iterations);
    for iteration in 0..max_iterations {
        progress.set_completed(iteration);
        if iteration >= CONVERGENCE_CRITERION.0
            && values[iteration - CONVERGENCE_CRITERION.0] - value < CONVERGENCE_CRITERION.1 * value
        {
            break;
        }
        values.push(value);
        let (mut direction, mut weights) = (-&gradient, Vec::new());
        for (displacement, gradient_change, curvature) in history.iter().rev() {
            weights.push(dot(displacement, &direction) / curvature);
            direction -= gradient_change * weights[weights.len() - 1];
        }
        direction *=
            history.back().map_or(INITIAL_STEP_SIZE / gradient.norm_max(), |(_, gradient_change, curvature)| {
                curvature / dot(gradient_change, gradient_change)
            });
        for ((displacement, gradient_change, curvature), weight) in history.iter().zip(weights.into_iter().rev()) {
            direction += displacement * (weight - dot(gradient_change, &direction) / curvature);
        }
        let accepted_step =
            (0..12).map(|halving_count| &direction * 0.5f64.powi(halving_count)).find_map(|displacement| {
                let (next_value, next_gradient) = objective(&(&position + &displacement));
                (next_value < value + 1e-4 * dot(&gradient, &displacement)).then_some((
                    displacement,
                    next_value,
                    next_gradient,
                ))
            });
        let Some((displacement, next_value, next_gradient)) = accepted_step else { break };
        let gradient_change = &next_gradient - &gradient;
        let curvature = dot(&displacement, &gradient_change);
        (position, value, gradient) = (position + &displacement, next_value, next_gradient);
        if curvature > 0.0 {
            history.push_back((displacement, gradient_change, curvature));
        }
        if history.len() > HISTORY_LENGTH {
            history.pop_front();
        }
    }
    position
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converges_to_the_minimum_of_the_rosenbrock_function() {
        let evaluate_rosenbrock = |position: &Col<f64>| {
            let (x, residual) = (position[0], position[1] - position[0] * position[0]);
            (
                (1.0 - x).powi(2) + 100.0 * residual * residual,
                faer::col![2.0 * (x - 1.0) - 400.0 * x * residual, 200.0 * residual],
            )
        };
        assert!(
            (find_minimum(faer::col![0.0, 0.5], 200, evaluate_rosenbrock) - faer::col![1.0, 1.0]).norm_max() < 1e-5
        );
    }
}
