"""Times the bit-accurate simulation of some models against ONNX Runtime's plain float run, on random samples.

pip install onnx onnxruntime && cargo build --release && python benches/simulate.py SAMPLES MODEL.onnx ...

Phasewright's time is the whole process, which reads the design directory and the samples. ONNX Runtime has the model
and the samples in memory already.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from measure import measure_command, measure_min_seconds, print_table, run_command


def measure_row(model: Path, sample_count: int, directory: Path) -> list[object]:
    session = onnxruntime.InferenceSession(model)
    model_input = session.get_inputs()[0]
    x = np.random.default_rng(0).standard_normal((sample_count, *model_input.shape[1:]), dtype="f4")
    np.save(directory / "x.npy", x)
    batches = np.array_split(x, sample_count if model_input.shape[0] == 1 else -(-sample_count // 50))
    onnxruntime_seconds = measure_min_seconds(
        lambda: [session.run(None, {model_input.name: batch}) for batch in batches]
    )
    run_command("compile", model, "--out", directory / "design")
    phasewright_seconds, peak_memory_mb = measure_command(
        "simulate", directory / "design", "--data", directory / "x.npy", "--output", directory / "y.npy"
    )
    return [
        model,
        f"{sample_count / onnxruntime_seconds:,.0f}/s",
        f"{sample_count / phasewright_seconds:,.0f}/s",
        f"{onnxruntime_seconds / phasewright_seconds:.2f}×",
        f"{peak_memory_mb:.0f} MB",
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        rows = (measure_row(Path(model), int(sys.argv[1]), Path(directory_name)) for model in sys.argv[2:])
        print_table(["model", "ONNX Runtime, float", "`simulate`", "ratio", "memory"], rows)
