//! The jobs that start from a chip's design file.

use std::path::Path;

use super::build::build_chip;
use super::{codes, signoff, train};
use crate::backends::mesh::MeshDesign;
use crate::base::error::{Error, Result};
use crate::check::{Verdict, check_system};
use crate::flow::target::{BuiltDesign, Target};
use crate::flow::training_run::{TrainingOptions, TrainingOutcome};
use crate::ir::Graph;
use crate::passes::{PassObserver, sample};
use crate::report::Summary;
use crate::report::inspection::{InspectedLayer, Inspection};
use crate::sim::cost::ChipCost;
use crate::spec::DesignSpec;

/// A design file that is compiled for an MZI chip.
pub(crate) struct ChipTarget<'a> {
    pub(crate) spec: &'a DesignSpec,
}

impl Target for ChipTarget<'_> {
    fn build_design(&self, observer: PassObserver<'_>) -> Result<Box<dyn BuiltDesign>> {
        Ok(Box::new(build_chip(self.spec, observer, codes::choose_codes)?))
    }

    fn inspect_design(&self) -> Result<Inspection> {
        let spec = self.spec;
        let mut layers = Vec::new();
        let mut record_layers = |pass_name: &str, graph: &Graph| {
            if pass_name == "schedule" {
                layers = InspectedLayer::list_from_graph(graph);
            }
        };
        let design = build_chip(spec, &mut record_layers, choose_codes_for_sampled_tiles)?.design;
        let mut summary = Summary::new(spec.name(), "".as_ref(), &design.hardware.process.name);
        summary.chip = Some(ChipCost::new(&design)?);
        summary.add_violations(signoff::check_layout_exists(&design)?);
        let rules = check_system(&design, &spec.budgets, &spec.limits)?;
        summary.add_verdict(Verdict::new("".as_ref(), &summary.fab, rules, &spec.waivers));
        Ok(Inspection::new(summary, layers))
    }

    fn train_network(&self, session: TrainingOptions<'_>) -> Result<TrainingOutcome> {
        let network = self.spec.network.as_ref().ok_or_else(|| {
            Error::new("training needs a design file with `diffractive` and `train` sections, or with `network`")
                .hint("a small one is `network: {layers: [{dense: 64}, {dense: 10}]}`")
        })?;
        train::train_chip_network(self.spec, network, session)
    }

    fn list_source_files(&self) -> Vec<&Path> {
        Vec::from_iter(self.spec.model.as_deref())
    }

    fn sweep_keys(&self) -> &'static [&'static str] {
        &["tile", "phase_bits", "input_bits", "adc_bits"]
    }
}

/// Chooses codes for only a sample of the tiles. The search for codes is most of a compilation's time, and of the
/// cost figures only the heater power depends on it.
fn choose_codes_for_sampled_tiles(
    design: &mut MeshDesign,
    spec: &DesignSpec,
    observer: PassObserver<'_>,
) -> Result<Option<f64>> {
    let removed_tiles = sample::retain_sampled_tiles(&mut design.graph)?;
    let mut uncalibrated_spec = spec.clone();
    uncalibrated_spec.data.calibration = None;
    codes::choose_codes(design, &uncalibrated_spec, observer)?;
    removed_tiles.restore_tiles(&mut design.graph).map(|()| None)
}
