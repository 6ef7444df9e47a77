//! One labelled value of a summary.

/// A line of the terminal's summary, and a card of the report.
pub(crate) struct Figure {
    pub(crate) label: &'static str,
    pub(crate) value: String,
    pub(crate) note: String,
}

impl Figure {
    pub(crate) fn new(label: &'static str, value: String, note: impl Into<String>) -> Self {
        Self { label, value, note: note.into() }
    }
}
