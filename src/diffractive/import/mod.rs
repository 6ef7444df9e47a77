//! Imports trained masks from any supported file format, as radians indexed by layer, row and column.

mod array;
mod files;
pub(crate) mod graph;
pub(crate) mod images;
mod matlab;
mod name_patterns;
mod pytorch;
mod selection;
mod units;

use std::f64::consts::TAU;
use std::path::{Path, PathBuf};

use self::array::DecodedArray;
use self::name_patterns::{compute_natural_sort_key, matches_glob};
use self::selection::{PHASE_ONLY_HINT, select_mask_arrays};
pub(crate) use self::units::UnitSource;
use self::units::ValueStatistics;
use super::propagation::TrainedMasks;
use crate::base::error::{Error, InFile, Result, bail, ensure};
use crate::ir::count_elements;
use crate::spec::diffractive::{Axis, CENTRES_ARRAY_NAME, DiffractiveSpec, Expressway, Rings, Sign, Values};
use crate::spec::grid::Grid;
use crate::spec::mask_process::Medium;
use crate::spec::optical_setup::{MAX_PIXELS, OpticalSetup};

/// Reads the masks that `spec` names, and returns them with their optical setup.
///
/// `medium` is the process's material, and is used to detect heights that were given as phases.
/// An error that names no file is located at a key of the design file.
pub(crate) fn import_masks(
    spec: &DiffractiveSpec,
    unit_source: UnitSource,
    medium: &Medium,
) -> Result<(OpticalSetup, TrainedMasks)> {
    let at_key = |key_name: &'static str| {
        move |error: Error| {
            if error.diagnostic().file.is_some() { error } else { error.at(format!("diffractive.{key_name}")) }
        }
    };
    if spec.values == Values::Amplitude {
        return Err(at_key("values")(Error::new("an amplitude mask cannot be made").hint(PHASE_ONLY_HINT)));
    }
    let (mut arrays, mut expressway, mut centres) = (Vec::new(), None, None);
    let mut statistics = ValueStatistics::default();
    for path in spec.masks.iter().map(|pattern| expand_glob(pattern)).collect::<Result<Vec<_>>>()?.concat() {
        let mut named_arrays = files::read_arrays(&path).in_file(&path)?;
        let mut take_array = |name: &str| {
            let position = named_arrays.iter().position(|(array_name, _)| array_name == name);
            position.map(|index| named_arrays.remove(index).1.map(|array| array.values)).transpose().in_file(&path)
        };
        if let Some(Expressway::Array(name)) = &spec.expressway {
            expressway = take_array(name)?.or(expressway);
        }
        if spec.rings.is_some() {
            centres = take_array(CENTRES_ARRAY_NAME)?.or(centres);
        }
        for (name, array) in select_mask_arrays(named_arrays, spec).in_file(&path)? {
            let locate_error = |error: Error| if name.is_empty() { error } else { error.at(format!("array `{name}`")) };
            array.iter().for_each(|array| statistics.add_array(array));
            arrays.push(array.and_then(|array| convert_to_radians(array, spec)).map_err(locate_error).in_file(&path)?);
        }
    }
    let (grid, mut phases) = match &spec.rings {
        Some(rings) => draw_rings(arrays, rings, &centres.unwrap_or_default()).map_err(at_key("rings"))?,
        None => split_into_layers(arrays, spec).map_err(at_key("masks"))?,
    };
    for axis in &spec.flip {
        flip_axis(&mut phases, grid, *axis);
    }
    if spec.gaps.len() != phases.len() + 1 {
        let cause = format!(
            "there are {} masks of {grid}, which need {} gaps, not {}",
            phases.len(),
            phases.len() + 1,
            spec.gaps.len()
        );
        return Err(at_key("gaps")(
            Error::new(cause).hint("gaps run from the input to the detectors; `axes` says which axis counts layers"),
        ));
    }
    if let Some(Expressway::Weights(weights)) = &spec.expressway {
        expressway = Some(weights.clone());
    }
    if spec.expressway.is_some() {
        Expressway::validate_weights(expressway.as_deref().unwrap_or_default(), phases.len())?;
    }
    let setup = spec.build_setup(grid)?;
    statistics.check_unit(spec.values, unit_source, medium).map_err(at_key("masks"))?;
    Ok((
        setup,
        TrainedMasks {
            propagator: spec.propagator.unwrap_or_default(),
            boundary: spec.boundary,
            expressway,
            absorption: None,
            phases,
        },
    ))
}

/// Reads the phases from a design directory's `.npy` file, whose axes are layer, row and column.
pub(crate) fn read_phases(path: &Path, setup: &OpticalSetup) -> Result<Vec<Vec<f32>>> {
    let read_layers = || {
        let (mut array, shape) = (
            crate::import::array::ArrayStream::open(path)?,
            [setup.layer_count(), setup.grid.rows, setup.grid.columns],
        );
        ensure!(array.shape == shape && !array.element.is_complex(), "the array must be real, of shape {shape:?}");
        let phases = array.read_all(|phase| phase as f32)?;
        ensure!(phases.iter().all(|phase| phase.is_finite()), "a phase is not finite");
        Ok(phases.chunks(setup.grid.pixel_count()).map(<[f32]>::to_vec).collect())
    };
    read_layers().in_file(path)
}

/// Reverses one axis of a stack of masks.
fn flip_axis<T>(layers: &mut [Vec<T>], grid: Grid, axis: Axis) {
    if axis == Axis::Layer {
        return layers.reverse();
    }
    for layer in layers {
        if axis == Axis::Row {
            layer.reverse();
        }
        layer.chunks_mut(grid.columns).for_each(<[T]>::reverse);
    }
}

/// Converts `array` to radians from 0 to 2π, wrapping in double precision. A complex array holds transmissions.
fn convert_to_radians(mut array: DecodedArray, spec: &DiffractiveSpec) -> Result<DecodedArray> {
    ensure!(!array.values.is_empty(), "the array is empty");
    ensure!(array.values.iter().all(|value| value.is_finite()), "a value is NaN or infinite");
    if array.values.len() > count_elements(&array.shape) {
        let (pairs, magnitude) = (array.values.as_chunks().0, array.values[0].hypot(array.values[1]));
        if !pairs.iter().all(|[re, im]| (re.hypot(*im) / magnitude - 1.0).abs() < 0.01) {
            return Err(Error::new("the complex transmissions differ in magnitude, so the array is an amplitude mask")
                .hint(PHASE_ONLY_HINT));
        }
        ensure!(
            spec.values == Values::Radians,
            "the array is complex, so `values: {}` cannot apply to it",
            spec.values
        );
        array.values = pairs.iter().map(|[re, im]| im.atan2(*re)).collect();
    }
    for value in &mut array.values {
        let turns = spec.values.to_turns(*value);
        *value = TAU * (if spec.sign == Sign::Minus { -turns } else { turns }).rem_euclid(1.0);
    }
    Ok(array)
}

/// Splits `arrays` into row-major masks according to `spec.axes`, and returns them with their common grid.
fn split_into_layers(arrays: Vec<DecodedArray>, spec: &DiffractiveSpec) -> Result<(Grid, Vec<Vec<f32>>)> {
    let mut axes = if spec.axes.is_empty() { vec![Axis::Row, Axis::Column] } else { spec.axes.clone() };
    if !axes.contains(&Axis::Layer) {
        axes.insert(0, Axis::Layer);
    }
    let find_axis = |axis| axes.iter().position(|candidate| *candidate == axis).filter(|_| axes.len() == 3);
    let [Some(layer_axis), Some(row_axis), Some(column_axis)] = [Axis::Layer, Axis::Row, Axis::Column].map(find_axis)
    else {
        return Err(Error::new("must name row and column, and may name layer, each once").at("diffractive.axes"));
    };
    let (mut grid, mut layers, rank) = (None, Vec::new(), if arrays.len() > 1 { 2 } else { 3 });
    for DecodedArray { mut shape, values } in arrays {
        while let Some(singleton_axis) = shape.iter().position(|&size| size == 1).filter(|_| shape.len() > rank) {
            shape.remove(singleton_axis);
        }
        if shape.len() == 2 {
            shape.insert(layer_axis, 1);
        }
        ensure!(shape.len() == 3, "an array of shape {shape:?} is neither a mask nor a stack of them");
        let (array_grid, compute_stride) =
            (Grid { rows: shape[row_axis], columns: shape[column_axis] }, |axis: usize| {
                count_elements(&shape[axis + 1..])
            });
        let first_grid = *grid.get_or_insert(array_grid);
        ensure!(array_grid == first_grid, "the masks differ in size: {first_grid} and {array_grid}");
        let [layer_stride, row_stride, column_stride] = [layer_axis, row_axis, column_axis].map(compute_stride);
        layers.extend((0..shape[layer_axis]).map(|layer| {
            array_grid
                .iter_positions()
                .map(|(row, column)| values[layer * layer_stride + row * row_stride + column * column_stride] as f32)
                .collect()
        }));
    }
    Ok((grid.ok_or_else(|| Error::new("there is no mask"))?, layers))
}

/// Rasterizes each layer's ring phases into a row-major mask.
/// `stored_centres` are the centres from the mask file, as alternating row and column values.
fn draw_rings(arrays: Vec<DecodedArray>, rings: &Rings, stored_centres: &[f64]) -> Result<(Grid, Vec<Vec<f32>>)> {
    let centres = rings.centres.as_deref().unwrap_or(stored_centres.as_chunks().0);
    let Some(grid) = rings.grid.filter(|grid| (1..=MAX_PIXELS).contains(&grid.pixel_count())) else {
        bail!("`grid` must have 1 to {MAX_PIXELS} pixels")
    };
    let ring_phases: Vec<&[f64]> = match &arrays[..] {
        [DecodedArray { shape, values }] => {
            values.chunks(shape.iter().rfind(|&&size| size > 1).copied().unwrap_or(1)).collect()
        }
        _ => arrays.iter().map(|array| &array.values[..]).collect(),
    };
    ensure!(
        ring_phases.len() == centres.len(),
        "there are {} centres for {} layers of rings",
        centres.len(),
        ring_phases.len()
    );
    ensure!(
        ring_phases.len() * grid.pixel_count() <= crate::import::array::MAX_VALUES,
        "the masks exceed the limit of 2²⁸ pixels in total"
    );
    let draw_layer = |(phases, [row, column]): (&&[f64], &[f64; 2])| {
        let get_phase = |position| {
            let ring = rings.compute_ring_index([*row, *column], position);
            let phase = phases.get(ring as usize).filter(|_| ring.is_finite()).map(|&phase| phase as f32);
            phase.ok_or_else(|| {
                Error::new(format!(
                    "a pixel lies on ring {ring} about [{row}, {column}], but that layer has {} rings",
                    phases.len()
                ))
            })
        };
        grid.iter_positions().map(get_phase).collect()
    };
    Ok((grid, ring_phases.iter().zip(centres).map(draw_layer).collect::<Result<_>>()?))
}

/// Returns the paths that match `pattern`, whose file name may contain `*`, in natural sort order.
fn expand_glob(pattern: &Path) -> Result<Vec<PathBuf>> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    if !name.contains('*') {
        return Ok(vec![pattern.to_owned()]);
    }
    let entries = std::fs::read_dir(pattern.with_file_name(".")).in_file(pattern)?.flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name())
        .filter(|file_name| matches_glob(&name, &file_name.to_string_lossy()))
        .collect();
    names.sort_by_key(|name| compute_natural_sort_key(&name.to_string_lossy()));
    if names.is_empty() {
        return Err(Error::new("no file has such a name").in_file(pattern));
    }
    Ok(names.iter().map(|name| pattern.with_file_name(name)).collect())
}
