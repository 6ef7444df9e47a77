"""Trains a classifier in PyTorch, compiles it, and places the chip in a gdsfactory layout."""

import csv
from pathlib import Path

import gdsfactory as gf
import torch
from torch import nn

import phasewright

# The silicon and the pad metal of the `siepic-ebeam` process.
SILICON, METAL = (1, 0), (12, 0)


def generate_spirals(point_count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns random points on the three arms of a spiral, and each point's arm index."""
    arm, radius = torch.randint(3, (point_count,)), 0.1 + 0.9 * torch.rand(point_count)
    angle = 2 * torch.pi * arm / 3 + 4 * radius + 0.25 * torch.randn(point_count)
    return radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1), arm


def train_model() -> nn.Module:
    model = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 3))
    optimizer, (points, arms) = torch.optim.Adam(model.parameters(), lr=0.02), generate_spirals(1000)
    for _ in range(300):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), arms).backward()
        optimizer.step()
    return model


def build_component(design: phasewright.Design) -> gf.Component:
    """Imports the chip, and adds a port where each waveguide meets its grating and one on each pad."""
    chip = gf.import_gds(Path(design, "chip.gds"))
    for row in csv.DictReader(Path(design, "ports.csv").read_text().splitlines()):
        center = float(row["x_um"]), float(row["y_um"])
        chip.add_port(row["port"], center=center, width=0.5, orientation=180, layer=SILICON, port_type="vertical_te")
    for row in csv.DictReader(Path(design, "pads.csv").read_text().splitlines()):
        name = f"gnd_{row['pad']}" if row["heater"] == "gnd" else row["heater"]
        center = float(row["x_um"]), float(row["y_um"])
        chip.add_port(name, center=center, width=75, orientation=90, layer=METAL, port_type="pad")
    return chip


def main() -> None:
    torch.manual_seed(0)
    model, (points, arms) = train_model(), generate_spirals(1000)
    design = phasewright.compile(model, points[:1], data=points, labels=arms, name="spirals", tile=8)
    print(design)
    if not design.passed:
        raise SystemExit(1)

    gf.gpdk.PDK.activate()
    block = gf.Component("block")
    chip = block << build_component(design)
    chip.rotate(90)
    block.add_ports(chip.ports)
    path = block.write_gds("out/spirals-block.gds", with_metadata=False)
    print(f"\nWrote {path}, with {len(block.ports)} ports; the first input is at {block.ports['c0_in_m0'].center} µm")
    print(phasewright.check(path, fab="siepic-ebeam"))


if __name__ == "__main__":
    main()
