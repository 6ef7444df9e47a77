//! Labels as a file stores them, and their conversion to the indices of a model's classes.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use crate::base::error::{Error, Result, ensure};
use crate::base::table::is_missing_value;

const CLASS_ORDER_HINT: &str = "list the labels in the order of the model's outputs as `data.classes`";
/// The pairs of numbers that label the negative and the positive class of a model with one output.
const BINARY_PAIRS: [[f64; 2]; 3] = [[0.0, 1.0], [-1.0, 1.0], [1.0, 2.0]];

/// One stored label. A missing label is NaN.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Label {
    Number(f64),
    Name(Box<str>),
}

/// The labels or regression targets of all samples.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Labels {
    Scalars(Vec<Label>),
    /// Row-major: one-hot rows, or the targets of several outputs.
    Rows {
        values: Vec<f32>,
        width: usize,
    },
    /// The array `name` may hold the labels, but its name does not say so. Resolving these labels is an error.
    Unrecognised {
        name: String,
        sample_count: usize,
    },
}

/// The classes of the model that the labels refer to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ClassLayout<'a> {
    /// A count of 1 is a binary classifier or a regression, depending on the labels.
    pub(crate) score_count: usize,
    /// The label of each class, or empty if neither the model nor the design file declares them.
    pub(crate) declared_labels: &'a [String],
    /// The labels come from a MAT file, where numbering from 0 cannot be assumed.
    pub(crate) may_start_at_one: bool,
}

impl Label {
    /// Parses a class name. Text that denotes a missing value gives NaN.
    pub(crate) fn parse(text: &str) -> Self {
        match text.trim() {
            text if is_missing_value(text) => Self::Number(f64::NAN),
            text => Self::Name(text.into()),
        }
    }

    /// Returns the numeric value of a number, or of a name that parses as one.
    fn to_number(&self) -> Option<f64> {
        match self {
            Self::Number(value) => Some(*value),
            Self::Name(name) => name.parse().ok(),
        }
    }

    fn is_missing(&self) -> bool {
        self.to_number().is_some_and(f64::is_nan)
    }

    /// Returns a canonical lookup key, which is equal for `7`, `7.0` and `07`.
    fn to_lookup_key(&self) -> String {
        self.to_number().map_or_else(|| self.to_string(), |value| (value + 0.0).to_string())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(value) => value.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

impl Labels {
    pub(crate) fn sample_count(&self) -> usize {
        match self {
            Self::Scalars(labels) => labels.len(),
            Self::Rows { values, width } => values.len() / width,
            Self::Unrecognised { sample_count, .. } => *sample_count,
        }
    }

    /// Returns the class index of each sample, or `None` for regression targets. An invalid label is an error.
    pub(crate) fn to_class_indices(&self, layout: ClassLayout<'_>) -> Result<Option<Vec<u32>>> {
        let (class_count, declared_count) = (layout.score_count.max(2), layout.declared_labels.len());
        ensure!(
            declared_count == 0 || declared_count == class_count,
            "{declared_count} class labels are declared, but the model has {class_count} classes"
        );
        let labels = match self {
            Self::Rows { values, width } => return decode_one_hot(values, *width, class_count),
            Self::Scalars(labels) => labels,
            Self::Unrecognised { name, .. } => {
                let cause = "the array has an integer or a name per sample, and no array is named as the labels";
                let hint = "name it `y` if it holds the labels, and otherwise remove it or give --labels";
                return Err(Error::new(cause).at(format!("array `{}`", name.escape_debug())).hint(hint));
            }
        };
        let name_count = labels.iter().filter(|label| label.to_number().is_none()).count();
        let has_names = name_count > 0 && !is_rare(name_count, labels.len());
        // A model with class names is also tested with their indices, as scikit-learn's `target` holds them.
        let declares_names = layout.declared_labels.iter().all(|name| name.parse::<f64>().is_err());
        if declared_count > 0 && (has_names || !declares_names) {
            return look_up_class_indices(labels, layout.declared_labels).map(Some);
        }
        if has_names {
            return look_up_class_indices(labels, &sort_class_names(labels, class_count)?).map(Some);
        }
        ensure_unambiguous_name_order(labels)?;
        let classes = if layout.score_count == 1 {
            find_binary_pair(labels).map(Vec::from)
        } else if are_fractional(labels) {
            None
        } else if class_count == 2 && find_binary_pair(labels) == Some([-1.0, 1.0]) {
            Some(vec![-1.0, 1.0])
        } else {
            let first_class = find_first_class_number(labels, layout)?;
            Some((first_class..first_class + class_count).map(|class| class as f64).collect())
        };
        classes
            .map(|classes| look_up_class_indices(labels, &Vec::from_iter(classes.iter().map(f64::to_string))))
            .transpose()
    }
}

/// Returns whether too many `labels` have a fractional part for them to be class numbers with occasional errors.
pub(crate) fn are_fractional(labels: &[Label]) -> bool {
    let fractional_count = labels.iter().filter_map(Label::to_number).filter(|value| value.fract().abs() > 0.0).count();
    !is_rare(fractional_count, labels.len())
}

/// Returns whether `exception_count` of `total_count` labels are few enough to be errors, not another kind of data.
fn is_rare(exception_count: usize, total_count: usize) -> bool {
    (exception_count == 1 && total_count > 2) || 20 * exception_count <= total_count
}

fn add_sample_context(error: Error, index: usize) -> Error {
    error.at(format!("sample {index} (counting from 0)"))
}

/// Joins `names` for a message, eliding the middle of a list of more than ten.
fn abbreviate_names(names: &[String]) -> String {
    let text = match names {
        [first, second, _, _, _, _, _, _, _, _, .., last] => format!("{first}, {second}, …, {last}"),
        _ => names.join(", "),
    };
    crate::base::text::replace_control_characters(&text)
}

/// Returns the index in `classes` of each of `labels`.
fn look_up_class_indices(labels: &[Label], classes: &[String]) -> Result<Vec<u32>> {
    let indices: HashMap<String, u32> =
        classes.iter().map(|name| Label::parse(name).to_lookup_key()).zip(0..).collect();
    ensure!(indices.len() == classes.len(), "the class labels {} contain a duplicate", abbreviate_names(classes));
    let find_index = |(index, label): (usize, &Label)| {
        indices.get(&label.to_lookup_key()).copied().ok_or_else(|| {
            let (label, class_count) =
                (crate::base::text::replace_control_characters(&label.to_string()), classes.len());
            let cause = format!(
                "the label is {label:.60}, but the model has {class_count} classes: {}",
                abbreviate_names(classes)
            );
            add_sample_context(Error::new(cause), index)
                .hint(format!("correct or remove the sample, or {CLASS_ORDER_HINT}"))
        })
    };
    labels.iter().enumerate().map(find_index).collect()
}

/// Returns the distinct class names in sorted order, which is how scikit-learn, Keras and torchvision number them.
fn sort_class_names(labels: &[Label], class_count: usize) -> Result<Vec<String>> {
    let names: BTreeSet<String> = labels.iter().filter(|label| !label.is_missing()).map(Label::to_string).collect();
    let names = Vec::from_iter(names);
    if names.len() != class_count {
        let (name_count, names) = (names.len(), abbreviate_names(&names));
        let cause =
            format!("the labels have {name_count} class names ({names}), but the model has {class_count} classes");
        return Err(Error::new(cause).hint(CLASS_ORDER_HINT));
    }
    Ok(names)
}

/// Rejects numeric class names whose alphabetical order (`10` before `2`) differs from their numeric order,
/// because the model may have been trained with either.
fn ensure_unambiguous_name_order(labels: &[Label]) -> Result<()> {
    let names = labels.iter().filter_map(|label| if let Label::Name(name) = label { Some(name) } else { None });
    let numbers = BTreeSet::from_iter(names).into_iter().filter_map(|name| name.parse::<f64>().ok());
    if numbers.is_sorted() {
        return Ok(());
    }
    Err(Error::new("the class names are numbers whose alphabetical and numeric orders differ").hint(CLASS_ORDER_HINT))
}

/// Returns the entry of [`BINARY_PAIRS`] that contains all valid labels.
/// NaN, −1 and one other rare value count as invalid labels.
fn find_binary_pair(labels: &[Label]) -> Option<[f64; 2]> {
    let numbers: Vec<f64> = labels.iter().filter_map(Label::to_number).filter(|value| !value.is_nan()).collect();
    let is_exact = |pair: &[f64; 2]| numbers.iter().all(|value| pair.contains(value));
    let has_invalid_labels = |pair: &[f64; 2]| {
        let outliers: Vec<f64> = numbers.iter().copied().filter(|value| !pair.contains(value)).collect();
        let has_both_classes = pair.iter().all(|class| numbers.contains(class));
        let is_one_value = outliers.iter().all(|&value| value == outliers[0]);
        has_both_classes && is_one_value && (outliers.contains(&-1.0) || is_rare(outliers.len(), numbers.len()))
    };
    BINARY_PAIRS.into_iter().find(is_exact).or_else(|| BINARY_PAIRS.into_iter().find(has_invalid_labels))
}

/// Returns the number of the first class, 0 or 1. It is 1 only if `labels` include both 1 and the class count,
/// and no 0. The labels of a MAT file need not include 1.
fn find_first_class_number(labels: &[Label], layout: ClassLayout<'_>) -> Result<usize> {
    let has_label = |number: usize| labels.iter().any(|label| label.to_number() == Some(number as f64));
    if has_label(0) {
        return Ok(0);
    }
    let is_one_based = has_label(layout.score_count) && (layout.may_start_at_one || has_label(1));
    if layout.may_start_at_one && !is_one_based {
        let cause = format!("no label is 0 or {}, so the classes may be numbered from 0 or from 1", layout.score_count);
        return Err(Error::new(cause).hint(CLASS_ORDER_HINT));
    }
    Ok(is_one_based.into())
}

/// Returns the class of each one-hot row of `width` values, or `None` if the rows are regression targets.
/// A smoothed row counts as one-hot: its values are probabilities, and one exceeds 0.5. So does a row of −1 with one +1.
fn decode_one_hot(values: &[f32], width: usize, class_count: usize) -> Result<Option<Vec<u32>>> {
    let decode_row = |row: &[f32]| {
        let is_distribution = row.iter().all(|&value| value >= 0.0) && (row.iter().sum::<f32>() - 1.0).abs() < 1e-3;
        let is_bipolar = row.contains(&1.0) && row.iter().filter(|&&value| value != -1.0).count() == 1;
        row.iter().position(|&value| value > 0.5).filter(|_| is_distribution || is_bipolar)
    };
    let classes: Vec<Option<usize>> = values.chunks(width).map(decode_row).collect();
    let is_target =
        |row: &[f32]| decode_row(row).is_none() && row.iter().any(|&value| value.abs() > 0.0 && value != -1.0);
    let target_count = values.chunks(width).filter(|row| is_target(row)).count();
    if classes.iter().all(Option::is_none) || !is_rare(target_count, classes.len()) {
        return Ok(None);
    }
    let validate_class = |(index, class): (usize, Option<usize>)| match class {
        Some(class) if class < class_count => Ok(class as u32),
        Some(class) => Err(add_sample_context(
            Error::new(format!("the label is {class}, but the model has {class_count} classes")),
            index,
        )),
        None => Err(add_sample_context(Error::new("the label is not a one-hot row"), index)
            .hint("correct or remove the sample")),
    };
    classes.into_iter().enumerate().map(validate_class).collect::<Result<_>>().map(Some)
}
