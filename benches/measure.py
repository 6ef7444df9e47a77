"""Shared benchmark code: running the release binary, timing, test models and table output."""

import json
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[1]
BINARY = ROOT / "target/release/phasewright"


def measure_min_seconds(action: Callable[[], object], repeats: int = 3) -> float:
    """Returns the minimum duration of `action` over `repeats` calls, in seconds."""

    def time_once() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return min(time_once() for _ in range(repeats))


def run_command(*arguments: object) -> float:
    """Runs a command that must succeed, and returns its peak memory in MB."""
    # Measured by GNU time, because a direct child would inherit this process's peak memory.
    command = ["/usr/bin/time", "--format", "%M", str(BINARY), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return int(process.stderr.split()[-1]) / 1024


def measure_command(*arguments: object, repeats: int = 3) -> tuple[float, float]:
    """Returns a command's minimum process duration in seconds, and its peak memory in MB."""
    peak_memory_mb: list[float] = []
    return measure_min_seconds(lambda: peak_memory_mb.append(run_command(*arguments)), repeats), max(peak_memory_mb)


def run_library_benchmark(*arguments: object) -> list[float]:
    """Runs `library.rs` with `arguments`, and returns the numbers that it prints."""
    command = ["cargo", "bench", "--quiet", "--bench", "library", "--", *map(str, arguments)]
    return [float(field) for field in subprocess.check_output(command, cwd=ROOT, text=True).split()]


def save_layer(size: int, path: Path) -> None:
    """Saves an ONNX model of one `size` × `size` layer with random weights."""
    save_weights(np.random.default_rng(0).normal(size=(size, size)), path)


def save_weights(matrix: NDArray[np.float64], path: Path) -> None:
    """Saves an ONNX model of the square layer y = x @ matrix."""
    size, weights = len(matrix), numpy_helper.from_array(matrix.astype("f4"), "w")
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size]) for name in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "layer", [x], [y], [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def print_table(header: list[str], rows: Iterable[list[object]]) -> None:
    """Prints a Markdown table, flushing each row as soon as it is produced."""
    for lines in ([header, ["---"] * len(header)], rows):
        for row in lines:
            print("|", " | ".join(map(str, row)), "|", flush=True)


def run_json_command(*arguments: object) -> dict[str, Any]:
    """Runs a command and returns its parsed JSON output, whether or not the design passes."""
    process = subprocess.run([BINARY, *map(str, arguments), "--format", "json"], capture_output=True, check=False)
    if process.returncode > 1:
        raise RuntimeError(process.stderr.decode())
    return dict(json.loads(process.stdout))
