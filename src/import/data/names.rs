//! Selects the arrays of samples and labels in a container by their names.

use crate::base::error::{Error, Result};
use crate::spec::data::DatasetSplit;

/// The names of an array of samples, in order of preference.
const SAMPLE_NAMES: [&str; 11] =
    ["x", "images", "data", "samples", "features", "inputs", "input", "image", "imgs", "img", "fea"];
const LABEL_NAMES: [&str; 10] = ["y", "label", "labels", "class", "target", "targets", "t", "gnd", "species", "lbl"];
/// The names of labels that count only if no array has one of [`LABEL_NAMES`] and there is an entry per sample.
const SECONDARY_LABEL_NAMES: &str = "ytrue ys ylabel ylabels truelabel truelabels gt groundtruth truth classes classid \
                                     classids classidx classindex labelid labelids lbls lab category categories";
/// The words that name a split, longest first.
const SPLIT_WORDS: [(&str, DataSubset); 7] = [
    ("testing", DataSubset::Test),
    ("test", DataSubset::Test),
    ("training", DataSubset::Train),
    ("train", DataSubset::Train),
    ("validation", DataSubset::Validation),
    ("valid", DataSubset::Validation),
    ("val", DataSubset::Validation),
];

/// The part of a data set that a name refers to.
#[derive(Debug, Clone, Copy, PartialEq)]
enum DataSubset {
    /// The name specifies no split.
    Unsplit,
    Test,
    Train,
    Validation,
}

/// Selects from `names` the array of samples for `split` and, if there is one, the array of their labels.
pub(crate) fn select_arrays(names: &[String], split: DatasetSplit) -> Result<(&String, Option<&String>)> {
    if let [first, second] = names
        && (first == "arr_0" && second == "arr_1")
    {
        return Ok((first, Some(second)));
    }
    let is_label = |name: &&String| LABEL_NAMES.contains(&&*parse_name(name).0);
    let non_label_names: Vec<&String> = names.iter().filter(|name| names.len() == 1 || !is_label(name)).collect();
    for &subset in list_subsets(split) {
        let only_candidate =
            non_label_names.first().copied().filter(|name| non_label_names.len() == 1 && parse_name(name).1 == subset);
        if let Some(samples) = find_array(names, &SAMPLE_NAMES, subset)?.or(only_candidate) {
            let labels = match find_array(names, &LABEL_NAMES, subset)? {
                None if subset == DataSubset::Unsplit => find_array(names, &LABEL_NAMES, list_subsets(split)[0])?,
                None => find_array(names, &LABEL_NAMES, DataSubset::Unsplit)?,
                labels => labels,
            };
            return Ok((samples, labels.filter(|&labels| labels != samples)));
        }
    }
    Err(build_missing_array_error("x", names, split))
}

/// Selects from `names` the array of labels for `split`, in a file that was given as the label file.
pub(crate) fn select_label_array(names: &[String], split: DatasetSplit) -> Result<&String> {
    for &subset in list_subsets(split) {
        let only_candidate = names.first().filter(|name| names.len() == 1 && parse_name(name).1 == subset);
        if let Some(labels) = find_array(names, &LABEL_NAMES, subset)?.or(only_candidate) {
            return Ok(labels);
        }
    }
    Err(build_missing_array_error("y", names, split))
}

/// Returns whether the base of `name` is one of [`SECONDARY_LABEL_NAMES`].
pub(crate) fn is_secondary_label_name(name: &str) -> bool {
    let base = parse_name(name).0;
    SECONDARY_LABEL_NAMES.split(' ').any(|candidate| candidate == base)
}

/// Returns whether the array `name` may belong to the same split as the array `sample_name`.
pub(crate) fn may_describe_samples(name: &str, sample_name: &str) -> bool {
    let [subset, sample_subset] = [name, sample_name].map(|name| parse_name(name).1);
    subset == sample_subset
        || subset == DataSubset::Unsplit
        || (sample_subset == DataSubset::Unsplit && subset == DataSubset::Test)
}

/// Returns the subdirectory for `split`, or `None` if `names` are class directories and not splits.
pub(crate) fn select_split_directory(names: &[String], split: DatasetSplit) -> Result<Option<&String>> {
    let is_split = |name: &String| matches!(parse_name(name), (base, subset) if subset != DataSubset::Unsplit && ["", "seg", "images"].contains(&&*base));
    // Two split names suffice, because another directory, such as `pred`, may be next to them.
    if !names.iter().any(is_split)
        || !names.iter().all(is_split) && names.iter().filter(|name| is_split(name)).count() < 2
    {
        return Ok(None);
    }
    let find_directory =
        |&subset: &DataSubset| names.iter().find(|name| is_split(name) && parse_name(name).1 == subset);
    let build_error =
        || Error::new(format!("there is no directory `train`, only {names:?}, and test samples are never tuned to"));
    list_subsets(split).iter().find_map(find_directory).map(Some).ok_or_else(build_error)
}

/// Returns the subsets that may serve as `split`, in order of preference.
fn list_subsets(split: DatasetSplit) -> &'static [DataSubset] {
    match split {
        DatasetSplit::Test => &[DataSubset::Test, DataSubset::Unsplit, DataSubset::Validation, DataSubset::Train],
        DatasetSplit::Train => &[DataSubset::Train, DataSubset::Unsplit],
    }
}

/// Returns the name in `subset` with the earliest of `base_names`. Two names with the same base are an error.
fn find_array<'a>(names: &'a [String], base_names: &[&str], subset: DataSubset) -> Result<Option<&'a String>> {
    let parsed_names: Vec<(String, DataSubset)> = names.iter().map(|name| parse_name(name)).collect();
    for base in base_names {
        let mut matches = names
            .iter()
            .zip(&parsed_names)
            .filter(|(_, parsed_names)| parsed_names.0 == *base && parsed_names.1 == subset);
        match (matches.next(), matches.next()) {
            (Some((name, _)), None) => return Ok(Some(name)),
            (Some((first, _)), Some((second, _))) => {
                let error = Error::new(format!("the arrays `{first}` and `{second}` are equally likely to be meant"));
                return Err(error.hint("save the file without one of them"));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// Parses `name` into a base name and a subset.
/// `x_test`, `XTest`, `test_set_x` and `mnist.test.x` all give `x` and the test subset.
fn parse_name(name: &str) -> (String, DataSubset) {
    let name = name.to_lowercase();
    let get_base = |name: &str| {
        name.rsplit('.').find(|member| !member.is_empty()).unwrap_or_default().replace(['_', '-', ' '], "")
    };
    // The `val` in `values` does not name a split.
    let parse_split = |&(word, subset): &(&str, DataSubset)| {
        let base = get_base(&name.replacen(word, "", 1).replace("set", "").replace("orig", ""));
        let is_token = name.split(|character: char| !character.is_alphabetic()).any(|token| token == word);
        let is_known = SAMPLE_NAMES.contains(&&*base) || LABEL_NAMES.contains(&&*base);
        let is_affix = word != "val" && (name.starts_with(word) || name.ends_with(word));
        (is_token || is_affix || is_known && name.contains(word)).then_some((base, subset))
    };
    SPLIT_WORDS.iter().find_map(parse_split).unwrap_or_else(|| (get_base(&name), DataSubset::Unsplit))
}

fn build_missing_array_error(base: &str, names: &[String], split: DatasetSplit) -> Error {
    let (listed_names, suffix) =
        (&names[..names.len().min(12)], if split == DatasetSplit::Test { "test" } else { "train" });
    let error = Error::new(format!("there is no array `{base}` or `{base}_{suffix}`, only {listed_names:?}"));
    if split == DatasetSplit::Train && names.iter().any(|name| parse_name(name).1 != DataSubset::Unsplit) {
        return error.hint("calibration and training never use a test or validation split");
    }
    error.hint("save it as numpy.savez(file, x=samples, y=labels)")
}
