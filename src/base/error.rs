//! Diagnostics as data: [`Error`] for input that cannot be used, [`Violation`] for a design that fails.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The result of any fallible function of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in the input or usage, with its cause, location and an optional hint.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Diagnostic>);

/// The parts of an [`Error`].
#[derive(Debug, Clone, PartialEq, Serialize, thiserror::Error)]
pub struct Diagnostic {
    /// What is wrong, in one sentence.
    pub cause: String,
    /// The file that caused the error.
    pub file: Option<PathBuf>,
    /// The line of that file, counted from 1.
    pub line: Option<usize>,
    /// The key, column or node that caused the error.
    pub place: Option<String>,
    /// A suggested fix.
    pub hint: Option<String>,
}

/// A rule, budget or limit that a well-formed design violates.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    /// The identifier of the rule, such as `metal-space`.
    pub rule: String,
    /// The measured value and its limit, as text.
    pub message: String,
    /// The x coordinate on the chip or plate, in µm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub x_um: Option<f64>,
    /// The y coordinate on the chip or plate, in µm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub y_um: Option<f64>,
}

/// Attaches a file path to the error of a result.
pub(crate) trait InFile<T> {
    fn in_file(self, file: impl AsRef<Path>) -> Result<T>;
}

/// Returns an [`Error`] with a formatted cause.
macro_rules! bail {
    ($($cause:tt)+) => { return Err($crate::Error::new(format!($($cause)+))) };
}

/// Returns an [`Error`] with a formatted cause unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($cause:tt)+) => {{
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            $crate::base::error::bail!($($cause)+);
        }
    }};
}

pub(crate) use {bail, ensure};

/// The builder methods keep a value that is already set, because the innermost caller has the most precise location.
impl Error {
    /// Creates an error with no location or hint.
    pub fn new(cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        Self(Box::new(Diagnostic { cause, file: None, line: None, place: None, hint: None }))
    }

    /// Sets the file that caused the error.
    pub(crate) fn in_file(mut self, file: impl AsRef<Path>) -> Self {
        self.0.file.get_or_insert_with(|| file.as_ref().to_owned());
        self
    }

    /// Attributes an error in the temporary file `copy` to its `original`.
    pub(crate) fn replace_file(mut self, copy: &Path, original: &Path) -> Self {
        if self.0.file.as_deref() == Some(copy) {
            self.0.file = Some(original.to_owned());
        }
        self
    }

    /// Sets the line number in that file.
    pub(crate) fn on_line(mut self, line: usize) -> Self {
        self.0.line.get_or_insert(line);
        self
    }

    /// Sets the key, column or node that caused the error.
    pub(crate) fn at(mut self, location: impl fmt::Display) -> Self {
        self.0.place.get_or_insert_with(|| location.to_string());
        self
    }

    /// Sets a suggested fix.
    pub(crate) fn hint(mut self, hint: impl fmt::Display) -> Self {
        self.0.hint.get_or_insert_with(|| hint.to_string());
        self
    }

    /// Replaces any existing hint, for a caller that knows a more specific fix.
    pub(crate) fn with_hint(mut self, hint: impl fmt::Display) -> Self {
        self.0.hint = Some(hint.to_string());
        self
    }

    /// Returns the cause, location and hint.
    pub fn diagnostic(&self) -> &Diagnostic {
        &self.0
    }
}

impl Violation {
    /// Creates a violation with no position on the chip or plate.
    pub fn new(rule: &str, message: impl Into<String>) -> Self {
        Self { rule: rule.to_owned(), message: message.into(), x_um: None, y_um: None }
    }

    /// Sets the position on the chip or plate, in µm.
    pub(crate) fn at_um(self, [x, y]: [f64; 2]) -> Self {
        Self { x_um: Some(x), y_um: Some(y), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        if let Some(location) = &self.place {
            write!(f, "{location}: ")?;
        }
        f.write_str(&self.cause)?;
        match &self.hint {
            Some(hint) => write!(f, "\n  hint: {hint}"),
            None => Ok(()),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, file: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| {
            let (error, file) = (error.into().in_file(&file), file.as_ref());
            let is_windows_path = !cfg!(windows) && file.to_string_lossy().contains('\\') && !file.exists();
            if is_windows_path { error.hint("write a path with /, which works on every system") } else { error }
        })
    }
}
