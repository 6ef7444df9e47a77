//! The design file's `data:` section: the sample files, and their preprocessing.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de};

use super::shorthand::{OneOrMore, deserialize_one_or_more, deserialize_text_or_mapping};
use crate::base::keyword::keywords;

/// The sample files, and their preprocessing.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DataSpec {
    /// The samples on which the design is evaluated. They influence no compiler decision.
    pub(crate) test: Option<Source>,
    /// The samples to which the compiler may tune the design.
    pub(crate) calibration: Option<Source>,
    /// The samples that `train` uses.
    pub(crate) train: Option<Source>,
    /// The shape of one sample, for a model with dynamic input dimensions.
    pub(crate) shape: Option<Vec<usize>>,
    pub(crate) scale: Option<f64>,
    #[serde(deserialize_with = "deserialize_one_or_more")]
    #[schemars(with = "OneOrMore<f64>")]
    pub(crate) mean: Vec<f64>,
    #[serde(deserialize_with = "deserialize_one_or_more")]
    #[schemars(with = "OneOrMore<f64>")]
    pub(crate) std: Vec<f64>,
    pub(crate) move_channels: Option<AxisEnd>,
    pub(crate) label_column: Option<String>,
    /// The label of each of the model's outputs, in order.
    pub(crate) classes: Vec<String>,
}

/// A file of samples, and a file of labels if the first does not contain them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Source {
    pub(crate) samples: PathBuf,
    pub(crate) labels: Option<PathBuf>,
    /// In-memory samples and labels that replace the two files, whose paths then only identify them in errors.
    pub(crate) in_memory: [Option<InMemoryArray>; 2],
    pub(crate) split: DatasetSplit,
}

/// The part that is read from a file or directory that holds several, such as `x_train` and `x_test`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum DatasetSplit {
    #[default]
    Test,
    Train,
}

/// An array in memory.
#[derive(Clone)]
pub(crate) struct InMemoryArray {
    /// The NumPy type string, such as `<f4`.
    pub(crate) dtype: String,
    pub(crate) shape: Vec<usize>,
    /// The address of the first value, which identifies the array.
    pub(crate) address: usize,
    /// Returns a new reader of the array's bytes in row-major order.
    pub(crate) open_reader: Arc<dyn Fn() -> Box<dyn Read + Send> + Send + Sync>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SourceFiles {
    samples: PathBuf,
    labels: Option<PathBuf>,
}

/// A stored value x reaches the model as (x · scale − mean) / std. The default changes nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Preprocessing {
    pub(crate) scale: Option<f64>,
    /// Empty, one value for all channels, or one value per channel.
    pub(crate) mean: Vec<f64>,
    pub(crate) std: Vec<f64>,
    /// Moves a sample's channel axis to this end from the other.
    pub(crate) move_channels: Option<AxisEnd>,
    /// The label column of a CSV file: a column's name, `first`, `last` or `none`.
    pub(crate) label_column: Option<String>,
    /// The label of each of the model's outputs, in order. Overrides the model's own class labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) classes: Vec<String>,
}

keywords! {
    /// The first or the last axis of a sample.
    pub(crate) enum AxisEnd { First = "first", Last = "last" }
}

impl DataSpec {
    /// Returns whether there are samples, and all are in memory, in array files or in image directories.
    pub(super) fn has_only_arrays(&self) -> bool {
        let is_array = |source: &&Source| {
            let has_extension = |extension: &&str| crate::base::text::has_extension(&source.samples, extension);
            source.in_memory[0].is_some() || source.samples.is_dir() || ["npy", "npz", "mat"].iter().any(has_extension)
        };
        let sources = Vec::from_iter([&self.test, &self.calibration, &self.train].into_iter().flatten());
        !sources.is_empty() && sources.iter().all(is_array)
    }

    /// Resolves the relative paths of all sources against `directory`.
    pub(crate) fn resolve_paths(&mut self, directory: &Path) {
        for source in self.test.iter_mut().chain(&mut self.calibration).chain(&mut self.train) {
            source.samples = directory.join(&source.samples);
            source.labels = source.labels.as_ref().map(|labels| directory.join(labels));
        }
    }

    /// Returns `calibration`, set to read the training split.
    pub(crate) fn calibration_source(&self) -> Option<Source> {
        self.calibration.as_ref().map(Source::to_train_split)
    }

    /// Returns `train`, set to read the training split.
    pub(crate) fn train_source(&self) -> Option<Source> {
        self.train.as_ref().map(Source::to_train_split)
    }

    /// Returns a warning if `test` and `calibration` are the same file or array.
    pub(crate) fn get_leakage_warning(&self) -> Option<&'static str> {
        let (test, calibration) = (self.test.as_ref()?, self.calibration.as_ref()?);
        let is_same_source = match (&test.in_memory[0], &calibration.in_memory[0]) {
            (None, None) => test.samples.canonicalize().ok()? == calibration.samples.canonicalize().ok()?,
            (test, calibration) => test.as_ref()?.address == calibration.as_ref()?.address,
        };
        is_same_source
            .then_some("the test samples are also the calibration samples, so the reported results will be optimistic")
    }

    /// Returns the section's preprocessing settings.
    pub(crate) fn preprocessing(&self) -> Preprocessing {
        let Self { scale, mean, std, move_channels, label_column, classes, .. } = self.clone();
        Preprocessing { scale, mean, std, move_channels, label_column, classes }
    }
}

impl Source {
    /// Creates a source that reads the test split of the given files.
    pub fn new(samples: PathBuf, labels: Option<PathBuf>) -> Self {
        Self { samples, labels, ..Self::default() }
    }

    fn to_train_split(&self) -> Self {
        Self { split: DatasetSplit::Train, ..self.clone() }
    }
}

impl<P: Into<PathBuf>> From<P> for Source {
    fn from(samples: P) -> Self {
        Self::new(samples.into(), None)
    }
}

impl std::fmt::Debug for InMemoryArray {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?} at {:#x}", self.dtype, self.shape, self.address)
    }
}

impl PartialEq for InMemoryArray {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.open_reader, &other.open_reader)
    }
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match deserialize_text_or_mapping(deserializer, "a path, or `samples` and `labels`")? {
            Ok(SourceFiles { samples, labels }) => Self::new(samples, labels),
            Err(path) => path.into(),
        })
    }
}

crate::base::keyword::described_by!(Source, |generator| {
    schemars::json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<SourceFiles>()] })
});
