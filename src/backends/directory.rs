//! Replaces a design directory atomically.
//!
//! A design is built in a hidden sibling directory of its target and swapped in when it is complete, so a
//! failed or killed run leaves the previous design intact. Files that a user added are preserved, and files of the
//! previous design that cannot be regenerated move to a backup directory inside it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::checksum::Checksum;
use super::manifest;
use super::mesh::die;
use super::provenance;
use super::provenance::{OutputKind, ProvenanceRecord, ProvenanceRecords};
use super::sources::{COPY_FILES, describe_sources, may_be_last_copy};
use crate::base::atomic;
use crate::base::atomic::PARTIAL_SUFFIX;
use crate::base::error::{Error, InFile, Result};
use crate::base::temporary::{CriticalSection, TemporaryPath};

/// A design directory that is being written. Dropping the value removes the directory.
pub(crate) struct StagedDirectory {
    directory: TemporaryPath,
    target: PathBuf,
    /// A lock that tells other runs that the directory is in use, not left over from a killed run.
    _directory_lock: Option<File>,
}

/// The files of a replaced design that were kept. All paths are relative to the design directory.
pub(crate) struct Backup {
    pub(crate) directory: PathBuf,
    pub(crate) files: Vec<PathBuf>,
}

impl StagedDirectory {
    /// Returns an error unless `target` is writable and is absent, empty or a design directory.
    pub(crate) fn check_target(target: &Path) -> Result<()> {
        list_design_files(target)?;
        atomic::check_parent_writable(target)?;
        atomic::check_parent_writable(&target.join(manifest::FILE))
    }

    /// Creates the staging directory for `target`, and removes those that killed runs left.
    pub(crate) fn new(target: &Path) -> Result<Self> {
        Self::check_target(target)?;
        let resolved_target = atomic::resolve_path(target)?;
        let (Some(parent), Some(name)) = (resolved_target.parent(), resolved_target.file_name()) else {
            return Err(Error::new("a design cannot be written to this path").in_file(target));
        };
        fs::create_dir_all(parent).in_file(target)?;
        let prefix = format!(".{}.", name.to_string_lossy());
        let _parent_lock = lock_directory(parent);
        remove_stale_directories(parent, &prefix);
        let directory = TemporaryPath::create_directory(parent, &prefix, PARTIAL_SUFFIX).in_file(target)?;
        Ok(Self { _directory_lock: lock_directory(directory.path()), directory, target: resolved_target })
    }

    /// The path of the staging directory.
    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Returns the files written so far, as sorted relative paths with `/` as the separator.
    pub(crate) fn list_files(&self) -> Result<Vec<String>> {
        Ok(list_files_recursively(self.path())
            .in_file(self.path())?
            .iter()
            .map(|file| format_portable_path(file))
            .collect())
    }

    /// Swaps the staging directory into the target path, and returns the backup if any file needed one.
    ///
    /// `inputs` are the files that the design was built from, which may belong to the design that it replaces.
    pub(crate) fn commit(self, inputs: &[&Path]) -> Result<Option<Backup>> {
        let (staged, target) = (self.path(), &self.target);
        let mut new_files = list_files_recursively(staged).in_file(target)?;
        let sync_and_record = |file: &PathBuf| {
            Ok((format_portable_path(file), sync_file(&staged.join(file)).in_file(target.join(file))?))
        };
        let mut new_records = new_files.par_iter().map(sync_and_record).collect::<Result<ProvenanceRecords>>()?;
        let inputs: Vec<PathBuf> = inputs.iter().filter_map(|input| input.canonicalize().ok()).collect();
        let sources = describe_sources(&inputs, target);
        for (_, record) in new_records.iter_mut().filter(|(name, _)| COPY_FILES.contains(&name.as_str())) {
            record.sources.clone_from(&sources);
        }

        let _parent_lock = target.parent().and_then(lock_directory);
        let design_files = list_design_files(target)?;
        let old_records = provenance::read_records(target);
        provenance::update_records(staged, |records| {
            records.extend(old_records.clone().into_iter().filter(|(name, _)| !design_files.contains(name)));
            records.extend(new_records.clone());
        })
        .in_file(target)?;
        new_files.insert(provenance::FILE_NAME.into());
        if !target.exists() {
            let _section = CriticalSection::enter();
            return fs::rename(staged, target).in_file(target).map(|()| None);
        }

        let (old_files, user_files): (Vec<_>, Vec<_>) = list_files_recursively(target)
            .in_file(target)?
            .into_iter()
            .partition(|file| file == provenance::FILE_NAME || design_files.contains(&format_portable_path(file)));
        let needs_backup = |file: &&PathBuf| {
            let path = target.join(file);
            let matches_record = |records: &ProvenanceRecords| {
                records.get(&format_portable_path(file)).is_some_and(|record| record.checksum.matches_file(&path))
            };
            let is_last_copy = COPY_FILES.contains(&format_portable_path(file).as_str())
                && old_records
                    .get(&format_portable_path(file))
                    .is_none_or(|old| may_be_last_copy(&old.sources, &sources, target));
            // The die file is a measurement, and its original may no longer exist.
            let is_source = *file == die::FILE_NAME || is_last_copy || inputs.contains(&path);
            let is_regenerable = (!is_source && matches_record(&old_records)) || matches_record(&new_records);
            *file != provenance::FILE_NAME && !is_regenerable
        };
        let backup = Backup::new(target, old_files.par_iter().filter(needs_backup).cloned().collect());

        let _section = CriticalSection::enter();
        for file in old_files.iter().filter(|file| target.join(file).is_file() && **file != *provenance::FILE_NAME) {
            atomic::copy_permissions(&target.join(file), &staged.join(file));
        }
        for file in &backup.files {
            link_or_copy_file(&target.join(file), &staged.join(&backup.directory).join(file))?;
            new_files.insert(backup.directory.join(file));
        }
        user_files.iter().try_for_each(|file| link_or_copy_file(&target.join(file), &staged.join(file)))?;
        atomic::copy_permissions(target, staged);
        swap_directories(staged, target).in_file(target).map_err(|error| {
            error.hint("the directory is replaced atomically, so it cannot be a mount point: use a subdirectory")
        })?;
        // The target is now complete, whether or not the original directory is swapped back.
        _ = restore_directory(staged, target, &old_files, &new_files);
        Ok((!backup.files.is_empty()).then_some(backup))
    }
}

impl Backup {
    /// Creates a backup of `files` under the first unused name of `backup-1`, `backup-2`, ….
    fn new(design_directory: &Path, files: Vec<PathBuf>) -> Self {
        let mut names = (1..).map(|number: usize| PathBuf::from(format!("backup-{number}")));
        let directory = names.find(|name| design_directory.join(name).symlink_metadata().is_err());
        Self { directory: directory.unwrap_or_default(), files }
    }

    /// Returns the note about this backup for the summary of the run that wrote `design_directory`.
    pub(crate) fn format_note(&self, design_directory: &Path) -> String {
        format!(
            "files of the previous design that may not be reproducible were moved to {}: {}",
            design_directory.join(&self.directory).display(),
            Vec::from_iter(self.files.iter().map(|file| format_portable_path(file))).join(", ")
        )
    }
}

/// Flushes a new design file to the disk, and returns its record.
fn sync_file(path: &Path) -> io::Result<ProvenanceRecord> {
    File::options().write(true).open(path)?.sync_all()?;
    Ok(ProvenanceRecord::new(OutputKind::DesignFile, Checksum::from_file(path)?))
}

/// Updates the `original` directory to the design in `target`, and swaps it back. This preserves the inodes of the
/// design directory and its subdirectories, and therefore their modes, owners and any shell's working directory.
fn restore_directory(
    original: &Path,
    target: &Path,
    old_files: &[PathBuf],
    new_files: &BTreeSet<PathBuf>,
) -> Result<()> {
    old_files.iter().try_for_each(|file| fs::remove_file(original.join(file)))?;
    new_files.iter().try_for_each(|file| link_or_copy_file(&target.join(file), &original.join(file)))?;
    for directory in old_files.iter().filter_map(|file| file.parent()).filter(|directory| *directory != "") {
        // This fails unless the directory is now empty.
        _ = fs::remove_dir(original.join(directory));
    }
    Ok(swap_directories(original, target)?)
}

/// Returns the files that an earlier run wrote in `target`, or an error if `target` is some other non-empty directory.
fn list_design_files(target: &Path) -> Result<BTreeSet<String>> {
    match fs::read_dir(target)
        .map(|mut entries| entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == provenance::FILE_NAME)))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        Err(error) => Err(Error::from(error).in_file(target)),
        Ok(true) => Ok(BTreeSet::new()),
        Ok(false) => manifest::read_file_list(target).ok_or_else(|| {
            Error::new("the directory is not empty and is not a design directory, so it is left unchanged")
                .in_file(target)
                .hint("choose a new or empty directory with --out")
        }),
    }
}

/// Hard-links or copies `source` to `destination`, which must not exist. An empty directory is recreated.
fn link_or_copy_file(source: &Path, destination: &Path) -> Result<()> {
    if destination.symlink_metadata().is_ok() {
        return Err(Error::new(
            "the new design has a file of this name, and the existing file is not part of the old design",
        )
        .in_file(source)
        .hint("move or rename the file"));
    }
    fs::create_dir_all(destination.parent().unwrap_or(destination)).in_file(source)?;
    if source.symlink_metadata().in_file(source)?.is_dir() {
        return fs::create_dir(destination).in_file(source);
    }
    let copy_file =
        |_| fs::copy(source, destination).and_then(|_| File::open(destination)).map(|copy| _ = copy.sync_all());
    fs::hard_link(source, destination).or_else(copy_file).in_file(source)
}

/// Swaps two directories. If the file system cannot do so atomically, the old design is briefly named
/// `….previous`, a name that no cleanup removes.
fn swap_directories(staged: &Path, target: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, staged, CWD, target, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
    }
    let previous = staged.with_extension("previous");
    fs::rename(target, &previous)?;
    fs::rename(staged, target).inspect_err(|_| _ = fs::rename(&previous, target))?;
    fs::rename(previous, staged)
}

/// Blocks until `directory` is locked. Returns `None` if directories cannot be locked.
fn lock_directory(directory: &Path) -> Option<File> {
    File::open(directory).ok().filter(|directory| directory.lock().is_ok())
}

/// Removes the unlocked staging directories in `parent` whose names start with `prefix`.
fn remove_stale_directories(parent: &Path, prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let random_part = name.strip_prefix(prefix).and_then(|remainder| remainder.strip_suffix(PARTIAL_SUFFIX));
        if random_part.is_some_and(|random_part| random_part.len() == 6)
            && File::open(entry.path()).is_ok_and(|directory| directory.try_lock().is_ok())
        {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Returns every file, link and empty directory below `root`, as relative paths.
fn list_files_recursively(root: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let (mut files, mut pending_directories) = (BTreeSet::new(), vec![PathBuf::new()]);
    while let Some(directory) = pending_directories.pop() {
        for entry in fs::read_dir(root.join(&directory))? {
            let entry = entry?;
            let path = directory.join(entry.file_name());
            if entry.file_type()?.is_dir() && fs::read_dir(entry.path())?.next().is_some() {
                pending_directories.push(path);
            } else {
                files.insert(path);
            }
        }
    }
    Ok(files)
}

/// Formats `path` with `/` as the separator on every platform.
fn format_portable_path(path: &Path) -> String {
    path.iter().map(|component| component.to_string_lossy()).collect::<Vec<_>>().join("/")
}
