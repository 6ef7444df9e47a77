//! Rejects process parameters that are unphysical or that violate the process's design rules.

use std::f64::consts::PI;

use super::{CELL_PREFIX, ChipProcess, Crossing};
use crate::base::error::{Error, Result};
use crate::base::units::{Current, Length, Power};

/// The minimum phase at DAC full scale: 2π, plus a margin to correct the heater's variation.
const MIN_FULL_SCALE_PHASE: f64 = 2.2 * PI;
/// The maximum size of a feature, which keeps every sum of coordinates far from overflow.
const MAX_FEATURE_SIZE: Length = Length::from_si(0.01);
/// The maximum side length of a die. GDSII coordinates overflow at 2.1 m.
const MAX_DIE_SIDE: Length = Length::from_si(1.0);
const MAX_LAYER_COUNT: usize = 256;

impl ChipProcess {
    /// Validates all parameters. The location of an error is the key of the invalid parameter.
    pub(crate) fn validate(&self) -> Result<()> {
        self.validate_physics()?;
        self.validate_imperfections()?;
        self.validate_layers()?;
        self.validate_rules()?;
        self.validate_lengths()?;
        self.validate_lower_bounds()
    }

    /// Validates the signs of the physical parameters and the heater's phase range.
    fn validate_physics(&self) -> Result<()> {
        for (key, value) in [
            ("wavelength", self.wavelength.si()),
            ("waveguide.effective_index", self.waveguide.effective_index),
            ("waveguide.group_index", self.waveguide.group_index),
            ("waveguide.cladding_index", self.waveguide.cladding_index),
            ("delay_line.group_index", self.delay_line.group_index),
            ("heater.p_pi", self.heater.p_pi.si()),
            ("heater.resistance", self.heater.resistance.si()),
            ("heater.max_voltage", self.heater.max_voltage.si()),
            ("heater.time_constant", self.heater.time_constant.si()),
            ("wire.max_current", self.wire.max_current.si()),
            ("pad.max_current", self.pad.max_current.si()),
        ] {
            check_condition(value.is_finite() && value > 0.0, key, "must be above zero")?;
        }
        for (key, limit) in [
            ("waveguide.max_power", self.waveguide.max_power.map(Power::si)),
            ("grating.max_power", self.grating.max_power.map(Power::si)),
            ("heater.max_current", self.heater.max_current.map(Current::si)),
        ] {
            check_condition(limit.is_none_or(|limit| limit > 0.0), key, "must be above zero")?;
        }
        for (key, value) in [
            ("waveguide.loss", self.waveguide.loss.si()),
            ("delay_line.loss", self.delay_line.loss.si()),
            ("coupler.loss", self.coupler.loss.si()),
            ("crossing.loss", self.crossing.loss.si()),
            ("grating.loss", self.grating.loss.si()),
            ("wire.sheet_resistance", self.wire.sheet_resistance.si()),
        ] {
            check_condition(value >= 0.0, key, "cannot be negative")?;
        }
        check_condition(
            self.waveguide.thermo_optic_coefficient.is_normal(),
            "waveguide.thermo_optic_coefficient",
            "must be finite and not zero",
        )?;
        let heater_model = self.build_heater_model(1);
        let full_scale_phase = heater_model.compute_full_scale_phase();
        if full_scale_phase < MIN_FULL_SCALE_PHASE {
            let required_voltage = heater_model.solve_voltage(MIN_FULL_SCALE_PHASE) * 1.005;
            return Err(Error::new(format!(
                "full scale turns the phase by {:.2}π, short of 2.2π",
                full_scale_phase / PI
            ))
            .at("heater")
            .hint(format!("raise max_voltage to {required_voltage:.3}, or lower resistance or p_pi")));
        }
        Ok(())
    }

    /// Validates the layer count, the uniqueness of names and GDSII numbers, and the width and space limits.
    fn validate_layers(&self) -> Result<()> {
        let layers: Vec<_> = self.layers.iter().collect();
        check_condition(
            layers.len() <= MAX_LAYER_COUNT,
            "layers.others",
            format!("there are more than {MAX_LAYER_COUNT} layers"),
        )?;
        let standard_layer_count = layers.len() - self.layers.others.len();
        for (index, (name, layer)) in layers.iter().enumerate() {
            let key = index
                .checked_sub(standard_layer_count)
                .map_or(format!("layers.{name}"), |row_index| format!("layers.others[{row_index}]"));
            for (earlier_name, earlier_layer) in &layers[..index] {
                check_condition(
                    earlier_layer.gds != layer.gds,
                    &key,
                    format!("{} is already the layer `{earlier_name}`", layer.gds),
                )?;
                check_condition(
                    !earlier_name.eq_ignore_ascii_case(name),
                    &key,
                    format!("two layers are named `{name}`"),
                )?;
            }
            for (rule, limit) in [("width", layer.width), ("space", layer.space)] {
                limit.map_or(Ok(()), |limit| check_length_range(&format!("{key}.{rule}"), limit, 1))?;
            }
        }
        Ok(())
    }

    /// Validates the ranges and layer names in `rules`, and the top cell's name.
    fn validate_rules(&self) -> Result<()> {
        let rules = &self.rules;
        let grids = [1, 2, 5, 10].map(Length::from_nm);
        check_condition(grids.contains(&rules.grid), "rules.grid", "must be 1, 2, 5 or 10 nm")?;
        check_condition((0..=20).contains(&rules.tolerance.nm()), "rules.tolerance", "must be from 0 to 20 nm")?;
        check_condition((16..=8190).contains(&rules.max_vertices), "rules.max_vertices", "must be from 16 to 8190")?;
        check_condition(
            (16..=512).contains(&rules.max_name_length),
            "rules.max_name_length",
            "must be from 16 to 512",
        )?;
        check_length_range("rules.max_path_mismatch", rules.max_path_mismatch, 1)?;
        if let Some(name) = &self.outline.top_cell {
            let has_valid_characters = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$?".contains(&byte));
            let cause = format!("a cell's name is 1 to {} letters, digits, _, $ or ?", rules.max_name_length);
            check_condition(
                has_valid_characters && (1..=rules.max_name_length).contains(&name.len()),
                "outline.top_cell",
                cause,
            )?;
            check_condition(
                !name.starts_with(CELL_PREFIX),
                "outline.top_cell",
                format!("cannot start with {CELL_PREFIX}"),
            )?;
        }

        let check_layer_name = |key: &str, name: &str| {
            let names = self.layers.iter().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
            check_condition(
                self.layers.find_layer(name).is_some(),
                key,
                format!("`{name}` is not one of the layers: {names}"),
            )
        };
        let check_layer_pair = |key: String, [first, second]: [&String; 2], by: Length, min_nm: i64| {
            check_layer_name(&key, first).and(check_layer_name(&key, second))?;
            check_condition(!first.eq_ignore_ascii_case(second), &key, "needs two different layers")?;
            check_length_range(&format!("{key}.by"), by, min_nm)
        };
        for (list_key, pairs, min_nm) in [("overlaps", &rules.overlaps, 1), ("separations", &rules.separations, 0)] {
            for (row_index, rule) in pairs.iter().enumerate() {
                check_layer_pair(format!("rules.{list_key}[{row_index}]"), rule.layers.each_ref(), rule.by, min_nm)?;
            }
        }
        for (row_index, rule) in rules.enclosures.iter().enumerate() {
            check_layer_pair(format!("rules.enclosures[{row_index}]"), [&rule.outer, &rule.inner], rule.by, 0)?;
        }
        for (row_index, rule) in rules.overhangs.iter().enumerate() {
            check_layer_pair(format!("rules.overhangs[{row_index}]"), [&rule.layer, &rule.over], rule.by, 0)?;
        }
        for (row_index, rule) in rules.long_spaces.iter().enumerate() {
            let key = format!("rules.long_spaces[{row_index}]");
            check_layer_name(&key, &rule.layer)?;
            check_length_range(&format!("{key}.length"), rule.length, 1)?;
            check_length_range(&format!("{key}.space"), rule.space, 1)?;
        }
        for (row_index, rule) in rules.corners.iter().enumerate() {
            let key = format!("rules.corners[{row_index}]");
            check_layer_name(&key, &rule.layer)?;
            let is_in_range = [rule.width, rule.space].iter().all(|degrees| (1.0..=90.0).contains(degrees));
            check_condition(is_in_range, &key, "needs angles from 1 to 90 degrees")?;
        }
        for (row_index, rule) in rules.densities.iter().enumerate() {
            let key = format!("rules.densities[{row_index}]");
            check_layer_name(&key, &rule.layer)?;
            check_condition(
                0.0 <= rule.min && rule.min <= rule.max && rule.max <= 1.0,
                &key,
                "needs 0 ≤ min ≤ max ≤ 1",
            )?;
            rule.window.map_or(Ok(()), |window| check_length_range(&format!("{key}.window"), window, 10_000))?;
        }
        Ok(())
    }

    /// Validates that each drawn length is in range and on the grid. For a width about a centre line, half of the
    /// width must be on the grid.
    fn validate_lengths(&self) -> Result<()> {
        let Self { waveguide, delay_line, coupler, terminator, grating, heater, pad, .. } = self;
        let sides = [self.die.width, self.die.height];
        check_condition(
            sides.iter().all(|side| *side <= MAX_DIE_SIDE),
            "die",
            format!("a side cannot exceed {MAX_DIE_SIDE}"),
        )?;
        check_condition((1..=2000).contains(&grating.periods), "grating.periods", "must be from 1 to 2000")?;
        let Crossing { width, length, taper, .. } = self.crossing;
        let crossing = [("crossing.width", width), ("crossing.length", length), ("crossing.taper", taper)];
        let crossing = crossing.into_iter().filter_map(|(key, length)| Some((key, length?, 1, 2)));
        for (key, length, min_nm, grid_multiple) in [
            ("outline.margin", self.outline.margin, 0, 1),
            ("waveguide.width", waveguide.width, 1, 2),
            ("waveguide.radius", waveguide.radius, 1, 1),
            ("waveguide.min_radius", waveguide.min_radius, 1, 1),
            ("waveguide.pitch", waveguide.pitch, 1, 1),
            ("delay_line.width", delay_line.width, 1, 2),
            ("delay_line.taper", delay_line.taper, 1000, 1),
            ("delay_line.pitch", delay_line.pitch, 1, 1),
            ("delay_line.straight", delay_line.straight, 1, 1),
            ("coupler.bends", coupler.bends, 1, 1),
            ("coupler.gap", coupler.gap, 1, 2),
            ("coupler.length", coupler.length, 1000, 1),
            ("coupler.radius", coupler.radius, 1, 1),
            ("terminator.length", terminator.length, 1, 1),
            ("terminator.tip", terminator.tip, 1, 2),
            ("grating.pitch", grating.pitch, 1, 1),
            ("grating.clearance", grating.clearance, 0, 1),
            ("grating.taper", grating.taper, 1000, 1),
            ("grating.width", grating.width, 1, 2),
            ("grating.period", grating.period, 1, 1),
            ("grating.trench", grating.trench, 1, 1),
            ("heater.length", heater.length, 1, 1),
            ("heater.width", heater.width, 1, 2),
            ("heater.contact", heater.contact, 1, 2),
            ("heater.spacing", heater.spacing, 1, 1),
            ("wire.width", self.wire.width, 1, 2),
            ("pad.size", pad.size, 1, 2),
            ("pad.rim", pad.rim, 0, 1),
            ("pad.pitch", pad.pitch, 1, 1),
        ]
        .into_iter()
        .chain(crossing)
        {
            check_length_range(key, length, min_nm)?;
            let step = grid_multiple * self.rules.grid.nm();
            let is_on_grid = (length.si() * 1e9 - length.nm() as f64).abs() < 1e-6 && length.nm() % step == 0;
            check_condition(
                is_on_grid,
                key,
                format!("{length} cannot be drawn on the grid: use a multiple of {step} nm"),
            )?;
        }
        Ok(())
    }

    /// Validates each drawn dimension against the rule or dimension that is its lower bound.
    fn validate_lower_bounds(&self) -> Result<()> {
        let Self { layers, waveguide, delay_line, coupler, terminator, grating, heater, wire, pad, .. } = self;
        let resolve_limit = |limit: Option<Length>| limit.unwrap_or(self.rules.grid);
        let (core_width, core_space) = (resolve_limit(layers.core.width), resolve_limit(layers.core.space));
        let (min_trench, min_tooth) =
            layers.etch.map_or((core_space, core_width), |etch| (resolve_limit(etch.width), resolve_limit(etch.space)));
        let min_opening = layers.opening.map_or(Length::default(), |min_opening| resolve_limit(min_opening.width));
        let tap_length = terminator.length + coupler.length * 2.0 + (waveguide.radius + coupler.radius) * 2.0;
        let min_straight_length = delay_line.taper * 8.0 + waveguide.radius * 12.0 + grating.pitch + tap_length;
        for (key, length, min_length, bound_name) in [
            ("waveguide.width", waveguide.width, core_width, "layers.core.width"),
            ("waveguide.min_radius", waveguide.min_radius, waveguide.width * 2.0, "twice waveguide.width"),
            ("waveguide.radius", waveguide.radius, waveguide.min_radius, "waveguide.min_radius"),
            ("waveguide.radius", waveguide.radius, waveguide.pitch, "waveguide.pitch"),
            ("coupler.gap", coupler.gap, core_space, "layers.core.space"),
            ("coupler.radius", coupler.radius, waveguide.min_radius, "waveguide.min_radius"),
            ("waveguide.pitch", waveguide.pitch, (waveguide.width + coupler.gap) * 2.0, "twice a coupler's pitch"),
            ("terminator.tip", terminator.tip, core_width, "layers.core.width"),
            ("waveguide.width", waveguide.width, terminator.tip, "terminator.tip"),
            ("grating.width", grating.width, waveguide.width, "waveguide.width"),
            ("grating.trench", grating.trench, min_trench, "the narrowest trench"),
            ("grating.period", grating.period, grating.trench + min_tooth, "grating.trench and the narrowest tooth"),
            (
                "grating.pitch",
                grating.pitch,
                grating.width + waveguide.radius * 6.0,
                "a grating and the bends beside it",
            ),
            ("delay_line.width", delay_line.width, waveguide.width, "waveguide.width"),
            ("delay_line.pitch", delay_line.pitch, waveguide.pitch, "waveguide.pitch"),
            ("delay_line.pitch", delay_line.pitch, delay_line.width + coupler.gap * 2.0, "its width and two gaps"),
            ("waveguide.radius", waveguide.radius, delay_line.pitch * 0.5, "half of delay_line.pitch"),
            (
                "delay_line.straight",
                delay_line.straight,
                min_straight_length,
                "the length of a spiral's tapers, bends and tap",
            ),
            ("heater.width", heater.width, resolve_limit(layers.heater.width), "layers.heater.width"),
            ("heater.width", heater.width, waveguide.width, "waveguide.width"),
            ("heater.length", heater.length, resolve_limit(layers.heater.space), "layers.heater.space"),
            ("heater.contact", heater.contact, heater.width, "heater.width"),
            ("heater.spacing", heater.spacing, waveguide.pitch * 2.0, "twice waveguide.pitch"),
            ("heater.spacing", heater.spacing, heater.width * 2.0, "twice heater.width"),
            ("wire.width", wire.width, resolve_limit(layers.metal.width), "layers.metal.width"),
            ("wire.width", wire.width, heater.contact, "heater.contact"),
            ("heater.length", heater.length, wire.width + resolve_limit(layers.metal.space), "a wire and its space"),
            ("pad.size", pad.size, wire.width * 2.0 + resolve_limit(layers.metal.space), "two wires and their space"),
            ("pad.size", pad.size, pad.rim * 2.0 + min_opening + self.rules.grid, "its rim and the narrowest opening"),
            ("pad.pitch", pad.pitch, pad.size + resolve_limit(layers.metal.space), "pad.size and layers.metal.space"),
        ] {
            check_condition(
                length.nm() >= min_length.nm(),
                key,
                format!("{length} is less than {bound_name}, {min_length:.6}"),
            )?;
        }
        let [[half_width, _], [half_length, _], [_, waveguide_half_width]] = self.compute_crossing_side();
        check_condition(
            self.crossing.width.is_none() || half_width > waveguide_half_width,
            "crossing.width",
            "must be more than waveguide.width",
        )?;
        check_condition(
            self.crossing.length.is_none() || half_length > half_width,
            "crossing.length",
            "must be more than the crossing's width",
        )
    }
}

/// Returns the error `cause`, located at `key`, unless `condition` is true.
fn check_condition(condition: bool, key: &str, cause: impl std::fmt::Display) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::new(cause).at(key)) }
}

/// Checks that `length` is between `min_nm` and [`MAX_FEATURE_SIZE`].
fn check_length_range(key: &str, length: Length, min_nm: i64) -> Result<()> {
    let cause = format!("must be from {} to {MAX_FEATURE_SIZE}", Length::from_nm(min_nm));
    check_condition(length.nm() >= min_nm && length <= MAX_FEATURE_SIZE, key, cause)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::spec::process::BUILT_IN_PROCESSES;
    use crate::spec::yaml::YamlDocument;

    /// Loads and validates the first built-in process with the YAML `overrides` merged over it.
    fn load_with_overrides(overrides: &str) -> Result<ChipProcess> {
        let parse_yaml = |text: &str| YamlDocument::parse(Path::new("fab.yaml"), text.to_owned());
        let process: ChipProcess =
            parse_yaml(overrides)?.merge_over(parse_yaml(BUILT_IN_PROCESSES[0].1)?).deserialize()?;
        process.validate().map(|()| process)
    }

    #[test]
    fn process_round_trips_through_json() {
        let process = load_with_overrides("pad: {max_count: 9}").unwrap();
        assert_eq!(serde_json::from_str::<ChipProcess>(&serde_json::to_string(&process).unwrap()).unwrap(), process);
    }

    #[test]
    fn invalid_parameter_is_reported_at_its_key() {
        for (overrides, key) in [
            ("waveguide: {width: 501 nm}", "waveguide.width"),
            ("coupler: {length: 17500.5 nm}", "coupler.length"),
            ("waveguide: {cladding_index: 0}", "waveguide.cladding_index"),
            ("waveguide: {thermo_optic_coefficient: 0}", "waveguide.thermo_optic_coefficient"),
            ("coupler: {gap: 40 nm}", "coupler.gap"),
            ("waveguide: {radius: 0 nm}", "waveguide.radius"),
            ("heater: {length: 1e30 m}", "heater.length"),
            ("grating: {max_power: 0 W}", "grating.max_power"),
            ("pad: {pitch: 80 µm}", "pad.pitch"),
            ("crossing: {width: 500 nm}", "crossing.width"),
            ("crossing: {length: 1 µm}", "crossing.length"),
            ("layers: {metal: {gds: 11}}", "layers.metal"),
            ("rules: {overlaps: [{layers: [metal, via], by: 1 µm}]}", "rules.overlaps[0]"),
            ("outline: {top_cell: my chip}", "outline.top_cell"),
        ] {
            assert_eq!(load_with_overrides(overrides).unwrap_err().diagnostic().place.as_deref(), Some(key));
        }
    }
}
