//! Compares the lengths of a core's waveguides, and of its interferometers' arms.

use std::f64::consts::TAU;

use super::extractor::{CircuitExtractor, TracedWaveguide, WaveguideRoute};
use super::waveguide_outline::{PM_PER_NM, pm_to_nm};
use crate::base::error::Violation;
use crate::check::{create_violation, nm_to_um};
use crate::geometry::Point;
use crate::optics::{CellOperation, OpticalPaths};

/// The largest path length difference within a core, and its location.
pub(crate) struct PathMismatch {
    pub(crate) length_nm: i64,
    pub(crate) location: Point,
    pub(crate) message: String,
}

/// Returns the largest path length difference at the outputs, or between the two inputs of any MZI or coupler.
pub(crate) fn find_max_mismatch(
    extractor: &CircuitExtractor<'_>,
    routes: &[WaveguideRoute<'_>],
    waveguides: &[TracedWaveguide],
) -> PathMismatch {
    let list_lengths = || (0..waveguides.len()).map(|index| (waveguides[index].length_pm, index));
    let ((max_length, longer), (min_length, shorter)) =
        (list_lengths().max().unwrap_or_default(), list_lengths().min().unwrap_or_default());
    let (mut excess, mut pair, mut location) =
        (max_length - min_length, [longer, shorter], routes[longer].output.position);
    for (input_index, waveguide) in waveguides.iter().enumerate() {
        for (stage, &[(coupler, distance), _]) in &waveguide.interferometers {
            let input_indices = &extractor.input_indices[*stage];
            let Some(&lower_index) = input_indices.iter().skip_while(|&&stage_input| stage_input != input_index).nth(1)
            else {
                continue;
            };
            let neighbour = waveguides[lower_index].interferometers.get(stage).map(|couplers| couplers[0]);
            if let Some((_, neighbour)) =
                neighbour.filter(|neighbour| neighbour.0 == coupler && (distance - neighbour.1).abs() > excess)
            {
                pair = if distance > neighbour { [input_index, lower_index] } else { [lower_index, input_index] };
                (excess, location) = ((distance - neighbour).abs(), extractor.couplers.instances[coupler].centres[0]);
            }
        }
    }
    let (length_nm, [longer, shorter]) = (pm_to_nm(excess), pair.map(|index| routes[index].format_name()));
    PathMismatch {
        length_nm,
        location,
        message: format!("{longer} has run {} µm further than {shorter}", nm_to_um(length_nm)),
    }
}

/// Returns, for each heater, the phase that an MZI's heated arm gains from being longer than the other arm.
pub(crate) fn compute_arm_phases(
    extractor: &CircuitExtractor<'_>,
    routes: &[WaveguideRoute<'_>],
    waveguides: &[TracedWaveguide],
    tolerance_violations: &mut Vec<Violation>,
) -> Result<Vec<f64>, Violation> {
    let (process, mut phases) = (extractor.process, vec![0.0; extractor.core.heaters().len()]);
    let coupler_excess_pm = extractor.couplers.excess_length_nm * PM_PER_NM;
    for (stage, elements) in extractor.core.stages().iter().map(|stage| &stage.elements).enumerate() {
        let operations = elements.iter().flat_map(|element| std::iter::repeat(element).zip(element.cell.operations()));
        for (element, operation) in operations {
            let CellOperation::Interferometer { heater } = *operation else { continue };
            let (mode, heater_index) = (element.mode, element.first_heater + heater);
            let measure_arm = |mode: usize| {
                let [(first, start), (second, end)] =
                    waveguides[extractor.input_indices[stage][mode]].interferometers[&stage];
                ([first, second], end - start)
            };
            let (couplers, heated_length) = measure_arm(mode);
            let opposite_length = match element.lower_mode() {
                Some(lower_mode) => Some(measure_arm(lower_mode))
                    .filter(|lower_arm| lower_arm.0 == couplers)
                    .map(|lower_arm| lower_arm.1),
                None => (extractor.silicon.find_net_at(routes[extractor.input_indices[stage][mode]].start))
                    .and_then(|net| Some(extractor.measure_second_arm(net, couplers)? + coupler_excess_pm)),
            };
            let format_heater_name = || extractor.core.heaters()[heater_index].format_name(routes[mode].core_index);
            let location = extractor.couplers.instances[couplers[0]].centres[0];
            let Some(opposite_length) = opposite_length else {
                return Err(create_violation(
                    "open",
                    location,
                    format!("the arm opposite {} does not join both couplers", format_heater_name()),
                ));
            };
            let excess_nm = (heated_length - opposite_length) as f64 / PM_PER_NM as f64;
            phases[heater_index] = TAU * process.waveguide.effective_index * excess_nm / process.wavelength.nm() as f64;
            if excess_nm.abs() > process.rules.tolerance.nm() as f64 + 0.01 {
                let (name, phase) = (format_heater_name(), phases[heater_index]);
                let message =
                    format!("the arm under {name} differs from the other by {excess_nm:+.1} nm, or {phase:+.2} rad");
                tolerance_violations.push(create_violation("arm-imbalance", location, message));
            }
        }
    }
    Ok(phases)
}

/// Returns the measured length of each mode in each stage. A stage starts at its first coupler. A stage with no
/// coupler on a mode keeps its nominal length, and the preceding stage takes the remainder of the measured length.
pub(crate) fn measure_stage_lengths(
    extractor: &CircuitExtractor<'_>,
    waveguides: &[TracedWaveguide],
    nominal: &OpticalPaths,
) -> OpticalPaths {
    let mut paths = nominal.clone();
    let stage_count = paths.length_nm.len();
    for (input_index, waveguide) in waveguides[..waveguides.len() - 1].iter().enumerate() {
        let find_mode = |stage: usize| {
            extractor.input_indices[stage]
                .iter()
                .position(|&stage_input| stage_input == input_index)
                .unwrap_or(input_index)
        };
        let stage_starts = waveguide.interferometers.range(1..).map(|(&stage, couplers)| (stage, couplers[0].1));
        let (mut from_stage, mut start) = (0, 0);
        for (to_stage, end) in stage_starts.chain([(stage_count, waveguide.length_pm)]) {
            let idle_length_nm = (from_stage + 1..to_stage)
                .fold(0, |sum: i64, stage| sum.saturating_add(nominal.length_nm[stage][find_mode(stage)]));
            paths.length_nm[from_stage][find_mode(from_stage)] =
                (pm_to_nm(end) - pm_to_nm(start)).saturating_sub(idle_length_nm);
            (from_stage, start) = (to_stage, end);
        }
    }
    paths
}
