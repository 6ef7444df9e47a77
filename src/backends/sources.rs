//! Tracks the files from which a design's copy of its model or masks was made, to tell whether it is the last copy.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::checksum::Checksum;

/// The files of a design directory that hold the trained model or the trained masks.
pub(crate) const COPY_FILES: [&str; 2] = ["model.onnx", "trained_phases.npy"];

/// An input of a compilation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceFile {
    /// Relative to the design directory, so that a project can be moved as a whole.
    path: String,
    /// `None` if the input is not a readable file.
    checksum: Option<Checksum>,
}

/// Describes `inputs`. All paths must be canonical. A design's own copy is replaced with it, so it is not a source.
pub(crate) fn describe_sources(inputs: &[PathBuf], design_directory: &Path) -> Vec<SourceFile> {
    if inputs.iter().any(|input| COPY_FILES.iter().any(|name| *input == design_directory.join(name))) {
        return Vec::new();
    }
    let describe_input = |input: &PathBuf| SourceFile {
        path: compute_relative_path(input, design_directory).to_string_lossy().into_owned(),
        checksum: Checksum::from_file(input).ok(),
    };
    inputs.iter().map(describe_input).collect()
}

/// Returns whether a copy of `old_sources` may be the last one. It is not if each source is unchanged, or is also one
/// of `new_sources`, which means that the user has retrained it in place.
pub(crate) fn may_be_last_copy(
    old_sources: &[SourceFile],
    new_sources: &[SourceFile],
    design_directory: &Path,
) -> bool {
    let is_available = |old: &SourceFile| {
        new_sources.iter().any(|new| new.path == old.path)
            || old.checksum.is_some_and(|checksum| checksum.matches_file(&design_directory.join(&old.path)))
    };
    old_sources.is_empty() || !old_sources.iter().all(is_available)
}

/// Returns the path from the directory `base` to `path`, or `path` itself if they have different roots.
fn compute_relative_path(path: &Path, base: &Path) -> PathBuf {
    let common_count = path.components().zip(base.components()).take_while(|(left, right)| left == right).count();
    if common_count == 0 {
        return path.to_owned();
    }
    let parents = base.components().skip(common_count).map(|_| Component::ParentDir);
    parents.chain(path.components().skip(common_count)).collect()
}
