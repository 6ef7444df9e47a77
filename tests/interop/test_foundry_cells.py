"""Chips built from third-party cells: SiEPIC's library, and cells in gdsfactory's format."""

import shutil
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
from conftest import run_command, run_json_command, save_convolution, save_matrix
from klayout import db
from polygons import ChipLayout, make_probe_region, read_layout

LIBRARY = Path(distribution("siepic-ebeam-pdk").locate_file("siepic_ebeam_pdk/gds"))
SIEPIC = {
    "grating": ("EBeam/ebeam_gc_te1550.gds", "ebeam_gc_te1550"),
    "coupler": ("EBeam/ebeam_bdc_te1550.gds", "ebeam_bdc_te1550"),
    "terminator": ("EBeam/ebeam_terminator_te1550.gds", "ebeam_terminator_te1550"),
    "pad": ("EBeam_Beta/ebeam_BondPad_75.gds", "ebeam_BondPad_75"),
}
BLACK_BOX = {"grating": ("EBeam/GCs_BB.gds", "GC_TE_1550_8degOxide_BB")}


def save_process(cells):
    """Saves a process file and copies of the GDSII files of `cells` in the directory `pdk`, and returns its path."""
    Path("pdk").mkdir()
    for file, _ in cells.values():
        shutil.copy(LIBRARY / file, "pdk")
    rows = [f"  {key}: {{file: {Path(file).name}, name: {name}}}" for key, (file, name) in cells.items()]
    Path("pdk/fab.yaml").write_text("\n".join(["extends: siepic-ebeam", "cells:", *rows]))
    return "pdk/fab.yaml"


def describe_cell(layout, name):
    """Returns the shapes and instances of the cell `name`, recursively, in a comparable form."""
    cell = layout.cell(name)
    shapes = [f"{info} {shape}" for info in layout.layer_infos() for shape in cell.each_shape(layout.layer(info))]
    instances = [
        (instance.cell.name, str(instance.cplx_trans), instance.size(), describe_cell(layout, instance.cell.name))
        for instance in cell.each_inst()
    ]
    return sorted(shapes), sorted(instances)


@pytest.mark.parametrize("cells", [SIEPIC, BLACK_BOX], ids=["open", "black-box"])
def test_siepic_cells_are_connected_and_copied_unchanged(cells, rng):
    np.save("x.npy", rng.normal(size=(50, 5)))
    flags = ("--fab", save_process(cells), "--data", "x.npy", "--out", "design")
    # Plain waveguides have less loss than the foundry's couplers, and the codes must compensate for that.
    assert run_json_command("compile", save_matrix(rng.normal(size=(5, 5))), *flags)["output_error"] < 0.01
    chip = ChipLayout("design", "siepic-ebeam")
    chip.assert_design_rules_hold()
    chip.assert_heaters_match_modes()
    assert np.ptp(list(chip.measure_path_lengths().values())) < 2
    for file, name in cells.values():
        assert describe_cell(chip.layout, name) == describe_cell(read_layout(LIBRARY / file), name)
    pins = db.Region(chip.layout.top_cell().begin_shapes_rec(chip.layout.layer(1, 10)))
    assert all(not pins.interacting(make_probe_region(port)).is_empty() for port in chip.ports.values())

    generated_devices = ", ".join(
        key for key in ("coupler", "grating", "terminator", "pad", "heater") if key not in cells
    )
    report_html = Path("design/report.html").read_text()
    assert f"uncharacterised:</strong> {generated_devices}." in report_html and all(
        name in report_html for _, name in cells.values()
    )

    shutil.rmtree("pdk")
    Path("design").rename("moved")
    run_command("check", "moved")


def test_delay_lines_feed_a_core_of_foundry_cells(rng):
    run_command(
        "compile", save_convolution(rng, (1, 6, 6), (2, 2), 20), "--fab", save_process(SIEPIC), "--out", "design"
    )
    chip = ChipLayout("design", "siepic-ebeam")
    chip.assert_design_rules_hold()
    chip.assert_heaters_match_modes()


def save_multimode_coupler(metadata):
    """Saves a vertical coupler away from the origin, with kfactory port `metadata` if set. Returns its ports as YAML."""
    layout = db.Layout()
    cell, silicon = layout.create_cell("mmi"), layout.layer(1, 0)
    cell.shapes(silicon).insert(db.Box(2000, 5000, 8000, 45_000))
    ports = [(x, y, quarter_turns) for x in (4000, 6000) for y, quarter_turns in ((0, 3), (50_000, 1))]
    for index, (x, y, quarter_turns) in enumerate(ports):
        cell.shapes(silicon).insert(db.Box(x - 250, y, x + 250, 25_000))
        port = {"name": f"o{index}", "port_type": "optical", "trans": db.Trans(quarter_turns, False, x, y)}
        if metadata:
            cell.add_meta_info(db.LayoutMetaInfo(f"kfactory:ports:{index}", port, None, True))
    layout.write("mmi.gds")
    return ", ".join(f"{{x: {x} nm, y: {y} nm, facing: {'north' if y else 'south'}}}" for x, y, _ in ports)


def compile_with_coupler(cell, model, status=0):
    Path("fab.yaml").write_text(f"extends: siepic-ebeam\ncells: {{coupler: {{file: mmi.gds, {cell}}}}}")
    return run_command("compile", model, "--fab", "fab.yaml", "--out", "design", status=status).stderr


def test_ports_come_from_gdsfactory_metadata_or_the_process_file(rng):
    model = save_matrix(rng.normal(size=(4, 4)))
    save_multimode_coupler(metadata=True)
    compile_with_coupler("name: mmi", model)
    chip = ChipLayout("design", "siepic-ebeam")
    chip.assert_design_rules_hold()
    assert chip.find_waveguide("c0_in_m0").bbox() == chip.find_waveguide("c0_out_m3").bbox()

    ports = save_multimode_coupler(metadata=False)
    compile_with_coupler(f"name: mmi, ports: [{ports}]", model)
    assert (ChipLayout("design", "siepic-ebeam").layers["core"] ^ chip.layers["core"]).is_empty()

    assert "0 optical ports" in compile_with_coupler("name: mmi", model, 2)
    assert "the nearest is `mmi`" in compile_with_coupler("name: mni", model, 2)
    assert "no waveguide 500 nm wide" in compile_with_coupler(
        f"name: mmi, ports: [{ports.replace('4000', '3900')}]", model, 2
    )


@pytest.mark.parametrize("cells,key", [(SIEPIC, "coupler"), (SIEPIC, "grating"), (BLACK_BOX, "grating")])
def test_foundry_cell_replaced_by_plain_waveguide_fails_check(cells, key, rng):
    run_command("compile", save_matrix(rng.normal(size=(2, 2))), "--fab", save_process(cells), "--out", "design")
    layout = read_layout("design/chip.gds")
    layout.write("design/chip.gds")
    run_command("check", "design")
    cell, substitute = layout.cell(cells[key][1]), layout.create_cell("fake")
    stubs = db.Region(cell.begin_shapes_rec(layout.layer(1, 10)))
    for y in {pin.bbox().center().y for pin in stubs.each()}:
        ends = [pin.bbox().center().x for pin in stubs.each()]
        substitute.shapes(layout.layer(1, 0)).insert(
            db.Box(min(ends) - 1000 * (key == "grating"), y - 250, max(ends), y + 250)
        )
    next(cell.each_parent_inst()).child_inst().cell = substitute
    layout.write("design/chip.gds")
    assert "open: " in run_command("check", "design", status=1).stdout
