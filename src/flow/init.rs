//! Writes a first design file for a model.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::mesh;
use crate::base::atomic;
use crate::base::error::{Error, InFile, Result};
use crate::import::onnx::Model;
use crate::passes::tile;
use crate::report::starter::DesignFileTemplate;
use crate::spec::{DesignSpec, process};

/// Writes a design file at `output_path` that names the model, process and test data of `spec`, and lists other keys
/// with their defaults. An existing file is never replaced.
pub fn write_starter_file(spec: &DesignSpec, output_path: &Path) -> Result<()> {
    if !DesignSpec::is_design_file(output_path) {
        return Err(Error::new("a design file's name ends in .yaml").in_file(output_path));
    }
    spec.validate().and_then(|()| mesh::load_chip_process(spec))?;
    let model_path = spec.model.as_ref().ok_or_else(|| Error::new("the design names no model"))?;
    let model = Model::read(model_path)?;
    let graph = model.to_graph(&mesh::resolve_sample_shape(spec, &model)?)?;
    if graph.topological_order().iter().all(|&node| tile::LayerWeights::from_op(&graph[node].op).is_none()) {
        return Err(Error::new(tile::NO_OPTICAL_LAYER_MESSAGE).in_file(model_path));
    }

    let directory = output_path.parent().filter(|directory| *directory != "").unwrap_or(Path::new("."));
    std::fs::create_dir_all(directory).in_file(output_path)?;
    let directory = atomic::resolve_path(directory)?;
    let relativize_path = |model_path: &Path| make_relative_path(&directory, model_path);
    let (fab, test_source) = (spec.fab.as_deref().unwrap_or(mesh::DEFAULT_FAB), spec.data.test.as_ref());
    let starter = DesignFileTemplate {
        spec,
        model: relativize_path(model_path)?,
        fab: process::find_built_in_process(fab)
            .map_or_else(|| relativize_path(fab.as_ref()), |(name, _)| Ok(name.into()))?,
        samples: test_source.map(|test_source| relativize_path(&test_source.samples)).transpose()?,
        labels: test_source.and_then(|test_source| test_source.labels.as_deref()).map(relativize_path).transpose()?,
        shape: graph.input_shape(),
        tile: tile::default_mode_count(&graph),
    };
    let text = starter.render_aligned()?;
    atomic::create_new_file(output_path, |writer| Ok(writer.write_all(text.as_bytes())?))
        .map_err(|error| error.hint("name another with --output"))
}

/// Returns the path of `file` relative to `directory`, which must contain no symbolic links. An absolute `file` stays
/// absolute unless it is inside `directory`.
fn make_relative_path(directory: &Path, file: &Path) -> Result<PathBuf> {
    let absolute_path = std::path::absolute(file).in_file(file)?;
    let absolute_path = atomic::resolve_path(absolute_path.parent().unwrap_or(&absolute_path))?
        .join(absolute_path.file_name().unwrap_or_default());
    let common_prefix = directory
        .ancestors()
        .enumerate()
        .find_map(|(depth, ancestor)| Some((depth, absolute_path.strip_prefix(ancestor).ok()?)));
    Ok(match common_prefix {
        Some((depth, suffix)) if depth == 0 || file.is_relative() => PathBuf::from_iter(vec![".."; depth]).join(suffix),
        _ => absolute_path,
    })
}
