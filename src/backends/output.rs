//! Writes a command's output file atomically, without replacing a file that cannot be regenerated.
//!
//! An existing file is replaced only if it is empty, has the new contents already, or is an unmodified output of the
//! same kind according to the directory's provenance log.

use std::path::{Path, PathBuf};

use super::checksum::Checksum;
use super::provenance;
pub use super::provenance::OutputKind;
use super::provenance::ProvenanceRecord;
use crate::base::atomic;
use crate::base::atomic::{FileWriter, PartialFile};
use crate::base::error::{Error, InFile, Result};
use crate::base::temporary::CriticalSection;

/// A completely written output that is allowed to replace its target, but has not been renamed to it yet.
pub(crate) struct PendingOutput {
    partial: PartialFile,
    record: ProvenanceRecord,
}

/// Writes the output file at `path` atomically, and records it as an output of `kind`.
pub(crate) fn write_file(
    path: &Path,
    kind: OutputKind,
    write_contents: impl FnOnce(FileWriter<'_>) -> Result<()>,
) -> Result<()> {
    if atomic::is_special_file(path) {
        return atomic::write_staged_file(path, write_contents);
    }
    PendingOutput::new(path, kind, write_contents)?.commit()
}

/// Like [`write_file`], but first copies an existing file with other contents to the first unused name of
/// `STEM.backup-1.EXTENSION`, `STEM.backup-2.EXTENSION`, …. Returns the path of that backup.
pub(crate) fn write_file_with_backup(
    path: &Path,
    kind: OutputKind,
    write_contents: impl FnOnce(FileWriter<'_>) -> Result<()>,
) -> Result<Option<PathBuf>> {
    let output = PendingOutput::new(path, kind, write_contents)?;
    let is_changed = path.is_file() && !output.record.checksum.matches_file(output.partial.target());
    let mut backup_paths = (1..).map(|number: usize| insert_suffix(path, &format!("backup-{number}")));
    let backup_path = backup_paths.find(|path| path.symlink_metadata().is_err()).filter(|_| is_changed);
    if let Some(backup_path) = &backup_path {
        atomic::write_staged_file(backup_path, |out| {
            Ok(std::io::copy(&mut std::fs::File::open(path)?, out).map(drop)?)
        })?;
    }
    output.commit().map(|()| backup_path)
}

/// Returns `STEM.SUFFIX.EXTENSION` for the path `STEM.EXTENSION`.
pub(crate) fn insert_suffix(path: &Path, suffix: &str) -> PathBuf {
    let extension = path.extension().map(|extension| format!(".{}", extension.to_string_lossy()));
    path.with_extension(format!("{suffix}{}", extension.unwrap_or_default()))
}

/// Returns an error if [`write_file`] would reject `path`, so that a command can fail before a long computation.
pub(crate) fn check_target(path: &Path, kind: OutputKind) -> Result<()> {
    atomic::check_writable(path)?;
    check_replaceable(path, kind, None)
}

/// Records an existing file as an output of `kind`, where the user has allowed its replacement.
pub(crate) fn allow_replacement(path: &Path, kind: OutputKind) -> Result<()> {
    if path.is_file() {
        store_record(
            &atomic::resolve_path(path)?,
            ProvenanceRecord::new(kind, Checksum::from_file(path).in_file(path)?),
        );
    }
    Ok(())
}

/// Returns whether the provenance log has an entry for `path`, even if the file was modified since.
pub(crate) fn is_recorded(path: &Path) -> bool {
    atomic::resolve_path(path).is_ok_and(|target| find_record(&target).is_some())
}

impl PendingOutput {
    /// Writes the contents to a temporary file, and checks that it may replace `path`.
    pub(crate) fn new(
        path: &Path,
        kind: OutputKind,
        write_contents: impl FnOnce(FileWriter<'_>) -> Result<()>,
    ) -> Result<Self> {
        let partial = PartialFile::new(path, write_contents)?;
        let checksum = Checksum::from_file(partial.path()).in_file(path)?;
        check_replaceable(path, kind, Some(checksum))?;
        Ok(Self { partial, record: ProvenanceRecord::new(kind, checksum) })
    }

    /// Renames the temporary file to its target and records it in the provenance log.
    pub(crate) fn commit(self) -> Result<()> {
        let section = CriticalSection::enter();
        let result = self.partial.rename_to_target().map(|()| store_record(self.partial.target(), self.record));
        drop(section);
        result
    }
}

/// Returns an error if the file at `path` must not be replaced by an output of `kind` with `new_checksum`.
fn check_replaceable(path: &Path, kind: OutputKind, new_checksum: Option<Checksum>) -> Result<()> {
    let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() > 0) else {
        return Ok(());
    };
    let target = atomic::resolve_path(path)?;
    if new_checksum.is_some_and(|checksum| checksum.matches_file(&target)) {
        return Ok(());
    }
    let cause = match find_record(&target) {
        None => "the file exists and is not recorded as an output of this command",
        Some(record) if record.kind != kind => "the file is an output of another kind",
        Some(record) if !record.checksum.matches_file(&target) => "the file was modified after it was written",
        // Readings are unusable without their plan, and whether a plan has been measured is unknown.
        Some(_) if kind == OutputKind::CalibrationPlan => {
            "the file belongs to a different plan, which may have readings"
        }
        Some(_) if metadata.permissions().readonly() => "the file is read-only",
        Some(_) => return Ok(()),
    };
    let error = Error::new(format!("{cause}, so it is not replaced")).in_file(path);
    Err(error.hint("name another output, or move or delete the file"))
}

fn find_record(target: &Path) -> Option<ProvenanceRecord> {
    let (directory, name) = split_path(target);
    provenance::read_records(&directory).remove(&name)
}

/// Adds `record` to the log. A write failure is ignored: the output is complete, and the next run will not replace it.
fn store_record(target: &Path, record: ProvenanceRecord) {
    let (directory, name) = split_path(target);
    _ = provenance::update_records(&directory, |records| {
        records.retain(|name, _| directory.join(name).exists());
        records.insert(name, record);
    });
}

/// Splits `target` into its directory and file name.
fn split_path(target: &Path) -> (PathBuf, String) {
    let name = target.file_name().unwrap_or_default().to_string_lossy().into_owned();
    (target.parent().unwrap_or(target).to_owned(), name)
}
