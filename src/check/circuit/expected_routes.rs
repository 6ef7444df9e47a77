//! The expected start and end of each waveguide in the netlist.

use std::collections::BTreeMap;

use super::extractor::WaveguideRoute;
use super::wiring::ExtractedWiring;
use crate::backends::mesh::MeshDesign;
use crate::backends::terminals::PortRecord;
use crate::base::error::Violation;
use crate::geometry::Point;
use crate::optics::DelayLine;

/// The waveguides and delay lines that extraction must find.
pub(crate) struct ExpectedRoutes<'a> {
    /// For each core in order, the route of each mode and then of the reference.
    pub(crate) routes: Vec<WaveguideRoute<'a>>,
    /// Each delay line with the location of its input port.
    pub(crate) delay_lines: Vec<(&'a DelayLine, Point)>,
}

impl<'a> ExpectedRoutes<'a> {
    /// Fails with a violation for each missing table entry. The list is empty if the cause is a trim heater's wiring,
    /// which is reported separately.
    pub(crate) fn new(
        ports: &'a [PortRecord],
        wiring: &ExtractedWiring<'_>,
        design: &MeshDesign,
        lines: &'a [DelayLine],
    ) -> Result<Self, Vec<Violation>> {
        let ports_by_lane: BTreeMap<_, _> =
            ports.iter().filter_map(|port| Some(((port.core_and_mode?, port.is_input), port))).collect();
        let find_port = |core_index: usize, mode: Option<usize>, is_input: bool| {
            let report_missing =
                || vec![Violation::new("open", format!("ports.csv lacks a port of core {core_index}"))];
            ports_by_lane.get(&((core_index, mode), is_input)).copied().ok_or_else(report_missing)
        };
        let taps = lines.iter().flat_map(|line| (0..line.taps.len()).map(move |tap| (line, tap)));
        let trim_names: BTreeMap<_, _> =
            taps.map(|(line, tap)| ((line.core, line.first_mode + tap), line.format_trim_name(tap))).collect();

        // Crossings take a waveguide to another mode's output.
        let (mut routes, input_indices) = (Vec::new(), design.core.trace_input_indices().pop().unwrap_or_default());
        let find_output_mode = |mode| input_indices.iter().position(|&input_index| Some(input_index) == mode);
        for core_index in 0..design.hardware.cores {
            let names = design.core.heaters().iter().map(|heater| heater.format_name(core_index));
            let names =
                names.chain(trim_names.range((core_index, 0)..(core_index + 1, 0)).map(|(_, name)| name.clone()));
            let missing_pads = names.filter(|name| !wiring.heaters.contains_key(name.as_str()));
            let missing_pads = Vec::from_iter(
                missing_pads.map(|name| Violation::new("open", format!("pads.csv has no pad for {name}"))),
            );
            if !missing_pads.is_empty() {
                return Err(missing_pads);
            }
            for mode in (0..design.core.mode_count()).map(Some).chain([None]) {
                let start = match mode.and_then(|mode| trim_names.get(&(core_index, mode))) {
                    Some(trim) => wiring.heaters[trim.as_str()].ok_or_else(Vec::new)?.centre,
                    None => find_port(core_index, mode, true)?.position,
                };
                routes.push(WaveguideRoute {
                    core_index,
                    mode,
                    start,
                    output: find_port(core_index, find_output_mode(mode), false)?,
                });
            }
        }
        let locate_input = |line: &'a DelayLine| {
            if line.core >= design.hardware.cores || line.first_mode + line.taps.len() > design.core.mode_count() {
                return Err(vec![Violation::new(
                    "open",
                    "schedule.json has a delay line that feeds no mode of the chip",
                )]);
            }
            Ok((line, find_port(line.core, Some(line.first_mode), true)?.position))
        };
        Ok(Self { routes, delay_lines: lines.iter().map(locate_input).collect::<Result<_, _>>()? })
    }
}
