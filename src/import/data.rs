//! Reads samples and labels in batches, preprocessed for the model.

mod csv;
mod image_directory;
mod label_array;
mod label_search;
mod labels;
mod matlab;
mod names;
mod shape;
mod stored;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use self::labels::ClassLayout;
use self::stored::StoredSamples;
use crate::base::error::{Error, InFile, Result, bail, ensure};
use crate::ir::scalar::Real;
use crate::ir::{MAX_ELEMENTS, count_elements};
use crate::spec::data::{AxisEnd, DataSpec, Preprocessing, Source};

/// The approximate number of values that [`Dataset::read_subsample`] reads at a time.
const SUBSAMPLE_BATCH_VALUE_COUNT: usize = 1 << 16;
const INVALID_LABELS_MESSAGE: &str = "labels must be whole numbers, class names or one-hot rows";

/// A file of samples, read once from start to end.
pub struct Dataset {
    path: PathBuf,
    /// The file of labels, if it is separate from the samples.
    label_path: Option<PathBuf>,
    stored_samples: StoredSamples,
    /// The class of each sample, after [`Dataset::resolve_labels`].
    class_indices: Option<Vec<u32>>,
    preprocessing: Preprocessing,
    /// The model's input shape for one sample, after [`Dataset::fit_shape`].
    fitted_shape: Option<Vec<usize>>,
    /// The number of samples returned so far.
    read_sample_count: usize,
    validator: Option<BatchValidator>,
}

/// A check that runs on each batch as it is read.
pub(crate) type BatchValidator = Box<dyn FnMut(&SampleBatch) -> Result<()> + Send>;

/// Consecutive samples of a data set.
#[derive(Debug, Clone, PartialEq)]
pub struct SampleBatch {
    /// The index of the batch's first sample in the data set.
    pub(crate) first_index: usize,
    pub(crate) sample_count: usize,
    /// The row-major values of the samples, concatenated.
    pub(crate) values: Vec<f32>,
    /// Class indices, if [`Dataset::resolve_labels`] has found any.
    pub(crate) labels: Option<Vec<u32>>,
}

/// Returns a warning if the test samples are also the calibration samples. Two splits of one file do not overlap.
pub(crate) fn check_sample_overlap(spec: &DataSpec) -> Option<&'static str> {
    let warning = spec.get_leakage_warning()?;
    let [test, calibration] = [spec.test.clone()?, spec.calibration_source()?].map(|source| {
        StoredSamples::open(&source, spec.label_column.as_deref()).ok().and_then(|stored| stored.selection)
    });
    (test == calibration).then_some(warning)
}

impl Dataset {
    /// Opens the samples and labels of `source`, and validates `preprocessing`.
    pub(crate) fn open(source: &Source, preprocessing: &Preprocessing) -> Result<Self> {
        let Preprocessing { scale, mean, std, label_column, .. } = preprocessing;
        let is_valid_factor = |value: &f64| value.is_finite() && *value != 0.0;
        ensure!(
            scale.iter().chain(std).all(is_valid_factor),
            "`data.scale` and `data.std` must be finite and not zero"
        );
        ensure!(mean.iter().all(|value| value.is_finite()), "`data.mean` must be finite");
        let path = source.samples.clone();
        let stored_samples = StoredSamples::open(source, label_column.as_deref())?;
        let sample_size = count_elements(&stored_samples.sample_shape);
        if stored_samples.sample_count == 0 || sample_size == 0 || sample_size > MAX_ELEMENTS {
            let cause = format!(
                "there must be a sample, of 1 to {MAX_ELEMENTS} values, but there are {} of shape {:?}",
                stored_samples.sample_count, stored_samples.sample_shape
            );
            return Err(Error::new(cause).in_file(path));
        }
        let (label_path, preprocessing) = (source.labels.clone(), preprocessing.clone());
        Ok(Self {
            path,
            label_path,
            stored_samples,
            class_indices: None,
            preprocessing,
            fitted_shape: None,
            read_sample_count: 0,
            validator: None,
        })
    }

    /// Converts the stored labels to the class indices of a model with `score_count` scores, which batches then carry.
    /// `model_labels` are the class labels that the model declares, if any. Regression targets are discarded.
    pub(crate) fn resolve_labels(&mut self, score_count: usize, model_labels: &[String]) -> Result<()> {
        let Some(labels) = self.stored_samples.labels.take() else { return Ok(()) };
        let declared_labels =
            if self.preprocessing.classes.is_empty() { model_labels } else { &self.preprocessing.classes };
        let layout = ClassLayout { score_count, declared_labels, may_start_at_one: self.stored_samples.has_mat_labels };
        self.class_indices = labels.to_class_indices(layout).in_file(self.label_path.as_ref().unwrap_or(&self.path))?;
        match &self.label_path {
            Some(path) if self.class_indices.is_none() && score_count > 1 => {
                Err(Error::new(INVALID_LABELS_MESSAGE).in_file(path))
            }
            _ => Ok(()),
        }
    }

    /// Like [`Dataset::resolve_labels`], for a classifier with `class_count` scores that declares no labels.
    pub(crate) fn resolve_class_labels(&mut self, class_count: usize) -> Result<()> {
        let had_labels = self.has_labels();
        self.resolve_labels(class_count, &[])?;
        let error = match self.class_indices.iter().flatten().max() {
            None if had_labels => Error::new(INVALID_LABELS_MESSAGE),
            Some(&class) if class as usize >= class_count => {
                Error::new(format!("the labels have {} classes, but the model has {class_count}", class + 1))
            }
            _ => return Ok(()),
        };
        Err(error.in_file(self.label_path.as_ref().unwrap_or(&self.path)))
    }

    pub(crate) fn sample_count(&self) -> usize {
        self.stored_samples.sample_count
    }

    /// Returns whether the samples have labels. The result can change: [`Dataset::fit_shape`] may find labels in
    /// a CSV file's extra column, and [`Dataset::resolve_labels`] discards regression targets.
    pub(crate) fn has_labels(&self) -> bool {
        self.stored_samples.labels.is_some() || self.class_indices.is_some()
    }

    /// Returns the stored shape of one sample, with the channel axis moved as `move_channels` specifies.
    pub(crate) fn sample_shape(&self) -> Vec<usize> {
        move_channel_axis(&self.stored_samples.sample_shape, self.preprocessing.move_channels)
    }

    /// Resolves the dynamic sizes (`None`) of `model_shape` from the samples, and returns the resulting shape.
    /// Fails unless the samples can be reshaped to it unambiguously.
    pub(crate) fn fit_shape(&mut self, model_shape: &[Option<usize>]) -> Result<Vec<usize>> {
        if self.stored_samples.has_channels_last()
            && matches!(model_shape, [Some(3), _, column_count] if *column_count != Some(3))
        {
            self.preprocessing.move_channels.get_or_insert(AxisEnd::First);
        }
        let channel_end = self.preprocessing.move_channels;
        let is_compatible =
            |shape: &[usize]| shape::resolve_input_shape(&move_channel_axis(shape, channel_end), model_shape).is_ok();
        self.stored_samples.select_sample_axis(is_compatible).in_file(&self.path)?;
        if let Some(sizes) = model_shape.iter().copied().collect::<Option<Vec<_>>>() {
            self.stored_samples.extract_extra_label_column(count_elements(&sizes)).in_file(&self.path)?;
        }
        let fitted_shape = shape::resolve_input_shape(&self.sample_shape(), model_shape).in_file(&self.path)?;
        self.fitted_shape = Some(fitted_shape.clone());
        self.find_channel_layout().in_file(&self.path)?;
        Ok(fitted_shape)
    }

    /// Like [`Dataset::fit_shape`], for a `shape` without dynamic sizes.
    pub(crate) fn fit_static_shape(&mut self, shape: &[usize]) -> Result<()> {
        self.fit_shape(&Vec::from_iter(shape.iter().copied().map(Some))).map(drop)
    }

    /// Reads the next batch of at most `max_sample_count` samples, or returns `None` after the last sample.
    pub(crate) fn next_batch(&mut self, max_sample_count: usize) -> Result<Option<SampleBatch>> {
        crate::base::cancellation::check_cancellation()?;
        let (first_index, sample_size) = (self.read_sample_count, count_elements(&self.stored_samples.sample_shape));
        let sample_count = max_sample_count.max(1).min(self.sample_count() - first_index);
        if sample_count == 0 {
            return Ok(None);
        }
        // A mean is subtracted before the values are rounded to `f32`, since it may cancel their leading digits.
        let values = if self.preprocessing.mean.is_empty() {
            self.read_preprocessed::<f32>(first_index, sample_count)?
        } else {
            self.read_preprocessed::<f64>(first_index, sample_count)?.into_iter().map(|value| value as f32).collect()
        };
        // Folded without a branch, so that the test is vectorised.
        let is_finite = |sample: &[f32]| sample.iter().fold(true, |are_finite, value| are_finite & value.is_finite());
        if let Some(invalid_index) = values.chunks(sample_size).position(|sample| !is_finite(sample)) {
            let error = Error::new("a value is NaN, infinite or too large for a 32-bit float");
            return Err(error
                .at(format!("sample {} (counting from 0)", first_index + invalid_index))
                .in_file(&self.path));
        }
        self.read_sample_count += sample_count;
        let labels = self.class_indices.as_ref().map(|labels| labels[first_index..self.read_sample_count].to_vec());
        let batch = SampleBatch { first_index, sample_count, values, labels };
        self.validator.as_mut().map_or(Ok(()), |validate| validate(&batch))?;
        Ok(Some(batch))
    }

    /// Makes reading fail at the first batch that `validator` rejects.
    pub(crate) fn set_validator(&mut self, validator: BatchValidator) {
        self.validator = Some(validator);
    }

    /// Reads at most `max_sample_count` evenly spaced samples into one batch.
    pub(crate) fn read_subsample(&mut self, max_sample_count: usize) -> Result<SampleBatch> {
        let (total_count, sample_size) = (self.sample_count(), count_elements(&self.stored_samples.sample_shape));
        let sample_count = max_sample_count.clamp(1, total_count);
        let (mut values, mut labels) = (Vec::with_capacity(sample_count * sample_size), Vec::new());
        while let Some(batch) = self.next_batch(SUBSAMPLE_BATCH_VALUE_COUNT / sample_size)? {
            for index in (0..batch.sample_count)
                .filter(|index| (batch.first_index + index) * sample_count % total_count < sample_count)
            {
                values.extend_from_slice(&batch.values[index * sample_size..][..sample_size]);
                labels.extend(batch.labels.as_ref().map(|labels| labels[index]));
            }
        }
        Ok(SampleBatch { first_index: 0, sample_count, values, labels: self.class_indices.is_some().then_some(labels) })
    }

    fn read_preprocessed<T: Real>(&mut self, first_index: usize, sample_count: usize) -> Result<Vec<T>> {
        let mut values = self.stored_samples.read_samples(first_index, sample_count).in_file(&self.path)?;
        self.preprocess_samples(&mut values).in_file(&self.path)?;
        Ok(values)
    }

    /// Moves the channel axis of each sample in `values`, then applies `scale`, `mean` and `std`.
    fn preprocess_samples<T: Real>(&self, values: &mut [T]) -> Result<()> {
        let (Preprocessing { scale, mean, std, move_channels, .. }, stored_shape) =
            (&self.preprocessing, &self.stored_samples.sample_shape);
        let sample_size = count_elements(stored_shape);
        if let (Some(end), [first_size, _, .., last_size]) = (move_channels, &stored_shape[..]) {
            let row_count = if *end == AxisEnd::First { sample_size / last_size } else { *first_size };
            for sample in values.chunks_mut(sample_size) {
                sample.copy_from_slice(&super::array::to_row_major(sample, &[sample_size / row_count, row_count]));
            }
        }
        if scale.is_none() && mean.is_empty() && std.is_empty() {
            return Ok(());
        }
        let (channel_count, run_length) = self.find_channel_layout()?;
        for (channel, values) in (0..channel_count).cycle().zip(values.chunks_mut(run_length)) {
            let get_for_channel = |per_channel: &[f64], default| {
                per_channel.get(channel).or(per_channel.first()).copied().unwrap_or(default)
            };
            let (gain, offset) = (
                scale.unwrap_or(1.0) / get_for_channel(std, 1.0),
                get_for_channel(mean, 0.0) / get_for_channel(std, 1.0),
            );
            values.iter_mut().for_each(|value| *value = T::from_f64_rounded((*value).into() * gain - offset));
        }
        Ok(())
    }

    /// Returns the number of channels with their own mean and std, and the number of consecutive values per channel.
    fn find_channel_layout(&self) -> Result<(usize, usize)> {
        let Preprocessing { mean, std, move_channels, .. } = &self.preprocessing;
        let channel_count = mean.len().max(std.len()).max(1);
        ensure!(
            mean.len().min(std.len()) <= 1 || mean.len() == std.len(),
            "`data.mean` and `data.std` differ in length"
        );
        let shape =
            self.fitted_shape.clone().filter(|fitted_shape| fitted_shape.len() > 1).unwrap_or(self.sample_shape());
        let (matches_first_axis, matches_last_axis) =
            (shape.first() == Some(&channel_count), shape.last() == Some(&channel_count));
        let run_length = count_elements(&shape) / channel_count;
        match (matches_first_axis, matches_last_axis, move_channels) {
            _ if channel_count == 1 || run_length == 1 && count_elements(&shape) == channel_count => {
                Ok((channel_count, run_length))
            }
            (true, false, _) | (true, _, Some(AxisEnd::First)) => Ok((channel_count, run_length)),
            (false, true, _) | (_, true, Some(AxisEnd::Last)) => Ok((channel_count, 1)),
            (true, true, None) => {
                bail!("either end of {shape:?} could be the {channel_count} channels of `data.mean` and `data.std`")
            }
            _ => bail!("`data.mean` and `data.std` are for {channel_count} channels, but a sample has shape {shape:?}"),
        }
    }
}

/// Returns `shape` with its channel axis moved to `end`. A shape of fewer than three axes is unchanged.
fn move_channel_axis(shape: &[usize], end: Option<AxisEnd>) -> Vec<usize> {
    let mut shape = shape.to_vec();
    match end {
        Some(AxisEnd::First) if shape.len() > 2 => shape.rotate_right(1),
        Some(AxisEnd::Last) if shape.len() > 2 => shape.rotate_left(1),
        _ => {}
    }
    shape
}
