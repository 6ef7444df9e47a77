//! Checks a process's design rules on the merged geometry of any GDSII file.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::merged_layout::MergedLayout;
use super::{RuleResult, create_violation, nm_to_um};
use crate::base::error::{Result, Violation};
use crate::base::units::{Length, Size};
use crate::geometry::{DistanceLimit, DistanceMarker, LayerRegion, MeasurementSide, Point, WindowCoverage};
use crate::spec::ChipProcess;
use crate::spec::chip::{Density, LongSpace, Overhang};

const RIGHT_ANGLE_DEGREES: f64 = 90.0;

/// A deferred check that takes its rule's name and returns the violations.
type RuleCheck<'a> = Box<dyn Fn(&str) -> Result<Vec<Violation>> + Send + Sync + 'a>;

/// Returns every design rule of `process` with its violations, in a fixed order.
pub(crate) fn check_design_rules(drawing: &MergedLayout, process: &ChipProcess) -> Result<Vec<RuleResult>> {
    let mut checks = build_distance_checks(drawing, process);
    checks.push(("empty".into(), Box::new(|rule| Ok(check_not_empty(rule, drawing, process).into_iter().collect()))));
    checks.push(("outline".into(), Box::new(|rule| check_outline(rule, drawing))));
    checks
        .push(("die-size".into(), Box::new(|rule| Ok(check_die_size(rule, drawing, process)?.into_iter().collect()))));
    checks.push(("self-crossing".into(), Box::new(|rule| Ok(check_self_intersections(rule, drawing)))));
    for limits in &process.rules.densities {
        checks.push((format!("{}-density", limits.layer), Box::new(|rule| check_density(rule, drawing, limits))));
    }
    checks.into_par_iter().map(|(name, run_check)| Ok(RuleResult { violations: run_check(&name)?, name })).collect()
}

/// Returns a named check for each width, space, overlap, separation, enclosure, long-space and overhang rule.
fn build_distance_checks<'a>(drawing: &'a MergedLayout, process: &'a ChipProcess) -> Vec<(String, RuleCheck<'a>)> {
    use MeasurementSide::{Inward, Outward};
    let (rules, mut checks) = (&process.rules, Vec::<(_, RuleCheck<'a>)>::new());
    let find_markers = move |[a, b]: [&str; 2], facings, min_distance: Length, corner_degrees| {
        let limit = DistanceLimit { distance_nm: min_distance.nm() - rules.tolerance.nm(), corner_degrees };
        drawing.layer(a).find_distance_violations(drawing.layer(b), facings, limit)
    };
    for (name, layer) in process.layers.iter() {
        let [inner_corner_degrees, outer_corner_degrees] = rules.get_corner_degrees(name);
        for (kind, facing, min_distance, corner) in [
            ("width", Inward, layer.width, inner_corner_degrees),
            ("space", Outward, layer.space, outer_corner_degrees),
        ] {
            let Some(min_distance) = min_distance else { continue };
            let run_check = move |rule: &str| {
                Ok(describe_markers(
                    rule,
                    find_markers([name; 2], [facing; 2], min_distance, corner)?,
                    &format!("{name} {kind}"),
                    min_distance,
                ))
            };
            checks.push((format!("{name}-{kind}"), Box::new(run_check)));
        }
    }
    for pair in &rules.overlaps {
        let [a, b] = pair.layers.each_ref().map(String::as_str);
        let run_check = move |rule: &str| {
            let mut markers = find_markers([a, b], [Inward; 2], pair.by, RIGHT_ANGLE_DEGREES)?;
            if !markers.is_empty() {
                // Shapes that pass corner to corner also have inward-facing edges, so keep only nets that overlap.
                let overlapping_nets: FxHashSet<_> = drawing
                    .layer(a)
                    .find_overlaps(drawing.layer(b))?
                    .iter()
                    .map(|overlap| overlap.net_indices)
                    .collect();
                markers.retain(|marker| marker.distance_nm == 0.0 || overlapping_nets.contains(&marker.net_indices));
            }
            Ok(describe_markers(rule, markers, &format!("the overlap of {a} and {b}"), pair.by))
        };
        checks.push((format!("{a}-{b}-overlap"), Box::new(run_check)));
    }
    for pair in &rules.separations {
        let [a, b] = pair.layers.each_ref().map(String::as_str);
        let run_check = move |rule: &str| {
            let markers = find_markers([a, b], [Outward; 2], pair.by, RIGHT_ANGLE_DEGREES)?;
            let mut violations = describe_markers(rule, markers, &format!("the gap from {a} to {b}"), pair.by);
            let overlaps = drawing.layer(a).find_overlaps(drawing.layer(b))?;
            violations.extend(
                overlaps
                    .iter()
                    .map(|overlap| create_violation(rule, overlap.bounds.centre(), format!("{a} overlaps {b}"))),
            );
            Ok(violations)
        };
        checks.push((format!("{a}-{b}-separation"), Box::new(run_check)));
    }
    for enclosure in &rules.enclosures {
        let (outer, inner) = (enclosure.outer.as_str(), enclosure.inner.as_str());
        let run_check = move |rule: &str| {
            let markers = find_markers([outer, inner], [Inward, Outward], enclosure.by, RIGHT_ANGLE_DEGREES)?;
            let mut violations =
                describe_markers(rule, markers, &format!("the rim of {outer} around {inner}"), enclosure.by);
            let unenclosed_points = drawing.layer(inner).find_unenclosed_points(drawing.layer(outer))?;
            violations.extend(
                unenclosed_points
                    .into_iter()
                    .map(|location| create_violation(rule, location, format!("{inner} is not covered by {outer}"))),
            );
            Ok(violations)
        };
        checks.push((format!("{outer}-{inner}-enclosure"), Box::new(run_check)));
    }
    for LongSpace { layer, length, space } in &rules.long_spaces {
        let run_check = move |rule: &str| {
            let limit =
                DistanceLimit { distance_nm: space.nm() - rules.tolerance.nm(), corner_degrees: RIGHT_ANGLE_DEGREES };
            let gaps = drawing.layer(layer).find_long_gaps(limit, length.nm())?;
            Ok(describe_markers(
                rule,
                gaps,
                &format!("the width of a gap on {layer} that is longer than {length}"),
                *space,
            ))
        };
        checks.push((format!("{layer}-long-space"), Box::new(run_check)));
    }
    for Overhang { layer, over, by } in &rules.overhangs {
        let run_check = move |rule: &str| {
            let message = format!("{layer} does not extend more than {by} beyond {over}");
            let points = drawing.layer(layer).find_nets_within(drawing.layer(over), by.nm());
            Ok(points.into_iter().map(|location| create_violation(rule, location, &message)).collect())
        };
        checks.push((format!("{layer}-{over}-overhang"), Box::new(run_check)));
    }
    checks
}

/// Converts each marker to a violation that gives the measured `quantity` and `min_distance`.
fn describe_markers(rule: &str, markers: Vec<DistanceMarker>, quantity: &str, min_distance: Length) -> Vec<Violation> {
    let to_violation = |DistanceMarker { position: location, distance_nm, .. }| {
        let [distance, min_distance] = [distance_nm.round() as i64, min_distance.nm()].map(nm_to_um);
        create_violation(rule, location, format!("{quantity} is {distance} µm, less than {min_distance} µm"))
    };
    markers.into_iter().map(to_violation).collect()
}

/// Reports a file with no shape on any constrained layer. A file for another process would otherwise pass.
fn check_not_empty(rule: &str, drawing: &MergedLayout, process: &ChipProcess) -> Option<Violation> {
    let mut constrained_layers =
        process.layers.iter().filter(|(_, layer)| layer.width.or(layer.space).is_some()).peekable();
    let is_empty =
        constrained_layers.peek().is_some() && constrained_layers.all(|(name, _)| drawing.layer(name).is_empty());
    is_empty.then(|| {
        create_violation(
            rule,
            drawing.compute_centre(),
            "no layer with a width or space rule has a shape: is this the file's process?",
        )
    })
}

/// Checks that an outline exists and encloses every other layer.
fn check_outline(rule: &str, drawing: &MergedLayout) -> Result<Vec<Violation>> {
    let outline = drawing.layer("outline");
    if outline.is_empty() {
        return Ok(vec![create_violation(rule, drawing.compute_centre(), "there is no shape on the outline layer")]);
    }
    let mut violations = Vec::new();
    for (name, region) in drawing.layers().filter(|(name, _)| *name != "outline") {
        let message = format!("{name} reaches outside the outline");
        violations.extend(
            region
                .find_unenclosed_points(outline)?
                .into_iter()
                .map(|location| create_violation(rule, location, &message)),
        );
    }
    Ok(violations)
}

/// Checks the outline's size against the die size and `outline.sizes`.
fn check_die_size(rule: &str, drawing: &MergedLayout, process: &ChipProcess) -> Result<Option<Violation>> {
    let outline = drawing.layer("outline");
    let Some(bounds) = Some(outline.bounds()).filter(|bounds| !bounds.is_empty()) else { return Ok(None) };
    let (Point { x, y }, die, sizes) = (bounds.size(), process.die, &process.outline.sizes);
    let fits_die = |width, height| width <= die.width.nm() && height <= die.height.nm();
    let matches_size = |size: &Size| {
        [size.width.nm() - x, size.height.nm() - y].iter().all(|margin| (0..process.rules.grid.nm()).contains(margin))
    };
    // A shuttle's outline must equal the die. Any other chip may be smaller, or rotated by 90 degrees.
    let is_fixed = process.outline.whole_die || !sizes.is_empty();
    let reason = if !(fits_die(x, y) || (!is_fixed && fits_die(y, x))) {
        format!("larger than the die of {die}")
    } else if !is_fixed {
        return Ok(None);
    } else if sizes.is_empty() && !matches_size(&die) {
        format!("smaller than the die of {die}")
    } else if !sizes.is_empty() && !sizes.iter().any(matches_size) {
        format!("but `outline.sizes` allows only {}", Vec::from_iter(sizes.iter().map(Size::to_string)).join(" or "))
    } else if x > 0
        && y > 0
        && WindowCoverage::new(outline, bounds, bounds.size())?.areas[0] < (x * y) as f64 * (1.0 - 1e-12)
    {
        "but it is not a filled rectangle".to_owned()
    } else {
        return Ok(None);
    };
    let size = Size { width: Length::from_nm(x), height: Length::from_nm(y) };
    Ok(Some(create_violation(rule, bounds.centre(), format!("the outline is {size}, {reason}"))))
}

fn check_self_intersections(rule: &str, drawing: &MergedLayout) -> Vec<Violation> {
    let check_layer = |(name, region): (&str, &LayerRegion)| -> Vec<_> {
        region
            .find_self_intersections()
            .map(|location| create_violation(rule, location, format!("a polygon on {name} crosses itself")))
            .collect()
    };
    drawing.layers().flat_map(check_layer).collect()
}

/// Checks that `layer` covers a fraction from `min` to `max` of the outline's area in each window.
fn check_density(
    rule: &str,
    drawing: &MergedLayout,
    Density { layer, min, max, window }: &Density,
) -> Result<Vec<Violation>> {
    let outline = drawing.layer("outline");
    let bounds = outline.bounds();
    if bounds.is_empty() {
        return Ok(Vec::new());
    }
    let window = window.map_or(bounds.size(), |side| Point::new(side.nm(), side.nm()));
    let (layer_coverage, outline_coverage) =
        (WindowCoverage::new(drawing.layer(layer), bounds, window)?, WindowCoverage::new(outline, bounds, window)?);
    // A window that barely overlaps the outline is too small to give a meaningful density.
    let min_area = outline_coverage.areas.iter().copied().fold(0.0, f64::max) / 4.0;
    let check_window = |(index, (covered_area, &area)): (usize, (&f64, &f64))| {
        let coverage_fraction = covered_area / area;
        (area > min_area && !(min - 1e-9..=max + 1e-9).contains(&coverage_fraction)).then(|| {
            let [coverage_fraction, min, max] = [coverage_fraction, *min, *max].map(|fraction| 100.0 * fraction);
            let message = format!("{layer} covers {coverage_fraction:.1}%, outside {min:.1}% to {max:.1}%");
            create_violation(rule, outline_coverage.window_bounds(index).centre(), message)
        })
    };
    Ok(layer_coverage.areas.iter().zip(&outline_coverage.areas).enumerate().filter_map(check_window).collect())
}
