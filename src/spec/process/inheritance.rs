//! Rejects a chip process that keeps device parameters from a process with another wavelength or geometry.

use serde_yaml::Value;

use super::BUILT_IN_PROCESSES;
use crate::base::error::{Error, Result};
use crate::base::units::Length;
use crate::spec::chip::ChipProcess;
use crate::spec::yaml::YamlDocument;

/// A wavelength within this many nanometres of a process's is the same channel, such as 1550.12 nm for 1550 nm.
const WAVELENGTH_TOLERANCE_NM: i64 = 1;

/// Each length, the change in nanometres that is ignored, and the keys that are valid only for its value.
const DEPENDENCIES: [(&str, i64, &[&str]); 4] = [
    (
        "wavelength",
        WAVELENGTH_TOLERANCE_NM,
        &[
            "waveguide.width",
            "waveguide.effective_index",
            "waveguide.group_index",
            "delay_line.group_index",
            "coupler.length",
            "coupler.bends",
            "crossing.length",
            "grating.period",
            "heater.p_pi",
            "cells.coupler",
            "cells.grating",
            "cells.terminator",
        ],
    ),
    ("waveguide.width", 0, &["waveguide.effective_index", "waveguide.group_index", "coupler.length"]),
    ("coupler.gap", 0, &["coupler.length"]),
    ("crossing.width", 0, &["crossing.length"]),
];

/// Fails if `document` changes a length of `base` and inherits a key that depends on it.
/// The error is located at the changed key.
pub(crate) fn check_overrides(document: &YamlDocument, base: &YamlDocument) -> Result<()> {
    let read_length = |document, key| serde_yaml::from_value::<Length>(get_value(document, key)?).ok();
    for (key, tolerance_nm, dependent_keys) in DEPENDENCIES {
        let Some((new_length, base_length)) = read_length(document, key).zip(read_length(base, key)) else { continue };
        // A foundry's grating replaces the generated one. Taps are generated couplers in every process.
        let is_replaced = |key: &str| key == "grating.period" && has_value(document, "cells.grating");
        let is_inherited = |key: &&str| has_value(base, key) && get_value(document, key).is_none() && !is_replaced(key);
        let inherited_keys: Vec<&str> = dependent_keys.iter().copied().filter(is_inherited).collect();
        if new_length.nm().abs_diff(base_length.nm()) > tolerance_nm.unsigned_abs() && !inherited_keys.is_empty() {
            let cause = format!(
                "the value is {new_length}, but the inherited `{}` hold for {base_length}",
                inherited_keys.join("`, `")
            );
            return Err(Error::new(cause)
                .at(key)
                .hint(format!("set each of these keys to its value for {new_length}")));
        }
    }
    Ok(())
}

/// Fails if `process` has the coupler or grating of a built-in process at another wavelength, as an edited copy does.
pub(crate) fn check_copied_devices(process: &ChipProcess) -> Result<()> {
    let built_in_processes =
        BUILT_IN_PROCESSES.iter().filter_map(|(_, text)| serde_yaml::from_str::<ChipProcess>(text).ok());
    let has_other_wavelength =
        |reference: &ChipProcess| (reference.wavelength - process.wavelength).nm().abs() > WAVELENGTH_TOLERANCE_NM;
    let get_coupler_dimensions =
        |chip: &ChipProcess| [chip.waveguide.width, chip.coupler.gap, chip.coupler.length].map(Length::nm);
    let get_grating_dimensions = |chip: &ChipProcess| [chip.grating.period, chip.grating.trench].map(Length::nm);
    for reference in built_in_processes.filter(has_other_wavelength) {
        let copied_keys = if get_coupler_dimensions(process) == get_coupler_dimensions(&reference) {
            "`waveguide.width`, `coupler.gap` and `coupler.length`"
        } else if process.cells.grating.is_none()
            && get_grating_dimensions(process) == get_grating_dimensions(&reference)
        {
            "`grating.period` and `grating.trench`"
        } else {
            continue;
        };
        let ChipProcess { name, wavelength, .. } = reference;
        let cause =
            format!("the value is {}, but {copied_keys} are those of `{name}` for {wavelength}", process.wavelength);
        return Err(Error::new(cause).at("wavelength").hint(format!("size the device for {}", process.wavelength)));
    }
    Ok(())
}

/// Returns the value at a dotted `key` such as `coupler.gap`. The value may be null.
fn get_value(document: &YamlDocument, key: &str) -> Option<Value> {
    let mut parts = key.split('.');
    let section: Value = document.clone().take_value(parts.next()?).ok()??;
    // A section that is set to null removes each of its keys.
    parts.try_fold(section, |value, part| if value.is_null() { Some(value) } else { value.get(part).cloned() })
}

fn has_value(document: &YamlDocument, key: &str) -> bool {
    get_value(document, key).is_some_and(|value| !value.is_null())
}
