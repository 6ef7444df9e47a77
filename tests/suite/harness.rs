//! Runs commands in a temporary directory, and writes their input files.

use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use npyz::WriterBuilder;
use serde_json::Value;

use crate::models::OnnxGraphBuilder;

/// A temporary working directory for one test, removed on drop.
pub struct TestDirectory(tempfile::TempDir);

/// The captured output streams of a command.
pub struct CommandOutput {
    pub stdout: String,
    pub stderr: String,
}

/// Resolves `path` relative to the repository root.
pub fn resolve_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Returns `count` values drawn uniformly from (−1, 1).
pub fn generate_random_values(count: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

/// Returns ‖`actual` − `expected`‖ / ‖`expected`‖ in the Euclidean norm.
pub fn compute_relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let squared_error: f32 = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (squared_error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

impl TestDirectory {
    /// Creates an empty directory.
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Creates a directory with `model.onnx`, one layer of random weights, and 100 input samples in `x.npy`.
    pub fn with_layer(output_count: usize, input_count: usize) -> Self {
        let directory = Self::new();
        directory.save_layer("layer", &generate_random_values(output_count * input_count, 1), input_count);
        directory.save_array("x.npy", &[100, input_count], &generate_random_values(100 * input_count, 2));
        directory
    }

    /// Returns the absolute path of the file `name` in this directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Reads the file `name` as UTF-8 text.
    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes the file `name`, and creates its parent directories.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Replaces the text of the file `name` by the result of `transform`, which must change it.
    pub fn edit_file(&self, name: &str, transform: impl FnOnce(String) -> String) {
        let original = self.read_file(name);
        let edited = transform(original.clone());
        assert_ne!(original, edited, "the edit of {name} changes nothing");
        self.write_file(name, edited);
    }

    /// Runs the binary with `arguments`, split at whitespace, and asserts that it exits with `expected_status`.
    #[track_caller]
    pub fn run_command(&self, arguments: &str, expected_status: i32) -> CommandOutput {
        let mut command = Command::new(env!("CARGO_BIN_EXE_phasewright"));
        let output = command.current_dir(self.0.path()).args(arguments.split_whitespace()).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(expected_status), "{arguments}\n{stdout}\n{stderr}");
        CommandOutput { stdout, stderr }
    }

    /// Spawns the binary with `arguments` from a shell that first runs `shell_prelude`.
    #[cfg(unix)]
    pub fn spawn_command(&self, shell_prelude: &str, arguments: &str) -> std::process::Child {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &format!("{shell_prelude} exec \"$0\" {arguments}"), env!("CARGO_BIN_EXE_phasewright")]);
        let piped = std::process::Stdio::piped;
        shell.current_dir(self.0.path()).stdout(piped()).stderr(piped()).spawn().unwrap()
    }

    /// Runs a command with `--format json`, asserts its exit status, and returns the parsed standard output.
    #[track_caller]
    pub fn run_json_command(&self, arguments: &str, expected_status: i32) -> Value {
        serde_json::from_str(&self.run_command(&format!("{arguments} --format json"), expected_status).stdout).unwrap()
    }

    /// Simulates the directory `design` on `x.npy`, and returns the outputs in row-major order.
    #[track_caller]
    pub fn simulate_design(&self, design: &str) -> Vec<f32> {
        self.run_command(&format!("simulate {design} --data x.npy --output y.npy"), 0);
        npyz::NpyFile::new(&fs::read(self.path("y.npy")).unwrap()[..]).unwrap().into_vec().unwrap()
    }

    /// Returns the relative error of the weights that a one-layer `design` applies, from `verify` with `flags` on
    /// the unit vectors.
    #[track_caller]
    pub fn measure_weight_error(&self, design: &str, flags: &str, input_count: usize) -> f64 {
        let identity: Vec<f32> =
            (0..input_count * input_count).map(|index| f32::from(index / input_count == index % input_count)).collect();
        self.save_array("units.npy", &[input_count, input_count], &identity);
        self.run_json_command(&format!("verify {design} --data units.npy --max-output-error 1000 {flags}"), 0)["output_error"]
            .as_f64()
            .unwrap()
    }

    /// Writes `values` to the NPY file `name`, in row-major order.
    pub fn save_array<T: npyz::AutoSerialize + Copy>(&self, name: &str, shape: &[usize], values: &[T]) {
        let (mut bytes, shape) = (Vec::new(), shape.iter().map(|&size| size as u64).collect::<Vec<_>>());
        let mut array = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(&mut bytes).begin_nd().unwrap();
        array.extend(values.iter().copied()).unwrap();
        array.finish().unwrap();
        self.write_file(name, bytes);
    }

    /// Writes `model.onnx`: y = W·x, with W row-major.
    pub fn save_layer(&self, name: &str, weights: &[f32], input_count: usize) {
        let graph = OnnxGraphBuilder::default().with_weights("w", &[weights.len() / input_count, input_count], weights);
        self.write_file(
            "model.onnx",
            graph.with_named_node(name, "Gemm", &["x", "w"], "y", &[("transB", &[1])]).encode_model(&[input_count]),
        );
    }
}
