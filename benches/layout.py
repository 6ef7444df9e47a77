"""Times a wired chip against gdsfactory's router.

    pip install gdsfactory==9.45.0 onnx && cargo build --release && python benches/layout.py

gdsfactory lays out one Clements mesh, routes its waveguides and a wire from each heater to a pad, and writes the GDSII.
Its imports are not timed. Phasewright draws and writes two meshes, with attenuators, gratings and returns. Its whole
`compile` process also decomposes a layer, reads the layout back, checks it and writes the report.
"""

import tempfile
from functools import partial
from pathlib import Path

import gdsfactory as gf
from measure import measure_command, measure_min_seconds, print_table, run_library_benchmark, save_layer

# In µm. A column is wide enough for the tracks of all its wires.
MODE_PITCH, TRACK_PITCH, PAD_PITCH = 150.0, 20.0, 150.0


def build_heated_mzi() -> gf.Component:
    """Builds an MZI cell. `in0` and `out0` are the upper ports, and `phi` and `theta` the heaters' signal terminals."""
    cell = gf.Component()
    heater = gf.c.straight_heater_metal(length=100)
    mzi = cell << gf.c.mzi2x2_2x2(straight_x_top=heater, length_x=100, delta_length=0, length_y=20)
    shifter = cell << heater
    shifter.connect("o2", mzi["o2"])
    theta = min(mzi.ports.filter(port_type="electrical", orientation=90), key=lambda port: port.x)
    ports = {"in0": shifter["o1"], "in1": mzi["o1"], "out0": mzi["o3"], "out1": mzi["o4"]}
    for name, port in (ports | {"phi": shifter["l_e2"], "theta": theta}).items():
        cell.add_port(name, port=port)
    return cell


def write_gdsfactory_mesh(mode_count: int, path: Path) -> None:
    gf.clear_cache()
    chip, mzi, pad = gf.Component(), build_heated_mzi(), gf.c.pad(size=(75, 75))
    last_output_ports: dict[int, gf.Port] = {}
    for column in range(mode_count):
        x, heater_ports = column * mode_count * PAD_PITCH, []
        for mode in range(column % 2, mode_count - 1, 2):
            mzi_instance = chip << mzi
            # Each MZI is east of the one above it, so that its wires clear that MZI.
            mzi_instance.move((x + mode * PAD_PITCH, -mode * MODE_PITCH))
            for side in (0, 1):
                if mode + side in last_output_ports:
                    gf.routing.route_bundle(
                        chip, [last_output_ports[mode + side]], [mzi_instance[f"in{side}"]], cross_section="strip"
                    )
                last_output_ports[mode + side] = mzi_instance[f"out{side}"]
            heater_ports += [mzi_instance["phi"], mzi_instance["theta"]]
        pads = [
            (chip << pad).move((x + index * PAD_PITCH, mode_count * TRACK_PITCH + 3 * MODE_PITCH))["e4"]
            for index in range(len(heater_ports))
        ]
        gf.routing.route_bundle_electrical(
            chip, heater_ports, pads, cross_section="metal_routing", separation=TRACK_PITCH
        )
    chip.write_gds(path)


def measure_row(mode_count: int, directory: Path) -> list[object]:
    save_layer(mode_count, directory / "layer.onnx")
    flags = ("--tile", mode_count, "--rounding", "nearest", "--threads", 1, "--out", directory / "design")
    compile_seconds, _ = measure_command("compile", directory / "layer.onnx", *flags, repeats=5)
    (phasewright_seconds,) = run_library_benchmark("layout", mode_count, directory)
    gdsfactory_seconds = measure_min_seconds(partial(write_gdsfactory_mesh, mode_count, directory / "mesh.gds"), 2)
    return [
        mode_count,
        f"{gdsfactory_seconds:.2f} s",
        f"{1000 * phasewright_seconds:.1f} ms",
        f"{gdsfactory_seconds / phasewright_seconds:.0f}×",
        f"{1000 * compile_seconds:.0f} ms",
    ]


def main() -> None:
    gf.gpdk.PDK.activate()
    with tempfile.TemporaryDirectory() as directory:
        header = ["modes", "gdsfactory, one mesh", "Phasewright, a core", "ratio", "all of `compile`"]
        print_table(header, (measure_row(mode_count, Path(directory)) for mode_count in (8, 16, 32)))


if __name__ == "__main__":
    main()
