//! Temporary files and directories, which are removed on drop and before a signal terminates the process.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

/// Other threads may still create files in a directory during its removal.
const REMOVAL_ATTEMPT_COUNT: usize = 100;

static LIVE_PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// The path of a temporary file or directory. Dropping the value removes anything that is still at the path.
pub(crate) struct TemporaryPath(PathBuf);

/// A lock on the list of temporary paths. While it is held, [`remove_all`] waits, and no
/// [`TemporaryPath`] can be created or dropped on any thread.
pub(crate) struct CriticalSection(MutexGuard<'static, Vec<PathBuf>>);

impl TemporaryPath {
    /// Creates an empty file with a random name that ends in `suffix` in the directory `parent`.
    pub(crate) fn create_file(parent: &Path, suffix: &str) -> io::Result<(fs::File, Self)> {
        let mut section = CriticalSection::enter();
        let file = tempfile::Builder::new().suffix(suffix).make_in(parent, |path| fs::File::create_new(path))?;
        let (file, path) = file.keep()?;
        Ok((file, section.register_path(path)))
    }

    /// Creates an empty directory with a random name between `prefix` and `suffix` in the directory `parent`.
    pub(crate) fn create_directory(parent: &Path, prefix: &str, suffix: &str) -> io::Result<Self> {
        let mut section = CriticalSection::enter();
        let directory = tempfile::Builder::new().prefix(prefix).suffix(suffix).tempdir_in(parent)?;
        Ok(section.register_path(directory.keep()))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TemporaryPath {
    fn drop(&mut self) {
        let mut section = CriticalSection::enter();
        _ = remove_path(&self.0);
        section.0.retain(|path| *path != self.0);
    }
}

impl CriticalSection {
    /// Blocks until the lock is acquired.
    pub(crate) fn enter() -> Self {
        Self(LIVE_PATHS.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn register_path(&mut self, path: PathBuf) -> TemporaryPath {
        self.0.push(path.clone());
        TemporaryPath(path)
    }
}

/// Removes every temporary path. The caller holds the result until the process ends, so that no new one appears.
pub(crate) fn remove_all() -> CriticalSection {
    let section = CriticalSection::enter();
    for path in section.0.iter() {
        _ = (0..REMOVAL_ATTEMPT_COUNT).find(|_| remove_path(path).is_ok() || !path.exists());
    }
    section
}

fn remove_path(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}
