//! Compiles and verifies a design at every combination of some settings.

use std::io::Write;
use std::path::Path;

use super::compile::compile;
use super::dispatch::select_target;
use crate::backends::output::{self, OutputKind};
use crate::base::error::{Error, Result, ensure};
use crate::base::temporary::TemporaryPath;
use crate::report::sweep::{self, CostMetric, SweepPoint, SweepReport, SweepSettings};
use crate::spec::DesignSpec;

const MAX_POINTS: usize = 1000;

/// The values of each swept design key. A key with no values keeps the design's value.
#[derive(Debug, Clone, Default)]
pub struct SweepAxes {
    /// The numbers of modes of a core.
    pub tile: Vec<usize>,
    /// The resolutions of the heaters' DACs.
    pub phase_bits: Vec<usize>,
    /// The resolutions of the input DACs.
    pub input_bits: Vec<usize>,
    /// The resolutions of the ADCs.
    pub adc_bits: Vec<usize>,
    /// The numbers of height levels of a mask.
    pub levels: Vec<usize>,
}

/// Writes the result table and the report in `output_directory`, and discards the compiled designs.
/// Calls `report_point` after each point.
pub fn run_sweep(
    spec: &DesignSpec,
    axes: &SweepAxes,
    price: CostMetric,
    output_directory: &Path,
    report_point: &dyn Fn(&SweepPoint),
) -> Result<SweepReport> {
    if spec.data.test.is_none() {
        return Err(Error::new("a sweep needs samples to evaluate its points").hint("give them with --data"));
    }
    ensure!(
        !output_directory.is_file(),
        "{} is a file, and a sweep is written in a directory",
        output_directory.display()
    );
    output::check_target(&output_directory.join(sweep::SWEEP_TABLE_FILE), OutputKind::SweepTable)?;
    output::check_target(&output_directory.join(sweep::SWEEP_PAGE_FILE), OutputKind::Report)?;
    let specs = axes.list_combinations(spec)?;
    let scratch_directory = TemporaryPath::create_directory(&std::env::temp_dir(), "phasewright-sweep-", "")?;
    let (mut points, mut errors) = (Vec::new(), Vec::new());
    let task = crate::base::progress::ProgressTask::with_total("Points", specs.len());
    for (settings, spec) in specs {
        let result = compile(&spec, &scratch_directory.path().join("design"), &mut |_, _| ());
        points.push(SweepPoint::new(settings, result.as_ref()));
        errors.extend(result.err());
        task.add_completed(1);
        report_point(&points[points.len() - 1]);
    }
    // If no point compiles, the input is invalid.
    if errors.len() == points.len() {
        return Err(errors.remove(0));
    }
    let sweep = SweepReport::new(spec.name(), points, price);
    output::write_file(&output_directory.join(sweep::SWEEP_TABLE_FILE), OutputKind::SweepTable, |writer| {
        Ok(writer.write_all(sweep.to_csv().as_bytes())?)
    })?;
    sweep.write_page(&output_directory.join(sweep::SWEEP_PAGE_FILE)).map(|()| sweep)
}

impl SweepAxes {
    /// Returns the validated design for each combination of values, with the swept keys and their values.
    fn list_combinations(&self, spec: &DesignSpec) -> Result<Vec<(SweepSettings, DesignSpec)>> {
        type Setter = fn(&mut DesignSpec, usize);
        let axes: [(&'static str, &[usize], Setter); 5] = [
            ("tile", &self.tile, |spec, mode_count| spec.tile = Some(mode_count)),
            ("phase_bits", &self.phase_bits, |spec, bits| spec.phase_bits = Some(bits as u32)),
            ("input_bits", &self.input_bits, |spec, bits| spec.input_bits = Some(bits as u32)),
            ("adc_bits", &self.adc_bits, |spec, bits| spec.adc_bits = Some(bits as u32)),
            ("levels", &self.levels, |spec, levels| spec.levels = Some(levels)),
        ];
        let mut points = vec![(Vec::new(), spec.clone())];
        for (key, values, set_value) in axes.into_iter().filter(|axis| !axis.1.is_empty()) {
            ensure!(
                select_target(spec).sweep_keys().contains(&key),
                "masks have levels, and chips tiles and bits: `{key}` does not suit this design"
            );
            let mut values = values.to_vec();
            values.sort_unstable();
            values.dedup();
            ensure!(points.len() * values.len() <= MAX_POINTS, "a sweep has at most {MAX_POINTS} points");
            let extend_point = |(settings, spec): &(Vec<_>, DesignSpec), value| {
                let mut spec = spec.clone();
                set_value(&mut spec, value);
                ([settings, &[(key, value)][..]].concat(), spec)
            };
            points =
                points.iter().flat_map(|point| values.iter().map(move |&value| extend_point(point, value))).collect();
        }
        points.iter().try_for_each(|point| point.1.validate()).map(|()| points)
    }
}
