//! Traces each mode's waveguide from end to end, and checks its width and its bends.

use std::collections::BTreeMap;

use super::couplers::{ExtractedCoupler, ExtractedCouplers};
use super::strands::WaveguideNets;
use super::waveguide_outline::{SidewallEdge, WaveguideOutline, WaveguideSegment, compute_curve_tolerance};
use super::wiring::ExtractedWiring;
use crate::backends::terminals::PortRecord;
use crate::base::error::Violation;
use crate::check::create_violation;
use crate::geometry::Point;
use crate::optics::Core;
use crate::spec::ChipProcess;

/// The relative tolerance on a coupler's length. It changes the split ratio by less than one percentage point.
pub(crate) const COUPLER_LENGTH_TOLERANCE: f64 = 0.01;

/// The extracted layers of a chip, with the netlist to compare them against.
pub(crate) struct CircuitExtractor<'a> {
    pub(crate) process: &'a ChipProcess,
    pub(crate) core: &'a Core,
    /// The result of [`Core::trace_input_indices`].
    pub(crate) input_indices: Vec<Vec<usize>>,
    pub(crate) ports: &'a [PortRecord],
    pub(crate) silicon: &'a WaveguideNets<'a>,
    pub(crate) couplers: &'a ExtractedCouplers,
    /// The result of [`Couplers::group_by_net`].
    pub(crate) couplers_by_net: Vec<Vec<(usize, usize)>>,
    pub(crate) wiring: &'a ExtractedWiring<'a>,
    /// Whether to also check bends and test structures, which do not affect simulation.
    pub(crate) is_full_check: bool,
}

/// A waveguide that matches its netlist. Distances are picometres from the input grating.
#[derive(Debug, Default)]
pub(crate) struct TracedWaveguide {
    pub(crate) length_pm: i64,
    /// For each stage with couplers on this waveguide, the index and distance of the first and the last coupler.
    pub(crate) interferometers: BTreeMap<usize, [(usize, i64); 2]>,
    /// Width and bend violations, which do not prevent simulation.
    pub(crate) tolerance_violations: Vec<Violation>,
}

/// A waveguide's identity and endpoints in the netlist.
#[derive(Clone, Copy)]
pub(crate) struct WaveguideRoute<'a> {
    pub(crate) core_index: usize,
    /// The mode index at the input, or `None` for the reference waveguide.
    pub(crate) mode: Option<usize>,
    /// The location of the input port, or of the trim heater if a delay line feeds the waveguide.
    pub(crate) start: Point,
    pub(crate) output: &'a PortRecord,
}

impl TracedWaveguide {
    /// Extends the waveguide at its start to a total of `length` picometres, and shifts the coupler distances to match.
    pub(crate) fn extend_to_length(&mut self, length: i64) {
        self.interferometers.values_mut().flatten().for_each(|(_, position)| *position += length - self.length_pm);
        self.length_pm = length;
    }
}

impl WaveguideRoute<'_> {
    /// Returns the route's name for messages, such as "mode 2 of core 0".
    pub(crate) fn format_name(&self) -> String {
        let waveguide_name = self.mode.map_or("the reference".to_owned(), |mode| format!("mode {mode}"));
        format!("{waveguide_name} of core {}", self.core_index)
    }
}

impl CircuitExtractor<'_> {
    /// Traces `route` and compares its devices with the netlist. `routes` maps each net to the route that starts on it.
    pub(crate) fn trace_route(
        &self,
        route: &WaveguideRoute<'_>,
        routes: &BTreeMap<usize, &WaveguideRoute<'_>>,
    ) -> Result<TracedWaveguide, Violation> {
        let (name, ends) = (route.format_name(), [route.start, route.output.position]);
        let (net, outline) = self.find_connecting_net(&name, ends)?;
        if let Some(other_route) = routes.get(&net).filter(|other_route| other_route.output != route.output) {
            return Err(create_violation(
                "short",
                ends[0],
                format!("the waveguide of {name} is joined to {}", other_route.format_name()),
            ));
        }
        let segment = self.extract_segment(&name, &outline, ends)?;

        let width = self.process.waveguide.width.nm();
        let violations =
            self.check_widths_and_bends(&name, &segment, &segment.find_off_nominal_edges(2 * width), width)?;
        Ok(TracedWaveguide { tolerance_violations: violations, ..self.compare_devices(route, net, &segment, routes)? })
    }

    /// Returns the net that contains both points, and its outline.
    pub(crate) fn find_connecting_net(
        &self,
        name: &str,
        [start, end]: [Point; 2],
    ) -> Result<(usize, WaveguideOutline), Violation> {
        let report_open = |location: Point, description: &str| {
            create_violation("open", location, format!("the waveguide of {name} {description}"))
        };
        let net = self.silicon.find_net_at(start).ok_or_else(|| report_open(start, "is missing at its start"))?;
        let outline = self.build_outline(net).ok_or_else(|| report_open(start, "is missing at its start"))?;
        if self.silicon.find_net_at(end) != Some(net) {
            let mut outputs = self.ports.iter().filter(|port| !port.is_input && port.core_and_mode.is_some());
            let reached_port = outputs.find(|port| self.silicon.find_net_at(port.position) == Some(net));
            return Err(match reached_port {
                Some(port) => {
                    report_open(start, &format!("starts at a grating or trim heater that leads to port {}", port.name))
                }
                None => report_open(outline.find_far_end(start).unwrap_or(start), "breaks off"),
            });
        }
        Ok((net, outline))
    }

    /// Returns the segment between `ends`. Fails if the outline has a hole, which makes the path ambiguous.
    pub(crate) fn extract_segment<'g>(
        &self,
        name: &str,
        outline: &'g WaveguideOutline,
        ends: [Point; 2],
    ) -> Result<WaveguideSegment<'g>, Violation> {
        let report_fault = |rule, location: Point, description: &str| {
            create_violation(rule, location, format!("the waveguide of {name} {description}"))
        };
        let segment = outline.find_segment(ends[0], ends[1]);
        let segment = segment.ok_or_else(|| report_fault("open", ends[0], "does not meet its ends squarely"))?;
        // A foundry's grating may have holes, and lies within a fibre's pitch of its port.
        let grating_extent = (self.process.grating.pitch + self.process.grating.taper).nm() as f64;
        let is_in_grating = |hole: Point| {
            segment.find_position(hole).is_none()
                && self.ports.iter().any(|port| (port.position - hole).length() <= grating_extent)
        };
        match outline.holes.iter().find(|&&hole| !is_in_grating(hole)) {
            Some(&hole) => Err(report_fault("short", hole, "has a hole, or touches itself")),
            None => Ok(segment),
        }
    }

    /// Reports tight bends, and widths below nominal or above `max_width`. Fails with an open below half the nominal.
    pub(crate) fn check_widths_and_bends(
        &self,
        name: &str,
        segment: &WaveguideSegment<'_>,
        sidewall_edges: &[SidewallEdge],
        max_width: i64,
    ) -> Result<Vec<Violation>, Violation> {
        let (nominal_width, min_radius) = (self.process.waveguide.width.nm() as f64, self.process.waveguide.min_radius);
        let widths = sidewall_edges.iter().map(|sidewall| (sidewall.edge.to, sidewall.widths[1]));
        let compute_excess =
            |width: f64| (nominal_width - width).max(width - max_width as f64 - compute_curve_tolerance(self.process));
        let narrowest = widths.clone().min_by(|a, b| a.1.total_cmp(&b.1));
        if let Some((location, width)) = narrowest.filter(|&(_, width)| width < nominal_width / 2.0) {
            return Err(create_violation(
                "open",
                location,
                format!("the waveguide of {name} narrows to {width:.0} nm"),
            ));
        }
        let largest_deviation = widths
            .filter(|&(_, width)| compute_excess(width) > 0.0)
            .max_by(|a, b| compute_excess(a.1).total_cmp(&compute_excess(b.1)));
        let mut violations = Vec::from_iter(largest_deviation.map(|(location, width)| {
            let description = if width < nominal_width {
                format!("narrows to {width:.0} nm")
            } else {
                format!("is wider than {max_width} nm")
            };
            create_violation("waveguide-width", location, format!("the waveguide of {name} {description}"))
        }));
        if self.is_full_check {
            violations.extend(segment.find_tight_bends(min_radius.nm()).into_iter().map(|(location, radius)| {
                create_violation(
                    "bend-radius",
                    location,
                    format!("{name} bends at a radius of {:.2} µm, under {min_radius}", radius / 1e3),
                )
            }));
        }
        Ok(violations)
    }

    /// Returns the distance in picometres between two `couplers` along the waveguide that is not `net`.
    pub(crate) fn measure_second_arm(&self, net: usize, couplers: [usize; 2]) -> Option<i64> {
        let [(first, from), (second, to)] = couplers.map(|index| {
            let ExtractedCoupler { nets, centres, .. } = self.couplers.instances[index];
            let side = usize::from(nets[0] == net);
            (nets[side], centres[side])
        });
        Some(self.build_outline(first).filter(|_| first == second)?.find_segment(from, to)?.length_pm())
    }

    fn build_outline(&self, net: usize) -> Option<WaveguideOutline> {
        self.silicon.build_outline(net, self.process)
    }

    /// Returns how much longer a coupler's straight section can measure, in nanometres: a bend's first edges snap onto
    /// its line until they deviate by half a grid step.
    pub(crate) fn compute_coupler_rounding(&self) -> f64 {
        2.0 * (self.process.coupler.radius.nm() as f64 * self.process.rules.grid.nm() as f64).sqrt()
    }
}
