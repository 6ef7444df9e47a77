"""Times the decomposition of random unitaries against ffsim's, both from Python.

pip install . ffsim==0.0.85 onnx && cargo build --release && python benches/decompose.py [N ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from ffsim.linalg import givens_decomposition
from measure import measure_command, measure_min_seconds, print_table
from scipy.stats import unitary_group

import phasewright

SIZES = (16, 17, 24, 32, 64, 128, 129, 256, 512, 1024)


def measure_row(size: int, directory: Path) -> list[object]:
    unitary, path = unitary_group.rvs(size, random_state=size), directory / "u.npy"
    np.save(path, unitary)
    repeat_count = max(2, 2**18 // size**2)
    ffsim_seconds = measure_min_seconds(lambda: givens_decomposition(unitary), repeat_count)
    phasewright_seconds = measure_min_seconds(lambda: phasewright.decompose(unitary), repeat_count)
    process_seconds, _ = measure_command("decompose", path, "--output", directory / "p.csv")
    return [
        size,
        f"{1e3 * ffsim_seconds:.4g} ms",
        f"{1e3 * phasewright_seconds:.3g} ms",
        f"{ffsim_seconds / phasewright_seconds:.1f}×",
        f"{1e3 * process_seconds:.3g} ms",
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        rows = (measure_row(int(size), Path(directory_name)) for size in sys.argv[1:] or map(str, SIZES))
        print_table(["N", "ffsim", "`phasewright.decompose`", "ratio", "the command"], rows)
