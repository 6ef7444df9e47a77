"""Loads the exported netlist with SAX's own component models, and compares the result with the simulator."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import sax
from conftest import compute_relative_error, read_csv, run_command, save_convolution, save_matrix, simulate_design


def load_sax_circuit(file_name="netlist.json"):
    netlist = json.loads(Path("design", file_name).read_text())
    models = {
        instance["component"]: getattr(sax.models, instance["component"]) for instance in netlist["instances"].values()
    }
    return sax.circuit(netlist, models)[0]


@pytest.mark.parametrize(("mesh", "mode_count"), [("clements", 5), ("reck", 4)])
def test_sax_matches_simulated_matrix(mesh, mode_count, rng):
    lossy_process = "extends: ideal\nwaveguide: {loss: 3 dB/cm}\ncoupler: {loss: 0.2 dB}\ngrating: {loss: 4 dB}\n"
    Path("fab.yaml").write_text(lossy_process)
    # With 5-bit phases the matrix differs from the weights, so the comparison tests the netlist itself.
    flags = ("--fab", "fab.yaml", "--mesh", mesh, "--tile", mode_count, "--phase-bits", 5, "--rounding", "nearest")
    flags += ("--max-output-error", 1)
    weights = rng.normal(size=(mode_count, mode_count))
    run_command("compile", save_matrix(weights), "--out", "design", "--input-bits", 16, "--adc-bits", 20, *flags)
    simulated = simulate_design("design", np.eye(mode_count, dtype="f4")).T

    s_parameters = load_sax_circuit()(
        **{row["heater"]: {"voltage": float(row["phase_rad"]) / np.pi} for row in read_csv("design/phases.csv")}
    )
    matrix = np.array(
        [[s_parameters[f"c0_in_m{j}", f"c0_out_m{i}"] for j in range(mode_count)] for i in range(mode_count)]
    )
    reference = complex(s_parameters["c0_in_ref", "c0_out_ref"])
    (program,) = json.loads(Path("design/programs.json").read_text())
    sax_weights = np.outer(program["row_gain"], program["column_gain"]) * (matrix / reference).real
    assert compute_relative_error(sax_weights, simulated) < 1e-4 and compute_relative_error(simulated, weights) > 0.05
    assert -20 * np.log10(abs(reference)) > 8 + 0.4 * 2 * mode_count


def test_sax_matches_scheduled_delays_and_tap_fields(rng):
    run_command("compile", save_convolution(rng, (1, 6, 6), (2, 2), 20), "--tile", 4, "--out", "design")
    (layer,) = json.loads(Path("design/schedule.json").read_text())["layers"]
    # With every MZI in its bar state, each tap's light exits at the output of its own mode.
    bar_settings = {row["heater"]: {"voltage": 1.0} for row in read_csv("design/phases.csv") if row["role"] == "theta"}
    wavelengths = np.array([1.55, 1.550001])
    s_parameters = load_sax_circuit()(wl=wavelengths, **bar_settings)
    fields = np.array(
        [s_parameters["c0_in_d0", f"c0_out_m{mode}"] / s_parameters["c0_in_ref", "c0_out_ref"] for mode in range(4)]
    )
    gigahertz = 299_792.458 / wavelengths
    periods = np.angle(fields[:, 1] / fields[:, 0]) / (2 * np.pi * np.diff(gigahertz)) * 20
    assert periods == pytest.approx(sorted(layer["delays"]), abs=1e-3)
    gain = 10 ** (float(layer["line"]["receiver_gain"].split()[0]) / 20)
    assert abs(fields[:, 0]) * gain == pytest.approx(layer["line"]["fields"], rel=1e-4)


@pytest.mark.parametrize("mesh", ["clements", "butterfly", "attenuator"])
def test_both_port_namings_give_the_same_circuit(mesh, rng):
    circulant = rng.normal(size=4)[np.subtract.outer(range(4), range(4))]
    run_command("compile", save_matrix(circulant), "--mesh", mesh, "--tile", 4, "--out", "design")
    settings = {row["heater"]: {"voltage": rng.uniform(0, 2)} for row in read_csv("design/phases.csv")}
    expected = load_sax_circuit()(**settings)
    try:
        sax.set_port_naming_strategy("optical")
        jax.clear_caches()  # A compiled model keeps its port names.
        actual = load_sax_circuit("netlist.optical.json")(**settings)
    finally:
        sax.set_port_naming_strategy("inout")
        jax.clear_caches()
    assert actual.keys() == expected.keys()
    assert compute_relative_error(np.array([actual[key] for key in expected]), np.array(list(expected.values()))) < 1e-9
