//! Parses keyword arguments, runs a job in a dedicated thread pool, and converts errors to Python exceptions.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBool, PyMapping, PyString};
use serde_yaml::Value;

use crate::base::cancellation::CancellationToken;
use crate::base::error::{Error, Result};
use crate::spec::yaml::YamlDocument;

/// The placeholder file name of keyword arguments in errors, as `<data>` is for an array.
const ARGUMENTS_PLACEHOLDER: &str = "<>";
const MAX_NESTING_DEPTH: usize = 16;
/// The interval at which a waiting call checks for Ctrl-C.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);

mod exception {
    pyo3::import_exception!(phasewright, Error);
}

/// Keyword arguments, parsed like the keys of a YAML file. An argument whose value is `None` is omitted.
pub(crate) struct JobOptions {
    pub(crate) keys: YamlDocument,
    thread_count: Option<NonZeroU16>,
}

impl JobOptions {
    /// Creates options that contain only the `threads` key.
    pub(crate) fn from_threads(py: Python<'_>, threads: Option<Bound<'_, PyAny>>) -> PyResult<Self> {
        [("threads", threads)].into_py_dict(py)?.extract()
    }

    /// Runs `job` without the GIL until it finishes or a signal handler raises an exception.
    /// The thread pool terminates with the job, so the process can fork between calls.
    pub(crate) fn run_job<T: Send>(&self, py: Python<'_>, job: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
        let thread_count = self.thread_count;
        py.detach(|| {
            let (token, (sender, receiver)) = (CancellationToken::default(), mpsc::channel());
            let worker_token = token.clone();
            let pool = crate::flow::configure_thread_pool(thread_count);
            let pool = pool.start_handler(move |_| worker_token.bind_current_thread()).build().map_err(Error::new)?;
            pool.in_place_scope(|scope| {
                scope.spawn(move |_| _ = sender.send(job()));
                loop {
                    match receiver.recv_timeout(SIGNAL_POLL_INTERVAL) {
                        Err(RecvTimeoutError::Timeout) => {
                            Python::attach(|py| py.check_signals()).inspect_err(|_| token.cancel())?
                        }
                        // If the job panicked, the scope propagates the panic.
                        result => return Ok(result.map_err(Error::new)??),
                    }
                }
            })
        })
    }
}

impl FromPyObject<'_, '_> for JobOptions {
    type Error = PyErr;

    fn extract(keywords: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let text = serde_yaml::to_string(&to_yaml(&keywords, &[])?).map_err(Error::new)?;
        let mut keys = YamlDocument::parse(Path::new(ARGUMENTS_PLACEHOLDER), text)?;
        Ok(Self { thread_count: keys.take_value("threads")?, keys })
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let mut diagnostic = error.diagnostic().clone();
        let file = diagnostic.file.as_deref().and_then(Path::to_str);
        if let Some(name) = file.and_then(|file| file.strip_prefix('<')?.strip_suffix('>')) {
            let locations =
                [name].into_iter().chain(diagnostic.place.as_deref()).filter(|location| !location.is_empty());
            diagnostic.place = locations.map(str::to_owned).reduce(|outer, inner| format!("{outer}, {inner}"));
            (diagnostic.file, diagnostic.line) = (None, None);
        }
        exception::Error::new_err((
            diagnostic.to_string(),
            diagnostic.cause,
            diagnostic.file,
            diagnostic.line,
            diagnostic.place,
            diagnostic.hint,
        ))
    }
}

/// Converts a Python `value` to YAML. `key_path` locates the value in error messages.
fn to_yaml(value: &Bound<'_, PyAny>, key_path: &[String]) -> PyResult<Value> {
    let make_error = |cause: String| Err(Error::new(cause).at(key_path.join(".")).into());
    let convert_child = |key: String, value: &Bound<'_, PyAny>| to_yaml(value, &[key_path, &[key]].concat());
    if key_path.len() > MAX_NESTING_DEPTH {
        make_error(format!("values are nested more than {MAX_NESTING_DEPTH} deep"))
    } else if value.is_none() {
        Ok(Value::Null)
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Ok(flag.is_true().into())
    } else if let Ok(text) = value.cast::<PyString>() {
        Ok(text.to_str()?.into())
    } else if let Ok(mapping) = value.cast::<PyMapping>() {
        let entries: Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>)> = mapping.items()?.extract()?;
        let present_entries = entries.iter().filter(|(_, value)| !value.is_none());
        let entries =
            present_entries.map(|(key, value)| Ok((key.to_string().into(), convert_child(key.to_string(), value)?)));
        entries.collect::<PyResult<_>>().map(Value::Mapping)
    } else if let Some(converted) =
        value.call_method0("tolist").ok().filter(|converted| !converted.get_type().is(value.get_type()))
    {
        // NumPy's and PyTorch's arrays and scalars.
        to_yaml(&converted, key_path)
    } else if let Ok(number) =
        value.extract::<u64>().map(Value::from).or_else(|_| value.extract::<i64>().map(Value::from))
    {
        Ok(number)
    } else if let Ok(number) = value.extract::<f64>() {
        Ok(number.into())
    } else if let Ok(path) = value.extract::<PathBuf>() {
        path.to_str().map_or_else(|| make_error("the path is not valid Unicode".into()), |path| Ok(path.into()))
    } else if let Ok(items) = value.extract::<Vec<Bound<'_, PyAny>>>() {
        let items = items.iter().enumerate().map(|(index, item)| convert_child(index.to_string(), item));
        items.collect::<PyResult<_>>().map(Value::Sequence)
    } else {
        make_error(format!("a design file has no value of the type `{}`", value.get_type().name()?))
    }
}
