"""Checks the generated layouts with KLayout."""

import json
from pathlib import Path

import klayout.lay
import numpy as np
import pytest
from conftest import run_command, save_convolution, save_matrix
from klayout import db
from polygons import ChipLayout, measure_length_um

SHUTTLE_DIE_FLAGS = ("--die-size", "11.47x4.9")


@pytest.mark.parametrize(
    ("fab", "mode_count", "flags"),
    [
        ("siepic-ebeam", 1, ()),
        ("siepic-ebeam", 2, ()),
        ("siepic-ebeam", 5, ("--mesh", "reck")),
        ("siepic-ebeam", 3, ("--mapping", "unrolled")),
        ("siepic-ebeam", 9, ("--die-size", "4.5x20")),
        ("siepic-ebeam", 16, SHUTTLE_DIE_FLAGS),
        ("cornerstone-soi220", 4, ("--mesh", "reck")),
        ("cornerstone-soi220", 16, ()),
    ],
)
def test_layout_passes_rules_and_has_correct_wiring_and_equal_paths(fab, mode_count, flags, rng):
    run_command(
        "compile", save_matrix(rng.normal(size=(6, 7))), "--fab", fab, "--tile", mode_count, "--out", "design", *flags
    )
    chip = ChipLayout("design", fab)
    chip.assert_design_rules_hold()
    chip.assert_heaters_match_modes()
    assert np.ptp(list(chip.measure_path_lengths().values())) < 0.2


def test_16_mode_core_takes_an_eighth_of_a_square_millimetre_per_mzi(rng):
    run_command("compile", save_matrix(rng.normal(size=(16, 16))), "--out", "design", *SHUTTLE_DIE_FLAGS)
    chip = ChipLayout("design", "siepic-ebeam")
    box = chip.layout.top_cell().dbbox()
    assert box.width() <= 11_470 and box.height() <= 4900 and box.area() / 256e6 < 0.13


def test_cornerstone_layout_has_required_die_size_cell_name_and_layers(rng):
    run_command("compile", save_matrix(rng.normal(size=(8, 8))), "--fab", "cornerstone-soi220", "--out", "design")
    layout = ChipLayout("design", "cornerstone-soi220").layout
    assert layout.top_cell().name.startswith("Cell0_") and layout.top_cell().dbbox() == db.DBox(0, 0, 11_470, 4900)
    assert {info.layer for info in layout.layer_infos()} == {3, 6, 39, 41, 99}


@pytest.mark.parametrize("fab", ["siepic-ebeam", "cornerstone-soi220"])
def test_spiral_lengths_match_their_port_names(fab, rng):
    run_command("compile", save_matrix(rng.normal(size=(4, 4))), "--fab", fab, "--out", "design")
    chip = ChipLayout("design", fab)
    short_length, long_length = (
        measure_length_um(chip.find_waveguide(f"test_spiral_{length}um_in")) for length in (5000, 20000)
    )
    assert long_length - short_length == pytest.approx(15_000, abs=0.5)


def test_klayout_loads_the_layer_properties(rng):
    run_command("compile", save_matrix(rng.normal(size=(2, 2))), "--out", "design")
    view = klayout.lay.LayoutView()
    view.load_layout("design/chip.gds")
    view.load_layer_props("design/chip.lyp")
    assert {(layer.name, layer.source_layer) for layer in view.each_layer()} >= {("core 1/0", 1), ("metal 12/0", 12)}


def measure_strip(strip):
    """Returns the length in µm, the area in µm² and the number of wide segments of `strip`."""
    return np.array([measure_length_um(strip), strip.area() / 1e6, strip.sized(-600).merged().count()])


def measure_tap_paths(chip, first_mode, tap_count):
    """Returns, for each tap, `measure_strip` of the path from the delay line's grating to the output of its mode."""
    line, cumulative, paths = chip.find_waveguide(f"c0_in_d{first_mode}"), np.zeros(3), []
    for mode in range(first_mode, first_mode + tap_count - 1):
        tap = chip.find_waveguide(f"c0_out_m{mode}")
        # Light couples between the two waveguides at their minimum separation, west of the core.
        pairs = tap.separation_check(line, 2500).each()
        nearest = min(
            (pair for pair in pairs if pair.bbox().left < tap.bbox().left + 100_000), key=db.EdgePair.distance
        )
        centre = nearest.bbox().center()
        cut_region = db.Region(db.Box(centre.x - 1, centre.y - 2500, centre.x + 1, centre.y + 2500))
        upstream, line = sorted(map(db.Region, (line - cut_region).each_merged()), key=lambda part: part.bbox().right)
        downstream = max(map(db.Region, (tap - cut_region).each_merged()), key=db.Region.area)
        cumulative += measure_strip(upstream)
        paths.append(cumulative + measure_strip(downstream))
    assert line.bbox().right == chip.find_waveguide(f"c0_out_m{first_mode + tap_count - 1}").bbox().right
    return np.array([*paths, cumulative + measure_strip(line)])


@pytest.mark.parametrize(
    ("fab", "shape", "kernel", "rate"),
    [
        ("siepic-ebeam", (1, 12, 12), (3, 3), 10),
        ("siepic-ebeam", (2, 28, 28), (2, 2), 50),
        ("siepic-ebeam", (1, 5, 5), (2, 1), 200),
        ("cornerstone-soi220", (1, 8, 8), (2, 2), 25),
    ],
)
def test_tap_delays_match_the_schedule(fab, shape, kernel, rate, rng):
    run_command("compile", save_convolution(rng, shape, kernel, rate), "--fab", fab, "--out", "design")
    chip = ChipLayout("design", fab)
    chip.assert_design_rules_hold()
    chip.assert_heaters_match_modes()
    (layer,) = json.loads(Path("design/schedule.json").read_text())["layers"]
    scale = {"nm": 1e-3, "µm": 1, "mm": 1e3, "m": 1e6}
    expected_lengths = [float(number) * scale[unit] for number, unit in map(str.split, layer["line"]["lengths"])]
    narrow_width, group_index = {"siepic-ebeam": (0.5, 4.191), "cornerstone-soi220": (0.45, 4.3)}[fab]
    period = 299_792.458 / rate
    reference = chip.measure_path_lengths()["c0_in_ref"]
    for channel in range(shape[0]):
        measured = measure_tap_paths(chip, channel * len(expected_lengths), len(expected_lengths))
        assert measured[0, 0] == pytest.approx(reference, abs=2)
        length, area, wide_segment_count = (measured - measured[0]).T
        assert abs(length - expected_lengths).max() < 0.002 * period / group_index
        # The group index is 3.738 at 2 µm and varies as 1/width², so a 50 µm taper counts as wider than its area implies.
        wide_length = (area - narrow_width * length) / (2 - narrow_width) + 2 * wide_segment_count * 50 * (
            2 / (2 + narrow_width) - 0.5
        )
        periods = (group_index * (length - wide_length) + 3.738 * wide_length) / period
        assert periods == pytest.approx(sorted(layer["delays"]), abs=0.002)
