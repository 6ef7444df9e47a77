//! Traces the metal from each pad to its heater, and from the heater to a return pad.

use std::collections::BTreeMap;

use crate::backends::terminals::{PadRecord, RETURN_NET};
use crate::base::error::{Result, Violation};
use crate::check::merged_layout::MergedLayout;
use crate::check::{create_violation, nm_to_um};
use crate::geometry::{LayerRegion, Point, Rect};
use crate::spec::ChipProcess;

/// A heater that is connected between its signal pad and a return pad, and lies along one waveguide.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WiredHeater {
    /// The metal net and centre of the signal contact, then of the return contact.
    pub(crate) contacts: [(usize, Point); 2],
    /// The centre of the waveguide under the heater.
    pub(crate) centre: Point,
}

/// The electrical connectivity extracted from the layout.
pub(crate) struct ExtractedWiring<'a> {
    /// The heater for each net name in `pads.csv`, or `None` where a fault has been reported.
    pub(crate) heaters: BTreeMap<&'a str, Option<WiredHeater>>,
    /// The pads on each metal net.
    pub(crate) pads: Vec<Vec<&'a PadRecord>>,
    pub(crate) faults: Vec<Violation>,
}

/// For each net of the heater layer, the nets of another layer that it overlaps, with the overlap's bounds.
type HeaterOverlaps = Vec<Vec<(usize, Rect)>>;

impl<'a> ExtractedWiring<'a> {
    /// Extracts the connectivity of `pads`. Opens and shorts are recorded in `faults`.
    pub(crate) fn from_layout(drawing: &MergedLayout, pads: &'a [PadRecord], process: &ChipProcess) -> Result<Self> {
        let (heaters, metal) = (drawing.layer("heater"), drawing.layer("metal"));
        let (contacts, waveguide_overlaps) = rayon::join(
            || find_heater_overlaps(heaters, metal),
            || find_heater_overlaps(heaters, drawing.layer("core")),
        );
        let (contacts, waveguide_overlaps) = (contacts?, waveguide_overlaps?);
        let mut heaters_by_net = vec![Vec::new(); metal.net_count()];
        contacts
            .iter()
            .enumerate()
            .for_each(|(heater, nets)| nets.iter().for_each(|&(net, _)| heaters_by_net[net].push(heater)));

        let mut wiring =
            Self { heaters: BTreeMap::new(), pads: vec![Vec::new(); metal.net_count()], faults: Vec::new() };
        for pad in pads {
            let mut report_open = |description| {
                wiring.faults.push(create_violation(
                    "open",
                    pad.position,
                    format!("{} {description}", pad.format_label()),
                ))
            };
            match metal.find_net_at(pad.position) {
                Some(net) => wiring.pads[net].push(pad),
                None => report_open("lies on no metal"),
            }
            if process.layers.opening.is_some() && drawing.layer("opening").find_net_at(pad.position).is_none() {
                report_open("has no opening in the passivation");
            }
            wiring.heaters.extend((pad.net != RETURN_NET).then_some((pad.net.as_str(), None)));
        }
        for (net, pads) in wiring.pads.iter().enumerate() {
            let Some(pad) = pads.iter().find(|pad| pad.net != RETURN_NET) else { continue };
            let result = match (pads.iter().find(|other_pad| other_pad.net != pad.net), &heaters_by_net[net][..]) {
                (Some(other_pad), _) => Err(create_violation(
                    "short",
                    pad.position,
                    format!("{} is joined to {}", pad.format_label(), other_pad.format_label()),
                )),
                (_, []) => {
                    Err(create_violation("open", pad.position, format!("{} reaches no heater", pad.format_label())))
                }
                (_, &[heater]) => {
                    wiring.trace_heater(&pad.net, net, &contacts[heater], &waveguide_overlaps[heater], process)
                }
                (_, heater_nets) => Err(create_violation(
                    "short",
                    pad.position,
                    format!("{} reaches {} heaters", pad.format_label(), heater_nets.len()),
                )),
            };
            match result.map(|heater| wiring.heaters.insert(&pad.net, Some(heater))) {
                Ok(Some(Some(_))) => {
                    wiring.faults.push(create_violation(
                        "short",
                        pad.position,
                        format!("two heaters have the pads of {}", pad.net),
                    ));
                }
                Ok(_) => {}
                Err(violation) => wiring.faults.push(violation),
            }
        }
        Ok(wiring)
    }

    /// Checks that heater `name` joins `signal_net` to a return pad, and covers one waveguide for its nominal length.
    fn trace_heater(
        &self,
        name: &str,
        signal_net: usize,
        contacts: &[(usize, Rect)],
        waveguide_overlaps: &[(usize, Rect)],
        process: &ChipProcess,
    ) -> Result<WiredHeater, Violation> {
        let centre =
            contacts.iter().chain(waveguide_overlaps).map(|&(_, rect)| rect).fold(Rect::EMPTY, Rect::union).centre();
        let fail_with =
            |rule, description: String| Err(create_violation(rule, centre, format!("heater {name} {description}")));
        let (signal_contact, return_contact) = match *contacts {
            [first, second] if first.0 == signal_net => (first, second),
            [first, second] => (second, first),
            [_] => {
                return fail_with(
                    "open",
                    "touches only the signal wire: the heater is broken, or has no return".into(),
                );
            }
            _ => return fail_with("short", format!("touches {} metal nets", contacts.len())),
        };
        if !self.pads[return_contact.0].iter().any(|pad| pad.net == RETURN_NET) {
            return fail_with("open", "has no path to a return pad".into());
        }
        let &[(_, heated_bounds)] = waveguide_overlaps else {
            return fail_with("heater", format!("lies over {} waveguides", waveguide_overlaps.len()));
        };
        let (size, tolerance) = (heated_bounds.size(), process.rules.tolerance.nm());
        let contact_separation =
            Rect { min: signal_contact.1.min - return_contact.1.max, max: signal_contact.1.max - return_contact.1.min };
        let contact_gap =
            [contact_separation.min.x, contact_separation.min.y, -contact_separation.max.x, -contact_separation.max.y]
                .into_iter()
                .fold(0, i64::max);
        // A wire may be wider than the tab that it covers.
        let length = size.x.max(size.y).min(contact_gap + (process.wire.width - process.heater.contact).nm());
        if length < process.heater.length.nm() - tolerance {
            return fail_with(
                "heater",
                format!("heats {} µm of waveguide, not {}", nm_to_um(length), process.heater.length),
            );
        }
        if (size.x.min(size.y) - process.waveguide.width.nm()).abs() > tolerance {
            return fail_with(
                "heater",
                format!(
                    "covers {} nm across its waveguide: the heater is misaligned, or the waveguide is not {} wide",
                    size.x.min(size.y),
                    process.waveguide.width
                ),
            );
        }
        Ok(WiredHeater {
            contacts: [signal_contact, return_contact].map(|(net, rect)| (net, rect.centre())),
            centre: heated_bounds.centre(),
        })
    }
}

fn find_heater_overlaps(heaters: &LayerRegion, layer: &LayerRegion) -> Result<HeaterOverlaps> {
    let mut overlaps_by_heater: HeaterOverlaps = vec![Vec::new(); heaters.net_count()];
    let mut overlaps = heaters.find_overlaps(layer)?;
    overlaps.sort_unstable_by_key(|overlap| overlap.net_indices);
    for group in overlaps.chunk_by(|a, b| a.net_indices == b.net_indices) {
        let [heater, net] = group[0].net_indices;
        overlaps_by_heater[heater]
            .push((net, group.iter().map(|overlap| overlap.bounds).fold(Rect::EMPTY, Rect::union)));
    }
    Ok(overlaps_by_heater)
}
