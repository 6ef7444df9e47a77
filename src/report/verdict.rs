//! A check's verdict as terminal text, as JUnit and SARIF for CI systems, and as a KLayout report database.

mod descriptions;
mod sarif;

use std::fmt;

use askama::Template;

pub(crate) use self::sarif::build_sarif;
use super::{Figure, format_count};
use crate::base::error::{Error, Result, Violation};
use crate::base::text::replace_control_characters;
use crate::check::{BudgetMeasurements, Verdict};

/// The maximum number of violations of each rule that the terminal shows.
const MAX_LISTED_PER_RULE: usize = 10;
/// Half the side of a marker in KLayout, in µm.
const MARKER_HALF_SIDE_UM: f64 = 1.0;

#[derive(Template)]
#[template(path = "junit.xml")]
struct JunitReport<'a> {
    file: String,
    cases: &'a [RuleFindings],
    failures: usize,
    skipped: usize,
}

#[derive(Template)]
#[template(path = "markers.xml")]
struct MarkerDatabase<'a> {
    fab: String,
    top_cell: String,
    cases: &'a [RuleFindings],
}

/// A rule and its findings, without characters that are illegal in XML.
struct RuleFindings {
    rule: String,
    unwaived: Vec<FormattedFinding>,
    waived: Vec<FormattedFinding>,
}

/// One violation, waived or not.
struct FormattedFinding {
    text: String,
    /// The box around the violation's position, in KLayout's notation.
    marker: Option<String>,
}

/// Renders a JUnit report with a test case for each rule.
pub(crate) fn render_junit(verdict: &Verdict) -> Result<String> {
    let cases = &group_findings(verdict);
    let failures = cases.iter().filter(|case| !case.unwaived.is_empty()).count();
    let skipped_count = cases.iter().filter(|case| case.unwaived.is_empty() && !case.waived.is_empty()).count();
    let page = JunitReport {
        file: sanitise_xml_text(&verdict.file.to_string_lossy()),
        cases,
        failures,
        skipped: skipped_count,
    };
    Ok(page.render().map_err(Error::new)? + "\n")
}

/// Renders a KLayout report database with a category for each rule.
pub(crate) fn render_lyrdb(verdict: &Verdict) -> Result<String> {
    let page = MarkerDatabase {
        fab: sanitise_xml_text(&verdict.fab),
        top_cell: sanitise_xml_text(&verdict.top_cell),
        cases: &group_findings(verdict),
    };
    Ok(page.render().map_err(Error::new)? + "\n")
}

/// Draws a circle at each violation over `picture`, an SVG of the chip in which the point (x, y) lies at (x, −y).
pub(crate) fn mark_violations(picture: String, violations: &[Violation]) -> String {
    let positions = violations.iter().filter_map(|violation| violation.x_um.zip(violation.y_um)).take(2000);
    let path: String = positions.map(|(x, y)| format!("M{x} {}h.001", -y)).collect();
    let draw_circles = |colour: &str, width: u8| {
        format!(
            r#"<path d="{path}" stroke="{colour}" stroke-width="{width}" stroke-linecap="round" vector-effect="non-scaling-stroke"/>"#
        )
    };
    match picture.strip_suffix("</svg>") {
        Some(body) if !path.is_empty() => {
            format!("{body}{}{}</svg>", draw_circles("#d4004f66", 18), draw_circles("#d4004f", 5))
        }
        _ => picture,
    }
}

/// Formats the violation's message with its position, and with `reason` if it is waived.
pub(crate) fn describe_violation(violation: &Violation, reason: Option<&str>) -> String {
    let position = violation.x_um.zip(violation.y_um).map(|(x, y)| format!(", at ({x}, {y}) µm")).unwrap_or_default();
    format!(
        "{}{position}{}",
        violation.message,
        reason.map(|reason| format!(" (waived: {reason})")).unwrap_or_default()
    )
}

impl BudgetMeasurements {
    /// Returns the sign-off measurements, each with its limit.
    pub(crate) fn list_figures(&self) -> Vec<Figure> {
        let build_figure = |label, key: &str, value: f64, decimals: usize, unit: &str, note: &str| {
            let limit =
                self.limits.get(key).map_or("no limit set".into(), |bound| format!("limit {bound:.decimals$}{unit}"));
            Figure::new(label, format!("{value:.decimals$}{unit}"), format!("{note}; {limit}"))
        };
        let full_scale = "every DAC at full scale";
        let has_layout = self.limits.contains_key("path_mismatch_um");
        let [pads_note, path_note] = if has_layout {
            ["with returns and test structures", "fibre to fibre"]
        } else {
            ["of heaters and returns", "fibre to photodiode"]
        };
        let mut figures = vec![
            build_figure("Pads", "pads", self.pads as f64, 0, "", pads_note),
            build_figure("Worst path", "loss_db", self.loss_db, 1, " dB", path_note),
            build_figure("Path mismatch", "path_mismatch_um", self.path_mismatch_um, 3, " µm", "within a core"),
            build_figure("Peak heating", "heater_power_w", self.heater_power_w, 2, " W", "at the hottest programs"),
            build_figure(
                "Heater voltage",
                "heater_voltage_v",
                self.heater_voltage_v,
                2,
                " V",
                "for 2π, wires included",
            ),
            build_figure(
                "Wire current",
                "wire_current_ma_per_um",
                self.wire_current_ma_per_um,
                2,
                " mA/µm",
                full_scale,
            ),
            build_figure("Pad current", "pad_current_ma", self.pad_current_ma, 1, " mA", full_scale),
            build_figure(
                "Effective bits",
                "effective_bits",
                self.effective_bits,
                1,
                "",
                "left by shot and amplifier noise",
            ),
        ];
        figures.retain(|figure| has_layout || figure.label != "Path mismatch");
        figures
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}: {} rules of {}\n",
            self.file.display(),
            self.rules.len(),
            replace_control_characters(&self.fab)
        )?;
        if let Some(measures) = &self.measures {
            measures.list_figures().iter().try_for_each(|figure| fmt::Display::fmt(figure, f))?;
            writeln!(f)?;
        }
        for RuleFindings { rule, unwaived, waived } in group_findings(self) {
            for (findings, suffix) in
                [(unwaived, ""), (waived, " waived")].iter().filter(|(findings, _)| !findings.is_empty())
            {
                writeln!(f, "{rule}: {}{suffix}", format_count(findings.len()))?;
                findings.iter().take(MAX_LISTED_PER_RULE).try_for_each(|finding| writeln!(f, "  {}", finding.text))?;
                if findings.len() > MAX_LISTED_PER_RULE {
                    writeln!(
                        f,
                        "  and {} more: --format json lists them",
                        format_count(findings.len() - MAX_LISTED_PER_RULE)
                    )?;
                }
                writeln!(f)?;
            }
        }
        if !self.unchecked_layers.is_empty() {
            let layers: Vec<_> = self.unchecked_layers.iter().map(ToString::to_string).collect();
            writeln!(f, "The process has no rules for these layers: {}\n", layers.join(", "))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {}\n", replace_control_characters(note)))?;
        for waiver in &self.unused_waivers {
            writeln!(
                f,
                "A waiver of `{}` matches nothing: {}\n",
                replace_control_characters(&waiver.rule),
                replace_control_characters(&waiver.reason)
            )?;
        }
        writeln!(f, "{}", if self.passed { "PASSED" } else { "FAILED" })
    }
}

/// Groups the findings of `verdict` by rule.
fn group_findings(verdict: &Verdict) -> Vec<RuleFindings> {
    let build_case = |rule: &String| {
        let list_findings = |is_waived: bool| {
            let rule_findings = verdict
                .iter_violations()
                .filter(|(violation, reason)| violation.rule == *rule && reason.is_some() == is_waived);
            let format_marker = |(x, y): (f64, f64)| {
                format!(
                    "({},{};{},{})",
                    x - MARKER_HALF_SIDE_UM,
                    y - MARKER_HALF_SIDE_UM,
                    x + MARKER_HALF_SIDE_UM,
                    y + MARKER_HALF_SIDE_UM
                )
            };
            rule_findings
                .map(|(violation, reason)| FormattedFinding {
                    text: sanitise_xml_text(&describe_violation(violation, reason)),
                    marker: violation.x_um.zip(violation.y_um).map(format_marker),
                })
                .collect()
        };
        RuleFindings { rule: sanitise_xml_text(rule), unwaived: list_findings(false), waived: list_findings(true) }
    };
    verdict.rules.iter().map(build_case).collect()
}

/// Replaces the characters that XML cannot represent: control characters, U+FFFE and U+FFFF.
fn sanitise_xml_text(text: &str) -> String {
    replace_control_characters(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Quotes `text` as a KLayout string. A category name needs the quotes too, since it may contain a dot.
fn quote_klayout_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}
