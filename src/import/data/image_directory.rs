//! A directory of PNG and JPEG files, with a subdirectory per class.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::labels::{Label, Labels};
use super::names::select_split_directory;
use crate::base::error::{Error, InFile, Result, bail, ensure};
use crate::base::text::has_extension;
use crate::import::array::MAX_VALUES;
use crate::ir::count_elements;
use crate::ir::scalar::Real;
use crate::spec::data::DatasetSplit;

/// Only the first three formats are decoded. The others are listed so that their files are rejected, not skipped.
const IMAGE_EXTENSIONS: [&str; 10] = ["png", "jpg", "jpeg", "bmp", "gif", "pgm", "ppm", "tif", "tiff", "webp"];
/// The maximum depth of subdirectories, which also ends a cycle of symbolic links.
const MAX_DEPTH: usize = 8;

/// The image files of one split of a data set.
pub(crate) struct ImageDirectory {
    /// Sorted by class, then by name.
    pub(crate) paths: Vec<PathBuf>,
    /// The shape of the first image: [rows, columns], or [rows, columns, 3] if it has colour.
    pub(crate) shape: Vec<usize>,
    /// The directory of the selected split.
    pub(crate) root: PathBuf,
}

/// A decoded image: row-major, with the channels last.
struct DecodedImage {
    shape: [usize; 3],
    values: Vec<f32>,
}

impl ImageDirectory {
    /// Lists the images of `split` under `path`. The labels are the names of the class subdirectories, if any.
    pub(crate) fn open(path: &Path, split: DatasetSplit) -> Result<(Self, Option<Labels>)> {
        let (mut root, mut entries) = (path.to_owned(), list_entries(path)?);
        let names = Vec::from_iter(entries.0.iter().map(|directory| get_file_name(directory)));
        if let Some(name) = select_split_directory(&names, split)? {
            root.push(name);
            entries = list_entries(&root)?;
        }
        let (class_directories, unlabelled_paths) = entries;
        let (mut paths, mut labels) = (Vec::new(), Vec::new());
        for directory in &class_directories {
            collect_images(directory, 0, &mut paths)?;
            labels.resize(paths.len(), Label::Name(get_file_name(directory).into()));
        }
        if let Some(path) = unlabelled_paths.first().filter(|_| !paths.is_empty()) {
            return Err(Error::new("the image is outside the class directories, so it has no label").in_file(path));
        }
        paths.extend(unlabelled_paths);
        let Some(first_path) = paths.first() else {
            let hint = "samples are a .npz, .npy, MAT, IDX or CSV file, or a directory of images per class";
            return Err(Error::new("the directory contains no PNG or JPEG file").hint(hint));
        };
        let [row_count, column_count, channel_count] = decode_image(first_path).in_file(first_path)?.shape;
        let shape = if channel_count == 1 {
            vec![row_count, column_count]
        } else {
            vec![row_count, column_count, channel_count]
        };
        Ok((Self { paths, shape, root }, (!labels.is_empty()).then_some(Labels::Scalars(labels))))
    }

    /// Appends `image_count` images to `values`, starting at `first_index`.
    pub(crate) fn read_samples<T: Real>(
        &self,
        first_index: usize,
        image_count: usize,
        values: &mut Vec<T>,
    ) -> Result<()> {
        let images: Vec<Result<Vec<f32>>> = self.paths[first_index..first_index + image_count]
            .par_iter()
            .map(|path| self.read_image(path).in_file(path))
            .collect();
        images.into_iter().try_for_each(|image| {
            image.map(|image| values.extend(image.into_iter().map(|value| T::from_f64_rounded(value.into()))))
        })
    }

    /// Decodes the image at `path`, and converts between grey and colour to match the first image.
    fn read_image(&self, path: &Path) -> Result<Vec<f32>> {
        let DecodedImage { shape, values } = decode_image(path)?;
        let is_grey = || values.chunks(3).all(|pixel| pixel == [pixel[0]; 3]);
        match (shape[..2] == self.shape[..2], shape[2], self.shape.len()) {
            (true, 1, 2) | (true, 3, 3) => Ok(values),
            (true, 1, _) => Ok(values.into_iter().flat_map(|value| [value; 3]).collect()),
            (true, _, _) if is_grey() => Ok(values.into_iter().step_by(3).collect()),
            _ => {
                let cause = format!("the image has shape {shape:?}, but the first image has shape {:?}", self.shape);
                Err(Error::new(cause).hint("resize and convert the images as for training"))
            }
        }
    }
}

fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Returns the sorted subdirectories and image files of `directory`, without hidden entries.
fn list_entries(directory: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let entries = std::fs::read_dir(directory).in_file(directory)?.map(|entry| entry.map(|entry| entry.path()));
    let mut paths = entries.collect::<std::io::Result<Vec<_>>>().in_file(directory)?;
    paths.retain(|path| !get_file_name(path).starts_with('.') && !path.ends_with("__MACOSX"));
    paths.sort();
    let (directories, mut files): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| path.is_dir());
    files.retain(|path| IMAGE_EXTENSIONS.iter().any(|extension| has_extension(path, extension)));
    Ok((directories, files))
}

fn collect_images(directory: &Path, depth: usize, paths: &mut Vec<PathBuf>) -> Result<()> {
    ensure!(depth < MAX_DEPTH, "the directory {} is nested more than {MAX_DEPTH} deep", directory.display());
    let (directories, files) = list_entries(directory)?;
    paths.extend(files);
    directories.iter().try_for_each(|directory| collect_images(directory, depth + 1, paths))
}

/// Decodes the stored pixel values of a PNG or JPEG file, with one or three channels. Alpha is dropped.
fn decode_image(path: &Path) -> Result<DecodedImage> {
    let bytes = std::fs::read(path)?;
    match bytes[..] {
        [0x89, b'P', b'N', b'G', ..] => decode_png(&bytes),
        [0xff, 0xd8, ..] => decode_jpeg(&bytes),
        _ => bail!("the image is not a PNG or JPEG file"),
    }
}

fn check_shape(shape: [usize; 3]) -> Result<[usize; 3]> {
    ensure!(
        count_elements(&shape) <= MAX_VALUES,
        "the image of shape {shape:?} exceeds the limit of {MAX_VALUES} values"
    );
    Ok(shape)
}

fn decode_png(bytes: &[u8]) -> Result<DecodedImage> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(Error::new)?;
    let (colour_type, depth) = reader.output_color_type();
    let channel_count = if colour_type.samples() < 3 { 1 } else { 3 };
    let shape = check_shape([reader.info().height as usize, reader.info().width as usize, channel_count])?;
    let mut buffer = vec![0; reader.output_buffer_size().unwrap_or_default()];
    let frame = reader.next_frame(&mut buffer).map_err(Error::new)?;
    ensure!(frame.buffer_size() == buffer.len(), "the first frame does not cover the image");
    let sample_bytes = if depth == png::BitDepth::Sixteen { 2 } else { 1 };
    let samples = buffer
        .chunks(sample_bytes * colour_type.samples())
        .flat_map(|pixel| pixel.chunks(sample_bytes).take(channel_count));
    let values = samples.map(|sample| sample.iter().fold(0.0, |value, &byte| 256.0 * value + f32::from(byte)));
    Ok(DecodedImage { shape, values: values.collect() })
}

fn decode_jpeg(bytes: &[u8]) -> Result<DecodedImage> {
    let to_decode_error = |error| Error::new(format!("the JPEG file is damaged or unsupported: {error}"));
    // Without strict mode, a truncated file decodes with grey in place of its missing rows.
    let options = DecoderOptions::default().set_strict_mode(true);
    let mut decoder = JpegDecoder::new_with_options(Cursor::new(bytes), options);
    decoder.decode_headers().map_err(to_decode_error)?;
    let is_grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
    decoder.set_options(options.jpeg_set_out_colorspace(if is_grey { ColorSpace::Luma } else { ColorSpace::RGB }));
    let (column_count, row_count) = decoder.dimensions().unwrap_or_default();
    let shape = check_shape([row_count, column_count, if is_grey { 1 } else { 3 }])?;
    let values: Vec<f32> = decoder.decode().map_err(to_decode_error)?.into_iter().map(f32::from).collect();
    ensure!(values.len() == count_elements(&shape), "the JPEG file's colour space is not supported");
    Ok(DecodedImage { shape, values })
}
