//! Checks a diffractive design against the rules of its mask process.

use std::f64::consts::TAU;
use std::path::Path;

use super::plates::{MaskDesign, MaskHardware, PlatePart};
use crate::base::error::{Result, Violation};
use crate::base::units::Length;
use crate::check::RuleResult;
use crate::spec::mask_process::{FabricationMethod, HeightLevels, MaskRules, Medium};
use crate::spec::optical_setup::OpticalSetup;

/// Files hold single-precision numbers, so a value violates a limit only if it exceeds it by this fraction.
const RELATIVE_TOLERANCE: f64 = 1e-5;
/// The maximum phase error, in radians, of simulating a wafer as an equivalent thickness of air.
const MAX_WAFER_PHASE_ERROR: f64 = 0.5;
/// The maximum difference between a plane's heights in two formats, as a fraction of the height of a 2π phase shift.
const MAX_FORMAT_DIFFERENCE: f64 = 2e-3;

/// The geometry of a stack, measured from its files or planned.
struct StackGeometry<'a> {
    hardware: &'a MaskHardware,
    medium: Medium,
    /// Each layer's heights in metres, row-major.
    heights: &'a [Vec<f32>],
    /// The distance from each plane's flat side to that of the next.
    distances: &'a [Length],
    /// The parts of each plane, starting with the layers.
    parts: &'a [Vec<PlatePart>],
}

/// Counts the values that exceed a limit, and records the largest with its pixel.
#[derive(Default)]
struct LimitExcesses {
    count: usize,
    max_value: f64,
    pixel_index: usize,
}

/// Checks the files of `design`, which was read from `directory`.
pub(crate) fn check_files(directory: &Path, design: &MaskDesign) -> Result<Vec<RuleResult>> {
    let MaskDesign { hardware, fabricated_stack: printed, distances, parts, .. } = design;
    let mut violations = design.list_violations();
    let secondary_parts = read_secondary_formats(directory, design)?;
    violations.extend(secondary_parts.iter().flat_map(|part| part.violations.clone()));
    let geometry =
        StackGeometry { hardware, medium: design.height_levels.medium, heights: &printed.heights, distances, parts };
    violations.extend(geometry.check_rules(secondary_parts.iter().chain(&design.spacer_parts)));
    Ok(group_by_rule(hardware, violations))
}

/// Checks the rules that need no files, for plates with `heights` in metres that are assembled at `distances`.
pub(crate) fn check_planned_stack(
    hardware: &MaskHardware,
    height_levels: &HeightLevels,
    heights: &[Vec<f32>],
    distances: &[Length],
) -> Vec<RuleResult> {
    let parts =
        Vec::from_iter(hardware.list_planes().into_iter().map(|plane| vec![hardware.plan_part(plane, height_levels)]));
    let geometry = StackGeometry { hardware, medium: height_levels.medium, heights, distances, parts: &parts };
    let mut violations = Vec::from_iter(hardware.check_detector_overlap());
    violations.extend(geometry.check_rules(std::iter::empty()));
    group_by_rule(hardware, violations)
}

/// Groups `violations` under the rules that apply to the fabrication method of `hardware`.
fn group_by_rule(hardware: &MaskHardware, violations: Vec<Violation>) -> Vec<RuleResult> {
    let rule_names: &[&str] = match hardware.process.method() {
        FabricationMethod::Print(_) => {
            &["solid", "feature", "thickness", "aspect", "plate-size", "gap", "frame", "aperture", "formats"]
        }
        FabricationMethod::Etch(_) => &["feature", "thickness", "aspect", "plate-size", "gap", "aperture", "substrate"],
        FabricationMethod::Slm(_) => &["feature", "aperture"],
    };
    RuleResult::group_violations(rule_names, violations)
}

/// Reads each plane in every format except the first, which `design` holds. A part whose heights differ from the first
/// format's gets a violation.
fn read_secondary_formats(directory: &Path, design: &MaskDesign) -> Result<Vec<PlatePart>> {
    let MaskDesign { hardware, height_levels, fabricated_stack: printed, accessory_heights: accessories, .. } = design;
    let planes = hardware.list_planes().into_iter().zip(printed.heights.iter().chain(accessories)).zip(&design.parts);
    let unread_planes: Vec<_> =
        planes.flat_map(|plane| (1..hardware.format_count()).map(move |format_index| (plane, format_index))).collect();
    let parts = hardware.map_planes(&unread_planes, |&(((plane, heights), primary_parts), format_index)| {
        let mut measured_plane = hardware.read_plane(directory, height_levels, plane, format_index)?;
        let differences = measured_plane.heights.iter().zip(heights).map(|(a, b)| f64::from((a - b).abs()));
        let limit = MAX_FORMAT_DIFFERENCE * height_levels.medium.turn_height();
        let (file, primary_file) = (&measured_plane.parts[0].file, &primary_parts[0].file);
        let violation =
            LimitExcesses::from_values(differences, limit).to_violation("formats", &hardware.setup, |difference| {
                format!("{file} differs from {primary_file} by {}", format_length(difference))
            });
        measured_plane.parts[0].violations.extend(violation);
        Ok(measured_plane.parts)
    })?;
    Ok(parts.concat())
}

impl StackGeometry<'_> {
    /// Checks the process's geometric rules. The plate size also limits `extra_parts`.
    fn check_rules<'p>(&'p self, extra_parts: impl Iterator<Item = &'p PlatePart>) -> Vec<Violation> {
        let mut violations = Vec::new();
        if let Some(rules) = &self.hardware.process.rules {
            let parts = extra_parts.chain(self.parts.iter().flatten());
            violations.extend(parts.filter_map(|part| check_plate_size(part, rules)));
            for (layer_index, heights) in self.heights.iter().enumerate() {
                let layer_name = format!("layer {}", layer_index + 1);
                violations.extend(check_relief(&layer_name, heights, &self.hardware.setup, rules));
                violations.extend(self.check_gap(layer_index));
            }
        }
        violations.extend(self.check_substrate());
        violations
    }

    /// Checks that the plate at `layer_index` fits in the gap after it, which is measured between flat sides.
    fn check_gap(&self, layer_index: usize) -> Option<Violation> {
        let max_height = self.heights[layer_index].iter().copied().fold(0.0, f32::max);
        let thickness = self.parts[layer_index].iter().map(|part| part.size[2]).fold(max_height.into(), f64::max);
        let gap = self.distances[layer_index + 1];
        (thickness > gap.si() * (1.0 + RELATIVE_TOLERANCE)).then(|| {
            let (layer_number, thickness) = (layer_index + 1, format_length(thickness));
            Violation::new(
                "gap",
                format!("layer {layer_number} is {thickness} thick, but the gap after it is {gap:.5}"),
            )
        })
    }

    /// A wafer is simulated as its paraxially equivalent thickness of air. Checks that this approximation holds up to
    /// the diffraction angle of the finest grating.
    fn check_substrate(&self) -> Option<Violation> {
        let (FabricationMethod::Etch(etch), setup) = (self.hardware.process.method(), &self.hardware.setup) else {
            return None;
        };
        let (index, sine) = (self.medium.index.re, (setup.wavelength / setup.pitch / 2.0).min(1.0));
        let compute_lag = |index: f64| index - (index * index - sine * sine).sqrt();
        let error = TAU * (etch.substrate / setup.wavelength) * (compute_lag(1.0) / index - compute_lag(index));
        (error > MAX_WAFER_PHASE_ERROR).then(|| {
            let message = format!(
                "a wafer of {} puts the steepest light {error:.1} rad from the simulation's; thin it, or widen the pitch",
                etch.substrate
            );
            Violation::new("substrate", message)
        })
    }
}

/// Checks that `part` fits the process's plate in either orientation.
fn check_plate_size(part: &PlatePart, rules: &MaskRules) -> Option<Violation> {
    let sort_sides = |a: f64, b: f64| [a.min(b), a.max(b)];
    let size = sort_sides(part.size[0], part.size[1]);
    let max_size = sort_sides(rules.plate.width.si(), rules.plate.height.si());
    (0..2).any(|axis| size[axis] > max_size[axis] * (1.0 + RELATIVE_TOLERANCE)).then(|| {
        let [width, height, _] = part.size.map(format_length);
        Violation::new("plate-size", format!("{} is {width} × {height}, and the plate {}", part.file, rules.plate))
    })
}

/// Checks one layer's thickness, feature width and aspect ratio. A lower limit is checked on the negated values.
fn check_relief(name: &str, heights: &[f32], setup: &OpticalSetup, rules: &MaskRules) -> Vec<Violation> {
    let MaskRules { min_thickness, max_thickness, min_feature, max_aspect, .. } = rules;
    let iter_heights = || heights.iter().map(|&height| f64::from(height));
    let too_thick = LimitExcesses::from_values(iter_heights(), max_thickness.si());
    let too_thin = LimitExcesses::from_values(iter_heights().map(|height| -height), -min_thickness.si());
    let (mut too_narrow, mut too_steep) = (LimitExcesses::default(), LimitExcesses::default());
    visit_features(heights, setup, |pixel_index, width, depth| {
        too_narrow.record_value(pixel_index, -width, -min_feature.si());
        too_steep.record_value(pixel_index, depth / width, *max_aspect);
    });
    let violations = [
        too_thick.to_violation("thickness", setup, |thickness| {
            format!("{name} is {} thick; the most is {max_thickness}", format_length(thickness))
        }),
        too_thin.to_violation("thickness", setup, |negated_thickness| {
            format!("{name} is {} thick; the least is {min_thickness}", format_length(-negated_thickness))
        }),
        too_narrow.to_violation("feature", setup, |negated_width| {
            format!("{name} has a wall or slot {} wide; the least is {min_feature}", format_length(-negated_width))
        }),
        too_steep.to_violation("aspect", setup, |aspect| {
            format!("{name} has a wall or slot {aspect:.2} times as tall as wide; the most is {max_aspect}")
        }),
    ];
    violations.into_iter().flatten().collect()
}

/// Finds each run of equal heights in a row or column that is above both of its neighbours, or below both. Calls
/// `visit_feature` with the run's first pixel index, its width, and the smaller of its two height steps.
fn visit_features(heights: &[f32], setup: &OpticalSetup, mut visit_feature: impl FnMut(usize, f64, f64)) {
    let (row_count, column_count) = (setup.grid.rows, setup.grid.columns);
    let rows = (0..row_count).map(|row| (row * column_count, 1, column_count));
    let columns = (0..column_count).map(|column| (column, column_count, row_count));
    for (first_index, stride, pixel_count) in rows.chain(columns) {
        let get_height = |position: usize| f64::from(heights[first_index + position * stride]);
        let mut start = 0;
        for end in 1..pixel_count {
            if (get_height(end) - get_height(start)).abs() <= 1e-6 * get_height(start) {
                continue;
            }
            let [step_before, step_after] =
                [start.saturating_sub(1), end].map(|neighbour| get_height(start) - get_height(neighbour));
            if step_before * step_after > 0.0 {
                let width = (end - start) as f64 * setup.pitch.si();
                visit_feature(first_index + start * stride, width, step_before.abs().min(step_after.abs()));
            }
            start = end;
        }
    }
}

impl LimitExcesses {
    /// Compares `values`, which has one entry for each pixel, with `limit`.
    fn from_values(values: impl Iterator<Item = f64>, limit: f64) -> Self {
        let mut excesses = Self::default();
        values.enumerate().for_each(|(pixel_index, value)| excesses.record_value(pixel_index, value, limit));
        excesses
    }

    /// Counts `value` if it exceeds `limit`.
    fn record_value(&mut self, pixel_index: usize, value: f64, limit: f64) {
        if value > limit + RELATIVE_TOLERANCE * limit.abs() {
            if self.count == 0 || value > self.max_value {
                (self.max_value, self.pixel_index) = (value, pixel_index);
            }
            self.count += 1;
        }
    }

    /// Returns a violation of `rule` at the largest value, if any value exceeded the limit.
    fn to_violation(
        &self,
        rule: &str,
        setup: &OpticalSetup,
        describe_value: impl FnOnce(f64) -> String,
    ) -> Option<Violation> {
        let suffix = if self.count > 1 { format!(" (the worst of {} places)", self.count) } else { String::new() };
        (self.count > 0).then(|| {
            Violation::new(rule, describe_value(self.max_value) + &suffix)
                .at_um(setup.pixel_centre_um(self.pixel_index))
        })
    }
}

/// Formats a length in metres with four significant digits.
fn format_length(metres: f64) -> String {
    format!("{:.4}", Length::from_si(metres))
}
