//! Compares a design's layout and tables with the layout as it was compiled.
//!
//! Circuit extraction cannot detect every defect in a device: a missing terminator, a trench over a waveguide, an edit
//! inside a foundry cell. This comparison reports any such change, but accepts shapes added in free space.

use std::collections::{HashMap, HashSet};

use super::tables::RULE as TABLE_RULE;
use super::{RuleResult, create_violation};
use crate::backends::mesh::MeshDesign;
use crate::backends::terminals::{PadRecord, Terminals};
use crate::base::error::{Result, Violation};
use crate::geometry::gds::Library;
use crate::geometry::{LayerRegion, Point};
use crate::spec::ChipProcess;

const GEOMETRY_RULE: &str = "unexpected-geometry";
/// A layer's differences within one square of this side, in nanometres, are one violation.
const GROUPING_SQUARE_NM: i64 = 100_000;

/// Compares the layout and `terminals` with `original`. `changed` is the layout, or `None` if it is byte-identical.
pub(crate) fn compare_with_compiled(
    original: &Library,
    changed: Option<&Library>,
    terminals: &Terminals,
    design: &MeshDesign,
) -> Result<Vec<RuleResult>> {
    let mut violations =
        changed.map_or(Ok(Vec::new()), |edited| compare_geometry(original, edited, &design.hardware.process))?;
    if !design.hardware.process.rules.forbid_text_only_layers {
        violations.extend(check_terminal_names(original, terminals));
    }
    violations.extend(check_pad_channels(terminals, design)?);
    Ok(RuleResult::group_violations(&[GEOMETRY_RULE, TABLE_RULE], violations))
}

/// Reports compiled edges that `edited` lacks, and new edges on compiled shapes or near waveguides.
fn compare_geometry(original: &Library, edited: &Library, process: &ChipProcess) -> Result<Vec<Violation>> {
    let (waveguides, mut violations) = (LayerRegion::from_layer(original, process.layers.core.gds)?, Vec::new());
    let keep_out = (process.waveguide.pitch - process.waveguide.width).nm();
    for (name, layer) in process.layers.iter().filter(|(name, _)| *name != "outline") {
        let (original_region, edited_region) =
            (LayerRegion::from_layer(original, layer.gds)?, LayerRegion::from_layer(edited, layer.gds)?);
        let mut added_edges = edited_region.find_boundary_deviations(&original_region, |edge| {
            original_region.is_near_edge(edge, 1) || waveguides.is_near_edge(edge, keep_out)
        });
        // A new shape may cover a waveguide entirely, with no edge near it.
        added_edges.extend(waveguides.iter_sample_vertices().filter(|&location| {
            edited_region.find_net_at(location).is_some() && original_region.find_net_at(location).is_none()
        }));
        let mut reported_squares = HashSet::new();
        let changes = [
            (original_region.find_boundary_deviations(&edited_region, |_| true), "is not as it was compiled"),
            (added_edges, "has a new edge on a compiled shape, or on or beside a waveguide"),
        ];
        for (locations, description) in changes {
            let first_locations = locations.into_iter().filter(|location| {
                reported_squares
                    .insert([location.x, location.y].map(|coordinate| coordinate.div_euclid(GROUPING_SQUARE_NM)))
            });
            violations.extend(
                first_locations
                    .map(|location| create_violation(GEOMETRY_RULE, location, format!("{name} {description}"))),
            );
        }
    }
    Ok(violations)
}

/// Checks pad and port names against the compiled labels: a pad's label is its heater, and a port's is its name.
fn check_terminal_names(original: &Library, Terminals { pads, ports }: &Terminals) -> Vec<Violation> {
    let labels: HashSet<(Point, String)> =
        original.top_cell().texts.iter().map(|label| (label.position, label.text.to_lowercase())).collect();
    let terminals = pads.iter().map(|pad| ("pads.csv", pad.position, &pad.net));
    let terminals = terminals.chain(ports.iter().map(|port| ("ports.csv", port.position, &port.name)));
    let mislocated_terminals =
        terminals.filter(|(_, location, name)| !labels.contains(&(*location, name.to_lowercase())));
    // Pads are numbered in the order of their labels, which come last.
    let nets: HashSet<&str> = pads.iter().map(|pad| pad.net.as_str()).collect();
    let pad_labels = original.top_cell().texts.iter().skip_while(|text| !nets.contains(text.text.as_str()));
    let pad_names: HashMap<_, _> =
        pad_labels.zip(1..).map(|(text, number)| (text.position, format!("P{number}"))).collect();
    let renamed_pads = pads.iter().filter_map(|pad| {
        let expected = pad_names.get(&pad.position).filter(|expected| !expected.eq_ignore_ascii_case(&pad.name))?;
        Some(create_violation(
            TABLE_RULE,
            pad.position,
            format!("{} was compiled as {expected} in pads.csv", pad.format_label()),
        ))
    });
    mislocated_terminals
        .map(|(table, location, name)| {
            create_violation(TABLE_RULE, location, format!("{table} has {name} where it was not compiled"))
        })
        .chain(renamed_pads)
        .collect()
}

/// Checks each pad's channel. Channels number the cores' heaters first, and then the trim heaters.
fn check_pad_channels(terminals: &Terminals, design: &MeshDesign) -> Result<Vec<Violation>> {
    let (heaters, mut lines) = (design.core.heaters(), design.list_delay_lines()?);
    lines.sort_by_key(|line| (line.core, line.first_mode));
    let trim_names = lines.iter().flat_map(|line| (0..line.taps.len()).map(|tap| line.format_trim_name(tap)));
    let core_heater_names =
        (0..design.hardware.cores).flat_map(|core| heaters.iter().map(move |heater| heater.format_name(core)));
    let expected_channels: HashMap<_, _> =
        core_heater_names.chain(trim_names).take(terminals.pads.len()).zip(0..).collect();
    let mismatched_pads = terminals.pads.iter().filter(|pad| pad.channel != expected_channels.get(&pad.net).copied());
    let to_violation = |pad: &PadRecord| {
        let channel =
            expected_channels.get(&pad.net).map_or("no channel".to_owned(), |channel| format!("channel {channel}"));
        create_violation(TABLE_RULE, pad.position, format!("{} should have {channel} in pads.csv", pad.format_label()))
    };
    Ok(mismatched_pads.map(to_violation).collect())
}
