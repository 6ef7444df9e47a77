//! Labels in an array, whose orientation follows from the sample count.

use super::labels::{Label, Labels};
use crate::base::error::{Result, ensure};
use crate::import::array::{ArrayContents, to_row_major};
use crate::ir::count_elements;

/// An array of labels that has not been read yet.
pub(crate) struct LabelArray {
    contents: ArrayContents,
    /// MATLAB may keep one-hot labels as a column per sample.
    pub(crate) is_from_mat: bool,
}

impl LabelArray {
    pub(crate) fn new(contents: ArrayContents, is_from_mat: bool) -> Self {
        Self { contents, is_from_mat }
    }

    /// Returns whether the shape allows one label for each of `sample_count` samples.
    pub(crate) fn matches_sample_count(&self, sample_count: usize) -> bool {
        match &self.contents {
            ArrayContents::Text(names) => names.len() == sample_count,
            ArrayContents::Numbers(stream) if is_vector(&stream.shape) => {
                count_elements(&stream.shape) == sample_count || (sample_count == 1 && stream.shape.first() == Some(&1))
            }
            ArrayContents::Numbers(stream) => {
                stream.shape[0] == sample_count || (self.is_from_mat && stream.shape.last() == Some(&sample_count))
            }
        }
    }

    /// Returns whether the array has at most one axis longer than 1.
    pub(crate) fn is_vector(&self) -> bool {
        !matches!(&self.contents, ArrayContents::Numbers(stream) if !is_vector(&stream.shape))
    }

    /// Reads the labels. Returns `None` for complex values or an image per sample, which are regression targets.
    pub(crate) fn read_labels(self, sample_count: usize) -> Result<Option<Labels>> {
        let label_count = match &self.contents {
            ArrayContents::Text(names) => names.len(),
            ArrayContents::Numbers(stream) if is_vector(&stream.shape) => count_elements(&stream.shape),
            ArrayContents::Numbers(stream) => stream.shape[0],
        };
        ensure!(self.matches_sample_count(sample_count), "there are {label_count} labels for {sample_count} samples");
        let mut stream = match self.contents {
            ArrayContents::Text(names) => {
                return Ok(Some(Labels::Scalars(names.iter().map(|name| Label::parse(name)).collect())));
            }
            ArrayContents::Numbers(stream) => stream,
        };
        let width = count_elements(&stream.shape) / sample_count.max(1);
        let non_unit_axis_count = stream.shape.iter().filter(|&&size| size > 1).count();
        if stream.element.is_complex() || width == 0 || non_unit_axis_count > 1 + usize::from(sample_count > 1) {
            return Ok(None);
        }
        if width == 1 {
            return Ok(Some(Labels::Scalars(stream.read_all(|value| value)?.into_iter().map(Label::Number).collect())));
        }
        let values = stream.read_all(|value| value as f32)?;
        let values =
            if stream.shape[0] == sample_count { values } else { to_row_major(&values, &[sample_count, width]) };
        Ok(Some(Labels::Rows { values, width }))
    }
}

fn is_vector(shape: &[usize]) -> bool {
    shape.iter().filter(|&&size| size != 1).count() <= 1
}
