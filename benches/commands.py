"""Times each command on a random input of typical size and on one ten times as large.

pip install onnx && cargo build --release && python benches/commands.py
"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import measure_command, print_table, run_command, save_layer


def prepare_jobs(scale: int) -> Iterator[tuple[str, str]]:
    """Writes the inputs, and yields each job's label and command line. Later jobs read the outputs of earlier jobs."""
    rng, side_scale = np.random.default_rng(0), scale**0.5
    save_layer(round(500 * side_scale), Path("large.onnx"))
    yield "`inspect`, a 500² layer", "inspect large.onnx"
    yield "`compile`, the same", "compile large.onnx --out large"

    save_layer(100, Path("model.onnx"))
    run_command("compile", "model.onnx", "--tile", 8, "--out", "design")
    np.save("x.npy", rng.standard_normal((20_000 * scale, 100), dtype="f4"))
    np.savetxt("x.csv", rng.integers(0, 256, (5_000 * scale, 100)), fmt="%d", delimiter=",")
    yield "`simulate`, a 100² layer on 20,000 samples", "simulate design --data x.npy --output y.npy"
    yield "the same on 5,000 from CSV", "simulate design --data x.csv --output y.npy"
    yield "`verify`, 20,000 samples", "verify design --data x.npy"
    yield "`yield`, 3 dies", f"yield design --data x.npy --samples 500 --trials {3 * scale}"
    np.save("few.npy", rng.standard_normal((100, 100), dtype="f4"))
    yield "`sweep`, 1 point", f"sweep model.onnx --data few.npy --tile 8 --adc-bits 12-{11 + scale} --out sweep"
    run_command("compile", "model.onnx", "--tile", 8, "--cores", scale, "--out", "cores")
    yield "`check`, 1 core of 8 modes", "check cores"
    yield "`calibrate plan`, 200 settings", f"calibrate plan design --settings {200 * scale} --out plan"
    yield "`calibrate simulate`", "calibrate simulate design --plan plan --output readings.csv"
    yield "`calibrate fit`", "calibrate fit design --plan plan --readings readings.csv --output die.csv"

    np.save("u.npy", np.linalg.qr(rng.normal(size=(round(300 * side_scale),) * 2))[0])
    yield "`decompose`, 300²", "decompose u.npy --output phases.csv"
    yield "`schedule`, 224² pixels", f"schedule --input {round(224 * side_scale)} --kernel 3"

    np.save("masks.npy", rng.uniform(0, 2 * np.pi, (1, round(300 * side_scale), round(300 * side_scale))))
    Path("fab.yaml").write_text("extends: polyjet-thz\nrules: {plate: 900 x 900}\n")
    Path("masks.yaml").write_text(
        "fab: fab.yaml\ndiffractive: {masks: masks.npy, wavelength: 0.75 mm, pitch: 0.4 mm, gaps: [30 mm, 30 mm],"
        " input: {size: 56}, detectors: {classes: 10}}\n"
    )
    yield "`compile`, a 300² plate", "compile masks.yaml --out plates"
    yield "`check`, the same", "check plates"


def measure_jobs(scale: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        return {job: measure_command(*command_line.split(), repeats=2) for job, command_line in prepare_jobs(scale)}


if __name__ == "__main__":
    baseline, tenfold = measure_jobs(1), measure_jobs(10)
    rows: Iterator[list[object]] = (
        [
            job,
            f"{1e3 * baseline[job][0]:,.0f} ms",
            f"{1e3 * duration:,.0f} ms",
            f"{duration / baseline[job][0]:.1f}×",
            f"{peak_memory_mb:.0f} MB",
        ]
        for job, (duration, peak_memory_mb) in tenfold.items()
    )
    print_table(["job", "time", "at ten times the size", "growth", "memory then"], rows)
