"""Times each Python call on arrays against the command on files, for a small and a large random layer.

pip install . onnx && cargo build --release && python benches/calls.py
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from measure import measure_command, measure_min_seconds, print_table, save_layer

import phasewright as pw


def measure_rows(size: int, sample_count: int) -> Iterator[list[object]]:
    save_layer(size, Path("model.onnx"))
    x = np.random.default_rng(0).standard_normal((sample_count, size), dtype="f4")
    column_major_x, data_flags = np.asfortranarray(x), ["--data", "x.npy"]
    np.save("x.npy", x)
    np.save("columns.npy", column_major_x)
    jobs: dict[str, tuple[Callable[[], object], list[object]]] = {
        "`compile`": (lambda: pw.compile("model.onnx", out="d"), ["compile", "model.onnx", "--out", "d"]),
        "`simulate`": (lambda: pw.simulate("d", x), ["simulate", "d", *data_flags, "--output", "y.npy"]),
        "`simulate`, Fortran order": (
            lambda: pw.simulate("d", column_major_x),
            ["simulate", "d", "--data", "columns.npy", "--output", "y.npy"],
        ),
        "`verify`": (lambda: pw.verify("d", x), ["verify", "d", *data_flags]),
        "`check`": (lambda: pw.check("d"), ["check", "d"]),
        "`yield_trials`": (
            lambda: pw.yield_trials("d", x, trials=4, samples=1000, corrected=False),
            ["yield", "d", *data_flags, "--trials", 4, "--samples", 1000, "--correction", "none"],
        ),
    }
    for name, (call, command) in jobs.items():
        call_seconds, (process_seconds, _) = measure_min_seconds(call), measure_command(*command)
        yield [
            name,
            f"{size}², {sample_count:,}",
            f"{1e3 * call_seconds:.0f} ms",
            f"{1e3 * process_seconds:.0f} ms",
            f"{process_seconds / call_seconds:.2f}×",
        ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        rows = (row for case in ((8, 10), (512, 50_000)) for row in measure_rows(*case))
        print_table(["call", "layer, samples", "Python", "the command", "ratio"], rows)
