//! Selects the masks among the arrays of a file.

use std::collections::BTreeMap;

use super::array::{DecodedArray, NamedArray};
use super::name_patterns::{compute_natural_sort_key, matches_glob};
use crate::base::error::{Error, Result, ensure};
use crate::ir::count_elements;
use crate::spec::diffractive::DiffractiveSpec;

/// The hint for masks that modulate the amplitude.
pub(crate) const PHASE_ONLY_HINT: &str =
    "every process makes phase masks only, so train with the amplitude held at one";

/// Words that identify an optimizer's state, in any component of a name.
const OPTIMIZER_WORDS: [&str; 8] = ["optimizer", "optimizers", "optimiser", "optim", "opt", "adam", "momentum", "avg"];
/// Words that identify arrays cached by the training code, in the last component of a name.
const CACHE_WORDS: &str = "kernel kernels transfer propagator propagators h tf otf kz kx ky fx fy xx yy grid \
                           detector detectors grad cache cached";
/// Words that identify trained parameters. A complex array without one is assumed to be a kernel.
const MASK_WORDS: &str = "phase phases phi theta mask masks amp amplitude transmission transmissions weight weights";

/// Arrays whose names differ only in their digits.
struct ArrayFamily {
    name: String,
    is_complex: bool,
}

/// Returns the arrays that `spec.arrays` names or, without that key, the only family that can be the masks.
pub(crate) fn select_mask_arrays(mut named_arrays: Vec<NamedArray>, spec: &DiffractiveSpec) -> Result<Vec<NamedArray>> {
    named_arrays.sort_by_key(|(name, _)| compute_natural_sort_key(name));
    ensure!(!named_arrays.is_empty(), "the file holds no arrays");
    let describe_array = |(name, array): &NamedArray| {
        array.as_ref().map_or(format!("`{name}`"), |array| format!("`{name}` {:?}", array.shape))
    };
    let listing = named_arrays.iter().take(24).map(describe_array).collect::<Vec<_>>().join(", ");
    if !spec.arrays.is_empty() {
        if matches!(&named_arrays[..], [(name, _)] if name.is_empty()) {
            // In a list of files, `arrays` may be meant for the others.
            ensure!(spec.masks.len() > 1, "`arrays` would have no effect: the file holds one unnamed array");
            return Ok(named_arrays);
        }
        let mut selected_arrays = Vec::new();
        for pattern in &spec.arrays {
            ensure!(
                named_arrays.iter().any(|(name, _)| matches_glob(pattern, name)),
                "no array is named `{pattern}`; there are {listing}"
            );
            selected_arrays.extend(named_arrays.extract_if(.., |(name, _)| matches_glob(pattern, name)));
        }
        return Ok(selected_arrays);
    }
    if named_arrays.len() == 1 {
        return Ok(named_arrays);
    }
    let families = find_mask_families(&named_arrays, if spec.rings.is_some() { 1 } else { 2 });
    let [family] = &families[..] else {
        let has_amplitude = families.iter().any(|family| family.name.to_lowercase().contains("amp"));
        let hint = format!(
            "name them with `arrays`, where * stands for any text{}",
            if has_amplitude { format!("; {PHASE_ONLY_HINT}") } else { String::new() }
        );
        return Err(Error::new(format!("cannot determine which arrays are the masks, of: {listing}")).hint(hint));
    };
    named_arrays.retain(|(name, _)| get_family_name(name) == family.name);
    Ok(named_arrays)
}

/// Returns the families that can be masks, among the arrays with at least `min_rank` axes longer than 1.
/// An unrecognised real array may be a trained parameter that the plates would omit, so it remains a candidate.
fn find_mask_families(named_arrays: &[NamedArray], min_rank: usize) -> Vec<ArrayFamily> {
    let mut families = BTreeMap::new();
    for (name, array) in named_arrays {
        let Ok(DecodedArray { shape, values }) = array else { continue };
        if shape.iter().filter(|&&size| size > 1).count() >= min_rank {
            let name = get_family_name(name);
            families.insert(name.clone(), ArrayFamily { name, is_complex: values.len() > count_elements(shape) });
        }
    }
    let mut families: Vec<ArrayFamily> = families.into_values().collect();
    families.retain(|family| !has_word(&family.name, OPTIMIZER_WORDS));

    // Keras names its trained weights `kernel`, so a cache is excluded only beside an array that is named as a mask.
    let is_cache = |family: &ArrayFamily| {
        let is_cache_name = has_word(get_last_component(&family.name), CACHE_WORDS.split_whitespace());
        is_cache_name || (family.is_complex && !has_word(&family.name, MASK_WORDS.split_whitespace()))
    };
    if families.iter().any(|family| !is_cache(family) && has_word(&family.name, MASK_WORDS.split_whitespace())) {
        families.retain(|family| !is_cache(family));
    }
    families
}

/// Returns `name` without its digits.
fn get_family_name(name: &str) -> String {
    name.replace(|c: char| c.is_ascii_digit(), "")
}

fn get_last_component(name: &str) -> &str {
    name.rsplit(['.', '/']).find(|component| !component.is_empty()).unwrap_or_default()
}

/// Returns whether `name` contains one of `words` as a separate word, ignoring case.
fn has_word<'a>(name: &str, words: impl IntoIterator<Item = &'a str>) -> bool {
    let split_name = || name.split(|c: char| !c.is_ascii_alphabetic());
    words.into_iter().any(|word| split_name().any(|name_word| name_word.eq_ignore_ascii_case(word)))
}
