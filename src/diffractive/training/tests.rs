use super::*;
use crate::spec::train::PhaseInitialization;

#[test]
fn gradient_matches_finite_differences_for_each_parameter_kind() {
    let cases = [
        ("detectors: {classes: 3, size: 3}", "{}"),
        (
            "detectors: {classes: 3, size: 1, differential: true}, score: contrast, expressway: w, rings: {grid: 12}",
            "{jitter: 1}",
        ),
        (
            "detectors: {classes: 3, size: 1}, expressway: w, oversample: 2",
            "{misalignment: {lateral: 0.3 mm, axial: 0.1 mm}}",
        ),
    ];
    for (keys, settings) in cases {
        let common_keys =
            "masks: m.npz, wavelength: 1 mm, pitch: 0.6 mm, gaps: [3 mm, 4 mm, 4 mm, 5 mm], input: {size: 9}";
        let spec: DiffractiveSpec =
            serde_yaml::from_str(&format!("{{{common_keys}, propagator: physical, {keys}}}")).unwrap();
        let settings = TrainSpec { whitening: 0.0, sharpness: Some(2.0), ..serde_yaml::from_str(settings).unwrap() };
        let (setup, mut rng, samples) =
            (spec.build_setup([12, 12].into()).unwrap(), Rng::with_seed(1), Vec::from_iter(0..20));
        let (pixels, labels) = ((0..180).map(|_| rng.f32()).collect(), (0..20).map(|sample| sample % 3).collect());
        let (images, parameterization) = (
            ImageSet { grid: [3, 3].into(), pixels, labels },
            MaskParameterization::new(&spec, &setup, None, &mut rng).unwrap(),
        );
        let mut network = TrainableMaskNetwork::new(&spec, &setup, &parameterization, &settings, &images, &samples);
        let parameters = parameterization.initialize_parameters(Some(PhaseInitialization::Random), &mut rng);
        let mut evaluate_gradient =
            |parameters: &[f32]| network.compute_loss_and_gradient(parameters, &samples, &mut Rng::with_seed(2));
        let gradient = evaluate_gradient(&parameters).1;
        // Perturb all parameters, then only the last three, which are the expressway weights if there are any.
        for first_index in [0, parameters.len() - 3] {
            let direction: Vec<f32> = gradient
                .iter()
                .enumerate()
                .map(|(index, component)| if index < first_index { 0.0 } else { component.signum() * rng.f32() })
                .collect();
            let step_size = if first_index == 0 { 2e-3 } else { 3e-2 };
            let [forward_loss, backward_loss] = [step_size, -step_size].map(|step_size| {
                evaluate_gradient(
                    &parameters.iter().zip(&direction).map(|(p, d)| p + step_size * d).collect::<Vec<_>>(),
                )
                .0
            });
            let derivative: f32 = gradient.iter().zip(&direction).map(|(derivative, step)| derivative * step).sum();
            assert!(
                ((forward_loss - backward_loss) / (2.0 * step_size) / derivative - 1.0).abs() < 0.02,
                "{keys}, from {first_index}: {forward_loss} {backward_loss} {derivative}"
            );
        }
    }
}
