//! `.phasewright-outputs`: the kind and checksum of each output in a directory.
//!
//! The log distinguishes an unmodified output, which a rerun may replace, from a file that cannot be regenerated. A
//! missing or corrupt log has no records, so its loss can only prevent a replacement.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::checksum::Checksum;
use super::sources::SourceFile;

/// The name of the log in an output directory.
pub(crate) const FILE_NAME: &str = ".phasewright-outputs";

/// The kind of an output file. An output replaces only an output of the same kind.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputKind {
    /// A table from `calibrate plan`.
    CalibrationPlan,
    /// The phases from `decompose`.
    Decomposition,
    /// A file of a design directory.
    DesignFile,
    /// A die file from `calibrate fit`.
    FittedDie,
    /// The learning curve from `train` or `search`.
    LearningCurve,
    /// KLayout markers from `check`.
    Markers,
    /// An HTML report.
    Report,
    /// A die file from `calibrate simulate`.
    SimulatedDie,
    /// The outputs from `simulate`.
    SimulatedOutputs,
    /// The readings from `calibrate simulate`.
    SimulatedReadings,
    /// The table from `sweep`.
    SweepTable,
    /// The converter codes from `simulate --test-vectors`.
    TestVectors,
    /// The record of trials from `yield`.
    YieldRecord,
}

/// The log entry of one output file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProvenanceRecord {
    pub(crate) kind: OutputKind,
    pub(crate) checksum: Checksum,
    /// The files that it was made from, for a design's copy of its model or masks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) sources: Vec<SourceFile>,
}

/// Log entries, keyed by path relative to the log's directory with `/` as the separator.
pub(crate) type ProvenanceRecords = BTreeMap<String, ProvenanceRecord>;

impl ProvenanceRecord {
    /// Creates the record of an output without sources.
    pub(crate) fn new(kind: OutputKind, checksum: Checksum) -> Self {
        Self { kind, checksum, sources: Vec::new() }
    }
}

/// Returns the records of the log in `directory`, or none if the log is missing or corrupt.
pub(crate) fn read_records(directory: &Path) -> ProvenanceRecords {
    let Ok(mut file) = File::open(directory.join(FILE_NAME)) else { return ProvenanceRecords::new() };
    _ = file.lock_shared();
    parse_records(&mut file)
}

/// Applies `update` to the log in `directory`. Creates the log if necessary, and locks it if the file system allows.
pub(crate) fn update_records(directory: &Path, update: impl FnOnce(&mut ProvenanceRecords)) -> io::Result<()> {
    let mut file =
        File::options().read(true).write(true).create(true).truncate(false).open(directory.join(FILE_NAME))?;
    _ = file.lock();
    let mut records = parse_records(&mut file);
    update(&mut records);
    let text = serde_json::to_string_pretty(&records)? + "\n";
    file.rewind()?;
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)
}

fn parse_records(file: &mut File) -> ProvenanceRecords {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok().and_then(|_| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}
