//! Reads the raw samples and labels of each supported file format.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::csv::{self, CsvSamples};
use super::image_directory::ImageDirectory;
use super::label_array::LabelArray;
use super::label_search::search_labels;
use super::labels::Labels;
use super::matlab::MatSamples;
use super::names::{select_arrays, select_label_array};
use crate::base::error::{Error, InFile, Result, ensure};
use crate::import::array::{
    ArrayContents, ArrayElementType, ArrayStream, DataFileFormat, convert_read_error, to_row_major,
};
use crate::ir::count_elements;
use crate::ir::scalar::Real;
use crate::spec::data::{AxisEnd, DatasetSplit, InMemoryArray, Source};

/// The approximate size of the blocks in which a Fortran-order array is transposed.
const BLOCK_BYTES: usize = 16 << 20;

/// The samples and labels of a data source, before preprocessing.
pub(crate) struct StoredSamples {
    pub(crate) sample_count: usize,
    /// The shape of one sample.
    pub(crate) sample_shape: Vec<usize>,
    pub(crate) labels: Option<Labels>,
    pub(crate) has_mat_labels: bool,
    /// The array or directory that the split selected, where the file has several.
    pub(crate) selection: Option<PathBuf>,
    reader: SampleReader,
}

/// The format-specific source of sample values.
enum SampleReader {
    RowMajor(ArrayStream),
    /// The values of a sample are strided across the array, so the array is copied to the seekable file `spool`.
    Fortran {
        spool: File,
        element: ArrayElementType,
        block: std::vec::IntoIter<f64>,
    },
    Matlab(MatSamples),
    Csv(Box<CsvSamples>),
    Images(ImageDirectory),
}

impl StoredSamples {
    /// Opens the samples of `source`, and reads their labels.
    pub(crate) fn open(source: &Source, label_column: Option<&str>) -> Result<Self> {
        let mut stored_samples = Self::open_samples(source, label_column).in_file(&source.samples)?;
        if let Some(path) = &source.labels {
            stored_samples.read_label_file(path, source.in_memory[1].as_ref(), source.split).in_file(path)?;
        }
        Ok(stored_samples)
    }

    /// Returns whether a sample is known to be a colour image with its channels last.
    pub(crate) fn has_channels_last(&self) -> bool {
        matches!(self.reader, SampleReader::Images(_)) && self.sample_shape.len() == 3
    }

    /// Selects the sample axis of a MATLAB array, if the labels did not determine it, as the end that gives
    /// a sample shape for which `is_compatible` holds.
    pub(crate) fn select_sample_axis(&mut self, is_compatible: impl Fn(&[usize]) -> bool) -> Result<()> {
        if let SampleReader::Matlab(array @ MatSamples { sample_axis: None, .. }) = &mut self.reader {
            if array.select_axis(|_, shape| is_compatible(shape)) {
                return Err(array.build_ambiguous_axis_error());
            }
            (self.sample_count, self.sample_shape) = array.split_shape(array.sample_axis.unwrap_or(AxisEnd::First));
        }
        Ok(())
    }

    /// If a CSV file has `input_count + 1` columns, takes the labels from its first or last column.
    pub(crate) fn extract_extra_label_column(&mut self, input_count: usize) -> Result<()> {
        if let SampleReader::Csv(table) = &mut self.reader
            && let Some(labels) = table.take_extra_label_column(input_count)?
        {
            self.sample_shape = vec![input_count];
            self.labels.get_or_insert(labels);
        }
        Ok(())
    }

    /// Reads the next `sample_count` samples. `first_index` must be the number of samples read so far.
    pub(crate) fn read_samples<T: Real>(&mut self, first_index: usize, sample_count: usize) -> Result<Vec<T>> {
        let sample_size = count_elements(&self.sample_shape);
        let value_count = sample_count.saturating_mul(sample_size);
        let mut values = Vec::with_capacity(value_count.min(1 << 26));
        match &mut self.reader {
            SampleReader::RowMajor(stream) => {
                stream.read_values(value_count, &mut values, T::from_f64_rounded)?;
                if first_index + sample_count == self.sample_count {
                    stream.verify_checksum()?;
                }
            }
            SampleReader::Fortran { spool, element, block } => loop {
                values.extend(block.take(value_count - values.len()).map(T::from_f64_rounded));
                if values.len() == value_count {
                    break;
                }
                let block_start = first_index + values.len() / sample_size;
                let block_length =
                    (BLOCK_BYTES / (size_of::<f64>() * sample_size)).clamp(1, self.sample_count - block_start);
                let (mut bytes, mut column_major) = (vec![0; block_length * element.byte_count()], Vec::new());
                for value_index in 0..sample_size {
                    spool.seek(SeekFrom::Start(
                        ((value_index * self.sample_count + block_start) * element.byte_count()) as u64,
                    ))?;
                    spool.read_exact(&mut bytes).map_err(convert_read_error)?;
                    element.decode_values(&bytes, &mut column_major, |value| value);
                }
                *block = to_row_major(&column_major, &[&[block_length], &self.sample_shape[..]].concat()).into_iter();
            },
            SampleReader::Matlab(array) => array.read_samples(first_index, sample_count, &mut values),
            SampleReader::Csv(table) => table.read_samples(sample_count, &mut values)?,
            SampleReader::Images(directory) => directory.read_samples(first_index, sample_count, &mut values)?,
        }
        Ok(values)
    }

    fn new(sample_count: usize, shape: Vec<usize>, labels: Option<Labels>, reader: SampleReader) -> Self {
        Self { sample_count, sample_shape: shape, labels, has_mat_labels: false, selection: None, reader }
    }

    fn open_samples(source: &Source, label_column: Option<&str>) -> Result<Self> {
        let path = &source.samples;
        if let Some(in_memory) = &source.in_memory[0] {
            return Self::from_array(open_in_memory_array(in_memory)?, false);
        }
        if path.is_dir() {
            let (directory, labels) = ImageDirectory::open(path, source.split)?;
            let (sample_count, shape, selection) =
                (directory.paths.len(), directory.shape.clone(), directory.root.clone());
            return Ok(Self {
                selection: Some(selection),
                ..Self::new(sample_count, shape, labels, SampleReader::Images(directory))
            });
        }
        let mut container = match DataFileFormat::detect_from_file(path)? {
            DataFileFormat::Container(container) => container,
            DataFileFormat::Array => return Self::from_array(ArrayContents::open(path)?, false),
            DataFileFormat::Text => {
                let (table, sample_count, labels) = CsvSamples::open(path, label_column)?;
                return Ok(Self::new(sample_count, vec![table.input_count()], labels, SampleReader::Csv(table.into())));
            }
        };
        let (names, is_mat) = (container.list_array_names(), container.is_mat());
        let (sample_name, label_name) = select_arrays(&names, source.split)?;
        let mut stored_samples = Self::from_array(container.take_array(sample_name)?, is_mat)?;
        stored_samples.selection = Some(sample_name.into());
        if let Some(name) = label_name.filter(|_| source.labels.is_none()) {
            let labels = LabelArray::new(container.take_array(name)?, is_mat);
            stored_samples.read_label_array(labels).map_err(|error| error.at(format!("array `{name}`")))?;
        } else if source.labels.is_none() {
            let last_axis_size = stored_samples.sample_shape.last().copied().filter(|_| is_mat);
            let sample_counts = Vec::from_iter([stored_samples.sample_count].into_iter().chain(last_axis_size));
            if let Some(labels) = search_labels(&mut container, sample_name, &sample_counts)? {
                if !matches!(labels, Labels::Unrecognised { .. }) {
                    stored_samples.match_label_count(|sample_count| sample_count == labels.sample_count());
                }
                (stored_samples.labels, stored_samples.has_mat_labels) = (Some(labels), is_mat);
            }
        }
        Ok(stored_samples)
    }

    fn from_array(contents: ArrayContents, is_mat: bool) -> Result<Self> {
        let mut stream = contents.into_numbers()?;
        ensure!(!stream.element.is_complex(), "the samples are complex, where real numbers are needed");
        ensure!(!stream.shape.is_empty(), "the array is a scalar, but its first axis must count samples");
        let (sample_count, shape) = (stream.shape[0], stream.shape[1..].to_vec());
        let reader = if is_mat {
            SampleReader::Matlab(MatSamples::new(stream)?)
        } else if stream.is_fortran_order {
            let mut spool = tempfile::tempfile()?;
            io::copy(&mut stream.source, &mut spool)?;
            SampleReader::Fortran { spool, element: stream.element, block: Vec::new().into_iter() }
        } else {
            SampleReader::RowMajor(stream)
        };
        Ok(Self::new(sample_count, shape, None, reader))
    }

    fn read_label_file(&mut self, path: &Path, in_memory: Option<&InMemoryArray>, split: DatasetSplit) -> Result<()> {
        let array = match in_memory {
            Some(in_memory) => LabelArray::new(open_in_memory_array(in_memory)?, false),
            None => match DataFileFormat::detect_from_file(path)? {
                DataFileFormat::Array => LabelArray::new(ArrayContents::open(path)?, false),
                DataFileFormat::Container(mut container) => {
                    let names = container.list_array_names();
                    LabelArray::new(container.take_array(select_label_array(&names, split)?)?, container.is_mat())
                }
                DataFileFormat::Text => return self.read_label_table(path),
            },
        };
        self.read_label_array(array)?;
        self.labels.as_ref().map(drop).ok_or_else(|| Error::new(super::INVALID_LABELS_MESSAGE))
    }

    fn read_label_table(&mut self, path: &Path) -> Result<()> {
        let read_labels = |sample_count: usize| {
            let labels = csv::read_label_file(path, sample_count)?;
            ensure!(
                labels.sample_count() == sample_count,
                "there are {} labels for {sample_count} samples",
                labels.sample_count()
            );
            Ok(labels)
        };
        self.match_label_count(|sample_count| read_labels(sample_count).is_ok());
        self.labels = Some(read_labels(self.sample_count)?);
        Ok(())
    }

    fn read_label_array(&mut self, array: LabelArray) -> Result<()> {
        self.match_label_count(|sample_count| array.matches_sample_count(sample_count));
        self.has_mat_labels = array.is_from_mat;
        self.labels = array.read_labels(self.sample_count)?;
        Ok(())
    }

    /// Selects the sample axis of a MATLAB array as the end whose size satisfies `is_label_count`.
    fn match_label_count(&mut self, is_label_count: impl Fn(usize) -> bool) {
        if let SampleReader::Matlab(array) = &mut self.reader {
            array.select_axis(|sample_count, _| is_label_count(sample_count));
            (self.sample_count, self.sample_shape) = array.split_shape(array.sample_axis.unwrap_or(AxisEnd::First));
        }
    }
}

/// Opens an array that the caller holds in memory.
fn open_in_memory_array(
    InMemoryArray { dtype, shape, open_reader: open, .. }: &InMemoryArray,
) -> Result<ArrayContents> {
    ArrayContents::from_raw_values(dtype, shape.clone(), open())
}
