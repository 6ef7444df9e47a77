//! The sign-off checks of a chip's design directory.

use std::path::Path;

use crate::backends::mesh::MeshDesign;
use crate::backends::{manifest, snapshot};
use crate::base::error::{Result, Violation};
use crate::check::{self, RuleResult, Verdict};
use crate::flow::stored_hardware::DesignManifest;
use crate::layout;
use crate::spec::signoff::Waiver;

/// Returns a violation if the design does not fit its die, or if it should have a layout and has only tables.
pub(super) fn check_layout_exists(mesh: &MeshDesign) -> Result<Option<Violation>> {
    let (hardware, lines) = (&mesh.hardware, mesh.list_delay_lines()?);
    if layout::find_unsupported_reason(&mesh.core, &hardware.process).is_some() {
        return Ok(layout::check_planned_size(&mesh.core, hardware.cores, &hardware.process).err());
    }
    Ok(hardware.size.is_none().then(|| {
        let cause = layout::compute_required_size(&mesh.core, hardware.cores, &lines, &hardware.process).err();
        cause.unwrap_or_else(|| Violation::new("layout", "the directory has no layout: compile it again"))
    }))
}

/// Runs all checks on the chip in `directory`. Also returns the faults that prevent its simulation.
pub(super) fn check_chip(
    directory: &Path,
    mesh: &mut MeshDesign,
    manifest: &DesignManifest,
    waivers: &[Waiver],
) -> Result<(Verdict, Vec<Violation>)> {
    let (hardware, layout_path) = (&mesh.hardware, directory.join(check::LAYOUT_FILE));
    if let Some(cause) = check_layout_exists(mesh)? {
        // No waiver makes a missing layout pass.
        let rules = RuleResult::group_violations(&[], [cause]);
        return Ok((Verdict::new(&directory.join(manifest::FILE), &hardware.process.name, rules, &[]), Vec::new()));
    }
    let has_snapshot =
        directory.join(snapshot::FILE_NAME).exists() || manifest.files.iter().any(|name| name == snapshot::FILE_NAME);
    let mut common_rules = vec![check::check_tables(directory, mesh, has_snapshot)?];
    common_rules.extend(check::check_heater_current(&hardware.process));
    let mut notes = Vec::from_iter((!has_snapshot).then(|| {
        format!(
            "without {}, the netlists and wiring.csv are not checked: compile the design again",
            snapshot::FILE_NAME
        )
    }));
    if let Some(reason) = layout::find_unsupported_reason(&mesh.core, &hardware.process) {
        let (measures, rules) = check::check_planned_budgets(mesh, &manifest.budgets)?;
        let rules = [rules, check::check_system(mesh, &manifest.budgets, &manifest.limits)?, common_rules].concat();
        let verdict = Verdict::new(&directory.join(manifest::FILE), &hardware.process.name, rules, waivers);
        notes.push(format!("there is no layout, since {reason}; budgets and die size are checked on a planned one"));
        return Ok((Verdict { measures: Some(measures), notes, ..verdict }, Vec::new()));
    }
    let check::ChipCheckResults { top_cell, rules, measures, faults } =
        check::check_chip(directory, mesh, &manifest.budgets)?;
    let rules = [rules, check::check_system(mesh, &manifest.budgets, &manifest.limits)?, common_rules].concat();
    let verdict = Verdict::new(&layout_path, &mesh.hardware.process.name, rules, waivers);
    Ok((Verdict { top_cell, measures: Some(measures), notes, ..verdict }, faults))
}
