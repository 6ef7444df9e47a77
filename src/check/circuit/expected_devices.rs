//! Compares the heaters, couplers and crossings along a waveguide with the core's netlist.

use std::collections::BTreeMap;

use super::CROSSING_RULE;
use super::couplers::ExtractedCoupler;
use super::extractor::{COUPLER_LENGTH_TOLERANCE, CircuitExtractor, TracedWaveguide, WaveguideRoute};
use super::waveguide_outline::{PM_PER_NM, WaveguideSegment};
use crate::base::error::Violation;
use crate::check::{create_violation, nm_to_um};
use crate::optics::Primitive;

/// A device that the netlist puts on a waveguide. `partner` is the input mode index of the other waveguide.
#[derive(Clone, Copy)]
enum ExpectedDevice {
    Heater(usize),
    /// A coupler to another mode, or to an attenuator's second arm if `partner` is `None`.
    Coupler {
        stage: usize,
        partner: Option<usize>,
    },
    /// A crossing with another mode, or a dummy crossing if `partner` is `None`.
    Crossing {
        stage: usize,
        partner: Option<usize>,
    },
}

impl CircuitExtractor<'_> {
    /// Checks that `segment` passes exactly the expected devices in order, and measures the couplers' positions.
    pub(super) fn compare_devices(
        &self,
        route: &WaveguideRoute<'_>,
        net: usize,
        segment: &WaveguideSegment<'_>,
        routes: &BTreeMap<usize, &WaveguideRoute<'_>>,
    ) -> Result<TracedWaveguide, Violation> {
        let name = route.format_name();
        let locate_coupler = |&(index, side): &(usize, usize)| {
            Some((segment.find_position(self.couplers.instances[index].centres[side])?, index, side))
        };
        let mut found_couplers: Vec<_> = self.couplers_by_net[net].iter().filter_map(locate_coupler).collect();
        found_couplers.sort_unstable();
        let mut found_couplers = found_couplers.into_iter().peekable();
        let (mut waveguide, mut last_position, mut location) = (TracedWaveguide::default(), 0, route.start);
        let crossings = self.silicon.crossings(net).iter();
        let mut found_crossings: Vec<_> = crossings
            .filter_map(|&(location, other_net)| Some((segment.find_position(location)?, location, other_net)))
            .collect();
        found_crossings.sort_unstable();
        let mut found_crossings = found_crossings.into_iter();
        let describe_column = |stage: usize| {
            let stage = &self.core.stages()[stage];
            format!("{name} in column {}{}", stage.section, stage.column)
        };
        for device in self.list_expected_devices(route.mode) {
            match device {
                ExpectedDevice::Crossing { stage, partner } => {
                    let next_coupler_position =
                        found_couplers.peek().map_or(segment.length_pm(), |&(position, ..)| position);
                    let Some((position, centre, other_net)) = found_crossings
                        .next()
                        .filter(|candidate| (last_position..next_coupler_position).contains(&candidate.0))
                    else {
                        return Err(create_violation(
                            CROSSING_RULE,
                            location,
                            format!("{} lacks a crossing", describe_column(stage)),
                        ));
                    };
                    (last_position, location) = (position, centre);
                    let other_route = other_net.and_then(|other_net| routes.get(&other_net));
                    if other_route.map(|other_route| (other_route.core_index, other_route.mode))
                        != partner.map(|mode| (route.core_index, Some(mode)))
                    {
                        let actual = other_route
                            .map_or("a stray or broken waveguide".to_owned(), |other_route| other_route.format_name());
                        return Err(create_violation(
                            CROSSING_RULE,
                            location,
                            format!("{} should not cross {actual}", describe_column(stage)),
                        ));
                    }
                }
                ExpectedDevice::Heater(heater) => {
                    let heater = self.core.heaters()[heater].format_name(route.core_index);
                    let Some(Some(wired_heater)) = self.wiring.heaters.get(heater.as_str()) else { continue };
                    let next_coupler_position =
                        found_couplers.peek().map_or(segment.length_pm(), |&(position, ..)| position);
                    let Some(position) = segment
                        .find_position(wired_heater.centre)
                        .filter(|candidate| (last_position..next_coupler_position).contains(candidate))
                    else {
                        let message =
                            format!("the pad of {heater} drives a heater outside the expected position on {name}");
                        return Err(create_violation("heater", wired_heater.centre, message));
                    };
                    (last_position, location) = (position, wired_heater.centre);
                }
                ExpectedDevice::Coupler { stage, partner } => {
                    let column_name = describe_column(stage);
                    let Some((position, index, side)) = found_couplers.next() else {
                        return Err(create_violation("coupler", location, format!("{column_name} lacks a coupler")));
                    };
                    let coupler = &self.couplers.instances[index];
                    (last_position, location) = (position, coupler.centres[side]);
                    let other_route = routes.get(&coupler.nets[1 - side]);
                    if other_route.map(|other_route| (other_route.core_index, other_route.mode))
                        != partner.map(|mode| (route.core_index, Some(mode)))
                    {
                        let Some(actual) = other_route.map(|other_route| other_route.format_name()) else {
                            return Err(create_violation(
                                "coupler",
                                location,
                                format!("{name} couples to a stray or broken waveguide"),
                            ));
                        };
                        let expected = partner.map_or("its attenuator".to_owned(), |mode| format!("mode {mode}"));
                        return Err(create_violation(
                            "coupler",
                            location,
                            format!("{column_name} couples to {actual}, not to {expected}"),
                        ));
                    }
                    if let Some(fault) = self.check_coupler_dimensions(coupler) {
                        return Err(create_violation(
                            "coupler",
                            location,
                            format!("a coupler of {column_name} {fault}"),
                        ));
                    }
                    let previous_device = (index, position + waveguide.length_pm);
                    waveguide.interferometers.entry(stage).or_insert([previous_device; 2])[1] = previous_device;
                    waveguide.length_pm += self.couplers.excess_length_nm * PM_PER_NM;
                }
            }
        }
        if let Some((_, index, side)) = found_couplers.next() {
            let message = format!("{name} runs close enough to another waveguide to couple");
            return Err(create_violation("coupler", self.couplers.instances[index].centres[side], message));
        }
        if let Some((_, centre, _)) = found_crossings.next() {
            return Err(create_violation(CROSSING_RULE, centre, format!("{name} has a crossing too many")));
        }
        waveguide.length_pm += segment.length_pm();
        Ok(waveguide)
    }

    /// Describes how a drawn `coupler` differs from the process's coupler, or returns `None` if it is within tolerance.
    fn check_coupler_dimensions(&self, coupler: &ExtractedCoupler) -> Option<String> {
        let ([gap, length], expected) = (coupler.gap_and_length_nm?, &self.process.coupler);
        if let Some(cell) = &self.process.cells.coupler {
            return Some(format!("is not the cell `{}`", cell.name));
        }

        let length_tolerance = COUPLER_LENGTH_TOLERANCE * expected.length.nm() as f64;
        let is_within_tolerance = (gap - expected.gap.nm()).abs() <= self.process.rules.tolerance.nm()
            && (-length_tolerance..=length_tolerance + self.compute_coupler_rounding())
                .contains(&((length - expected.length.nm()) as f64));
        let [gap, length] = [gap, length].map(nm_to_um);
        (!is_within_tolerance)
            .then(|| format!("has a gap of {gap} µm over {length} µm, not {} over {}", expected.gap, expected.length))
    }

    /// Returns the devices on the waveguide of `input_mode` (`None` for the reference), in propagation order.
    fn list_expected_devices(&self, input_mode: Option<usize>) -> Vec<ExpectedDevice> {
        let mut expected_devices = Vec::new();
        for (stage, (devices, input_indices)) in self.core.stages().iter().zip(&self.input_indices).enumerate() {
            let mode =
                input_indices.iter().position(|&input_index| Some(input_index) == input_mode).unwrap_or(usize::MAX);
            let previous_count = expected_devices.len();
            for element in devices.elements.iter().filter(|element| element.modes().contains(&mode)) {
                let partner =
                    element.modes().find(|&arm_mode| arm_mode != mode).map(|arm_mode| input_indices[arm_mode]);
                expected_devices.extend(element.cell.primitives().iter().filter_map(|primitive| match *primitive {
                    Primitive::PhaseShifter { heater } => {
                        (element.mode == mode).then_some(ExpectedDevice::Heater(element.first_heater + heater))
                    }
                    Primitive::Coupler { .. } => Some(ExpectedDevice::Coupler { stage, partner }),
                    Primitive::Crossing => Some(ExpectedDevice::Crossing { stage, partner }),
                }));
            }
            if devices.has_crossings() && expected_devices.len() == previous_count {
                expected_devices.push(ExpectedDevice::Crossing { stage, partner: None });
            }
        }
        expected_devices
    }
}
