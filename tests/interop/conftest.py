"""Helpers that run the release binary and save test models. Each test starts in an empty directory."""

import csv
import json
import os
import subprocess
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("PHASEWRIGHT", ROOT / "target/release/phasewright")).resolve()
# Converter resolutions high enough that the remaining error comes from the compiler.
HIGH_PRECISION_FLAGS = ("--fab", "ideal", "--phase-bits", 16, "--input-bits", 12, "--adc-bits", 16)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng(request):
    """Returns a generator that is seeded from the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def run_command(*args, status=0):
    """Runs the binary with `args`, and asserts that it exits with `status` and does not panic."""
    process = subprocess.run([BINARY, *map(str, args)], capture_output=True, text=True, timeout=600, check=False)
    assert process.returncode == status and "panicked" not in process.stderr, f"exit {process.returncode}: {process}"
    return process


def run_json_command(*args, status=0):
    """Runs a command with `--format json`, and returns its parsed standard output."""
    return json.loads(run_command(*args, "--format", "json", status=status).stdout)


def simulate_design(design, x, *flags):
    """Saves the samples `x` as x.npy, and returns the simulated outputs of the directory `design`."""
    np.save("x.npy", x)
    run_command("simulate", design, "--data", "x.npy", "--output", "y.npy", *flags)
    return np.load("y.npy")


def compute_relative_error(actual, expected):
    """Returns ‖actual − expected‖ / ‖expected‖ in the Frobenius norm."""
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def save_model(nodes, sample_shape, constants, opset=17):
    """Saves a float graph from `x` to `y` as model.onnx."""
    arrays = {name: np.asarray(value) for name, value in constants.items()}
    tensors = [
        numpy_helper.from_array(array.astype("f4") if array.dtype.kind == "f" else array, name)
        for name, array in arrays.items()
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *sample_shape])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "case", [x], [y], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), "model.onnx")
    return "model.onnx"


def save_matrix(weights):
    """Saves y = weights @ x as model.onnx, and returns that file name."""
    return save_model([helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)], [weights.shape[1]], {"w": weights})


def save_convolution(rng, shape, kernel, gigabaud):
    """Saves design.yaml: one convolution of (channels, height, width) samples, fed by optical delay lines."""
    save_model([helper.make_node("Conv", ["x", "w"], ["y"])], shape, {"w": rng.normal(size=(4, shape[0], *kernel))})
    keys = f"model: model.onnx\ndelay: optical\nmax_delay_loss: 20 dB\nsystem: {{symbol_rate: {gigabaud} GBd}}\n"
    Path("design.yaml").write_text(keys)
    return "design.yaml"
