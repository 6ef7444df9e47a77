//! Recognises heights, levels and degrees that were given as phases. They would make flat or random plates.

use std::f64::consts::{PI, TAU};

use super::array::DecodedArray;
use crate::base::error::{Error, Result};
use crate::ir::count_elements;
use crate::spec::diffractive::Values;
use crate::spec::mask_process::Medium;

/// Phases that differ by less than this many radians make a flat plate.
const MIN_PHASE_SPAN_RAD: f64 = 0.01;
/// No trained mask spans this many radians and is also discontinuous.
const MAX_DISCONTINUOUS_SPAN_RAD: f64 = 100.0;
/// The relief height of one turn of phase, in wavelengths, for common materials and 4 or more levels.
const RELIEF_WAVELENGTHS: std::ops::RangeInclusive<f64> = 0.95..=2.3;
/// A span above this is common in radians, so it counts as a height only if it matches the process's relief closely.
const MAX_AMBIGUOUS_SPAN: f64 = 3.0;
const LENGTH_UNITS: [(&str, f64); 2] = [("mm", 1e-3), ("µm", 1e-6)];

const HEIGHT_CONVERSION_HINT: &str = "convert heights h with phase = 2π · (n − 1) · h / wavelength";
const LEVEL_CONVERSION_HINT: &str = "convert L levels with phase = 2π · level / L";
const CONFIRMATION_HINT: &str = "If the values are radians, confirm it with `values: radians`";

/// The origin of the unit that is assumed for the stored values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum UnitSource {
    /// `train` wrote the values.
    Training,
    /// The design gives `values`.
    Declared,
    /// The design omits `values`, so radians are assumed.
    Default,
}

/// Statistics of a stack's real arrays, before any unit conversion.
pub(crate) struct ValueStatistics {
    minimum: f64,
    maximum: f64,
    /// The largest difference between neighbours along each array's longest axis.
    max_step: f64,
    is_integral: bool,
}

impl Default for ValueStatistics {
    fn default() -> Self {
        Self { minimum: f64::INFINITY, maximum: f64::NEG_INFINITY, max_step: 0.0, is_integral: true }
    }
}

impl ValueStatistics {
    /// Adds an array's values to the statistics. Complex transmissions have no unit, and are skipped.
    pub(crate) fn add_array(&mut self, DecodedArray { shape, values }: &DecodedArray) {
        let Some(axis) = (0..shape.len()).max_by_key(|&axis| shape[axis]) else { return };
        if values.is_empty() || values.len() != count_elements(shape) {
            return;
        }
        for &value in values {
            self.minimum = self.minimum.min(value);
            self.maximum = self.maximum.max(value);
            self.is_integral &= value == value.trunc();
        }
        let stride = count_elements(&shape[axis + 1..]);
        for block in values.chunks(stride * shape[axis]) {
            let steps = block.iter().zip(&block[stride..]).map(|(a, b)| (a - b).abs());
            self.max_step = steps.fold(self.max_step, f64::max);
        }
    }

    /// Fails if the values are implausible in `unit`. A constant stack is an intentional blank, and is accepted.
    pub(crate) fn check_unit(&self, unit: Values, source: UnitSource, medium: &Medium) -> Result<()> {
        let span = self.maximum - self.minimum;
        if source == UnitSource::Training || span <= 0.0 {
            return Ok(());
        }
        let make_error = |cause: &str, hint: String| {
            let (minimum, maximum) = (self.minimum as f32, self.maximum as f32);
            Err(Error::new(format!("the values run from {minimum} to {maximum}, and {cause}")).hint(hint))
        };
        if (unit.to_turns(self.maximum) - unit.to_turns(self.minimum)) * TAU < MIN_PHASE_SPAN_RAD {
            let cause = format!("as {unit} they make flat plates: they may be heights in metres or mm");
            return make_error(&cause, HEIGHT_CONVERSION_HINT.to_owned());
        }
        if unit == Values::Turns && self.is_integral {
            return make_error(
                "whole turns make flat plates: they may be integer levels",
                LEVEL_CONVERSION_HINT.to_owned(),
            );
        }
        if unit != Values::Radians || source == UnitSource::Declared {
            return Ok(());
        }
        if self.is_integral {
            let hint = format!("{LEVEL_CONVERSION_HINT}, or set `values: degrees`. {CONFIRMATION_HINT}");
            return make_error("all are integers: they look like levels, not radians", hint);
        }
        if let Some(length_unit) = self.find_length_unit(medium) {
            let cause = format!("look like one turn of relief in {length_unit}, not radians");
            return make_error(
                &cause,
                format!("{HEIGHT_CONVERSION_HINT}, or set `values: turns`. {CONFIRMATION_HINT}"),
            );
        }
        let has_one_sign = self.minimum >= 0.0 || self.maximum <= 0.0;
        let is_discontinuous = span > MAX_DISCONTINUOUS_SPAN_RAD && self.max_step > span / 2.0;
        if is_discontinuous && (has_one_sign || (350.0..=360.0).contains(&span)) {
            let cause = "jump by many turns between neighbours: they look like heights, levels or degrees, not radians";
            return make_error(
                cause,
                format!("{HEIGHT_CONVERSION_HINT}, or set `values: degrees`. {CONFIRMATION_HINT}"),
            );
        }
        Ok(())
    }

    /// Returns the length unit in which the values are one turn of relief, over a base of any thickness.
    fn find_length_unit(&self, medium: &Medium) -> Option<&'static str> {
        let span = self.maximum - self.minimum;
        let base = if self.maximum <= 0.0 { -self.maximum } else { self.minimum };
        let is_near = |value: f64, target: f64| (value / target - 1.0).abs() < 0.02;
        let is_relief = |metres_per_unit: f64| {
            let relief = span * metres_per_unit;
            if span > MAX_AMBIGUOUS_SPAN {
                return is_near(relief, medium.turn_height()) && !is_near(span, PI) && !is_near(span, TAU);
            }
            (0.7..=1.02).contains(&(relief / medium.turn_height()))
                || RELIEF_WAVELENGTHS.contains(&(relief / medium.wavelength.si()))
        };
        let unit = LENGTH_UNITS.into_iter().find(|&(_, metres_per_unit)| is_relief(metres_per_unit));
        // Lightly trained phases of the form 2π · sigmoid(w) cluster around π.
        let is_centred_on_pi = base > span && ((base + span / 2.0) / PI - 1.0).abs() < 0.05;
        unit.filter(|_| base >= 0.0 && !is_centred_on_pi).map(|(name, _)| name)
    }
}
