"""Measures the errors and run times of `--rounding best`, `--die`, `calibrate` and `yield`.

pip install numpy onnx && python benches/hardware.py codes | outputs | speed | dies | calibrate | yield
python benches/hardware.py bits MODEL.onnx TEST.npz CALIBRATION.npz
"""

import csv
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from measure import ROOT, measure_command, measure_min_seconds, print_table, run_json_command, save_layer
from numpy.typing import NDArray

TableRows = Iterator[list[object]]
Matrix = NDArray[np.complex128]

HIGH_PRECISION_FLAGS = ("--input-bits", 16, "--adc-bits", 24)
EXAMPLE = ROOT / "examples/fashion-mlp"
SEEDS = range(5)


def save_random_layer(size: int) -> NDArray[np.float32]:
    """Saves a random layer and the unit vectors, and returns the weights as outputs × inputs."""
    save_layer(size, Path("model.onnx"))
    np.save("units.npy", np.eye(size, dtype="f4"))
    return onnx.numpy_helper.to_array(onnx.load("model.onnx").graph.initializer[0]).T


def compile_layer(*flags: object) -> Any:
    """Compiles the layer and tests it on the unit vectors, so that `output_error` equals the weight error."""
    return run_json_command(
        "compile", "model.onnx", "--data", "units.npy", "--out", "design", *HIGH_PRECISION_FLAGS, *flags
    )


def benchmark_weight_error() -> TableRows:
    save_random_layer(64)
    for phase_bits in (4, 6, 8, 10, 12):
        summaries = [
            compile_layer("--phase-bits", phase_bits, "--rounding", rounding) for rounding in ("nearest", "best")
        ]
        nearest, best = (summary["output_error"] for summary in summaries)
        powers = (f"{summary['chip']['heater_power_w']:.1f} W" for summary in summaries)
        yield [phase_bits, f"{nearest:.2%}", f"{best:.3%}", f"{nearest / best:.1f}×", *powers]


def benchmark_output_error() -> TableRows:
    """Calibrates on half of the example's images, and tests on the other half."""
    images = np.load(EXAMPLE / "test.npz")["x"]
    np.save("train.npy", images[:500])
    np.save("test.npy", images[500:])
    command = ("compile", EXAMPLE / "design.yaml", "--data", "test.npy", "--out", "design", "--phase-bits")
    for phase_bits in (4, 6):
        methods = (("--rounding", "nearest"), (), ("--calibration", "train.npy"))
        nearest, best, calibrated = (
            run_json_command(*command, phase_bits, *flags)["output_error"] for flags in methods
        )
        yield [phase_bits, f"{nearest:.1%}", f"{best:.2%}", f"{calibrated:.2%}", f"{nearest / calibrated:.0f}×"]


def benchmark_compile_time() -> TableRows:
    for size, tile, phase_bits in ((512, 16, 12), (4096, 16, 12), (1024, 32, 12), (1024, 256, 12), (512, 16, 8)):
        save_layer(size, Path("model.onnx"))
        command = ("compile", "model.onnx", "--out", "design", "--tile", tile, "--phase-bits", phase_bits, "--rounding")
        nearest, best = (
            measure_min_seconds(partial(run_json_command, *command, rounding), 2) for rounding in ("nearest", "best")
        )
        yield [f"{size}×{size}", tile, phase_bits, f"{nearest:.2f} s", f"{best:.2f} s", f"{best / nearest:.1f}×"]


def compute_mzi_matrix(theta: float, splits: tuple[float, float] = (0.5, 0.5)) -> Matrix:
    first, second = (
        np.array([[(1 - split) ** 0.5, 1j * split**0.5], [1j * split**0.5, (1 - split) ** 0.5]]) for split in splits
    )
    return np.asarray(second @ np.diag([np.exp(1j * theta), 1]) @ first)


def apply_local_correction(rows: list[dict[str, str]], die: dict[str, dict[str, str]], mode_count: int) -> Matrix:
    """Returns one program's matrix after the local correction of arXiv:2103.04993, with unquantised phases.

    Each MZI takes the nearest split that its couplers allow, and the residual phases propagate to the next shifter.
    """
    matrix, residual_phases, phi = np.eye(mode_count, dtype=complex), np.zeros(mode_count), 0.0
    for row in rows:
        mode, phase = int(row["mode"]), float(row["phase_rad"])
        if row["role"] == "phi":
            phi = phase
        elif row["role"] == "out":
            matrix[mode] *= np.exp(1j * (phase - residual_phases[mode]))
            residual_phases[mode] = 0
        else:
            splits = (float(die[row["heater"]]["split_in"]), float(die[row["heater"]]["split_out"]))
            alpha, beta = np.arcsin(np.sqrt(splits)) - np.pi / 4
            min_power, max_power = np.sin(alpha + beta) ** 2, np.cos(alpha - beta) ** 2
            actual_matrix = compute_mzi_matrix(
                2 * np.arcsin(np.clip((np.sin(phase / 2) ** 2 - min_power) / (max_power - min_power), 0, 1) ** 0.5),
                splits,
            )
            phase_factors = actual_matrix * compute_mzi_matrix(phase).conj()
            if row["section"] == "s":
                matrix[mode] *= actual_matrix[0, 0]
                residual_phases[mode] += np.angle(phase_factors[0, 0])
                continue
            input_phase_error = np.angle(phase_factors[0, 0] * phase_factors[0, 1].conj())
            matrix[mode] *= np.exp(1j * (phi - input_phase_error + residual_phases[mode + 1] - residual_phases[mode]))
            matrix[mode : mode + 2] = actual_matrix @ matrix[mode : mode + 2]
            residual_phases[mode : mode + 2] = residual_phases[mode + 1] + np.angle(
                phase_factors[:, 0] * np.exp(-1j * input_phase_error) + phase_factors[:, 1]
            )
    return matrix


def measure_local_correction_error(weights: NDArray[np.float32]) -> float:
    die = {row["heater"]: row for row in csv.DictReader(Path("die.csv").read_text().splitlines())}
    rows, reconstructed = (
        list(csv.DictReader(Path("exact/phases.csv").read_text().splitlines())),
        np.zeros(weights.shape),
    )
    for program in json.loads(Path("exact/programs.json").read_text()):
        program_rows = [row for row in rows if int(row["program"]) == program["program"]]
        gains = np.outer(program["row_gain"], program["column_gain"])
        reconstructed[np.ix_(program["rows"], program["columns"])] = (
            gains * apply_local_correction(program_rows, die, len(gains)).real
        )
    return float(np.linalg.norm(reconstructed - weights) / np.linalg.norm(weights))


def simulate_random_die(design: str, seed: int, *flags: object) -> None:
    """Writes a random die to `die.csv`, and its simulated readings for `plan` to `readings.csv`."""
    files = ("--plan", "plan", "--output", "readings.csv", "--save-die", "die.csv")
    run_json_command("calibrate", "simulate", design, *files, "--seed", seed, *flags)


def benchmark_die_correction() -> TableRows:
    weights = save_random_layer(32)
    run_json_command(
        "compile", "model.onnx", "--fab", "ideal", "--phase-bits", 24, "--rounding", "nearest", "--out", "exact"
    )
    shutil.rmtree("plan", ignore_errors=True)
    run_json_command("calibrate", "plan", "exact", "--out", "plan", "--settings", 20)
    for sigma, dead_fraction in ((0.02, 0), (0.04, 0), (0.02, 0.005)):
        errors = []
        for seed in SEEDS:
            simulate_random_die("exact", seed, "--vary", f"coupler={sigma},dead={dead_fraction},offset=10,p_pi=0.02")
            flags = ("--fab", "ideal", "--die", "die.csv", "--rounding")
            nearest, best = (compile_layer(*flags, rounding)["output_error"] for rounding in ("nearest", "best"))
            errors.append([nearest, measure_local_correction_error(weights), best])
        nearest, local, best = np.mean(errors, axis=0)
        comparison = ["", ""] if dead_fraction else [f"{local:.2%}", f"{local / best:.1f}×"]
        yield [sigma, f"{dead_fraction:.1%}", f"{nearest:.1%}", comparison[0], f"{best:.3%}", comparison[1]]


def benchmark_calibration() -> TableRows:
    save_random_layer(32)
    for mesh, setting_count, noise in (
        ("clements", 400, 0.01),
        ("clements", 200, 0.01),
        ("clements", 400, 0.03),
        ("reck", 400, 0.01),
    ):
        run_json_command("compile", "model.onnx", "--mesh", mesh, "--out", "nominal")
        shutil.rmtree("plan", ignore_errors=True)
        measurement_count = run_json_command(
            "calibrate", "plan", "nominal", "--out", "plan", "--settings", setting_count
        )["measurements"]
        errors = []
        for seed in SEEDS:
            simulate_random_die("nominal", seed, "--noise", noise)
            fit = run_json_command(
                "calibrate", "fit", "nominal", "--plan", "plan", "--readings", "readings.csv", "--output", "fit.csv"
            )
            compile_layer("--mesh", mesh, "--die", "fit.csv")
            error = run_json_command("verify", "design", "--data", "units.npy", "--die", "die.csv")["output_error"]
            errors.append([fit["cores"][0]["power_error"], error])
        (holdout_error, mean), worst = np.mean(errors, axis=0), np.max(errors, axis=0)[1]
        yield [mesh, f"{measurement_count:,}", f"{noise:.0%}", f"{holdout_error:.1%}", f"{mean:.2%}", f"{worst:.2%}"]


def benchmark_yield() -> TableRows:
    run_json_command("compile", EXAMPLE / "design.yaml", "--out", "design")
    for correction, trial_count in (("none", 1000), ("per-die", 20)):
        flags = ("--data", EXAMPLE / "test.npz", "--correction", correction, "--trials", trial_count)
        yield [correction, f"{trial_count:,}", f"{measure_command('yield', 'design', *flags, repeats=1)[0]:.1f} s"]


def benchmark_min_phase_bits(model: Path, test: Path, calibration: Path) -> TableRows:
    """Lowers `phase_bits` until accuracy drops by one point. Each method starts where the previous one stopped."""
    phase_bits = 10
    methods = {
        "nearest": ("--rounding", "nearest"),
        "best": (),
        "best, calibrated": ("--calibration", str(calibration)),
    }
    for name, flags in methods.items():
        while phase_bits >= 2:
            summary = run_json_command(
                "compile", model, "--data", test, "--phase-bits", phase_bits, "--out", "design", *flags
            )
            accuracy_drop = 100 * (summary["trained_accuracy"] - summary["hardware_accuracy"])
            yield [
                name,
                phase_bits,
                f"{summary['hardware_accuracy']:.2%}",
                f"{accuracy_drop:.2f}",
                f"{summary['output_error']:.1%}",
            ]
            if accuracy_drop >= 1:
                break
            phase_bits -= 1


if __name__ == "__main__":
    files = [Path(name).resolve() for name in sys.argv[2:]]
    header, rows = {
        "codes": ("phase bits,nearest,best,gain,power by nearest,power by best", benchmark_weight_error),
        "outputs": ("phase bits,nearest,best,calibrated,gain", benchmark_output_error),
        "speed": ("layer,tile,phase bits,nearest,best,ratio", benchmark_compile_time),
        "dies": ("σ of couplers,dead,nearest,local correction,best,best against local", benchmark_die_correction),
        "calibrate": ("mesh,measurements,noise,error held apart,weight error,worst", benchmark_calibration),
        "yield": ("correction,dies,time", benchmark_yield),
        "bits": ("rounding,phase bits,accuracy,points lost,output error", lambda: benchmark_min_phase_bits(*files)),
    }[sys.argv[1]]
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        print_table(header.split(","), rows())
