//! Atomic file writes: a file appears either complete or not at all.

use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::error::{Error, InFile, Result};
use super::temporary::TemporaryPath;

/// The buffered writer that a `write_contents` callback receives.
pub(crate) type FileWriter<'a> = &'a mut BufWriter<File>;

/// The suffix of a temporary file that has not been renamed to its target yet.
pub(crate) const PARTIAL_SUFFIX: &str = ".partial";

/// A complete file on the disk, in the directory of its target. Dropping it removes it.
pub(crate) struct PartialFile {
    temporary: TemporaryPath,
    target: PathBuf,
}

/// Writes a file inside a staging directory, and flushes it so that a full disk is an error.
pub(crate) fn write_staged_file(path: &Path, write_contents: impl FnOnce(FileWriter<'_>) -> Result<()>) -> Result<()> {
    write_and_flush(File::create(path).in_file(path)?, write_contents).in_file(path).map(drop)
}

/// Writes a temporary file in the directory of `path`, and renames it to `path` once it is synced to disk.
/// The caller must know that any existing file may be lost. Otherwise use [`crate::backends::output::write_file`].
pub(crate) fn replace_file(path: &Path, write_contents: impl FnOnce(FileWriter<'_>) -> Result<()>) -> Result<()> {
    if is_special_file(path) {
        return write_staged_file(path, write_contents);
    }
    PartialFile::new(path, write_contents)?.rename_to_target()
}

/// Writes a file atomically, and returns an error if `path` already exists.
pub(crate) fn create_new_file(path: &Path, write_contents: impl FnOnce(FileWriter<'_>) -> Result<()>) -> Result<()> {
    let partial = PartialFile::new(path, write_contents)?;
    let source = tempfile::TempPath::try_from_path(partial.path()).in_file(path)?;
    source.persist_noclobber(partial.target()).map_err(|failure| match failure.error.kind() {
        ErrorKind::AlreadyExists => Error::new("the file exists already, and is left unchanged").in_file(path),
        _ => Error::from(failure.error).in_file(path),
    })
}

/// Returns whether `path` exists and is not a regular file. A pipe or a device is written to, never replaced.
pub(crate) fn is_special_file(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

/// Checks that [`replace_file`] could write to `path`, so that a command can fail before a long computation.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(metadata) if metadata.is_dir() => {
            Err(Error::new("cannot be written: the path is a directory").in_file(path))
        }
        Ok(metadata) if !metadata.is_file() => Ok(()),
        _ => check_parent_writable(path),
    }
}

/// Checks that a file can be created in the nearest existing ancestor directory of `path`.
pub(crate) fn check_parent_writable(path: &Path) -> Result<()> {
    let target = resolve_path(path)?;
    let directory = target.ancestors().skip(1).find(|directory| directory.exists()).unwrap_or(&target);
    let write_result = tempfile::tempfile_in(directory).and_then(|mut file| file.write_all(b"\n"));
    write_result.map_err(|error| Error::new(format!("cannot be written: {}", error.kind())).in_file(path))
}

impl PartialFile {
    /// Writes and syncs a temporary file for `path`, with the permissions of the file that it will replace.
    pub(crate) fn new(path: &Path, write_contents: impl FnOnce(FileWriter<'_>) -> Result<()>) -> Result<Self> {
        let target = resolve_path(path)?;
        let directory = target.parent().unwrap_or(&target);
        std::fs::create_dir_all(directory).in_file(path)?;
        let (file, temporary) = TemporaryPath::create_file(directory, PARTIAL_SUFFIX).in_file(path)?;
        copy_permissions(&target, temporary.path());
        write_and_flush(file, write_contents).in_file(path)?.sync_all().in_file(path)?;
        Ok(Self { temporary, target })
    }

    /// The path of the temporary file.
    pub(crate) fn path(&self) -> &Path {
        self.temporary.path()
    }

    /// The resolved path that the file will be renamed to.
    pub(crate) fn target(&self) -> &Path {
        &self.target
    }

    /// Renames the temporary file to its target, replacing any existing file.
    pub(crate) fn rename_to_target(&self) -> Result<()> {
        std::fs::rename(self.path(), &self.target).in_file(&self.target)
    }
}

/// Copies the permissions of `source` to `destination`. Does nothing if `source` is absent or the file system has none.
pub(crate) fn copy_permissions(source: &Path, destination: &Path) {
    _ = source.metadata().and_then(|metadata| std::fs::set_permissions(destination, metadata.permissions()));
}

/// Returns the absolute form of `path`, with symbolic links resolved if it exists.
pub(crate) fn resolve_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().or_else(|_| std::path::absolute(path)).in_file(path)
}

fn write_and_flush(file: File, write_contents: impl FnOnce(FileWriter<'_>) -> Result<()>) -> Result<File> {
    let mut writer = BufWriter::with_capacity(1 << 16, file);
    write_contents(&mut writer)?;
    writer.flush()?;
    Ok(writer.into_parts().0)
}
