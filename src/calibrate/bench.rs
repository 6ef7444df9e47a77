//! Simulates the measurements of a plan.

use fastrand::Rng;
use rayon::prelude::*;

use crate::backends::mesh::measurements::{Detector, Measurement, MeasurementPlan};
use crate::base::random::{derive_seed, sample_normal};
use crate::optics::{BeamMatrix, CoreModel, HeaterFields, PhaseShifterModel};

/// Returns each measurement's index and readings. A reading has two Gaussian errors, whose standard deviations are
/// `noise` times the reading and `noise` times a typical reading.
pub(crate) fn simulate_readings(
    core_model: &CoreModel<'_>,
    plan: &MeasurementPlan,
    noise: f64,
    seed: u64,
) -> Vec<(usize, Vec<f64>)> {
    let simulate_measurement =
        |(index, Measurement { setting_index: setting, detector, inputs }): (usize, &Measurement)| {
            let (mut fields, optics) =
                (BeamMatrix::new(inputs.len(), 1, |mode, _| inputs[mode].into()), &core_model.optics);
            optics.propagate_forward(
                &optics.compute_phasors(&core_model.drive.compute_phases(&plan.settings[*setting])),
                &mut fields,
                &mut HeaterFields::default(),
            );
            let (rng, typical_power) = (&mut Rng::with_seed(derive_seed(seed, [index])), 0.5 / inputs.len() as f64);
            let read_output = |mode| {
                let (value, typical) = match detector {
                    Detector::Power => (fields.field(mode, 0).norm_sqr(), typical_power),
                    Detector::Homodyne => (fields.field(mode, 0).re, (typical_power / 2.0).sqrt()),
                };
                value + noise * (value * sample_normal(rng) + typical * sample_normal(rng))
            };
            (index, (0..inputs.len()).map(read_output).collect())
        };
    plan.measurements.par_iter().enumerate().map(simulate_measurement).collect()
}
