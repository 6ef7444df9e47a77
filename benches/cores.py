"""Compares the kinds of core at the same size: `sizes` reports their cost, and `errors` their output error.

pip install numpy onnx && python benches/cores.py sizes|errors
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import BINARY, print_table, save_weights

CORE_KINDS = ("clements", "butterfly", "attenuator")
LAYER_SIZE = 64


def run_json_command(*arguments: object) -> Any:
    """Runs a command and returns its parsed JSON output, whether or not the design passes."""
    command = [str(BINARY), *map(str, arguments), "--format", "json"]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=False).stdout)


def compile_layer(directory: Path, kind: str, mode_count: int, *flags: object) -> Any:
    """Compiles a random block-circulant layer, which every kind supports, with Gaussian inputs. Returns the summary."""
    rng = np.random.default_rng(0)
    i, j = np.ogrid[:LAYER_SIZE, :LAYER_SIZE]
    block_weights = rng.normal(size=(LAYER_SIZE // mode_count, LAYER_SIZE // mode_count, mode_count))
    save_weights(block_weights[i // mode_count, j // mode_count, (i - j) % mode_count], directory / "model.onnx")
    np.save(directory / "x.npy", rng.normal(size=(64, LAYER_SIZE)).astype("f4"))
    design_flags = ("--mesh", kind, "--tile", mode_count, "--data", directory / "x.npy", "--out", directory / "design")
    return run_json_command("compile", directory / "model.onnx", *design_flags, *flags)


def measure_cost_rows(directory: Path) -> Iterator[list[object]]:
    for mode_count in (8, 16, 32):
        for kind in CORE_KINDS:
            chip = compile_layer(directory, kind, mode_count)["chip"]
            heater_positions = np.loadtxt(directory / "design/wiring.csv", delimiter=",", skiprows=1, usecols=(1, 2))
            planned_area = f"{np.ptp(heater_positions, axis=0).prod() / 1e6:.0f} mm², planned"
            area = f"{chip['area_mm2']:.1f} mm²" if chip["area_mm2"] else planned_area
            counts = [f"{chip[key]:,}" for key in ("couplers", "crossings", "heaters")]
            yield [mode_count, kind, *counts, area, f"{chip['loss_db']:.1f} dB", f"{chip['heater_power_w']:.1f} W"]


def measure_error_rows(directory: Path) -> Iterator[list[object]]:
    for kind in CORE_KINDS:
        low_precision_summaries = [
            compile_layer(directory, kind, 16, "--phase-bits", 6, "--rounding", rounding)
            for rounding in ("nearest", "best")
        ]
        default_summary = compile_layer(directory, kind, 16)
        yield_flags = ("--data", directory / "x.npy", "--trials", 3, "--correction", "per-die", "--vary", "dead=0")
        run_json_command("yield", directory / "design", *yield_flags, "--output", directory / "dies.json")
        runs = json.loads((directory / "dies.json").read_text())["runs"]
        die_summary = {"output_error": np.mean([run["output_error"] for run in runs if run["alone"] is None])}
        yield [
            kind,
            *(
                f"{100 * summary['output_error']:.2f}%"
                for summary in (default_summary, default_summary["with_noise"], *low_precision_summaries, die_summary)
            ),
        ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        if sys.argv[1] == "sizes":
            header = ["K", "kind", "couplers", "crossings", "heaters", "area", "loss", "heater power"]
            print_table(header, measure_cost_rows(Path(scratch_directory)))
        else:
            header = ["kind", "defaults", "with noise", "6 bits, nearest", "6 bits, best", "corrected dies"]
            print_table(header, measure_error_rows(Path(scratch_directory)))
