//! Matches a sample's shape to a model's input, using only reshapes that cannot misorder its values.

use crate::base::error::{Error, Result};
use crate::ir::count_elements;

/// Returns `model_shape` with its dynamic sizes (`None`) resolved from `data_shape`.
/// Axes of size 1 may be added or removed, and a sample may be flattened or unflattened. Any other reshape is
/// ambiguous, and is an error.
pub(crate) fn resolve_input_shape(data_shape: &[usize], model_shape: &[Option<usize>]) -> Result<Vec<usize>> {
    let are_compatible = |data_shape: &[usize], model_shape: &[Option<usize>]| {
        data_shape.len() == model_shape.len()
            && data_shape
                .iter()
                .zip(model_shape)
                .all(|(size, expected)| expected.is_none_or(|expected| expected == *size))
    };
    if are_compatible(data_shape, model_shape) {
        return Ok(data_shape.to_vec());
    }
    let squeezed_data: Vec<usize> = data_shape.iter().copied().filter(|&size| size != 1).collect();
    let squeezed_model: Vec<Option<usize>> = model_shape.iter().copied().filter(|&size| size != Some(1)).collect();
    if are_compatible(&squeezed_data, &squeezed_model) {
        let mut sizes = squeezed_data.into_iter();
        return Ok(model_shape
            .iter()
            .map(|&size| if size == Some(1) { 1 } else { sizes.next().unwrap_or(1) })
            .collect());
    }
    let static_sizes: Vec<usize> = model_shape.iter().flatten().copied().collect();
    let (dynamic_axis_count, inferred_size) =
        (model_shape.len() - static_sizes.len(), count_elements(data_shape) / count_elements(&static_sizes).max(1));
    let resolved_shape: Vec<usize> = model_shape.iter().map(|size| size.unwrap_or(inferred_size)).collect();
    let has_same_element_count =
        dynamic_axis_count <= 1 && count_elements(&resolved_shape) == count_elements(data_shape);
    if has_same_element_count && (squeezed_data.len() <= 1 || squeezed_model.len() <= 1) {
        return Ok(resolved_shape);
    }
    let sizes: Vec<String> = model_shape.iter().map(|size| size.map_or("?".into(), |size| size.to_string())).collect();
    let error = Error::new(format!("a sample has shape {data_shape:?} but the model takes [{}]", sizes.join(", ")));
    Err(if has_same_element_count {
        error.hint("a reshape would scramble it; to move the channel axis, set `data.move_channels` to first or last")
    } else if dynamic_axis_count > 1 {
        error.hint("the first axis counts samples; `data.shape` settles the sizes that the model leaves open")
    } else {
        error.hint("the first axis of the data counts samples")
    })
}
