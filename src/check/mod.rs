//! Verifies the output files: design rules, layout versus netlist, and budgets.

mod budgets;
mod circuit;
mod compiled_comparison;
mod current;
mod merged_layout;
mod rule;
mod rules;
mod structure;
mod system;
mod tables;
#[cfg(test)]
mod tests;
mod verdict;

use std::path::Path;

pub use self::budgets::BudgetMeasurements;
use self::circuit::ExtractedCircuit;
use self::current::ElectricalLoads;
pub(crate) use self::current::check_heater_current;
use self::merged_layout::MergedLayout;
pub(crate) use self::rule::RuleResult;
pub(crate) use self::structure::find_unlisted_layers;
pub(crate) use self::system::check_system;
pub(crate) use self::tables::check_tables;
pub use self::verdict::{Verdict, WaivedViolation};
use crate::backends::mesh::MeshDesign;
use crate::backends::terminals::Terminals;
use crate::base::error::{InFile, Result, Violation};
use crate::geometry::Point;
use crate::geometry::gds;
use crate::geometry::gds::Library;
use crate::spec::ChipProcess;
use crate::spec::signoff::Budgets;

/// The name of the layout file in a mesh design's directory.
pub(crate) const LAYOUT_FILE: &str = "chip.gds";

/// The results of all checks on a mesh design.
pub(crate) struct ChipCheckResults {
    pub(crate) top_cell: String,
    pub(crate) rules: Vec<RuleResult>,
    pub(crate) measures: BudgetMeasurements,
    /// The violations that prevent simulation.
    pub(crate) faults: Vec<Violation>,
}

/// Checks the design rules of `process` on any GDSII library.
pub(crate) fn check_gdsii(library: Library, process: &ChipProcess) -> Result<Vec<RuleResult>> {
    check_fabrication_rules(&MergedLayout::for_rules(library, process)?, process)
}

/// The terminals and merged layers that [`trace_loaded_layout`] needs. They can be read in parallel with the design's tables.
pub(crate) struct TraceInputs(Terminals, MergedLayout);

impl TraceInputs {
    /// Reads the layout, `pads.csv` and `ports.csv` from `directory`.
    pub(crate) fn from_directory(directory: &Path, process: &ChipProcess) -> Result<Self> {
        let (path, terminals) = (directory.join(LAYOUT_FILE), Terminals::read_tables(directory)?);
        Ok(Self(terminals, MergedLayout::for_tracing(Library::read_file(&path)?, process).in_file(&path)?))
    }
}

/// Stores the extracted path geometry in `design`. Returns the violations where the layout differs from the netlist.
pub(crate) fn trace_loaded_layout(
    directory: &Path,
    layout: TraceInputs,
    design: &mut MeshDesign,
) -> Result<Vec<Violation>> {
    let (path, TraceInputs(terminals, drawing)) = (directory.join(LAYOUT_FILE), layout);
    let ExtractedCircuit { results: extraction, .. } =
        ExtractedCircuit::from_layout(&drawing, &terminals, design, false).in_file(&path)?;
    design.extracted_paths = extraction.cores;
    Ok(extraction.faults)
}

/// Runs [`trace_loaded_layout`] and every other check on the design in `directory`.
pub(crate) fn check_chip(directory: &Path, design: &mut MeshDesign, budgets: &Budgets) -> Result<ChipCheckResults> {
    let (path, terminals, process) =
        (directory.join(LAYOUT_FILE), Terminals::read_tables(directory)?, &design.hardware.process);
    let (bytes, compiled_bytes) = (gds::read_bytes(&path)?, crate::backends::compiled_layout::read_layout(directory)?);
    let drawing =
        Library::from_bytes(&bytes).and_then(|library| MergedLayout::for_rules(library, process)).in_file(&path)?;
    let (rules, circuit) = rayon::join(
        || check_fabrication_rules(&drawing, process),
        || ExtractedCircuit::from_layout(&drawing, &terminals, design, true),
    );
    let (mut rules, ExtractedCircuit { results: extraction, wiring }) =
        (rules.in_file(&path)?, circuit.in_file(&path)?);
    design.extracted_paths = extraction.cores;
    let circuit_rule_names: Vec<_> = circuit::CIRCUIT_RULES
        .into_iter()
        .chain((design.core.crossing_count() > 0).then_some(circuit::CROSSING_RULE))
        .collect();
    rules.extend(RuleResult::group_violations(
        &circuit_rule_names,
        extraction.faults.iter().cloned().chain(extraction.tolerance_violations),
    ));
    let compiled_library = (compiled_bytes != bytes)
        .then(|| Library::from_bytes(&compiled_bytes))
        .transpose()
        .in_file(directory.join(crate::backends::compiled_layout::FILE_NAME))?;
    let (compiled, changed) =
        compiled_library.as_ref().map_or((&drawing.library, None), |library| (library, Some(&drawing.library)));
    rules.extend(compiled_comparison::compare_with_compiled(compiled, changed, &terminals, design).in_file(&path)?);
    let loads = ElectricalLoads::new(drawing.layer("metal"), &wiring);
    let (measures, budget_rules) =
        budgets::check_budgets(design, budgets, &loads, terminals.pads.len(), Some(extraction.mismatch_nm))?;
    rules.extend(budget_rules);
    Ok(ChipCheckResults {
        top_cell: drawing.library.top_cell().name.clone(),
        rules,
        measures,
        faults: extraction.faults,
    })
}

/// Checks the budgets of a design without a layout, from its planned paths and wiring. Only heater pads are counted.
pub(crate) fn check_planned_budgets(
    design: &MeshDesign,
    budgets: &Budgets,
) -> Result<(BudgetMeasurements, Vec<RuleResult>)> {
    let loads = ElectricalLoads::from_planned_wiring(&design.wiring, &design.hardware.process);
    budgets::check_budgets(design, budgets, &loads, design.hardware.cores * loads.pads.len(), None)
}

/// Checks the geometric design rules and the cell structure in parallel.
fn check_fabrication_rules(drawing: &MergedLayout, process: &ChipProcess) -> Result<Vec<RuleResult>> {
    let (cell_rules, shape_rules) = rayon::join(
        || structure::check_cell_structure(&drawing.library, process),
        || rules::check_design_rules(drawing, process),
    );
    Ok(shape_rules?.into_iter().chain(cell_rules?).collect())
}

/// Creates a violation of `rule` at `location`, which is in nanometres.
fn create_violation(rule: &str, location: Point, message: impl Into<String>) -> Violation {
    Violation::new(rule, message).at_um([location.x, location.y].map(nm_to_um))
}

fn nm_to_um(nanometres: i64) -> f64 {
    nanometres as f64 / 1e3
}
