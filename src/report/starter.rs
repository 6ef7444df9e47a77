//! The commented design file that `init` writes.

use std::path::PathBuf;

use askama::Template;

use crate::base::error::{Error, Result};
use crate::sim::verify::DEFAULT_MAX_ACCURACY_DROP;
use crate::spec::DesignSpec;
use crate::spec::limits::DEFAULT_MAX_OUTPUT_ERROR;

/// The values of the design file template. Paths are relative to the design file's directory.
#[derive(Template)]
#[template(path = "design.yaml", escape = "none")]
pub(crate) struct DesignFileTemplate<'a> {
    pub(crate) spec: &'a DesignSpec,
    pub(crate) model: PathBuf,
    pub(crate) fab: PathBuf,
    pub(crate) samples: Option<PathBuf>,
    pub(crate) labels: Option<PathBuf>,
    pub(crate) shape: &'a [usize],
    pub(crate) tile: usize,
}

impl DesignFileTemplate<'_> {
    /// Renders the design file.
    pub(crate) fn render_aligned(&self) -> Result<String> {
        // The trailing comments are aligned here, since the template's values differ in length.
        let align_comment = |line: &str| match line.split_once('\t') {
            Some((setting, comment)) => format!("{setting:<32} # {comment}\n"),
            None => format!("{line}\n"),
        };
        Ok(self.render().map_err(Error::new)?.lines().map(align_comment).collect())
    }

    /// Formats `text` as a YAML scalar, quoted unless it is a simple word or path that parses as a string.
    fn format_scalar(&self, text: impl AsRef<std::path::Path>) -> String {
        let text = text.as_ref().to_string_lossy();
        let is_plain = text.chars().all(|character| character.is_alphanumeric() || "./_-".contains(character))
            && serde_yaml::from_str(&text).is_ok_and(|value: serde_yaml::Value| value.as_str() == Some(&text));
        if is_plain { text.into_owned() } else { serde_json::Value::from(text).to_string() }
    }

    /// Returns the defaults of `max_accuracy_drop` and `max_output_error`.
    fn default_limits(&self) -> [f64; 2] {
        [DEFAULT_MAX_ACCURACY_DROP, DEFAULT_MAX_OUTPUT_ERROR]
    }
}
