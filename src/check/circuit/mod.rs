//! Layout versus netlist: extracts the circuit from a chip's polygons, and reports where it differs from the netlist.
//!
//! Extraction uses only shapes and the locations in `pads.csv` and `ports.csv`. It ignores labels, and all cells
//! except foundry cells.

mod balance;
mod couplers;
mod expected_devices;
mod expected_routes;
mod extractor;
mod foundry;
mod gratings;
mod lines;
mod strands;
mod test_structures;
mod waveguide_outline;
mod wiring;

use rayon::iter::Either;
use rayon::prelude::*;

use self::couplers::ExtractedCouplers;
use self::expected_routes::ExpectedRoutes;
use self::extractor::{CircuitExtractor, TracedWaveguide, WaveguideRoute};
use self::lines::DelayLineTracer;
use self::strands::WaveguideNets;
use self::waveguide_outline::pm_to_nm;
pub(crate) use self::wiring::ExtractedWiring;
use super::merged_layout::MergedLayout;

use super::create_violation;
use crate::backends::mesh::MeshDesign;
use crate::backends::terminals::Terminals;
use crate::base::error::{Result, Violation};
use crate::base::units::{Length, SPEED_OF_LIGHT};
use crate::optics::CorePathGeometry;

/// The names of the rules that circuit extraction checks.
pub(super) const CIRCUIT_RULES: [&str; 10] = [
    "open",
    "short",
    "heater",
    "coupler",
    "delay",
    "arm-imbalance",
    "path-mismatch",
    "bend-radius",
    "waveguide-width",
    "spiral-length",
];

/// An additional rule for cores that have crossings.
pub(super) const CROSSING_RULE: &str = "crossing";

/// The maximum timing error, as a fraction of the symbol period.
const MAX_TIMING_ERROR: f64 = 0.01;

/// The optical and electrical circuit extracted from a layout.
pub(super) struct ExtractedCircuit<'a> {
    pub(crate) results: ExtractionResults,
    pub(crate) wiring: ExtractedWiring<'a>,
}

/// The violations and path geometry that extraction produces.
#[derive(Default)]
pub(super) struct ExtractionResults {
    /// Differences from the netlist. If there are any, the chip cannot be simulated and `cores` is empty.
    pub(crate) faults: Vec<Violation>,
    /// Lengths, widths and bends beyond their limits, in a chip that can be simulated.
    pub(crate) tolerance_violations: Vec<Violation>,
    pub(crate) cores: Vec<CorePathGeometry>,
    /// The largest length difference between two of a core's waveguides, in nanometres.
    pub(crate) mismatch_nm: i64,
}

impl<'a> ExtractedCircuit<'a> {
    /// Extracts the circuit. Bends and test structures do not affect simulation, and are checked only if
    /// `is_full_check`.
    pub(crate) fn from_layout(
        drawing: &MergedLayout,
        terminals: &'a Terminals,
        design: &MeshDesign,
        is_full_check: bool,
    ) -> Result<Self> {
        let (process, core, ports) = (&design.hardware.process, &design.core, &terminals.ports[..]);
        let (mut couplers, replaced_layer) =
            ExtractedCouplers::extract_foundry_cells(&drawing.library, drawing.layer("core"), process)?;
        let extract_waveguides = || {
            // In a core with no crossings, waveguides that cross are shorted.
            let port_locations = ports
                .iter()
                .filter(|port| core.crossing_count() > 0 && port.core_and_mode.is_some())
                .map(|port| port.position);
            let waveguide_nets =
                WaveguideNets::new(replaced_layer.as_ref().unwrap_or(drawing.layer("core")), port_locations, process);
            couplers.add_drawn_couplers(&waveguide_nets, process).map(|()| waveguide_nets)
        };
        let (wiring, waveguide_nets) =
            rayon::join(|| ExtractedWiring::from_layout(drawing, &terminals.pads, process), extract_waveguides);
        let (mut wiring, mut waveguide_nets) = (wiring?, waveguide_nets?);
        let mut faults = std::mem::take(&mut wiring.faults);
        faults.append(&mut couplers.faults);
        faults.append(&mut waveguide_nets.faults);
        faults.extend(gratings::find_missing_gratings(drawing, ports, process)?);

        let (couplers_by_net, waveguide_nets, input_indices) =
            (couplers.group_by_net(&waveguide_nets), &waveguide_nets, core.trace_input_indices());
        let extractor = CircuitExtractor {
            process,
            core,
            input_indices,
            ports,
            silicon: waveguide_nets,
            couplers: &couplers,
            couplers_by_net,
            wiring: &wiring,
            is_full_check,
        };
        let mut results = ExtractionResults { faults, ..ExtractionResults::default() };
        results
            .tolerance_violations
            .extend(is_full_check.then(|| test_structures::check_test_structures(&extractor)).into_iter().flatten());
        let lines = design.list_delay_lines()?;
        match ExpectedRoutes::new(ports, &wiring, design, &lines) {
            Ok(expected_routes) => {
                results.trace_routes(&extractor, &expected_routes, &lines::collect_tap_fields(design)?, design)
            }
            Err(missing_entries) => results.faults.extend(missing_entries),
        }
        results.cores.retain(|_| results.faults.is_empty());
        Ok(Self { results, wiring })
    }
}

impl ExtractionResults {
    /// Traces every route and delay line and, if none has a fault, measures each core.
    fn trace_routes(
        &mut self,
        extractor: &CircuitExtractor<'_>,
        ExpectedRoutes { routes, delay_lines: lines }: &ExpectedRoutes<'_>,
        tap_fields: &[Vec<f64>],
        design: &MeshDesign,
    ) {
        let routes_by_net =
            routes.iter().filter_map(|route| Some((extractor.silicon.find_net_at(route.start)?, route))).collect();
        let (mut waveguides, mut route_faults): (Vec<_>, Vec<_>) = routes.par_iter().partition_map(|route| {
            extractor.trace_route(route, &routes_by_net).map_or_else(Either::Right, Either::Left)
        });
        // An open or short also causes coupler and crossing faults on its neighbours, so drop those.
        if route_faults.iter().any(|fault| ["open", "short"].contains(&fault.rule.as_str())) {
            route_faults.retain(|fault| !["coupler", CROSSING_RULE].contains(&fault.rule.as_str()));
        }
        self.faults.append(&mut route_faults);

        let (routes_per_core, symbol_rate) = (design.core.mode_count() + 1, design.hardware.system.symbol_rate);
        let lines = if self.faults.is_empty() { &lines[..] } else { &[] };
        for (&(line, input), tap_fields) in lines.iter().zip(tap_fields) {
            let first_route = line.core * routes_per_core + line.first_mode;
            let fed_range = first_route..first_route + line.taps.len();
            let chain =
                DelayLineTracer { extractor, line, tap_fields, input, routes: &routes[fed_range.clone()], symbol_rate };
            self.faults.extend(chain.trace_line(&mut waveguides[fed_range]).err());
        }
        if self.faults.is_empty() {
            routes
                .chunks(routes_per_core)
                .zip(waveguides.chunks(routes_per_core))
                .for_each(|(routes, waveguides)| self.measure_core(extractor, routes, waveguides, design));
        }
        self.tolerance_violations.extend(waveguides.into_iter().flat_map(|waveguide| waveguide.tolerance_violations));
    }

    /// Measures one core's path lengths and arm phases, and checks the mismatch between its paths.
    fn measure_core(
        &mut self,
        extractor: &CircuitExtractor<'_>,
        routes: &[WaveguideRoute<'_>],
        waveguides: &[TracedWaveguide],
        design: &MeshDesign,
    ) {
        let (process, symbol_rate) = (extractor.process, design.hardware.system.symbol_rate);
        let balance::PathMismatch { length_nm, location, message } =
            balance::find_max_mismatch(extractor, routes, waveguides);
        let symbol_periods =
            Length::from_nm(length_nm).si() * process.waveguide.group_index / SPEED_OF_LIGHT * symbol_rate.si();
        let limit = process.rules.max_path_mismatch;
        if symbol_periods > MAX_TIMING_ERROR {
            self.faults.push(create_violation(
                "delay",
                location,
                format!("{message}, which is {symbol_periods:.3} of a symbol period"),
            ));
        } else if length_nm > limit.nm() {
            self.tolerance_violations.push(create_violation(
                "path-mismatch",
                location,
                format!("{message}, more than {limit}"),
            ));
        }
        self.mismatch_nm = self.mismatch_nm.max(length_nm);
        let paths = balance::measure_stage_lengths(extractor, waveguides, &design.hardware.paths);
        let length =
            Length::from_nm(pm_to_nm(waveguides.iter().map(|waveguide| waveguide.length_pm).max().unwrap_or_default()));
        match balance::compute_arm_phases(extractor, routes, waveguides, &mut self.tolerance_violations) {
            Ok(arm_phases) => self.cores.push(CorePathGeometry { paths, length, arm_phases }),
            Err(fault) => self.faults.push(fault),
        }
    }
}
