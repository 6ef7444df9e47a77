"""Reconstructs matrices from the exported tables with NumPy, using only the documented conventions."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from conftest import compute_relative_error, read_csv, run_command, save_matrix, simulate_design

COUPLER = np.array([[1, 1j], [1j, 1]]) / np.sqrt(2)


def build_mesh_matrix(rows, mode_count, is_attenuator=False):
    """Returns the transfer matrix of the phase table `rows`, which are in the order of propagation."""
    matrix = np.eye(mode_count, dtype=complex)
    for row in rows:
        mode, phasor = int(row["mode"]), np.exp(1j * float(row["phase_rad"]))
        mzi = COUPLER @ np.diag([phasor, 1]) @ COUPLER
        if row["role"] != "theta":
            matrix[mode] *= phasor
        elif is_attenuator:
            matrix[mode] *= mzi[0, 0]
        else:
            matrix[mode : mode + 2] = mzi @ matrix[mode : mode + 2]
    return matrix


@pytest.mark.parametrize("kind", ["clements", "reck"])
@pytest.mark.parametrize("size", [1, 2, 3, 16, 41, 150])
def test_decomposed_phases_reconstruct_the_unitary(size, kind, rng):
    unitary, _ = np.linalg.qr(rng.normal(size=(size, size)) + 1j * rng.normal(size=(size, size)))
    np.save("u.npy", unitary)
    run_command("decompose", "u.npy", "--mesh", kind, "--output", "p.csv")
    assert np.abs(build_mesh_matrix(read_csv("p.csv"), size) - unitary).max() < 1e-12


@pytest.mark.parametrize(("kind", "tile"), [("clements", 16), ("reck", 5)])
def test_programs_reconstruct_the_weights(kind, tile, rng):
    weights, x = rng.normal(size=(21, 35)), rng.normal(size=(50, 35)).astype("f4")
    run_command("compile", save_matrix(weights), "--fab", "ideal", "--mesh", kind, "--tile", tile, "--out", "design")
    rows = read_csv("design/phases.csv")
    sections = {
        key: list(section_rows)
        for key, section_rows in itertools.groupby(rows, lambda row: (int(row["program"]), row["section"]))
    }
    rebuilt = np.zeros_like(weights)
    for program in json.loads(Path("design/programs.json").read_text()):
        v, s, u = (build_mesh_matrix(sections[program["program"], section], tile, section == "s") for section in "vsu")
        entries = np.outer(program["row_gain"], program["column_gain"]) * (u @ s @ v).real
        for (i, row), (j, column) in itertools.product(enumerate(program["rows"]), enumerate(program["columns"])):
            if row is not None and column is not None:
                rebuilt[row, column] += entries[i, j]
    assert compute_relative_error(rebuilt, weights) < 0.004
    assert compute_relative_error(simulate_design("design", x), x @ rebuilt.T) < 0.01
