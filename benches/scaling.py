"""Times square layers of increasing size, at default settings, with 1,000 samples.

pip install onnx && cargo build --release && python benches/scaling.py
"""

import tempfile
from pathlib import Path

import numpy as np
from measure import measure_command, print_table, save_layer


def measure_row(size: int, directory: Path) -> list[object]:
    model, data, design = directory / "layer.onnx", directory / "x.npy", directory / "design"
    tile_count = (size // 16) ** 2
    save_layer(size, model)
    np.save(data, np.random.default_rng(1).normal(size=(1000, size)).astype("f4"))
    commands = [
        ("compile", model, "--out", design),
        ("simulate", design, "--data", data, "--output", directory / "y.npy"),
    ]
    measurements = [measure_command(*command, repeats=2) for command in commands]
    cells = [
        [f"{duration:.2f} s", f"{1e6 * duration / tile_count:.0f} µs", f"{peak_memory_mb:.0f} MB"]
        for duration, peak_memory_mb in measurements
    ]
    return [f"{size}²", f"{tile_count:,}", *cells[0], *cells[1]]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        header = ["layer", "tiles", "`compile`", "per tile", "memory", "`simulate`", "per tile", "memory"]
        print_table(header, (measure_row(size, Path(directory_name)) for size in (1024, 2048, 4096)))
