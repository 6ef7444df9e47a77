//! `phasewright init`, `inspect`, `processes`, `schema` and `completions`

use std::path::{Path, PathBuf};

use clap::CommandFactory;
use serde_json::json;

use super::OutputFlags;
use super::design::SingleDesignFlags;
use crate::base::error::{Error, Result};
use crate::flow;
use crate::spec::data::Source;
use crate::spec::process::{self, BUILT_IN_PROCESSES};
use crate::spec::{DesignSpec, Process, schema};

#[derive(clap::Args)]
pub(crate) struct InitArguments {
    /// A trained model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// Where to write the design file; an existing one is never replaced
    #[arg(long, alias = "out", value_name = "FILE.yaml", default_value = "design.yaml")]
    output: PathBuf,
    /// Test samples
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Labels of the samples, if they are in a separate file
    #[arg(long, value_name = "FILE", requires = "data")]
    labels: Option<PathBuf>,
    /// Shape of one sample, for a model with dynamic dimensions
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    shape: Option<Vec<usize>>,
    /// A built-in process or a process file [default: siepic-ebeam]
    #[arg(long, value_name = "NAME|FILE")]
    fab: Option<String>,
    #[command(flatten)]
    printing: OutputFlags,
}

/// The flags are those of `compile`.
#[derive(clap::Args)]
pub(crate) struct InspectArguments {
    #[command(flatten)]
    design: SingleDesignFlags,
    /// Shape of one sample, for a model with dynamic dimensions
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    shape: Option<Vec<usize>>,
    #[command(flatten)]
    printing: OutputFlags,
}

#[derive(clap::Args)]
pub(crate) struct ProcessesArguments {
    /// The process to print: a built-in process with its comments, or a file with all inherited values
    #[arg(value_name = "NAME|FILE")]
    fab: Option<String>,
    #[command(flatten)]
    printing: OutputFlags,
}

#[derive(clap::Args)]
pub(crate) struct SchemaArguments {
    #[arg(value_enum, ignore_case = true)]
    file: FileKind,
    #[command(flatten)]
    printing: OutputFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FileKind {
    Design,
    Process,
}

#[derive(clap::Args)]
pub(crate) struct CompletionsArguments {
    #[arg(value_enum, ignore_case = true)]
    shell: clap_complete::Shell,
    #[command(flatten)]
    printing: OutputFlags,
}

impl InitArguments {
    /// Writes a design file for the model.
    pub(crate) fn run(self) -> Result<bool> {
        let mut spec = DesignSpec { fab: self.fab, ..DesignSpec::load_model(&self.model)? };
        spec.data.test = self.data.map(|samples| Source::new(samples, self.labels));
        spec.data.shape = self.shape;
        flow::write_starter_file(&spec, &self.output)?;
        let file = self.output.to_string_lossy();
        let text = format!("Wrote {file}. Next:\n  phasewright inspect {file}\n  phasewright compile {file}\n");
        self.printing.print_result(text, &json!({ "output": file })).map(|()| true)
    }
}

impl InspectArguments {
    /// Prints the model's layers and estimated cost. Returns whether there is no violation.
    pub(crate) fn run(self) -> Result<bool> {
        let mut spec = self.design.load_spec()?;
        spec.data.shape = self.shape.or(spec.data.shape);
        let inspection = flow::inspect_design(&spec)?;
        self.printing.print_result(&inspection, &inspection).map(|()| inspection.violations.is_empty())
    }
}

impl ProcessesArguments {
    /// Prints the selected process, or lists the built-in processes.
    pub(crate) fn run(self) -> Result<bool> {
        let load_process = |fab| Process::load(fab, Path::new(""));
        if let Some(fab) = &self.fab {
            let resolved_process = load_process(fab)?;
            let serialize_process = || serde_yaml::to_string(&resolved_process).map_err(Error::new);
            let text =
                process::find_built_in_process(fab).map_or_else(serialize_process, |(_, text)| Ok(text.to_owned()))?;
            return self.printing.print_result(text, &resolved_process).map(|()| true);
        }
        let (mut text, mut entries) = (String::new(), Vec::new());
        for (name, yaml_text) in BUILT_IN_PROCESSES {
            let product = if matches!(load_process(name)?, Process::Chip(_)) { "chips" } else { "masks" };
            let heading = yaml_text.lines().next().unwrap_or_default().trim_start_matches("# ");
            let description = heading.split(". ").next().unwrap_or_default().trim_end_matches('.');
            text += &format!("{name:<20}{product}   {description}\n");
            entries.push(json!({ "name": name, "makes": product, "about": description }));
        }
        self.printing.print_result(text, &json!({ "processes": entries })).map(|()| true)
    }
}

impl SchemaArguments {
    /// Prints the JSON Schema of the selected file kind.
    pub(crate) fn run(self) -> Result<bool> {
        let schema = match self.file {
            FileKind::Design => schema::build_design_schema(),
            FileKind::Process => schema::build_process_schema(),
        };
        self.printing.print_result(format_args!("{schema:#}\n"), &schema).map(|()| true)
    }
}

impl CompletionsArguments {
    /// Prints the completion script for the selected shell.
    pub(crate) fn run(self) -> Result<bool> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::CommandLine::command(), "phasewright", &mut script);
        let script = String::from_utf8_lossy(&script);
        self.printing
            .print_result(&script, &json!({ "shell": self.shell.to_string(), "script": script }))
            .map(|()| true)
    }
}
