use std::f64::consts::{PI, TAU};

use num_complex::{Complex32, Complex64};

use super::free_space::{PropagationModel, compute_impulse_response};
use super::*;
use crate::base::units::Length;
use crate::ir::diffractive::ExpresswayTap;
use crate::spec::grid::Grid;
use crate::spec::optical_setup::{Boundary, Encoding, InputPlane, OpticalSetup, Propagator, Resize};
use crate::spec::readout::{Pool, Readout, Score};

fn from_mm(length: f64) -> Length {
    Length::from_si(length / 1e3)
}

fn to_complex64(value: Complex32) -> Complex64 {
    Complex64::new(value.re.into(), value.im.into())
}

fn generate_random_field(grid: Grid, seed: u64) -> OpticalField {
    let mut rng = fastrand::Rng::with_seed(seed);
    OpticalField::from_fn(grid, |_, _| Complex32::new(rng.f32() - 0.5, rng.f32() - 0.5))
}

/// Propagates `field` across `gap_mm` at a wavelength of 1 mm.
fn propagate_field(
    mut field: OpticalField,
    propagator: Propagator,
    boundary: Boundary,
    pitch_mm: f64,
    gap_mm: f64,
) -> OpticalField {
    let propagation = PropagationModel {
        propagator,
        boundary,
        grid: field.grid(),
        pitch: from_mm(pitch_mm),
        wavelength: from_mm(1.0),
    };
    propagation.build_convolution(from_mm(gap_mm)).convolve_field(&mut field, &mut ConvolutionWorkspace::default());
    field
}

fn compute_relative_error(field: &OpticalField, expected: impl Fn(usize, usize) -> Complex64) -> f64 {
    let squared_errors =
        field.grid().iter_positions().map(|(y, x)| (to_complex64(field.get(y, x)) - expected(y, x)).norm_sqr());
    (squared_errors.sum::<f64>() / field.total_power()).sqrt()
}

#[test]
fn rayleigh_sommerfeld_matches_direct_sum_on_any_grid() {
    for grid in [[1, 1], [1, 7], [16, 3], [13, 33], [40, 25], [9, 64], [28, 11]].map(Grid::from) {
        let source = generate_random_field(grid, 1);
        let field = propagate_field(source.clone(), Propagator::RayleighSommerfeld, Boundary::Open, 0.5, 6.0);
        let error = compute_relative_error(&field, |y, x| {
            let compute_contribution = |(v, u)| {
                to_complex64(source.get(v, u))
                    * compute_impulse_response(x as f64 - u as f64, y as f64 - v as f64, 12.0, 2.0)
            };
            grid.iter_positions().map(compute_contribution).sum()
        });
        assert!(error < 1e-5, "{grid}: {error}");
    }
}

#[test]
fn periodic_plane_wave_accumulates_only_axial_phase() {
    for grid in [[20, 24], [14, 17], [15, 22]].map(Grid::from) {
        let (fy, fx) = (2.0 / grid.rows as f64, -3.0 / grid.columns as f64);
        let compute_phase = |y: usize, x: usize| TAU * (fy * y as f64 + fx * x as f64);
        let source = OpticalField::from_fn(grid, |y, x| Complex32::cis(compute_phase(y, x) as f32));
        let squared_frequency = fx * fx + fy * fy;
        for (propagator, axial_frequency) in [
            (Propagator::AngularSpectrum, (1.0 - squared_frequency).sqrt()),
            (Propagator::Fresnel, 1.0 - squared_frequency / 2.0),
        ] {
            let field = propagate_field(source.clone(), propagator, Boundary::Periodic, 1.0, 7.3);
            assert!(
                compute_relative_error(&field, |y, x| Complex64::cis(
                    compute_phase(y, x) + TAU * 7.3 * axial_frequency
                )) < 1e-5,
                "{grid}"
            );
        }
    }
}

#[test]
fn every_propagator_matches_analytic_gaussian_beam() {
    let (waist, z) = (6.0, 100.0);
    let evaluate_beam = |y: usize, x: usize, z: f64| {
        let q = Complex64::new(1.0, z / (PI * waist * waist));
        let squared_radius = ((y as f64 - 45.0).powi(2) + (x as f64 - 50.0).powi(2)) * 0.25;
        (-squared_radius / (waist * waist * q)).exp() / q * Complex64::cis(TAU * z)
    };
    let source = OpticalField::from_fn([96, 101].into(), |y, x| (evaluate_beam(y, x, 0.0).re as f32).into());
    for &propagator in Propagator::ALL {
        let field = propagate_field(source.clone(), propagator, Boundary::Open, 0.5, z);
        let error = compute_relative_error(&field, |y, x| evaluate_beam(y, x, z));
        assert!(error < 0.01, "{propagator}: {error}");
    }
}

#[test]
fn band_limit_prevents_wraparound() {
    let evaluate_beam = |y: usize, x: usize| (-((y as f32 - 32.0).powi(2) + (x as f32 - 32.0).powi(2)) / 150.0).exp();
    let source =
        OpticalField::from_fn([64, 64].into(), |y, x| Complex32::from_polar(evaluate_beam(y, x), 1.4 * x as f32));
    let measure_power_ratio = |propagator| {
        propagate_field(source.clone(), propagator, Boundary::Open, 0.5, 128.0).total_power() / source.total_power()
    };
    assert!(measure_power_ratio(Propagator::AngularSpectrum) > 0.5);
    assert!(measure_power_ratio(Propagator::BandLimited) < 0.01 && measure_power_ratio(Propagator::Physical) < 0.01);
}

#[test]
fn physical_propagator_matches_oversampled_rayleigh_sommerfeld() {
    for (pitch, gap, oversample) in [(0.53, 10.0, 12), (0.53, 0.3, 12), (3.0, 20.0, 40)] {
        let source = generate_random_field([6, 5].into(), 2);
        let oversampled_field = OpticalField::from_fn(source.grid().oversampled(oversample), |y, x| {
            source.get(y / oversample, x / oversample)
        });
        let oversampled_field = propagate_field(
            oversampled_field,
            Propagator::RayleighSommerfeld,
            Boundary::Open,
            pitch / oversample as f64,
            gap,
        );
        let error = compute_relative_error(
            &propagate_field(source, Propagator::Physical, Boundary::Open, pitch, gap),
            |y, x| {
                Grid::from([oversample, oversample])
                    .iter_positions()
                    .map(|(v, u)| to_complex64(oversampled_field.get(y * oversample + v, x * oversample + u)))
                    .sum::<Complex64>()
                    / (oversample * oversample) as f64
            },
        );
        assert!(error < 0.01, "{pitch} mm pixels over {gap} mm: {error}");
    }
}

#[test]
fn image_resizing_matches_pytorch() {
    let resize_image = |resize| {
        let (input, mut field) = (
            InputPlane { size: [1, 5].into(), resize, encoding: Encoding::Amplitude },
            OpticalField::zeros([2, 8].into()),
        );
        input.write_input_field(&input.encode_image(&[10.0, 20.0], [1, 2].into()), [1, 2].into(), 1, &mut field);
        (0..8).map(|column| field.get(0, column).re.round()).collect::<Vec<_>>()
    };
    assert_eq!(resize_image(Resize::Bilinear), [0.0, 10.0, 11.0, 15.0, 19.0, 20.0, 0.0, 0.0]);
    assert_eq!(resize_image(Resize::Nearest), [0.0, 10.0, 10.0, 10.0, 20.0, 20.0, 0.0, 0.0]);
}

#[test]
fn taps_are_passive_and_realise_target_weights() {
    let weights = [Complex64::from(0.5), Complex64::ZERO, Complex64::from(-2.0), Complex64::new(0.0, 1.5)];
    let taps = ExpresswayTap::realise_weights(&weights);
    assert!((taps.iter().map(|tap| tap.combine_ratio).sum::<f64>() - 1.0).abs() < 1e-12 && taps[3].split_ratio == 1.0);
    assert!(
        ExpresswayTap::compute_weights(&taps)
            .iter()
            .zip(weights)
            .all(|(&actual, expected)| (to_complex64(actual) - expected / 4.0).norm() < 1e-6)
    );
}

/// Returns a stack of two random masks, and twelve random images.
fn build_small_stack(
    readout: Readout,
    encoding: Encoding,
    oversample: usize,
    has_expressway: bool,
) -> (MaskStack, ImageSet) {
    let input = InputPlane { size: [8, 13].into(), resize: Resize::Bilinear, encoding };
    let (grid, gaps) = (Grid::from([10, 18]), [3.0, 4.0, 5.0].map(from_mm).into());
    let setup = OpticalSetup { wavelength: from_mm(1.0), pitch: from_mm(0.6), grid, gaps, input, readout };
    let mut stack = MaskStack::with_physical_propagator(&setup, oversample);
    stack.masks = vec![generate_random_field(stack.grid(), 3), generate_random_field(stack.grid(), 4)];
    stack.set_expressway(has_expressway.then(|| vec![Complex32::new(0.3, 0.4), Complex32::new(-0.9, 0.1)]));
    let mut rng = fastrand::Rng::with_seed(5);
    (stack, ImageSet { grid: [2, 3].into(), pixels: (0..72).map(|_| rng.f32()).collect(), labels: Vec::new() })
}

fn build_readout(detector_width: usize, pool: Pool, score: Score) -> Readout {
    let build_regions = |corners: [[usize; 2]; 2]| corners.map(|[row, column]| [row, column, 1, detector_width]).into();
    Readout { detectors: build_regions([[1, 1], [5, 14]]), negative: build_regions([[1, 2], [0, 9]]), pool, score }
}

/// Narrow detectors exercise the per-point gradient, and wide detectors the per-image gradient.
#[test]
fn gradients_match_finite_differences() {
    let cases = [
        (3, Pool::Sum, Score::Contrast, Encoding::Amplitude, 2, false),
        (3, Pool::Max, Score::Difference, Encoding::Intensity, 1, true),
        (2, Pool::MaxAmplitude, Score::Contrast, Encoding::Amplitude, 1, true),
        (1, Pool::Sum, Score::Difference, Encoding::Phase, 1, false),
        (1, Pool::Sum, Score::Contrast, Encoding::Amplitude, 1, true),
    ];
    for (detector_width, pool, score, encoding, oversample, has_expressway) in cases {
        let (stack, images) =
            build_small_stack(build_readout(detector_width, pool, score), encoding, oversample, has_expressway);
        let objective =
            ClassificationObjective { readout: &stack.setup.readout, logit_scale: 2.0, power_reward_weight: 0.1 };
        let compute_loss = |sample_index: usize, readings: &[f32]| {
            objective.compute_loss(readings, &[[0.9, 0.1], [0.0, 1.0]][sample_index % 2])
        };
        let gradients = AdjointSolver::default().compute_gradient(&stack, &images, compute_loss).1;
        for (layer_index, gradient) in gradients.iter().enumerate() {
            let direction = generate_random_field(stack.grid(), 6);
            let [loss_plus, loss_minus] = [2e-3, -2e-3].map(|step_size: f32| {
                let mut perturbed_stack = stack.clone();
                perturbed_stack.masks[layer_index].add_scaled(step_size.into(), &direction);
                images
                    .compute_readings(&perturbed_stack)
                    .iter()
                    .enumerate()
                    .map(|(sample_index, readings)| compute_loss(sample_index, readings).0)
                    .sum::<f32>()
            });
            let derivative: f32 =
                stack.grid().iter_positions().map(|(y, x)| (gradient.get(y, x) * direction.get(y, x)).re).sum();
            assert!(
                ((loss_plus - loss_minus) / 4e-3 / derivative - 1.0).abs() < 0.02,
                "{pool}, layer {layer_index}: {loss_plus} {loss_minus} {derivative}"
            );
        }
    }
}

#[test]
fn response_matrix_matches_per_image_propagation() {
    for (detector_width, encoding, oversample) in
        [(1, Encoding::Amplitude, 1), (3, Encoding::Amplitude, 2), (1, Encoding::Phase, 1)]
    {
        let (stack, images) =
            build_small_stack(build_readout(detector_width, Pool::Sum, Score::Difference), encoding, oversample, true);
        let [propagated_readings, matrix_readings] = [1, 10_000].map(|image_count| {
            ImageScorer::new(&stack, images.grid, image_count).compute_readings(&images.pixels).concat()
        });
        assert!(
            propagated_readings.iter().zip(&matrix_readings).all(|(a, b)| (a / b - 1.0).abs() < 1e-3),
            "{detector_width}, {encoding}"
        );
    }
}

#[test]
fn fractional_translation_interpolates_between_pixels() {
    let point = OpticalField::from_fn([5, 20].into(), |y, x| f32::from((y, x) == (1, 15)).into());
    let translated_point = point.translated([2.0, 0.75]);
    assert_eq!([translated_point.get(3, 15).re, translated_point.get(3, 16).re], [0.25, 0.75]);
    assert_eq!(point.translated([-2.0, 0.0]).total_power(), 0.0);
}
