//! A design that was read from its directory, and the interface that its hardware implements.

use std::path::{Path, PathBuf};

use super::monte_carlo::{TrialContext, YieldRequest};
use super::stored_hardware::DesignManifest;
use crate::backends::mesh::MeshDesign;
use crate::backends::npy;
use crate::backends::output::{self, OutputKind};
use crate::base::error::{Error, Result, Violation, ensure};
use crate::base::progress::ProgressTask;
use crate::check::{RuleResult, Verdict};
use crate::import::data::Dataset;
use crate::layout::ChipLayout;
use crate::report::Summary;
use crate::sim::trials::YieldRecord;
use crate::spec::DesignSpec;
use crate::spec::data::Source;
use crate::spec::design::Limits;
use crate::spec::signoff::Waiver;

/// A compiled design. All of its data comes from the files in its directory.
pub struct Design {
    /// The design directory.
    pub(crate) directory: PathBuf,
    /// The contents of `manifest.json`.
    pub(crate) manifest: DesignManifest,
    /// Defects in the files, such as a cut waveguide. A design with any fault cannot be simulated.
    pub(crate) faults: Vec<Violation>,
    /// If set, `simulate` and the main figures of `verify` include receiver noise with this seed.
    pub(crate) noise_seed: Option<u64>,
    pub(super) hardware: Box<dyn CompiledHardware>,
}

/// Whether a chip's optical paths are extracted from its layout when the design is read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum LayoutTracing {
    /// The layout is traced, as simulation requires.
    Trace,
    /// The caller runs the sign-off checks next, which trace the layout.
    DeferToChecks,
}

/// The results of a compilation that its files do not store, but that its summary and report show.
#[derive(Default)]
pub(super) struct BuildArtifacts {
    /// Remarks on what the passes did.
    pub(crate) notes: Vec<String>,
    /// The largest relative error of a layer's weights, if it was computed.
    pub(crate) weight_error: Option<f64>,
    /// The chip's layout, if one was drawn.
    pub(crate) drawing: Option<ChipLayout>,
}

/// The fabrication files of a design, as read back. A `design` parameter is the design that owns this hardware.
pub(super) trait CompiledHardware: Send + Sync {
    /// Returns the name of the fabrication process.
    fn process_name(&self) -> &str;

    /// Returns the number of output values for one sample.
    fn output_count(&self) -> usize;

    /// Checks that the samples of `data` suit the hardware's input, and reshapes them to it.
    fn fit_dataset(&self, design: &Design, data: &mut Dataset) -> Result<()>;

    /// Simulates `data`, and passes the outputs to `consume_rows` as [`Design::simulate`] describes.
    fn simulate_dataset(
        &self,
        design: &Design,
        data: &mut Dataset,
        consume_rows: &mut dyn FnMut(&[f32]) -> Result<()>,
    ) -> Result<()>;

    /// Adds the hardware's figures to `summary` and, given `test_data`, its comparison with the trained model.
    fn complete_summary(
        &self,
        design: &Design,
        test_data: Option<Dataset>,
        limits: &Limits,
        summary: &mut Summary,
    ) -> Result<()>;

    /// Runs all sign-off checks on the files in `directory`. Also returns the faults that prevent simulation.
    fn run_checks(
        &mut self,
        directory: &Path,
        manifest: &DesignManifest,
        waivers: &[Waiver],
    ) -> Result<(Verdict, Vec<Violation>)>;

    /// Checks the budgets and limits that need no layout. By default there are none.
    fn check_system(&self, _manifest: &DesignManifest) -> Result<Vec<RuleResult>> {
        Ok(Vec::new())
    }

    /// Adds to `summary` the results that need the design file or the build's `artifacts`.
    fn check_compilation(
        &self,
        design: &Design,
        spec: &DesignSpec,
        artifacts: &BuildArtifacts,
        summary: &mut Summary,
    ) -> Result<()>;

    /// Writes the HTML report in `directory`.
    fn write_report(&self, directory: &Path, summary: &Summary, artifacts: &BuildArtifacts) -> Result<()>;

    /// Runs the Monte Carlo trials that `context` describes on `test_data`.
    fn run_trials(&self, context: TrialContext<'_>, test_data: Dataset) -> Result<YieldRecord>;

    /// Returns the chip, for the commands that exist only for chips.
    fn as_mesh(&self) -> Option<&MeshDesign> {
        None
    }

    /// The mutable form of [`CompiledHardware::as_mesh`].
    fn as_mesh_mut(&mut self) -> Option<&mut MeshDesign> {
        None
    }
}

impl Design {
    /// Returns the paths of the files that the compiler wrote, including the manifest.
    pub fn list_files(&self) -> impl Iterator<Item = PathBuf> {
        self.manifest.files.iter().map(|file| self.directory.join(file))
    }

    /// Returns the chip, or an error if the design is not one.
    pub fn require_mesh(&self) -> Result<&MeshDesign> {
        self.hardware.as_mesh().ok_or_else(|| {
            Error::new("the design is diffractive, but the operation needs a chip").in_file(&self.directory)
        })
    }

    /// Returns the number of output values for one sample.
    pub fn output_count(&self) -> usize {
        self.hardware.output_count()
    }

    /// Opens the samples of `source`, with the design's preprocessing and input shape.
    pub fn open_dataset(&self, source: &Source) -> Result<Dataset> {
        let mut data = Dataset::open(source, &self.manifest.preprocessing)?;
        self.hardware.fit_dataset(self, &mut data)?;
        Ok(data)
    }

    /// Simulates `data`, and calls `consume_rows` with each batch of outputs in order, one row per sample.
    pub fn simulate_dataset(
        &self,
        data: &mut Dataset,
        consume_rows: &mut dyn FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        self.ensure_no_faults()?;
        self.hardware.simulate_dataset(self, data, consume_rows)
    }

    /// Simulates `data` into the `.npy` file `output_path`, which is created atomically.
    pub fn simulate_to_file(&self, data: &mut Dataset, output_path: &Path) -> Result<()> {
        if output_path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("npy")) {
            return Err(Error::new("outputs are written as a NumPy array")
                .in_file(output_path)
                .hint("end its name in .npy"));
        }
        let shape = [data.sample_count(), self.output_count()];
        output::write_file(output_path, OutputKind::SimulatedOutputs, |writer| {
            npy::write_npy_array(writer, &shape, |consume_rows| self.simulate_dataset(data, consume_rows))
        })
    }

    /// Returns the design's figures and, given `test_source`, its comparison with the trained model.
    /// `limits` take precedence over the design's own.
    pub fn compute_summary(&self, test_source: Option<&Source>, limits: &Limits) -> Result<Summary> {
        limits.validate()?;
        let _task = ProgressTask::new("Evaluating the design");
        let test_data =
            test_source.filter(|_| self.faults.is_empty()).map(|source| self.open_dataset(source)).transpose()?;
        let mut summary = Summary::new(&self.manifest.name, &self.directory, self.hardware.process_name());
        summary.add_violations(self.faults.iter().cloned());
        self.hardware.complete_summary(self, test_data, &limits.or(self.manifest.limits), &mut summary)?;
        summary.verification.iter().try_for_each(|verification| verification.reject_unused_limits(limits))?;
        Ok(summary)
    }

    /// Simulates the design on dies or stacks that are sampled from its process's variation.
    pub fn run_monte_carlo(&self, request: &YieldRequest<'_>) -> Result<YieldRecord> {
        self.ensure_no_faults()?;
        request.limits.validate()?;
        let test_data = self.open_dataset(request.test)?;
        let system_rules = self.hardware.check_system(&self.manifest)?;
        let system_verdict =
            Verdict::new(&self.directory, self.hardware.process_name(), system_rules, &self.manifest.waivers);
        let context = TrialContext {
            request,
            design_name: &self.manifest.name,
            design_directory: &self.directory,
            design_files: self.list_files().collect(),
            limits: request.limits.or(self.manifest.limits),
            passes_system_checks: system_verdict.passed,
        };
        self.hardware.run_trials(context, test_data)
    }

    /// Reads the die file at `path`, which all later simulations of the chip use.
    pub(super) fn load_die(&mut self, path: &Path) -> Result<()> {
        let die = self.require_mesh()?.read_die(path)?;
        if let Some(mesh) = self.hardware.as_mesh_mut() {
            mesh.die = die;
        }
        Ok(())
    }

    /// Returns an error if a fault prevents simulation.
    pub(super) fn ensure_no_faults(&self) -> Result<()> {
        ensure!(self.faults.is_empty(), "the files cannot be simulated: {}", self.faults[0].message);
        Ok(())
    }
}
