"""Times `check` against KLayout's deep mode on the same files.

    pip install klayout onnx && cargo build --release && python benches/rules.py [FILE.gds ...]

KLayout reads the file and checks width and space on three layers, with as many threads as there are CPUs. Its import is
not timed. Phasewright's time is the whole process, with every rule of siepic-ebeam.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from klayout import db
from measure import BINARY, measure_command, measure_min_seconds, print_table, run_command, save_layer

# Layer, width and space in nanometres, minus the deck's tolerance.
RULES = [(1, 58, 68), (11, 2998, 2998), (12, 4998, 7998)]


def run_klayout_checks(path: Path) -> None:
    layout, store = db.Layout(), db.DeepShapeStore()
    layout.read(str(path))
    store.threads = os.cpu_count() or 1
    top_cell = max(layout.top_cells(), key=lambda cell: len(cell.called_cells()))
    for layer, width, space in RULES:
        region = db.Region(top_cell.begin_shapes_rec(layout.layer(layer, 0)), store)
        region.width_check(width, False, db.Metrics.Euclidian, 80).count()
        region.space_check(space, False, db.Metrics.Euclidian, 80).count()


def run_phasewright_check(path: Path) -> None:
    process = subprocess.run(
        [BINARY, "check", path, "--fab", "siepic-ebeam"], capture_output=True, text=True, check=False
    )
    if process.returncode not in (0, 1):
        raise SystemExit(process.stderr)


def compile_core(mode_count: int, directory: Path) -> Path:
    save_layer(mode_count, directory / "layer.onnx")
    run_command(
        "compile",
        directory / "layer.onnx",
        "--tile",
        mode_count,
        "--rounding",
        "nearest",
        "--out",
        directory / str(mode_count),
    )
    return directory / str(mode_count) / "chip.gds"


def write_flattened_layout(source: Path, path: Path) -> Path:
    layout = db.Layout()
    layout.read(str(source))
    layout.top_cell().flatten(True)
    layout.write(str(path))
    return path


def write_irregular_layout(path: Path) -> Path:
    """Writes a layout in which no shape repeats, so no result can be cached. Many shapes overlap or violate a rule."""
    layout, rng = db.Layout(), np.random.default_rng(0)
    top_cell = layout.create_cell("irregular")
    top_cell.shapes(layout.layer(99, 0)).insert(db.DBox(-50, -50, 4050, 4050))
    for x, y, length, width, degrees in rng.uniform([0, 0, 1, 0.3, 0], [4000, 4000, 30, 3, 180], (50_000, 5)):
        shape = db.DPolygon.ellipse(db.DBox(length, width), 32).transformed(db.DCplxTrans(1, degrees, False, x, y))
        top_cell.shapes(layout.layer(1, 0)).insert(shape)
    layout.write(str(path))
    return path


def measure_row(label: str, path: Path) -> list[object]:
    phasewright_seconds = measure_min_seconds(partial(run_phasewright_check, path), 5)
    klayout_seconds = measure_min_seconds(partial(run_klayout_checks, path), 1)
    size_mb = path.stat().st_size / 1e6
    return [
        label,
        f"{size_mb:.1f} MB",
        f"{klayout_seconds:.2f} s",
        f"{1000 * phasewright_seconds:.0f} ms",
        f"{klayout_seconds / phasewright_seconds:.1f}×",
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        files = {f"{mode_count}-mode core": compile_core(mode_count, directory) for mode_count in (4, 16, 64)}
        for mode_count in (16, 64):
            check_seconds, _ = measure_command("check", directory / str(mode_count))
            print(f"Every check of the {mode_count}-mode design: {1000 * check_seconds:.0f}  ms")
        files["16-mode core, flat"] = write_flattened_layout(files["16-mode core"], directory / "flat.gds")
        files["50,000 different ellipses"] = write_irregular_layout(directory / "irregular.gds")
        files |= {argument: Path(argument) for argument in sys.argv[1:]}
        print_table(["file", "size", "KLayout", "Phasewright", "ratio"], (measure_row(*file) for file in files.items()))


if __name__ == "__main__":
    main()
