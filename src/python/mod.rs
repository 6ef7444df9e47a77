//! `phasewright._native`, which the package in `python/` wraps. Values are converted here, and jobs run in [`flow`].

mod arrays;
mod job;

use std::ffi::{CString, OsString};
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::arrays::PythonSamples;
use self::job::JobOptions;
use crate::base::error::{Error, Result};
use crate::flow::monte_carlo::{MAX_TRIALS, YieldRequest};
use crate::flow::{self, Design};
use crate::import::array;
use crate::optics::MeshKind;
use crate::passes::decompose::{self as decomposition, MAX_SIZE};
use crate::report::trials::YieldSummary;
use crate::sim::trials::YieldRecord;
use crate::spec::design::Limits;
use crate::spec::signoff::Waiver;
use crate::spec::{DesignSpec, check_range};

/// The same allocator as the executable uses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What the command prints, as JSON and as text.
type JsonAndText = (String, String);

/// The keyword arguments of `simulate` and `verify`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct SimulationOptions {
    die: Option<PathBuf>,
    noise: bool,
    seed: u64,
    limits: Limits,
}

/// The keyword arguments of `monte_carlo`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TrialOptions {
    trials: usize,
    first: u32,
    seed: u64,
    vary: Vec<String>,
    corrected: Option<bool>,
    samples: Option<NonZeroUsize>,
    /// Validated before the trials run, so that an invalid value fails early.
    min_yield: Option<f64>,
    #[serde(default)]
    limits: Limits,
}

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{
        check, command, compile, decompose, decompose_file, monte_carlo, shifters, simulate, summarize_yield, verify,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

/// Runs the command line with `arguments` and returns its exit status.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    let status = py.detach(|| crate::cli::run(arguments));
    _ = std::io::stdout().flush();
    (0..=u8::MAX).find(|&code| ExitCode::from(code) == status).unwrap_or(2)
}

/// Compiles a design and returns its summary. `options` holds design file keys.
#[pyfunction]
fn compile(
    py: Python<'_>,
    input: Option<PathBuf>,
    out: Option<PathBuf>,
    test: Option<PythonSamples>,
    calibration: Option<PythonSamples>,
    options: JobOptions,
) -> PyResult<JsonAndText> {
    let mut spec = DesignSpec::load_with_overrides(input.as_deref(), &options.keys)?;
    let given_data = [("data.test", test.is_some()), ("data.calibration", calibration.is_some())];
    let given_keys =
        Vec::from_iter(given_data.iter().filter(|(_, is_given)| *is_given).map(|(key, _)| (*key).to_owned()));
    spec.data.test = test.map(Into::into).or(spec.data.test);
    spec.data.calibration = calibration.map(Into::into).or(spec.data.calibration);
    spec.record_overrides(given_keys);
    if let Some(warning) = crate::import::data::check_sample_overlap(&spec.data) {
        PyErr::warn(py, &py.get_type::<PyUserWarning>(), &CString::new(warning)?, 2)?;
    }
    let output_directory = out.unwrap_or_else(|| spec.default_output_directory());
    options.run_job(py, || format_json_and_text(&flow::compile(&spec, &output_directory, &mut |_, _| ())?))
}

/// Simulates a design. Returns the outputs as little-endian 32-bit floats, and the output count per sample.
#[pyfunction]
fn simulate(
    py: Python<'_>,
    directory: PathBuf,
    samples: PythonSamples,
    options: JobOptions,
) -> PyResult<(Bound<'_, PyByteArray>, usize)> {
    let SimulationOptions { die, noise, seed, .. } = options.keys.deserialize()?;
    let (bytes, output_count) = options.run_job(py, || {
        let (design, mut bytes) =
            (Design::open_with_conditions(&directory, die.as_deref(), noise.then_some(seed))?, Vec::new());
        design.simulate_dataset(&mut design.open_dataset(&samples.into())?, &mut |rows| {
            bytes.extend(rows.iter().flat_map(|value| value.to_le_bytes()));
            Ok(())
        })?;
        Ok((bytes, design.output_count()))
    })?;
    Ok((PyByteArray::new(py, &bytes), output_count))
}

/// Verifies the design in `directory` on `samples` and returns the summary.
#[pyfunction]
fn verify(py: Python<'_>, directory: PathBuf, samples: PythonSamples, options: JobOptions) -> PyResult<JsonAndText> {
    let SimulationOptions { die, noise, seed, limits } = options.keys.deserialize()?;
    options.run_job(py, || {
        let design = Design::open_with_conditions(&directory, die.as_deref(), noise.then_some(seed))?;
        format_json_and_text(&design.verify_on_dataset(&samples.into(), &limits, &[])?)
    })
}

/// Checks a design directory or layout. `options` may contain the design file key `waivers`.
#[pyfunction]
fn check(
    py: Python<'_>,
    input: PathBuf,
    fab: Option<String>,
    waivers: Option<PathBuf>,
    options: JobOptions,
) -> PyResult<JsonAndText> {
    let waivers = waivers.map_or_else(|| Waiver::parse_document(&options.keys), |path| Waiver::read_file(&path))?;
    options.run_job(py, || format_json_and_text(&flow::check_input(&input, fab.as_deref(), &waivers)?.0))
}

/// Runs yield trials and returns their record as JSON.
#[pyfunction]
fn monte_carlo(py: Python<'_>, directory: PathBuf, samples: PythonSamples, options: JobOptions) -> PyResult<String> {
    let test = &samples.into();
    let TrialOptions { trials, first, seed, vary, corrected, samples, min_yield, limits } =
        options.keys.deserialize()?;
    check_range("trials", trials, 1..=MAX_TRIALS).and(validate_min_yield(min_yield))?;
    let (trials, samples) = (first as usize..first as usize + trials, samples.map_or(usize::MAX, NonZeroUsize::get));
    options.run_job(py, || {
        let request = YieldRequest {
            test,
            max_sample_count: samples,
            trial_indices: trials,
            seed,
            variation_overrides: &vary,
            is_corrected: corrected,
            limits,
        };
        serde_json::to_string(&Design::open(&directory)?.run_monte_carlo(&request)?).map_err(Error::new)
    })
}

/// Merges `records`. Returns their summary, the merged record as JSON, and the HTML report.
#[pyfunction]
fn summarize_yield(
    py: Python<'_>,
    records: Vec<String>,
    min_yield: Option<f64>,
) -> PyResult<(JsonAndText, String, String)> {
    validate_min_yield(min_yield)?;
    let summarize_records = || -> Result<_> {
        let mut records = records.iter().map(|text| serde_json::from_str::<YieldRecord>(text).map_err(Error::new));
        let mut record = records.next().ok_or_else(|| Error::new("there is no study to merge"))??;
        records.try_for_each(|next_record| record.merge_record(next_record?))?;
        let summary = YieldSummary::new(&record, min_yield)?;
        let report_html = askama::Template::render(&summary).map_err(Error::new)?;
        Ok(((serialize_json(&summary)?, summary.format_text().to_string()), serialize_json(&record)?, report_html))
    };
    Ok(py.detach(summarize_records)?)
}

/// Decomposes a row-major unitary and returns its phases as little-endian doubles.
#[pyfunction]
fn decompose<'py>(
    py: Python<'py>,
    dtype: &str,
    shape: Vec<usize>,
    values: PyBackedBytes,
    mesh: &str,
    threads: Option<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyByteArray>> {
    let kind = parse_mesh_kind(mesh)?;
    // A small matrix is decomposed on the calling thread, which is faster than starting a thread pool.
    let is_small = shape.iter().all(|&size| size <= decomposition::MAX_UNBATCHED_SIZE);
    let job = || {
        let (matrix, epsilon) = array::decode_complex_matrix(dtype, shape, Box::new(std::io::Cursor::new(values)))?;
        Ok(decomposition::decompose_unitary(matrix.as_ref(), kind, epsilon)?.phases)
    };
    let phases = if is_small { py.detach(job)? } else { JobOptions::from_threads(py, threads)?.run_job(py, job)? };
    encode_phases(py, phases)
}

/// Decomposes the unitary in the file at `path` and returns its phases as little-endian doubles.
#[pyfunction]
fn decompose_file<'py>(
    py: Python<'py>,
    path: std::path::PathBuf,
    mesh: &str,
    threads: Option<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyByteArray>> {
    let kind = parse_mesh_kind(mesh)?;
    let job = || {
        let (matrix, epsilon) = array::read_complex_matrix(&path)?;
        Ok(decomposition::decompose_unitary(matrix.as_ref(), kind, epsilon)
            .map_err(|error| error.in_file(&path))?
            .phases)
    };
    encode_phases(py, JobOptions::from_threads(py, threads)?.run_job(py, job)?)
}

/// Encodes `phases` as little-endian doubles.
fn encode_phases(py: Python<'_>, phases: Vec<f64>) -> PyResult<Bound<'_, PyByteArray>> {
    PyByteArray::new_with(py, 8 * phases.len(), |bytes| {
        bytes.as_chunks_mut().0.iter_mut().zip(phases).for_each(|(bytes, phase)| *bytes = phase.to_le_bytes());
        Ok(())
    })
}

/// Returns the column, mode and role index of each phase shifter as little-endian 32-bit integers, and the role names.
#[pyfunction]
fn shifters<'py>(
    py: Python<'py>,
    mesh: &str,
    mode_count: usize,
) -> PyResult<(Bound<'py, PyByteArray>, Vec<&'static str>)> {
    let (topology, mut bytes) = (decomposition::get_topology(parse_mesh_kind(mesh)?)?, Vec::new());
    check_range("modes", mode_count, 1..=MAX_SIZE)?;
    py.detach(|| {
        for column in 0..=topology.mzi_column_count(mode_count) {
            for (mode, role) in topology.iter_shifters(mode_count, column) {
                bytes.extend([column as i32, mode as i32, role as i32].map(i32::to_le_bytes).as_flattened());
            }
        }
    });
    Ok((PyByteArray::new(py, &bytes), crate::optics::Role::ALL.iter().map(|role| role.word()).collect()))
}

fn validate_min_yield(min_yield: Option<f64>) -> Result<()> {
    min_yield.map_or(Ok(()), |min_yield| check_range("min_yield", min_yield, 0.0..=1.0))
}

fn parse_mesh_kind(name: &str) -> Result<MeshKind> {
    name.parse().map_err(|error: Error| error.at("mesh"))
}

fn format_json_and_text(result: &(impl Serialize + std::fmt::Display)) -> Result<JsonAndText> {
    Ok((serialize_json(result)?, result.to_string()))
}

fn serialize_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::new)
}
