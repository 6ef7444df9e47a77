//! Predicts the result of a compilation with the compiler's own passes and cost model, without writing any file.

use super::dispatch::select_target;
use crate::base::error::Result;
use crate::report::inspection::Inspection;
use crate::spec::DesignSpec;

/// Returns the design's layers, its estimated cost and the violations that are known without its files.
pub fn inspect_design(spec: &DesignSpec) -> Result<Inspection> {
    spec.validate()?;
    select_target(spec).inspect_design()
}
