//! Rejects the keys and flags that would have no effect on a design.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Delay, DesignSpec, Mapping, Rounding};
use crate::base::error::{Error, Result};
use crate::optics::MeshKind;
use crate::optics::cores::DELAY_LINE_RESTRICTION;
use crate::spec::yaml::YamlDocument;

/// The top-level keys that a diffractive design uses. Any other is for chips.
const DIFFRACTIVE_KEYS: [&str; 9] =
    ["name", "diffractive", "fab", "data", "rounding", "levels", "train", "limits", "waivers"];
const CHIP_TRAINING_KEYS: [&str; 4] = ["train.mode", "train.hardware", "train.decay", "train.smoothing"];
const MASK_ONLY_KEYS: [&str; 7] = [
    "levels",
    "train.grid",
    "train.start",
    "train.sharpness",
    "train.brightness",
    "train.whitening",
    "train.misalignment",
];

/// A key that has an effect only for some values of another key.
struct KeyDependency {
    key: &'static str,
    controlling_key: &'static str,
    is_unused: fn(&DesignSpec) -> bool,
    cause: &'static str,
}

const DEPENDENCIES: [KeyDependency; 11] = [
    KeyDependency {
        key: "system.oscillator_power",
        controlling_key: "mesh",
        is_unused: |spec| !spec.mesh.is_coherent(),
        cause: "an attenuator core detects power directly, and has no local oscillator",
    },
    KeyDependency {
        key: "system.max_oscillator_power",
        controlling_key: "mesh",
        is_unused: |spec| !spec.mesh.is_coherent(),
        cause: "an attenuator core detects power directly, and has no local oscillator",
    },
    KeyDependency {
        key: "data.label_column",
        controlling_key: "data.test",
        is_unused: |spec| spec.data.has_only_arrays(),
        cause: "only CSV files have columns, and the samples are arrays or images",
    },
    KeyDependency {
        key: "max_delay_loss",
        controlling_key: "mesh",
        is_unused: |spec| !spec.mesh.capabilities().supports_delay_lines,
        cause: DELAY_LINE_RESTRICTION,
    },
    KeyDependency {
        key: "max_delay_loss",
        controlling_key: "delay",
        is_unused: |spec| spec.delay == Delay::Electronic,
        cause: "`delay: electronic` builds no optical delay lines",
    },
    KeyDependency {
        key: "data.calibration",
        controlling_key: "rounding",
        is_unused: |spec| spec.rounding == Rounding::Nearest,
        cause: "`rounding: nearest` uses no calibration samples",
    },
    KeyDependency {
        key: "train",
        controlling_key: "network",
        is_unused: |spec| spec.network.is_none() && spec.diffractive.is_none(),
        cause: "training needs a `network` or a `diffractive` section",
    },
    KeyDependency {
        key: "data.train",
        controlling_key: "network",
        is_unused: |spec| spec.network.is_none() && spec.train.is_none(),
        cause: "training needs a `network` or a `train` section",
    },
    KeyDependency {
        key: "search",
        controlling_key: "network",
        is_unused: |spec| spec.network.is_none(),
        cause: "a search needs a `network` with a layer of cells",
    },
    KeyDependency {
        key: "diffractive.axes",
        controlling_key: "diffractive.rings",
        is_unused: |spec| spec.diffractive.as_ref().is_some_and(|network| network.rings.is_some()),
        cause: "ring masks are lists of phases, and have no row or column axis",
    },
    KeyDependency {
        key: "diffractive.input.resize",
        controlling_key: "diffractive.input.size",
        is_unused: |spec| {
            spec.data.shape.is_none() && spec.diffractive.as_ref().is_some_and(|network| network.input.size.is_none())
        },
        cause: "samples are resized only if `diffractive.input.size` or `data.shape` is given",
    },
];

impl DesignSpec {
    /// Records that flags or keyword arguments set `keys`. One that disables a key of the design file overrides that
    /// key too, as `--delay electronic` does `max_delay_loss`.
    pub(crate) fn record_overrides(&mut self, keys: impl IntoIterator<Item = String>) {
        let keys = BTreeSet::from_iter(keys);
        for dependency in DEPENDENCIES.iter().filter(|dependency| keys.contains(dependency.controlling_key)) {
            if (dependency.is_unused)(self) {
                self.given_keys.remove(dependency.key);
            }
        }
        self.given_keys.extend(keys);
    }

    /// Fails if a given key would have no effect. The error is located at that key.
    pub(super) fn reject_unused_keys(&self) -> Result<()> {
        let keys = Vec::from_iter(self.given_keys.iter().cloned().chain(self.list_changed_keys()));
        let is_inapplicable = |key: &&String| match self.diffractive {
            Some(_) => {
                let section = key.split('.').next().unwrap_or_default();
                !DIFFRACTIVE_KEYS.contains(&section) || CHIP_TRAINING_KEYS.contains(&key.as_str())
            }
            None => MASK_ONLY_KEYS.contains(&key.as_str()),
        };
        // `keys` lists sections as well as their keys. A key locates the error more precisely.
        if let Some(key) = keys.iter().filter(is_inapplicable).min_by_key(|key| !key.contains('.')) {
            let cause = match self.diffractive {
                Some(_) => "the key is for chips, and the design is diffractive",
                None => "the key is for masks, and the design has no `diffractive` section",
            };
            let hint = if key == "levels" { "a chip has --phase-bits" } else { "remove it" };
            return Err(Error::new(cause).at(key).hint(hint));
        }
        let is_violated =
            |dependency: &&KeyDependency| self.given_keys.contains(dependency.key) && (dependency.is_unused)(self);
        DEPENDENCIES.iter().find(is_violated).map_or(Ok(()), |KeyDependency { key, cause, .. }| {
            Err(Error::new(format!("the key would have no effect: {cause}")).at(key).hint("remove it"))
        })
    }

    /// Returns the chip-only and mask-only keys that differ from their defaults. A program may set them directly.
    fn list_changed_keys(&self) -> Vec<String> {
        let top_level = [
            ("mesh", self.mesh != MeshKind::default()),
            ("mapping", self.mapping != Mapping::default()),
            ("network", self.network.is_some()),
            ("search", self.search.is_some()),
            ("tile", self.tile.is_some()),
            ("cores", self.cores.is_some()),
            ("phase_bits", self.phase_bits.is_some()),
            ("input_bits", self.input_bits.is_some()),
            ("adc_bits", self.adc_bits.is_some()),
            ("levels", self.levels.is_some()),
            ("die", self.die.is_some()),
            ("die_size", self.die_size.is_some()),
            ("delay", self.delay != Delay::default()),
            ("max_delay_loss", self.max_delay_loss.is_some()),
        ];
        let mut keys: Vec<String> =
            top_level.into_iter().filter(|(_, is_changed)| *is_changed).map(|(key, _)| key.to_owned()).collect();
        keys.extend(list_changed_fields("system", &self.system));
        keys.extend(list_changed_fields("budgets", &self.budgets));
        keys.extend(self.train.iter().flat_map(|train| list_changed_fields("train", train)));
        keys
    }
}

/// Returns the dotted path of every key and section that has a value in `document`.
pub(super) fn list_given_keys(document: &YamlDocument) -> Result<BTreeSet<String>> {
    let mut keys = BTreeSet::new();
    insert_keys("", &document.deserialize()?, &mut keys);
    Ok(keys)
}

/// Recursively inserts the path of each non-null entry of `value`, after `prefix`, into `keys`.
fn insert_keys(prefix: &str, value: &Value, keys: &mut BTreeSet<String>) {
    for (key, value) in value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        keys.insert(format!("{prefix}{key}"));
        insert_keys(&format!("{prefix}{key}."), value, keys);
    }
}

/// Returns the dotted paths, under `section`, of the fields of `settings` that differ from their defaults.
fn list_changed_fields<T: Serialize + Default>(section: &str, settings: &T) -> Vec<String> {
    let (actual, defaults) = (json!(settings), json!(T::default()));
    let changed_fields = actual.as_object().into_iter().flatten().filter(|(key, value)| defaults[key] != **value);
    changed_fields.map(|(key, _)| format!("{section}.{key}")).collect()
}
