//! Sign-off of a design directory or of any GDSII file.

use std::path::{Path, PathBuf};

use super::design::{Design, LayoutTracing};
use crate::base::error::{Error, InFile, Result};
use crate::base::progress::ProgressTask;
use crate::check::{self, Verdict};
use crate::geometry::gds::Library;
use crate::report::Summary;
use crate::spec::data::Source;
use crate::spec::design::Limits;
use crate::spec::signoff::Waiver;
use crate::spec::{ChipProcess, Process};

/// Checks `input`, which is a design directory, or a layout for the process `fab`. Also returns the files that were read.
pub fn check_input(input: &Path, fab: Option<&str>, waivers: &[Waiver]) -> Result<(Verdict, Vec<PathBuf>)> {
    let reject_input = |cause: &str, hint: &str| Err(Error::new(cause).in_file(input).hint(hint));
    match fab {
        Some(_) if input.is_dir() => {
            reject_input("a design is checked against its own process", "leave out --fab, or name its chip.gds")
        }
        None if input.is_file() => {
            reject_input("a layout does not specify its process", "name it, as in --fab siepic-ebeam")
        }
        Some(fab) => {
            let process = Process::load(fab, Path::new(""))?.into_chip_process()?;
            Ok((check_gdsii(input, &process, waivers)?, vec![input.to_owned(), fab.into()]))
        }
        None => {
            Design::open_and_check(input, waivers).map(|(design, verdict)| (verdict, design.list_files().collect()))
        }
    }
}

/// Checks the design rules of `process` on a GDSII file from any tool.
pub fn check_gdsii(path: &Path, process: &ChipProcess, waivers: &[Waiver]) -> Result<Verdict> {
    let _task = ProgressTask::new("Checking the layout");
    let library = Library::read_file(path)?;
    let (top_cell, unchecked_layers) =
        (library.top_cell().name.clone(), check::find_unlisted_layers(&library, process));
    let rules = check::check_gdsii(library, process).in_file(path)?;
    Ok(Verdict { top_cell, unchecked_layers, ..Verdict::new(path, &process.name, rules, waivers) })
}

impl Design {
    /// Opens `directory` and runs every check on it. `waivers` apply in addition to the design's own.
    pub fn open_and_check(directory: &Path, waivers: &[Waiver]) -> Result<(Self, Verdict)> {
        let mut design = Self::read_directory(directory, LayoutTracing::DeferToChecks)?;
        let verdict = design.run_checks(waivers)?;
        Ok((design, verdict))
    }

    /// Runs every check and compares the design with the trained model, as `compile` does.
    /// `limits` take precedence over the design's own, and `waivers` apply in addition to its own.
    pub fn verify_on_dataset(mut self, test_source: &Source, limits: &Limits, waivers: &[Waiver]) -> Result<Summary> {
        limits.validate()?;
        self.manifest.limits = limits.or(self.manifest.limits);
        self.manifest.waivers.extend_from_slice(waivers);
        let verdict = self.run_checks(&[])?;
        let mut summary = self.compute_summary(Some(test_source), limits)?;
        summary.add_verdict(verdict);
        Ok(summary)
    }

    /// Runs the sign-off checks, and updates `faults`.
    fn run_checks(&mut self, waivers: &[Waiver]) -> Result<Verdict> {
        let _task = ProgressTask::new("Checking the files");
        let waivers = [&self.manifest.waivers, waivers].concat();
        let (verdict, faults) = self.hardware.run_checks(&self.directory, &self.manifest, &waivers)?;
        self.faults = faults;
        Ok(verdict)
    }
}
