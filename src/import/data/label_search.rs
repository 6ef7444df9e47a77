//! Searches a container for labels when none of its arrays has a standard label name.

use std::collections::HashSet;

use super::label_array::LabelArray;
use super::labels::{Label, Labels, are_fractional};
use super::names::{is_secondary_label_name, may_describe_samples};
use crate::base::error::Result;
use crate::import::array::ArrayContainer;

/// Up to this many labels may all differ. A longer vector without a repeated value holds identifiers.
const MAX_DISTINCT_LABEL_COUNT: usize = 16;

/// Returns the labels for the array `sample_name`, whose sample count is one of `sample_counts`.
///
/// An array with a secondary label name is used if it has an entry per sample, since `classes` may also list the
/// class names. Any other vector of class numbers or names gives [`Labels::Unrecognised`].
pub(crate) fn search_labels(
    container: &mut ArrayContainer<'_>,
    sample_name: &str,
    sample_counts: &[usize],
) -> Result<Option<Labels>> {
    let mut names = container.list_array_names();
    names.retain(|name| name != sample_name && may_describe_samples(name, sample_name));
    names.sort_by_key(|name| !is_secondary_label_name(name));
    for name in names {
        // An array of an unsupported type, such as a pickled object, is metadata.
        let Ok(contents) = container.take_array(&name) else { continue };
        let array = LabelArray::new(contents, container.is_mat());
        let Some(&sample_count) = sample_counts.iter().find(|&&count| array.matches_sample_count(count)) else {
            continue;
        };
        if is_secondary_label_name(&name) {
            return array.read_labels(sample_count).map_err(|error| error.at(format!("array `{name}`")));
        }
        if sample_count > 1
            && array.is_vector()
            && matches!(array.read_labels(sample_count), Ok(Some(Labels::Scalars(values))) if may_be_classes(&values))
        {
            return Ok(Some(Labels::Unrecognised { name, sample_count }));
        }
    }
    Ok(None)
}

/// Returns whether `values` are integers or names, and not identifiers.
fn may_be_classes(values: &[Label]) -> bool {
    let distinct_values: HashSet<String> = values.iter().map(Label::to_string).collect();
    !are_fractional(values) && (distinct_values.len() < values.len() || values.len() <= MAX_DISTINCT_LABEL_COUNT)
}
