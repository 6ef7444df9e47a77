//! Compiles a design file to a design directory, then reads that directory back and verifies it.

use std::path::Path;

use super::design::Design;
use super::dispatch::select_target;
use super::stored_hardware::DesignManifest;
use crate::backends::directory::StagedDirectory;
use crate::base::cancellation;
use crate::base::error::{Error, Result};
use crate::base::progress::ProgressTask;
use crate::import::onnx;
use crate::passes::PassObserver;
use crate::report::Summary;
use crate::spec::DesignSpec;

/// Writes the design to `output_directory`, also when it fails a check. On an error, nothing is written or replaced.
/// `observer` is called with the IR after each pass.
pub fn compile(spec: &DesignSpec, output_directory: &Path, observer: PassObserver<'_>) -> Result<Summary> {
    spec.validate()?;
    StagedDirectory::check_target(output_directory)?;
    let target = select_target(spec);
    let built_design = target.build_design(observer)?;

    let staged_directory = StagedDirectory::new(output_directory)?;
    let _writing_task = ProgressTask::new(built_design.progress_label());
    let (hardware, mut artifacts) = built_design.write_files(staged_directory.path())?;
    let mut manifest = DesignManifest::new(spec.name(), spec.data.preprocessing(), spec.limits, hardware);
    (manifest.budgets, manifest.waivers) = (spec.budgets, spec.waivers.clone());
    manifest.write_to_directory(staged_directory.path())?;

    // The verdict is based on the files as they are read back.
    let (design, verdict) = Design::open_and_check(staged_directory.path(), &[])?;
    let model_copy = staged_directory.path().join(onnx::FILE_NAME);
    let name_original_model =
        |error: Error| error.replace_file(&model_copy, spec.model.as_deref().unwrap_or(&model_copy));
    let mut summary = design.compute_summary(spec.data.test.as_ref(), &spec.limits).map_err(name_original_model)?;
    design.hardware.check_compilation(&design, spec, &artifacts, &mut summary).map_err(name_original_model)?;
    summary.add_verdict(verdict);
    summary.notes.append(&mut artifacts.notes);
    summary.design = output_directory.to_owned();
    let _report_task = ProgressTask::new("Writing the report");
    design.hardware.write_report(staged_directory.path(), &summary, &artifacts)?;

    manifest.files = staged_directory.list_files()?;
    manifest.write_to_directory(staged_directory.path())?;
    cancellation::check_cancellation()?;
    let backup = staged_directory.commit(&target.list_source_files())?;
    summary.notes.extend(backup.map(|backup| backup.format_note(output_directory)));
    Ok(summary)
}
