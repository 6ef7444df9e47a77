//! Checks loop-backs and test structures, which do not affect simulation.

use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashSet;

use super::extractor::CircuitExtractor;
use super::waveguide_outline::pm_to_nm;
use crate::backends::terminals::PortRecord;
use crate::base::error::Violation;
use crate::check::{create_violation, nm_to_um};

/// Checks that test structures are connected and, if all are, that each spiral has its stated length.
pub(crate) fn check_test_structures(extractor: &CircuitExtractor<'_>) -> Vec<Violation> {
    let mut violations = find_unconnected_ports(extractor);
    if violations.is_empty() {
        violations.extend(extractor.ports.iter().filter_map(|port| check_spiral_length(extractor, port)));
    }
    violations
}

/// Reports each test port that waveguides and couplers do not connect to a port of the opposite direction.
fn find_unconnected_ports(CircuitExtractor { ports, silicon, couplers, .. }: &CircuitExtractor<'_>) -> Vec<Violation> {
    let mut components = UnionFind::new(silicon.net_count());
    couplers.instances.iter().for_each(|coupler| _ = components.union(coupler.nets[0], coupler.nets[1]));
    let find_component = |port: &PortRecord| Some(components.find(silicon.find_net_at(port.position)?));
    let test_ports: Vec<_> =
        ports.iter().filter(|port| port.core_and_mode.is_none()).map(|port| (port, find_component(port))).collect();
    let connected_ends: FxHashSet<_> =
        test_ports.iter().filter_map(|&(port, net)| Some((net?, port.is_input))).collect();
    let unconnected_ports =
        test_ports.iter().filter(|(port, net)| net.is_none_or(|net| !connected_ends.contains(&(net, !port.is_input))));
    unconnected_ports
        .map(|(port, _)| create_violation("open", port.position, format!("port {} leads to no other", port.name)))
        .collect()
}

/// Checks the length of the spiral that starts at `input`, if the port's name states one (`test_spiral_5000um_in`).
fn check_spiral_length(extractor: &CircuitExtractor<'_>, input: &PortRecord) -> Option<Violation> {
    let label = input.name.to_lowercase();
    let name = label.strip_suffix("_in")?;
    let stated_length_um: u32 = name.strip_prefix("test_spiral_")?.strip_suffix("um")?.parse().ok()?;
    let output = extractor.ports.iter().find(|port| port.name.eq_ignore_ascii_case(&format!("{name}_out")))?;
    let ends = [input.position, output.position];
    let measured_length = extractor
        .find_connecting_net(name, ends)
        .and_then(|(_, guide)| Ok(extractor.extract_segment(name, &guide, ends)?.length_pm()));
    let length = match measured_length {
        Ok(length) => nm_to_um(pm_to_nm(length)),
        Err(fault) => return Some(fault),
    };
    // The name is rounded to a micrometre.
    let is_out_of_tolerance =
        (length - f64::from(stated_length_um)).abs() > 0.5 + extractor.process.rules.max_path_mismatch.um();
    is_out_of_tolerance
        .then(|| create_violation("spiral-length", input.position, format!("{name} is {length} µm long")))
}
