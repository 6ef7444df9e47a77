"""Checks a design's GDSII with KLayout, using only its polygons and the port and pad tables."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from conftest import read_csv
from klayout import db

# The GDSII layer, minimum width and minimum space in nm, from each foundry's design package.
SIEPIC = {"core": (1, 60, 70), "heater": (11, 3000, 3000), "metal": (12, 5000, 8000), "opening": (13, 10_000, 10_000)}
CORNERSTONE = {"core": (3, 350, 200), "etch": (6, 200, 250), "heater": (39, 600, 5000), "metal": (41, 2000, 5000)}
RULES = {"siepic-ebeam": SIEPIC, "ideal": SIEPIC, "cornerstone-soi220": CORNERSTONE}


def read_layout(path):
    layout = db.Layout()
    layout.read(str(path))
    return layout


def make_probe_region(row):
    """Returns a 4 nm square at the `x_um` and `y_um` of a table `row`."""
    x, y = (round(float(row[key]) * 1000) for key in ("x_um", "y_um"))
    return db.Region(db.Box(x - 2, y - 2, x + 2, y + 2))


def measure_length_um(strip):
    """Returns the length of a thin `strip` as half its perimeter, which overestimates it by one width."""
    return strip.perimeter() / 2000


class ChipLayout:
    """The merged layers, ports and pads of a design directory."""

    def __init__(self, design_directory, fab):
        self.design_directory, self.rules = Path(design_directory), RULES[fab]
        self.layout = read_layout(self.design_directory / "chip.gds")
        self.layers = {name: db.Region(self.iterate_shapes(rule[0])).merged() for name, rule in self.rules.items()}
        self.ports = {row["port"]: row for row in read_csv(self.design_directory / "ports.csv")}
        self.pads = read_csv(self.design_directory / "pads.csv")

    def iterate_shapes(self, layer):
        return self.layout.top_cell().begin_shapes_rec(self.layout.layer(layer, 0))

    def find_waveguide(self, port):
        """Returns the single core polygon that touches `port`."""
        waveguides = self.layers["core"].interacting(make_probe_region(self.ports[port]))
        assert waveguides.count() == 1, port
        return waveguides

    def assert_design_rules_hold(self):
        """Asserts the cell naming, width, space, outline and pad placement rules."""
        assert len(self.layout.top_cells()) == 1 and self.layout.dbu == 0.001
        for cell in self.layout.each_cell():
            assert re.fullmatch(r"[\w$?]{1,32}", cell.name, re.ASCII)
            assert not any(instance.is_complex() for instance in cell.each_inst())
        store, outline = db.DeepShapeStore(), db.Region(self.iterate_shapes(99)).bbox()
        for name, (layer, width, space) in self.rules.items():
            region = db.Region(self.iterate_shapes(layer), store)
            assert region.width_check(width - 2, False, db.Metrics.Euclidian, 80).is_empty(), name
            assert region.space_check(space - 2, False, db.Metrics.Euclidian, 80).is_empty(), name
            assert region.is_empty() or region.bbox().inside(outline), name
        centres = np.array([[float(pad["x_um"]), float(pad["y_um"])] for pad in self.pads])
        assert np.sort(np.linalg.norm(centres[:, None] - centres, axis=2))[:, 1].min() >= 150 - 1e-6
        port_x_um = np.array([float(port["x_um"]) for port in self.ports.values()])
        assert abs(centres[:, :1] - port_x_um).min() > 600, "a pad lies under a fibre array"

    def assert_pads_drive_heaters(self):
        """Asserts that each heater joins its own pad to a return and overlaps silicon. Returns those pads by heater."""
        heaters, metal, core = (self.layers[name] for name in ("heater", "metal", "core"))
        assert metal.count() == len(self.pads), "each pad is one net"
        return_nets = metal.interacting(
            sum((make_probe_region(pad) for pad in self.pads if pad["heater"] == "gnd"), db.Region())
        )
        signal_pads = {pad["heater"]: pad for pad in self.pads if pad["heater"] != "gnd"}
        assert {row["heater"] for row in read_csv(self.design_directory / "phases.csv")} <= set(signal_pads)
        assert heaters.count() == len(signal_pads)
        for layer_region, expected_count in ((return_nets, 1), (metal, 2), (core, 1)):
            assert heaters.interacting(layer_region, expected_count, expected_count).count() == len(signal_pads)
        return signal_pads

    def assert_heaters_match_modes(self):
        """Asserts that each heater is wired, and overlaps the waveguide that leads to the output of its mode."""
        signal_pads, heaters, metal = self.assert_pads_drive_heaters(), self.layers["heater"], self.layers["metal"]
        probes_by_port = defaultdict(db.Region)
        for name, pad in signal_pads.items():
            mode = re.fullmatch(r"(c\d+)_\w+_(m\d+)_\w+", name)
            probes_by_port[f"{mode[1]}_out_{mode[2]}" if mode else "test_mzi_bar"] += make_probe_region(pad)
        for port, probes in probes_by_port.items():
            driven_heaters = heaters.interacting(metal.interacting(probes))
            assert (
                driven_heaters.count()
                == probes.count()
                == driven_heaters.interacting(self.find_waveguide(port)).count()
            ), port

    def measure_path_lengths(self):
        """Returns, by input port, the length in µm of the waveguide that leads to the output of the same mode."""
        inputs = [
            name
            for name, port in self.ports.items()
            if port["direction"] == "in" and port["role"] in ("mode", "reference")
        ]
        for name in inputs:
            assert (
                not self.find_waveguide(name)
                .interacting(make_probe_region(self.ports[name.replace("_in_", "_out_")]))
                .is_empty()
            )
        return {name: measure_length_um(self.find_waveguide(name)) for name in inputs}
