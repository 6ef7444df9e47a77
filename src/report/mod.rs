//! Human-readable output: terminal summaries, `report.html` and the pages of studies.

pub(crate) mod calibration;
mod figure;
pub mod inspection;
pub(crate) mod masks;
pub(crate) mod mesh;
mod plot;
pub mod schedule;
pub mod search;
pub(crate) mod starter;
mod summary;
pub mod sweep;
mod timing;
pub(crate) mod trials;
pub(crate) mod verdict;

use std::io::Write;
use std::path::Path;

pub(crate) use figure::Figure;
pub use summary::Summary;

use crate::backends::output::{self, OutputKind};
use crate::base::atomic;
use crate::base::error::{Error, Result};

/// The name of the report in a design directory.
pub(crate) const REPORT_FILE: &str = "report.html";

/// Renders `page` as the report of `design_directory`.
fn write_design_report(design_directory: &Path, page: &impl askama::Template) -> Result<()> {
    atomic::write_staged_file(&design_directory.join(REPORT_FILE), |writer| {
        Ok(writer.write_all(page.render().map_err(Error::new)?.as_bytes())?)
    })
}

/// Renders `page` to the standalone file `path`, outside a design directory.
fn write_standalone_page(path: &Path, page: &impl askama::Template) -> Result<()> {
    output::write_file(path, OutputKind::Report, |writer| {
        askama::Template::write_into(page, writer).map_err(Error::new)
    })
}

fn format_percent(fraction: f64) -> String {
    format!("{:.2}%", 100.0 * fraction)
}

/// Formats `number` with a comma between groups of three digits.
fn format_count(number: usize) -> String {
    let digits = number.to_string().into_bytes();
    digits.rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}
