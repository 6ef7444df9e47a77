"""Checks butterfly and attenuator cores with NumPy, SAX and KLayout, using only the documented conventions."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from conftest import compute_relative_error, read_csv, run_command, run_json_command, save_matrix, simulate_design
from klayout import db
from polygons import ChipLayout, make_probe_region, measure_length_um
from test_circuit import CORE, EditableChip, lengthen_waveguide, list_extraction_violations, make_box_region
from test_netlist import load_sax_circuit
from test_tables import COUPLER

LOSSY_PROCESS = "extends: ideal\nwaveguide: {loss: 3 dB/cm}\ncoupler: {loss: 0.2 dB}\ncrossing: {loss: 0.3 dB}\ngrating: {loss: 4 dB}\n"


def generate_block_circulant(rng, output_count, input_count, size):
    coefficients = rng.normal(size=(-(-output_count // size), -(-input_count // size), size))
    i, j = np.ogrid[:output_count, :input_count]
    return rng.normal(size=(output_count, 1)) * coefficients[i // size, j // size, (i - j) % size]


def compute_interleaving(lane_count, size):
    """Returns the lane permutation of the crossings that precede the couplers of a transform of `size`."""
    return np.arange(lane_count).reshape(-1, 2, size // 2).transpose(0, 2, 1).ravel()


def build_butterfly_matrix(rows, mode_count):
    matrix = np.eye(mode_count, dtype=complex)
    for row in rows:
        mode, phasor = int(row["mode"]), np.exp(1j * float(row["phase_rad"]))
        if row["role"] == "twiddle" and mode == 0:
            matrix = matrix[compute_interleaving(mode_count, int(row["column"]) + 2)]
        matrix[mode] *= (phasor - 1) / 2 if row["role"] == "theta" else phasor
        if row["role"] == "twiddle":
            matrix[mode : mode + 2] = COUPLER @ matrix[mode : mode + 2]
    return matrix.real


def build_attenuator_matrix(rows, mode_count):
    matrix = np.zeros((mode_count, mode_count))
    for row in rows:
        sign = {"plus": 1, "minus": -1}[row["role"]]
        matrix[int(row["column"]), int(row["mode"])] += sign * np.sin(float(row["phase_rad"]) / 2) ** 2
    return matrix


def embed_program(program, matrix, shape):
    """Returns a layer matrix of `shape` that holds only the contribution of `program`, whose core applies `matrix`."""
    entries, layer = np.outer(program["row_gain"], program["column_gain"]) * matrix, np.zeros(shape)
    for (i, row), (j, column) in itertools.product(enumerate(program["rows"]), enumerate(program["columns"])):
        if row is not None and column is not None:
            layer[row, column] = entries[i, j]
    return layer


def read_programs():
    return json.loads(Path("design/programs.json").read_text())


@pytest.mark.parametrize(
    ("kind", "build_matrix"), [("butterfly", build_butterfly_matrix), ("attenuator", build_attenuator_matrix)]
)
def test_programs_reconstruct_the_weights(kind, build_matrix, rng):
    weights, x = generate_block_circulant(rng, 21, 35, 16), rng.normal(size=(50, 35)).astype("f4")
    run_command("compile", save_matrix(weights), "--fab", "ideal", "--mesh", kind, "--out", "design")
    rows = itertools.groupby(read_csv("design/phases.csv"), lambda row: row["program"])
    rebuilt = sum(
        embed_program(program, build_matrix(program_rows, 16), weights.shape)
        for program, (_, program_rows) in zip(read_programs(), rows, strict=True)
    )
    assert compute_relative_error(rebuilt, weights) < 0.004
    assert compute_relative_error(simulate_design("design", x), x @ rebuilt.T) < 0.01


@pytest.mark.parametrize(("kind", "mode_count"), [("butterfly", 8), ("attenuator", 3)])
def test_sax_matches_simulated_matrix_and_reported_loss(kind, mode_count, rng):
    Path("fab.yaml").write_text(LOSSY_PROCESS)
    # With 4-bit phases the matrix differs from the weights, so the comparison tests the netlist itself.
    flags = ("--fab", "fab.yaml", "--mesh", kind, "--phase-bits", 4, "--rounding", "nearest", "--max-output-error", 1)
    weights = generate_block_circulant(rng, mode_count, mode_count, mode_count)
    summary = run_json_command(
        "compile", save_matrix(weights), "--out", "design", "--input-bits", 16, "--adc-bits", 20, *flags
    )
    simulated, transmission = (
        simulate_design("design", np.eye(mode_count, dtype="f4")).T,
        10 ** (-summary["chip"]["loss_db"] / 10),
    )

    rows = read_csv("design/phases.csv")
    s_parameters = load_sax_circuit()(**{row["heater"]: {"voltage": float(row["phase_rad"]) / np.pi} for row in rows})
    if kind == "butterfly":
        reference = complex(s_parameters["c0_in_ref", "c0_out_ref"])
        assert abs(reference) ** 2 == pytest.approx(transmission, rel=1e-3)
        matrix = np.real(
            [
                [s_parameters[f"c0_in_m{j}", f"c0_out_m{i}"] / reference for j in range(mode_count)]
                for i in range(mode_count)
            ]
        )
    else:
        matrix = np.zeros((mode_count, mode_count))
        for row in rows:
            power = abs(complex(s_parameters[f"c0_in_m{row['mode']}", f"{row['heater']}_diode"])) ** 2 / transmission
            matrix[int(row["column"]), int(row["mode"])] += power if row["role"] == "plus" else -power
    assert (
        compute_relative_error(embed_program(read_programs()[0], matrix, weights.shape), simulated) < 1e-4
        and compute_relative_error(simulated, weights) > 0.02
    )


def find_crossings(core):
    """Returns the centres of the regions where the silicon is wide along both axes and under 10 µm across."""
    boxes = (polygon.bbox() for polygon in core.sized(-400).each_merged())
    return [box.center() for box in boxes if 3000 < box.width() < 10_000 and abs(box.width() - box.height()) < 100]


def trace_paths(chip):
    """Traces each input straight through the crossings. Returns its output port, length in µm and crossing count."""
    core, steps = chip.layers["core"], [db.Vector(7000 * x, 7000 * y) for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))]
    centres = find_crossings(core)
    pieces = core - sum((make_box_region(centre, 7000) for centre in centres), db.Region())
    ends = {
        (position.x, position.y): centre - step for centre in centres for step in steps for position in [centre + step]
    }
    probes = db.Region([db.Box(x - 2, y - 2, x + 2, y + 2) for x, y in ends])
    paths = {}
    for name, port in chip.ports.items():
        if port["direction"] == "in" and port["role"] in ("mode", "reference"):
            probe_region, length, crossing_count = make_probe_region(port), 0, -1
            while probe_region is not None:
                piece = pieces.interacting(probe_region)
                next_points = [
                    probe.bbox().center() for probe in probes.interacting(piece).not_interacting(probe_region).each()
                ]
                assert piece.count() == 1 and len(next_points) <= 1
                probe_region = make_box_region(ends[next_points[0].x, next_points[0].y], 2) if next_points else None
                length, crossing_count = length + measure_length_um(piece), crossing_count + 1
            outputs = (port_name for port_name, row in chip.ports.items() if row["direction"] == "out")
            (output,) = (
                port_name
                for port_name in outputs
                if not piece.interacting(make_probe_region(chip.ports[port_name])).is_empty()
            )
            paths[name] = (output, length, crossing_count)
    return paths


@pytest.mark.parametrize(
    ("fab", "mode_count", "flags"),
    [("siepic-ebeam", 4, ()), ("siepic-ebeam", 8, ("--die-size", "4.5x20")), ("cornerstone-soi220", 16, ())],
)
def test_butterfly_layout_passes_rules_and_has_correct_wiring_and_equal_paths(fab, mode_count, flags, rng):
    model = save_matrix(generate_block_circulant(rng, mode_count, mode_count, mode_count))
    run_command("compile", model, "--fab", fab, "--mesh", "butterfly", "--out", "design", *flags)
    chip = ChipLayout("design", fab)
    chip.assert_design_rules_hold()
    chip.assert_pads_drive_heaters()
    order, depth = np.arange(mode_count), int(np.log2(mode_count))
    for power in 2 * list(range(1, depth + 1)):
        order = order[compute_interleaving(mode_count, 2**power)]
    expected = {f"c0_in_m{start}": f"c0_out_m{end}" for end, start in enumerate(order)} | {"c0_in_ref": "c0_out_ref"}
    paths = trace_paths(chip)
    assert {name: path[0] for name, path in paths.items()} == expected
    assert np.ptp([path[1] for path in paths.values()]) < 0.2
    assert {path[2] for path in paths.values()} == {2 * (mode_count - 1 - depth)}


@pytest.fixture
def chip(rng):
    run_command(
        "compile", save_matrix(generate_block_circulant(rng, 4, 4, 4)), "--mesh", "butterfly", "--out", "design"
    )
    return EditableChip()


def test_flattened_and_merged_butterfly_gives_identical_results(chip, rng):
    x = rng.normal(size=(20, 4)).astype("f4")
    measures, outputs = run_json_command("check", "design")["measures"], simulate_design("design", x)
    chip.save_layout()
    assert run_json_command("check", "design")["measures"] == measures
    assert np.array_equal(simulate_design("design", x), outputs)


def cut_crossing(core, position):
    return core - make_box_region(position + db.Vector(0, 6500), 400, 200)


def bridge_crossing(core, position):
    return core + make_box_region(position + db.Vector(900, 900), 500)


def remove_crossing(core, position):
    return core - make_box_region(position, 7000, 18_000) + make_box_region(position, 7000, 250)


@pytest.mark.parametrize(
    ("edit", "crossing_index", "rule"),
    [(cut_crossing, 1, "open"), (bridge_crossing, 1, "crossing"), (remove_crossing, 0, "crossing")],
)
def test_check_detects_damaged_crossing_and_missing_dummy(edit, crossing_index, rule, chip):
    # From the top of the first column: mode 0's dummy, then the crossing of modes 1 and 2.
    position = sorted(find_crossings(chip.layers[CORE]), key=lambda centre: (centre.x, -centre.y))[crossing_index]
    chip.layers[CORE] = edit(chip.layers[CORE], position)
    chip.save_layout()
    assert rule in {violation["rule"] for violation in list_extraction_violations()}
    np.save("x.npy", np.ones((1, 4), "f4"))
    run_command("simulate", "design", "--data", "x.npy", "--output", "y.npy", status=1)
    assert not Path("y.npy").exists()


def test_path_mismatch_is_detected_after_a_crossing(chip):
    added_length_nm = lengthen_waveguide(chip, chip.locate_port("c0_in_m1") + db.Vector(300_000, 0), 100_000, 12_000)
    chip.save_layout()
    (violation,) = list_extraction_violations()
    assert violation["rule"] == "path-mismatch" and "mode 1 of core 0 has run" in violation["message"]
    assert run_json_command("check", "design", status=1)["measures"]["path_mismatch_um"] == pytest.approx(
        added_length_nm / 1e3, abs=0.05
    )
