use std::io::Write;

use num_complex::Complex64;

use super::*;
use crate::import::array::{read_codes, read_complex_matrix};

fn encode_npy(dtype: &str, is_fortran_order: bool, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let order = if is_fortran_order { "True" } else { "False" };
    let header = format!("{{'descr': '{dtype}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), &Vec::from_iter(data)].concat()
}

fn encode_float_npy(shape: &str, values: &[f32]) -> Vec<u8> {
    encode_npy("<f4", false, shape, values.iter().flat_map(|value| value.to_le_bytes()))
}

fn encode_npz(method: zip::CompressionMethod, arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        zip.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default().compression_method(method))
            .unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn write_temporary_file(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

/// Reads all values and labels of a file with the contents `bytes`, two samples at a time.
fn read_dataset(
    bytes: impl AsRef<[u8]>,
    sample_size: usize,
    preprocessing: &Preprocessing,
) -> Result<(Vec<f32>, Vec<u32>)> {
    let file = write_temporary_file(bytes);
    let (mut dataset, mut contents) = (Dataset::open(&file.path().into(), preprocessing)?, (Vec::new(), Vec::new()));
    dataset.fit_shape(&[Some(sample_size)])?;
    dataset.resolve_labels(8, &[])?;
    while let Some(batch) = dataset.next_batch(2)? {
        contents.0.extend(batch.values);
        contents.1.extend(batch.labels.unwrap_or_default());
    }
    Ok(contents)
}

#[test]
fn every_format_gives_the_same_samples() {
    let x: Vec<f32> = (0..12u8).map(f32::from).collect();
    let fortran_npy = [0i16, 4, 8, 2, 6, 10, 1, 5, 9, 3, 7, 11].into_iter().flat_map(i16::to_be_bytes);
    let fortran_npy = encode_npy(">i2", true, "3, 2, 2", fortran_npy);
    let float16_npy =
        encode_npy("<f2", false, "3, 4", x.iter().flat_map(|&value| half::f16::from_f32(value).to_le_bytes()));
    let idx = [&[0, 0, 8, 2, 0, 0, 0, 3, 0, 0, 0, 4][..], &Vec::from_iter(0..12)].concat();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&idx).unwrap();
    let encode_with_labels = |y| encode_npz(zip::CompressionMethod::Deflated, &[("x", fortran_npy.clone()), ("y", y)]);
    for (bytes, labels) in [
        (encode_float_npy("3, 4", &x), &[][..]),
        (fortran_npy.clone(), &[]),
        (encode_float_npy("3L, 4L", &x), &[]),
        (float16_npy, &[]),
        (idx, &[]),
        (gzip.finish().unwrap(), &[]),
        (encode_with_labels(encode_npy("|u1", false, "3,", [1, 0, 1])), &[1, 0, 1]),
        (encode_with_labels(encode_float_npy("3, 1", &[1.0, 0.0, 1.0])), &[1, 0, 1]),
        (encode_with_labels(encode_npy("|b1", false, "3, 2", [0, 1, 1, 0, 0, 1])), &[1, 0, 1]),
        (encode_with_labels(encode_float_npy("3,", &[1.5, 0.5, 1.0])), &[]),
        (b"0.0,1,2,3\n4,5,6,7\n8,9,10,11".to_vec(), &[]),
        (b"a;b;Label;c;d\n0;1;1;2;3\n4;5;0;6;7\n8;9;1;10;11,0".to_vec(), &[1, 0, 1]),
    ] {
        assert_eq!(read_dataset(bytes, 4, &Preprocessing::default()).unwrap(), (x.clone(), labels.to_vec()));
    }
}

#[test]
fn extra_column_is_the_label_only_if_unambiguous() {
    let defaults = Preprocessing::default();
    assert_eq!(read_dataset("3,0.5,0\n7,1,0\n", 2, &defaults).unwrap(), (vec![0.5, 0.0, 1.0, 0.0], vec![3, 7]));
    assert!(read_dataset("3,0.5,0\n7,1,1\n", 2, &defaults).unwrap_err().to_string().contains("label_column"));
    let last_column_labels = Preprocessing { label_column: Some("last".into()), ..defaults };
    assert_eq!(read_dataset("3,0.5,0\n7,1,1\n", 2, &last_column_labels).unwrap().1, [0, 1]);
}

#[test]
fn channels_are_moved_and_then_normalised() {
    let (scale, move_channels) = (Some(0.5), Some(AxisEnd::First));
    let preprocessing =
        Preprocessing { scale, mean: vec![1.0, 10.0], std: vec![2.0], move_channels, ..Default::default() };
    let image = encode_float_npy("1, 1, 3, 2", &[2.0, 20.0, 6.0, 28.0, 10.0, 36.0]);
    assert_eq!(read_dataset(image, 6, &preprocessing).unwrap().0, [0.0, 1.0, 2.0, 0.0, 2.0, 4.0]);
}

#[test]
fn only_unambiguous_reshapes_are_accepted() {
    let resolve_shape = |data_shape: &[usize], model_shape: &[usize]| {
        shape::resolve_input_shape(
            data_shape,
            &model_shape.iter().map(|&size| (size > 0).then_some(size)).collect::<Vec<_>>(),
        )
        .ok()
    };
    assert_eq!(resolve_shape(&[28, 28, 1], &[1, 28, 28]), Some(vec![1, 28, 28]));
    assert_eq!(resolve_shape(&[28, 28, 1], &[784]), Some(vec![784]));
    assert_eq!(resolve_shape(&[784], &[1, 28, 0]), Some(vec![1, 28, 28]));
    assert_eq!(resolve_shape(&[20, 30], &[1, 0, 0]), Some(vec![1, 20, 30]));
    assert_eq!(resolve_shape(&[32, 32, 3], &[3, 32, 32]), None);
    assert_eq!(resolve_shape(&[784], &[1, 0, 0]), None);
    assert_eq!(resolve_shape(&[77], &[7, 10]), None);
}

#[test]
fn invalid_file_errors_name_the_cause() {
    let mut corrupted_archive =
        encode_npz(zip::CompressionMethod::Stored, &[("x", encode_npy("|u1", false, "3, 1", *b"abc"))]);
    let data_offset = corrupted_archive.windows(3).position(|bytes| bytes == b"abc").unwrap();
    corrupted_archive[data_offset] = 0;
    for (bytes, cause) in [
        (encode_float_npy("4, 1", &[0.0, 0.0, 0.0, f32::NAN]), "sample 3"),
        (encode_float_npy("4, 1", &[0.0; 3]), "ends before"),
        (encode_float_npy("0, 1", &[]), "must be a sample"),
        (encode_float_npy("99999999999, 99999999999", &[]), "impossible size"),
        (encode_float_npy("1, 2", &[0.0; 2]), "shape [2] but the model takes [1]"),
        (encode_npy("|O", false, "1,", []), "pickled"),
        (corrupted_archive, "checksum"),
        (
            encode_npz(
                zip::CompressionMethod::Stored,
                &[("x", encode_float_npy("1,", &[0.0])), ("y", encode_float_npy("2,", &[0.0; 2]))],
            ),
            "2 labels",
        ),
    ] {
        let error = read_dataset(bytes, 1, &Preprocessing::default()).unwrap_err();
        assert!(error.to_string().contains(cause) && error.diagnostic().file.is_some(), "{error}");
    }
}

#[test]
fn matrices_and_codes_are_read_in_either_order() {
    let encode_components = || (0..12u8).flat_map(|value| f32::from(value).to_be_bytes());
    for (is_fortran_order, expected_real_part) in [(false, 4.0), (true, 8.0)] {
        let (matrix, epsilon) = read_complex_matrix(
            write_temporary_file(encode_npy(">c8", is_fortran_order, "2, 3", encode_components())).path(),
        )
        .unwrap();
        assert_eq!(
            (matrix[(0, 2)], epsilon),
            (Complex64::new(expected_real_part, expected_real_part + 1.0), f32::EPSILON.into())
        );
    }
    let codes = read_codes(write_temporary_file(encode_npy("|i1", true, "2, 3", 0..6)).path()).unwrap();
    assert_eq!(codes, (vec![2, 3], vec![0, 2, 4, 1, 3, 5]));
    assert!(read_codes(write_temporary_file(encode_npy("|i1", false, "1,", [255])).path()).is_err());
}
