//! The jobs that start from a diffractive design file.

use std::path::{Path, PathBuf};

use super::{build, train};
use crate::base::error::Result;
use crate::check::Verdict;
use crate::flow::target::{BuiltDesign, Target};
use crate::flow::training_run::{TrainingOptions, TrainingOutcome};
use crate::passes::PassObserver;
use crate::report::Summary;
use crate::report::inspection::{InspectedLayer, Inspection};
use crate::spec::DesignSpec;
use crate::spec::diffractive::DiffractiveSpec;

/// A design file that is compiled for diffractive plates.
pub(crate) struct DiffractiveTarget<'a> {
    pub(crate) spec: &'a DesignSpec,
    /// The `diffractive` section of `spec`.
    pub(crate) network: &'a DiffractiveSpec,
}

impl Target for DiffractiveTarget<'_> {
    fn build_design(&self, observer: PassObserver<'_>) -> Result<Box<dyn BuiltDesign>> {
        Ok(Box::new(build::build_plates(self.spec, self.network, observer)?))
    }

    fn inspect_design(&self) -> Result<Inspection> {
        // Refinement on calibration samples would take most of the time.
        let mut spec = self.spec.clone();
        spec.data.calibration = None;
        let plates = build::build_plates(&spec, self.network, &mut |_, _| ())?;
        let mut summary = Summary::new(spec.name(), "".as_ref(), &plates.hardware.process.name);
        let (measures, rules) = plates.evaluate_plan()?;
        summary.masks = Some(measures);
        summary.add_verdict(Verdict::new("".as_ref(), &summary.fab, rules, &spec.waivers));
        Ok(Inspection::new(summary, InspectedLayer::list_from_graph(&plates.graph)))
    }

    fn train_network(&self, session: TrainingOptions<'_>) -> Result<TrainingOutcome> {
        train::train_masks(self.spec, self.network, session)
    }

    fn list_source_files(&self) -> Vec<&Path> {
        self.network.masks.iter().map(PathBuf::as_path).collect()
    }

    fn sweep_keys(&self) -> &'static [&'static str] {
        &["levels"]
    }
}
