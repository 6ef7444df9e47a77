"""Layout versus schematic: KLayout inserts defects into a compiled chip that no width or space rule detects."""

from pathlib import Path

import numpy as np
import pytest
from conftest import (
    compute_relative_error,
    read_csv,
    run_command,
    run_json_command,
    save_matrix,
    save_model,
    simulate_design,
)
from klayout import db
from onnx import helper

CORE, HEATER, METAL, OPENING = 1, 11, 12, 13
THETA_HEATER = "c0_v1_m1_theta"


class EditableChip:
    """A design's layout, flattened and merged so that an edit changes only one location."""

    def __init__(self, design_directory="design"):
        self.design_directory, self.layout = Path(design_directory), db.Layout()
        self.layout.read(f"{design_directory}/chip.gds")
        top = self.layout.top_cell().flatten(True)
        self.layers = {
            self.layout.get_info(index).layer: db.Region(top.shapes(index)).merged()
            for index in self.layout.layer_indexes()
            if self.layout.get_info(index).datatype == 0
        }

    def read_position(self, table, key, name):
        row = next(row for row in read_csv(self.design_directory / table) if row[key] == name)
        return db.DPoint(float(row["x_um"]), float(row["y_um"])).to_itype(0.001)

    def locate_pad(self, name):
        return self.read_position("pads.csv", "heater", name)

    def locate_port(self, name):
        return self.read_position("ports.csv", "port", name)

    def find_heater(self, name):
        return self.layers[HEATER].interacting(
            self.layers[METAL].interacting(make_box_region(self.locate_pad(name), 1))
        )

    def locate_heated_waveguide(self, name):
        """Returns the centre of the waveguide under the heater `name`."""
        return (self.layers[CORE] & self.find_heater(name)).bbox().center()

    def save_layout(self):
        top = self.layout.top_cell()
        for layer, region in self.layers.items():
            top.shapes(self.layout.layer(layer, 0)).assign(db.Shapes())
            top.shapes(self.layout.layer(layer, 0)).insert(region.merged())
        options = db.SaveLayoutOptions()
        options.gds2_max_vertex_count = 1000
        self.layout.write(str(self.design_directory / "chip.gds"), options)


def make_box_region(point, half_width, half_height=None):
    """Returns a rectangle centred on `point`, which is a square if `half_height` is omitted."""
    return db.Region(db.Box(point, point).enlarged(half_width, half_height or half_width))


def lengthen_waveguide(chip, position, span_nm, height_nm):
    """Inserts a raised-cosine detour in a horizontal waveguide at `position`. Returns the added length in nm."""
    x = np.linspace(-span_nm / 2, span_nm / 2, 101)
    y = height_nm * np.cos(np.pi * x / span_nm) ** 2
    centreline = [db.DPoint(x[0] - 500, 0), *map(db.DPoint, x, y), db.DPoint(x[-1] + 500, 0)]
    chip.layers[CORE] -= make_box_region(position, span_nm // 2, 300)
    chip.layers[CORE].insert(db.DPath(centreline, 500).polygon().to_itype(1).moved(position.x, position.y))
    return np.hypot(np.diff(x), np.diff(y)).sum() - span_nm


@pytest.fixture
def chip(rng):
    run_command("compile", save_matrix(rng.normal(size=(4, 4))), "--tile", 4, "--out", "design")
    np.save("x.npy", rng.normal(size=(50, 4)).astype("f4"))
    return EditableChip()


def list_extraction_violations():
    """Returns the violations of `check` other than `unexpected-geometry`, which every edit causes."""
    return [
        violation
        for violation in run_json_command("check", "design", status=1)["violations"]
        if violation["rule"] != "unexpected-geometry"
    ]


def list_violated_rules():
    return {violation["rule"] for violation in list_extraction_violations()}


def test_flattened_and_merged_layout_gives_identical_results(chip):
    x = np.load("x.npy")
    measures, outputs = run_json_command("check", "design")["measures"], simulate_design("design", x)
    lengths = [
        polygon.perimeter() / 2 for polygon in chip.layers[CORE].interacting(chip.find_heater(THETA_HEATER)).each()
    ]
    chip.save_layout()
    assert run_json_command("check", "design")["measures"] == measures
    assert np.array_equal(simulate_design("design", x), outputs)
    # KLayout's perimeter includes two tapers. The process has 3 dB/cm, 5 dB a grating and 0.14 dB a coupler.
    assert measures["loss_db"] == pytest.approx((lengths[0] - 2 * 155_000) * 3e-7 + 10 + 18 * 0.14, abs=0.01)


def make_erase_edit(layer, locate, *half_sizes):
    """Returns an edit that erases a rectangle on `layer` at `locate(chip)`."""

    def apply_edit(chip):
        chip.layers[layer] -= make_box_region(locate(chip), *half_sizes)

    return apply_edit


def make_draw_edit(layer, locate, *half_sizes):
    """Returns an edit that adds a rectangle on `layer` at `locate(chip)`."""

    def apply_edit(chip):
        chip.layers[layer] += make_box_region(locate(chip), *half_sizes)

    return apply_edit


def make_theta_locator(dx=0, dy=0):
    return lambda chip: chip.locate_heated_waveguide(THETA_HEATER) + db.Vector(dx, dy)


def make_input_locator(dx=0, dy=0):
    return lambda chip: chip.locate_port("c0_in_m1") + db.Vector(dx, dy)


def bridge_pads(first, second):
    def apply_edit(chip):
        chip.layers[METAL].insert(db.Path([chip.locate_pad(first), chip.locate_pad(second)], 20_000).polygon())

    return apply_edit


def swap_pads(chip):
    table = chip.design_directory / "pads.csv"
    table.write_text(
        table.read_text().replace(THETA_HEATER, "@").replace("c0_v1_m1_phi", THETA_HEATER).replace("@", "c0_v1_m1_phi")
    )


def offset_heater(chip):
    heater = chip.find_heater(THETA_HEATER)
    chip.layers[HEATER] = chip.layers[HEATER] - heater + heater.moved(0, 2500)


def remove_heater(chip):
    chip.layers[HEATER] -= chip.find_heater(THETA_HEATER)


def remove_return(chip):
    wires = chip.layers[METAL].interacting(chip.find_heater(THETA_HEATER))
    chip.layers[METAL] -= wires.not_interacting(make_box_region(chip.locate_pad(THETA_HEATER), 1)) & chip.find_heater(
        THETA_HEATER
    ).sized(9000)


def widen_coupler_gap(chip):
    gaps = chip.layers[CORE].space_check(210).polygons().merged()
    gap = min((polygon.bbox() for polygon in gaps.each() if polygon.bbox().width() > 15_000), key=lambda box: box.left)
    chip.layers[CORE] -= db.Region(gap.enlarged(0, 4))


@pytest.mark.parametrize(
    "rule,edit",
    [
        ("open", make_erase_edit(CORE, make_theta_locator(), 100, 1000)),
        ("open", make_erase_edit(CORE, make_theta_locator(0, 200), 2000, 300)),
        ("open", make_erase_edit(CORE, make_input_locator(-158_000), 10_000)),
        ("open", make_erase_edit(CORE, make_input_locator(-50_000), 200, 10_000)),
        ("open", make_erase_edit(HEATER, make_theta_locator(), 4000)),
        ("open", make_erase_edit(OPENING, lambda chip: chip.locate_pad(THETA_HEATER), 40_000)),
        ("open", remove_heater),
        ("open", remove_return),
        ("short", bridge_pads(THETA_HEATER, "c0_v1_m1_phi")),
        ("short", make_draw_edit(METAL, make_theta_locator(), 5000)),
        ("short", make_draw_edit(CORE, make_theta_locator(0, -25_000), 250, 25_000)),
        ("short", make_erase_edit(CORE, make_theta_locator(), 100)),
        ("heater", swap_pads),
        ("heater", offset_heater),
        ("coupler", widen_coupler_gap),
        ("coupler", make_draw_edit(CORE, make_input_locator(20_000, 700), 8000, 250)),
    ],
)
def test_circuit_defect_fails_check_verify_and_simulate(chip, rule, edit):
    edit(chip)
    chip.save_layout()
    assert rule in list_violated_rules()
    assert rule in {
        violation["rule"]
        for violation in run_json_command("verify", "design", "--data", "x.npy", status=1)["violations"]
    }
    run_command("simulate", "design", "--data", "x.npy", "--output", "y.npy", status=1)
    assert not Path("y.npy").exists()


TRENCH = 201


def remove_terminator(chip):
    tip = min(chip.layers[CORE].width_check(100).each(), key=lambda pair: pair.bbox().left).bbox().center()
    chip.layers[CORE] -= make_box_region(tip, 5000, 400)


@pytest.mark.parametrize(
    "edit",
    [
        remove_terminator,
        make_erase_edit(METAL, lambda chip: chip.locate_pad(THETA_HEATER) + db.Vector(20_000, 37_500), 5000, 1000),
        make_draw_edit(TRENCH, make_input_locator(60_000), 10_000),
        make_draw_edit(METAL, make_input_locator(-158_000), 30_000),
        make_draw_edit(CORE, make_input_locator(60_000, 2000), 300),
        make_draw_edit(HEATER, make_theta_locator(), 20_000, 3000),
        make_erase_edit(CORE, make_input_locator(-157_000), 2000, 6000),
        make_erase_edit(OPENING, lambda chip: chip.locate_pad(THETA_HEATER) + db.Vector(25_000, 0), 15_000, 40_000),
    ],
)
def test_modified_device_is_unexpected_geometry(chip, edit):
    chip.layers[TRENCH] = db.Region()
    edit(chip)
    chip.save_layout()
    for command in (("check", "design"), ("verify", "design", "--data", "x.npy")):
        assert "unexpected-geometry" in {
            violation["rule"] for violation in run_json_command(*command, status=1)["violations"]
        }


def test_shapes_in_free_space_are_legal(chip):
    expected_measures = run_json_command("check", "design")["measures"]
    for layer in (CORE, METAL):
        make_draw_edit(layer, make_input_locator(100_000, 60_000), 20_000)(chip)
    chip.save_layout()
    verdict = run_json_command("check", "design")
    assert verdict["violations"] == [] and verdict["measures"] == expected_measures


def test_waveguide_cut_is_reported_at_its_position(chip):
    position = chip.locate_heated_waveguide(THETA_HEATER) + db.Vector(0, -50_000)
    chip.layers[CORE] -= make_box_region(position, 1000)
    chip.save_layout()
    (violation,) = list_extraction_violations()
    assert db.DPoint(violation["x_um"], violation["y_um"]).distance(position.to_dtype(0.001)) < 1.5


def test_longer_arm_adds_the_phase_of_its_extra_length(chip):
    x = np.load("x.npy")
    original_outputs = simulate_design("design", x)
    phase = (
        2
        * np.pi
        * 2.4455
        * lengthen_waveguide(chip, chip.locate_heated_waveguide(THETA_HEATER) + db.Vector(0, -50_000), 60_000, 1500)
        / 1550
    )
    chip.save_layout()
    (violation,) = list_extraction_violations()
    assert violation["rule"] == "arm-imbalance" and f"{-phase:.2f} rad" in violation["message"]
    run_command("verify", "design", "--data", "x.npy", status=1)
    assert compute_relative_error(simulate_design("design", x), original_outputs) > 0.1


def test_longer_input_waveguide_fails_path_mismatch_and_delay(chip):
    added_length_nm = lengthen_waveguide(chip, chip.locate_port("c0_in_m1") + db.Vector(60_000, 0), 100_000, 15_000)
    chip.save_layout()
    result = run_json_command("check", "design", status=1)
    assert list_violated_rules() == {"path-mismatch"}
    assert result["measures"]["path_mismatch_um"] == pytest.approx(added_length_nm / 1000, abs=0.005)
    manifest = Path("design/manifest.json")
    manifest.write_text(manifest.read_text().replace('"10 GBd"', '"200 GBd"'))
    assert run_json_command("verify", "design", "--data", "x.npy", status=1)["violations"][0]["rule"] == "delay"


def test_tight_bend_and_changed_width_are_detected(chip):
    lengthen_waveguide(chip, chip.locate_port("c0_in_m1") + db.Vector(60_000, 0), 10_000, 1400)
    chip.layers[CORE] -= make_box_region(chip.locate_port("c0_in_m2") + db.Vector(60_000, 300), 5000, 70)
    chip.save_layout()
    assert list_violated_rules() == {"bend-radius", "waveguide-width"}


def test_spiral_length_must_match_its_port_name(chip):
    name = next(row["port"] for row in read_csv("design/ports.csv") if row["port"].endswith("um_out"))
    lengthen_waveguide(chip, chip.locate_port(name) + db.Vector(60_000, 0), 100_000, -15_000)
    chip.save_layout()
    assert list_violated_rules() == {"spiral-length"}
    run_command("verify", "design", "--data", "x.npy", status=1)
    run_command("simulate", "design", "--data", "x.npy", "--output", "y.npy")


def test_narrowed_wire_fails_current_density(chip):
    pad, wire = (
        chip.locate_pad(THETA_HEATER),
        chip.layers[METAL].interacting(make_box_region(chip.locate_pad(THETA_HEATER), 1)),
    )
    contact = (wire & chip.find_heater(THETA_HEATER)).bbox().center()
    chip.layers[METAL] = chip.layers[METAL] - wire + make_box_region(pad, 37_500) + make_box_region(contact, 4000)
    bend = db.Point(contact.x, pad.y)
    chip.layers[METAL].insert(db.Path([contact, bend, pad], 5500).polygon())
    chip.save_layout()
    # A heater of 400 ohms at 5 V.
    assert run_json_command("check", "design", status=1)["measures"]["wire_current_ma_per_um"] == pytest.approx(
        12.5 / 5.5
    )
    assert "current-density" in list_violated_rules()


def compile_convolution(rng, image, kernel, *flags):
    weights = {"w": rng.normal(size=(2, 1, *kernel))}
    model = save_model([helper.make_node("Conv", ["x", "w"], ["y"])], [1, *image], weights)
    np.save("x.npy", rng.normal(size=(20, 1, *image)).astype("f4"))
    return run_json_command("compile", model, "--data", "x.npy", "--delay", "optical", "--out", "design", *flags)


@pytest.mark.parametrize("fab", ["siepic-ebeam", "cornerstone-soi220", "ideal"])
@pytest.mark.parametrize("image,kernel", [((3, 3), (2, 2)), ((6, 7), (3, 3)), ((1, 20), (1, 2))])
def test_compiled_delay_lines_pass_check(fab, image, kernel, rng):
    # The delay lines need a larger die than CORNERSTONE offers.
    Path("fab.yaml").write_text(f"extends: {fab}\noutline: {{sizes: []}}\n")
    result = compile_convolution(rng, image, kernel, "--fab", "fab.yaml", "--die-size", "26x33")
    assert result["chip"]["heaters"] > 0 and "delay_line" in {row["role"] for row in read_csv("design/ports.csv")}


def find_wide_straights(chip):
    """Returns the centres of the wide spiral segments, longest first. Gratings, which are wider, are excluded."""
    wide = chip.layers[CORE].sized(-900) - chip.layers[CORE].sized(-1100).sized(200_000, 10_000)
    boxes = [polygon.bbox() for polygon in wide.each() if polygon.bbox().height() <= 200]
    return [box.center() for box in sorted(boxes, key=lambda box: -box.width())]


def narrow_longest_straight(chip):
    """Narrows a wide segment, which increases its group delay but not its length."""
    position = find_wide_straights(chip)[0]
    chip.layers[CORE] = (
        chip.layers[CORE] - make_box_region(position, 500_000, 1100) + make_box_region(position, 500_000, 250)
    )


def reduce_first_tap_coupling(chip):
    gaps = [polygon.bbox() for polygon in chip.layers[CORE].space_check(210).polygons().merged().each()]
    tap = max((box for box in gaps if box.width() > 5000), key=lambda box: (-box.left // 100_000, box.top))
    chip.layers[CORE] -= db.Region(tap.enlarged(0, 20))


def remove_trim(chip):
    chip.layers[HEATER] -= chip.find_heater("c0_d_m2_trim")


def swap_trims(chip):
    table = chip.design_directory / "pads.csv"
    table.write_text(table.read_text().replace("d_m1_", "@").replace("d_m2_", "d_m1_").replace("@", "d_m2_"))


def increase_wide_group_index(chip):
    """Increases the group index by 0.3%, so that only the last tap's delay changes by over 1% of a period."""
    manifest = chip.design_directory / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"group_index": 3.738', '"group_index": 3.75'))


@pytest.mark.parametrize(
    "rule,edit",
    [
        ("delay", narrow_longest_straight),
        ("delay", increase_wide_group_index),
        ("open", make_erase_edit(CORE, lambda chip: find_wide_straights(chip)[0], 1500)),
        ("short", make_draw_edit(CORE, lambda chip: find_wide_straights(chip)[0], 250, 50_000)),
        ("coupler", reduce_first_tap_coupling),
        ("open", remove_trim),
        ("open", swap_trims),
    ],
)
def test_wrong_delay_line_fails_check_and_verify(rule, edit, rng):
    compile_convolution(rng, (3, 3), (2, 2))
    chip = EditableChip()
    chip.save_layout()
    run_command("check", "design")
    edit(chip)
    chip.save_layout()
    assert rule in list_violated_rules()
    assert rule in {
        violation["rule"]
        for violation in run_json_command("verify", "design", "--data", "x.npy", status=1)["violations"]
    }
