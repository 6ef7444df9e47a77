//! An archive of the files that describe the hardware, as they were compiled. `check` compares the files with it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipArchive, ZipWriter};

use crate::base::atomic;
use crate::base::error::{Error, InFile, Result, ensure};

/// The name of the archive in a design directory.
pub(crate) const FILE_NAME: &str = "as-compiled.zip";
/// The files that are archived, if present, in addition to the netlists. Users may edit codes, gains and the die file.
const ARCHIVED_FILES: [&str; 5] = ["pads.csv", "ports.csv", "wiring.csv", "heaters.csv", "schedule.json"];
/// The maximum total uncompressed size of the entries.
const MAX_BYTES: u64 = 1 << 31;

/// Archives the files in `directory`, which holds only what the compiler wrote.
pub(crate) fn write_snapshot(directory: &Path) -> Result<()> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<std::io::Result<Vec<_>>>).in_file(directory)?;
    let mut names: Vec<String> = entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| is_archived(name));
    names.sort_unstable();
    atomic::write_staged_file(&directory.join(FILE_NAME), |writer| {
        let mut archive = ZipWriter::new(writer);
        let options = SimpleFileOptions::default().last_modified_time(DateTime::default()).compression_level(Some(1));
        for name in &names {
            archive.start_file(name, options).map_err(Error::new)?;
            archive.write_all(&fs::read(directory.join(name))?)?;
        }
        archive.finish().map(drop).map_err(Error::new)
    })
}

/// Returns the name and text of each file in the archive in `directory`.
pub(crate) fn read_snapshot(directory: &Path) -> Result<Vec<(String, String)>> {
    let path = directory.join(FILE_NAME);
    let read_entries = || {
        let mut archive = ZipArchive::new(File::open(&path)?).map_err(Error::new)?;
        let (mut files, mut remaining_bytes) = (Vec::new(), MAX_BYTES);
        for index in 0..archive.len() {
            let entry = archive.by_index(index).map_err(Error::new)?;
            let (name, mut text) = (String::from_utf8_lossy(entry.name_raw()).into_owned(), String::new());
            ensure!(is_archived(&name), "`{}` is not a file that the compiler archives", name.escape_debug());
            remaining_bytes -= entry.take(remaining_bytes).read_to_string(&mut text)? as u64;
            ensure!(remaining_bytes > 0, "the archive expands to more than the limit of {} GiB", MAX_BYTES >> 30);
            files.push((name, text));
        }
        Ok(files)
    };
    read_entries().in_file(&path)
}

fn is_archived(name: &str) -> bool {
    let is_netlist = name.starts_with("netlist") && name.ends_with(".json") && !name.contains(['/', '\\']);
    is_netlist || ARCHIVED_FILES.contains(&name)
}
