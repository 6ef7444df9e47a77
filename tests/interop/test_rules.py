"""Compares the design rule checker with KLayout's, on files that KLayout writes."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import run_command, run_json_command
from klayout import db, rdb

PITCH, SITE_COUNT = 1_000_000, 400
TOLERANCE = 2
# As in SiEPIC's deck: the GDSII layer, width and space in nanometres, and the angle limit of each.
LAYERS = {"core": (1, 60, 70, 80, 80), "heater": (11, 3000, 3000, 70, 90), "metal": (12, 5000, 8000, 70, 90)}
CHECK_COMMAND = ("check", "foreign.gds", "--fab", "siepic-ebeam")


def create_layout():
    chip = db.Layout()
    top = chip.create_cell("foreign")
    top.shapes(chip.layer(99, 0)).insert(db.Box(-PITCH, -PITCH, 21 * PITCH, 21 * PITCH))
    return chip, top


def place_cell(rng, top, cell, site_index):
    transform = db.Trans(int(rng.integers(4)), bool(rng.integers(2)), site_index % 20 * PITCH, site_index // 20 * PITCH)
    top.insert(db.CellInstArray(cell.cell_index(), transform))


def compute_site_index(x, y):
    return round(x / PITCH) + 20 * round(y / PITCH)


def collect_violation_sites(violations, rule):
    return {
        compute_site_index(1000 * violation["x_um"], 1000 * violation["y_um"])
        for violation in violations
        if violation["rule"] == rule
    }


def collect_klayout_sites(shapes):
    return {compute_site_index(shape.bbox().center().x, shape.bbox().center().y) for shape in shapes.each()}


def merge_layer(chip, layer):
    return db.Region(chip.top_cell().begin_shapes_rec(chip.layer(layer, 0))).merged()


def generate_random_shape(rng, unit):
    """Returns a box, rotated box, ellipse, frame or path whose size is a few times `unit`."""

    def draw_length(low, high):
        return 2 * int(rng.uniform(low, high) * unit / 2)

    kind, transform = rng.integers(5), db.Trans(int(rng.integers(4)), False, draw_length(-4, 4), draw_length(-4, 4))
    box = db.Box(0, 0, draw_length(0.8, 5), draw_length(0.8, 5))
    if kind == 0:
        return box.transformed(transform)
    if kind == 1:
        return db.Polygon(box).transformed(db.ICplxTrans(1, rng.uniform(0, 360), False, transform.disp))
    if kind == 2:
        return db.Polygon.ellipse(box.enlarged(unit, unit), 24).transformed(transform)
    if kind == 3:
        frame = db.Polygon(box.enlarged(draw_length(0.9, 2), draw_length(0.9, 2)))
        frame.insert_hole(box)
        return frame.transformed(transform)
    corner = db.Point(draw_length(3, 6), 0)
    points = [db.Point(0, 0), corner, corner + db.Vector(draw_length(0, 4) * int(rng.integers(2)), draw_length(3, 6))]
    width = draw_length(0.9, 2)
    end_extension = [0, width // 2, draw_length(0, 1)][rng.integers(3)]
    return db.Path(points, width, end_extension, end_extension).transformed(transform)


@pytest.mark.parametrize("name", LAYERS)
def test_width_and_space_agree_on_overlapping_shapes_in_arrays(name, rng):
    (chip, top), (layer, width, space, width_angle, space_angle) = create_layout(), LAYERS[name]
    for site_index in range(SITE_COUNT):
        leaf, cell = chip.create_cell(f"leaf{site_index}"), chip.create_cell(f"site{site_index}")
        leaf.shapes(chip.layer(layer, 0)).insert(generate_random_shape(rng, width))
        cell.shapes(chip.layer(layer, 0)).insert(generate_random_shape(rng, width))
        step = db.Vector(int(rng.uniform(2, 12) * space), 0)
        cell.insert(db.CellInstArray(leaf.cell_index(), db.Trans(), step, db.Vector(0, 1), int(rng.integers(1, 3)), 1))
        place_cell(rng, top, cell, site_index)
    chip.write("foreign.gds")
    violations, region = run_json_command(*CHECK_COMMAND, status=1)["violations"], merge_layer(chip, layer)
    checks = [("width", region.width_check, width, width_angle), ("space", region.space_check, space, space_angle)]
    for rule, check, limit, angle in checks:
        # KLayout rounds distances to the grid, and reports a corner that touches an edge under both width and space.
        required_sites, allowed_sites = (
            collect_klayout_sites(
                check(limit - TOLERANCE + margin, False, db.Metrics.Euclidian, min(angle + margin, 90))
            )
            for margin in (-1, 1)
        )
        assert 10 < len(required_sites) < SITE_COUNT - 10
        actual = collect_violation_sites(violations, f"{name}-{rule}")
        touching_sites = collect_violation_sites(
            [violation for violation in violations if "space is 0 µm" in violation["message"]], f"{name}-space"
        )
        assert required_sites - touching_sites <= actual <= allowed_sites | touching_sites


def test_rules_between_layers_agree(rng):
    chip, top = create_layout()
    for site_index in range(SITE_COUNT):
        cell = chip.create_cell(f"site{site_index}")
        for layer, size, spread in [(12, 40, 0), (11, 8, 25), (13, 20, 12), (201, 20, 70)]:
            x, y = (int(value) for value in rng.uniform(-1000, 1000, 2) * spread)
            cell.shapes(chip.layer(layer, 0)).insert(db.Box(1000 * size, 1000 * size).moved(x, y))
        place_cell(rng, top, cell, site_index)
    chip.write("foreign.gds")
    violations = run_json_command(*CHECK_COMMAND, status=1)["violations"]
    metal, heater, opening, trench = (merge_layer(chip, layer) for layer in (12, 11, 13, 201))
    for rule, markers in {
        "metal-heater-overlap": [metal.overlap_check(heater, 3000 - TOLERANCE)],
        "trench-metal-separation": [trench.separation_check(metal, 20_000 - TOLERANCE), trench & metal],
        "metal-opening-enclosure": [metal.enclosing_check(opening, 2500 - TOLERANCE), opening - metal],
    }.items():
        expected = set().union(*map(collect_klayout_sites, markers))
        assert 10 < len(expected) < SITE_COUNT - 10
        assert collect_violation_sites(violations, rule) == expected, rule


def test_density_agrees_in_every_window(rng):
    chip, top = create_layout()
    for x, y in rng.integers(0, 20 * PITCH, (600, 2)).tolist():
        shape = db.Polygon(db.Box(900_000, 500_000)).transformed(db.ICplxTrans(1, rng.uniform(0, 90), False, x, y))
        top.shapes(chip.layer(12, 0)).insert(shape)
    chip.write("foreign.gds")
    rule = "{layer: metal, min: 0.3, max: 0.6, window: 2 mm}"
    Path("fab.yaml").write_text(f"name: dense\nextends: siepic-ebeam\nrules: {{densities: [{rule}]}}")
    violations, metal = (
        run_json_command("check", "foreign.gds", "--fab", "fab.yaml", status=1)["violations"],
        merge_layer(chip, 12),
    )
    windows = [db.Box(2 * PITCH, 2 * PITCH).moved(2 * PITCH * x, 2 * PITCH * y) for x, y in np.ndindex(11, 11)]
    expected = [
        window.center() for window in windows if not 0.3 <= (metal & db.Region(window)).area() / window.area() <= 0.6
    ]
    assert 10 < len(expected) < 111
    actual = [
        (1000 * violation["x_um"], 1000 * violation["y_um"])
        for violation in violations
        if violation["rule"] == "metal-density"
    ]
    assert actual == [(centre.x, centre.y) for centre in expected]


@pytest.mark.parametrize("unit_um", [0.001, 0.0005, 0.01])
def test_klayout_opens_the_markers_and_all_formats_list_the_same_violations(unit_um):
    chip = db.Layout()
    chip.dbu = unit_um
    top = chip.create_cell("foreign")
    top.shapes(chip.layer(99, 0)).insert(db.DBox(1000, 1000))
    for x in (100, 200):
        top.shapes(chip.layer(12, 0)).insert(db.DBox(4, 50).moved(x, -30))
    chip.write("foreign.gds")
    Path("waivers.yaml").write_text(
        "waivers: [{rule: metal-width, at: [200 um, -30 um], reason: 'a <fuse> & it''s ok'}]"
    )
    arguments = (*CHECK_COMMAND, "--waivers", "waivers.yaml")
    run_command(*arguments, "--markers", "markers.lyrdb", status=1)

    markers = rdb.ReportDatabase()
    markers.load("markers.lyrdb")
    items = list(markers.each_item_per_category(markers.category_by_path("'metal-width'").rdb_id()))
    assert markers.top_cell_name == "foreign" and markers.num_items() == 2
    values = [list(item.each_value()) for item in items]
    assert [box.box().center() for box, _ in values] == [db.DPoint(100, -30), db.DPoint(200, -30)]
    assert [item.tags_str for item in items] == ["", "waived"] and "a <fuse> & it's ok" in values[1][1].string()

    junit = ElementTree.fromstring(run_command(*arguments, "--format", "junit", status=1).stdout)
    assert [case.get("name") for case in junit.findall(".//testcase[failure]")] == ["metal-width"]
    (sarif_run,) = json.loads(run_command(*arguments, "--format", "sarif", status=1).stdout)["runs"]
    assert [result["properties"]["x_um"] for result in sarif_run["results"]] == [100]
    assert [result["x_um"] for result in sarif_run["properties"]["waived"]] == [200]


def test_long_curved_gaps_agree_with_their_arc_length():
    """A gap of 300 nm on CORNERSTONE's etch layer is legal up to a length of 20 µm."""
    chip = db.Layout()
    top = chip.create_cell("Cell0_Phasewright")
    top.shapes(chip.layer(99, 0)).insert(db.DBox(11_470, 4900))
    for x, length, vertex_count in [(0, 19, 30), (200, 21, 30), (400, 19, 400), (600, 21, 400)]:
        angles = np.linspace(0, length / 15, vertex_count)
        for radii in [(14.45, 14.85), (15.15, 15.55)]:
            points = np.concatenate([radii[0] * np.exp(1j * angles), radii[1] * np.exp(1j * angles[::-1])])
            top.shapes(chip.layer(6, 0)).insert(
                db.DPolygon([db.DPoint(x + point.real, point.imag) for point in points])
            )
    chip.write("foreign.gds")
    violations = run_json_command("check", "foreign.gds", "--fab", "cornerstone-soi220", status=1)["violations"]
    assert [(violation["rule"], round(violation["x_um"], -2)) for violation in violations] == [
        ("etch-long-space", 200),
        ("etch-long-space", 600),
    ]
