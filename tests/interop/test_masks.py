"""Imports mask files that other tools save, and reads the exported plates with other tools."""

import base64
from pathlib import Path

import klayout.db as kdb
import numpy as np
import pytest
import scipy.io
import trimesh
from conftest import ROOT, compute_relative_error, run_command, run_json_command, simulate_design
from PIL import Image
from safetensors.numpy import save_file

ROW_COUNT, COLUMN_COUNT = 21, 30
DETECTORS = [[3, 4, 3, 5], [12, 20, 4, 4], [15, 2, 2, 2]]
THZ_SETUP = "wavelength: 0.75 mm, pitch: 0.4 mm, gaps: [5 mm, 9 mm, 12 mm]"
VISIBLE_SETUP = "wavelength: 633 nm, pitch: 8 um, gaps: [1 mm, 2 mm, 2 mm]"
PYTORCH_FILES = Path(__file__).with_name("pytorch")


@pytest.fixture
def phases(rng):
    np.save("phase.npy", values := rng.uniform(0.01, 6.27, (2, ROW_COUNT, COLUMN_COUNT)))
    return values


@pytest.fixture
def images(rng):
    return rng.uniform(0, 1, (40, ROW_COUNT, COLUMN_COUNT)).astype("f4")


def compile_masks(keys="masks: phase.npy", *flags, setup=THZ_SETUP, status=0):
    Path("design.yaml").write_text(f"diffractive: {{{keys}, {setup}, detectors: {DETECTORS}}}")
    return run_command("compile", "design.yaml", "--out", "out", *flags, status=status)


def assert_imported(expected):
    assert np.abs(np.exp(1j * np.load("out/trained_phases.npy")) - np.exp(1j * expected)).max() < 1e-5


def measure_thickness(solid):
    """Returns the height of the horizontal top face of `solid` above each pixel's centre, in mm."""
    top_faces = solid.triangles[solid.face_normals[:, 2] > 0.999999]
    y, x = (np.mgrid[ROW_COUNT - 1 : -1 : -1, :COLUMN_COUNT] + np.reshape([0.51, 0.47], (2, 1, 1))) * 0.4
    corners = top_faces[:, :, :2] - np.stack([x, y], -1)[:, :, None, None]
    next_corners = np.roll(corners, 1, -2)
    inside = (next_corners[..., 0] * corners[..., 1] > next_corners[..., 1] * corners[..., 0]).all(-1)
    return inside @ top_faces[:, 0, 2]


def load_solid(path):
    solid = trimesh.load(path, force="mesh")
    assert solid.is_volume and solid.body_count == 1, path
    return solid


def test_every_mask_file_format_gives_the_same_phases(phases):
    np.savez("named.npz", loss=np.arange(9.0), mask10=phases[1], mask9=phases[0])
    np.save("last.npy", np.asfortranarray(-np.degrees(phases).transpose(2, 1, 0)))
    np.save("complex.npy", np.exp(1j * phases)[:, ::-1])
    logits = -np.log(2 * np.pi / phases - 1)
    save_file(
        {f"layers.{index}.phase": logits[index][None] for index in range(2)} | {"head": np.eye(3)}, "net.safetensors"
    )
    scipy.io.savemat("stack.mat", {"phi": phases.transpose(1, 2, 0), "note": "text"}, do_compression=True)
    cells = np.empty(2, object)
    cells[:] = list(phases)
    scipy.io.savemat("cells.mat", {"net": {"masks": cells}})
    for index, layer in enumerate(phases):
        np.savetxt(f"layer{index}.csv", layer / (2 * np.pi), delimiter=";")
    for keys in [
        "masks: named.npz",
        "masks: last.npy, axes: [column, row, layer], values: degrees, sign: -1",
        "masks: complex.npy, flip: row",
        "masks: net.safetensors, arrays: layers.*.phase, values: sigmoid",
        "masks: stack.mat, axes: [row, column, layer]",
        "masks: cells.mat",
        "masks: layer*.csv, values: turns",
    ]:
        compile_masks(keys)
        assert_imported(phases)


@pytest.mark.parametrize("name", ["state_dict.pt", "legacy.pt", "module.pt"])
def test_pytorch_files_are_read_without_pytorch(name):
    compile_masks(f"masks: {PYTORCH_FILES / name}, arrays: '*layers.*.phase', values: radians")
    assert_imported(np.arange(2 * ROW_COUNT * COLUMN_COUNT).reshape(2, COLUMN_COUNT, ROW_COUNT).transpose(0, 2, 1) % 7)


@pytest.mark.parametrize("array", ["conjugate", "negative", "negative_conjugate", "with_attribute"])
def test_pytorch_view_flags_are_applied(array):
    compile_masks(f"masks: {PYTORCH_FILES / 'views.pt'}, arrays: {array}, values: radians")
    assert_imported(np.arange(2 * ROW_COUNT * COLUMN_COUNT).reshape(2, COLUMN_COUNT, ROW_COUNT).transpose(0, 2, 1) % 7)


@pytest.mark.parametrize("name", ["checkpoint.pt", "legacy_checkpoint.pt"])
def test_optimizer_state_and_cached_kernels_are_not_masks(name):
    compile_masks(f"masks: {PYTORCH_FILES / name}, values: radians")
    assert_imported(np.arange(2 * ROW_COUNT * COLUMN_COUNT).reshape(2, COLUMN_COUNT, ROW_COUNT).transpose(0, 2, 1) % 7)


@pytest.mark.parametrize("array_name", ["amplitude", "best_phase", "fc.weight", "unknown"])
def test_another_trained_array_beside_the_masks_is_ambiguous(phases, array_name):
    np.savez("net.npz", phase=phases, exp_avg=phases, kernel=phases, **{array_name: phases})
    assert "name them with `arrays`" in compile_masks("masks: net.npz", status=2).stderr


def test_plain_pickle_is_not_loaded(phases):
    phases.dump("phase.pkl")
    assert "never loaded" in compile_masks("masks: phase.pkl", status=2).stderr


def test_rings_take_their_phase_by_rounded_distance(rng):
    np.save("rings.npy", rings := rng.uniform(0, 6, (2, 40)))
    centres = [[4, 7], [15, 22]]
    compile_masks(f"masks: rings.npy, rings: {{grid: [{ROW_COUNT}, {COLUMN_COUNT}], centres: {centres}}}")
    y, x = np.mgrid[:ROW_COUNT, :COLUMN_COUNT]
    assert_imported(
        np.array(
            [
                ring[np.hypot(y - row, x - column).round().astype(int)]
                for ring, (row, column) in zip(rings, centres, strict=True)
            ]
        )
    )


@pytest.mark.parametrize("encoding", ["amplitude", "intensity", "phase"])
def test_trained_model_matches_numpy_angular_spectrum(phases, images, encoding):
    field = {"amplitude": images, "intensity": np.sqrt(images), "phase": np.exp(2j * np.pi * images)}[encoding]
    fy, fx = np.fft.fftfreq(2 * ROW_COUNT, 0.4)[:, None], np.fft.fftfreq(2 * COLUMN_COUNT, 0.4)
    for gap, mask in zip([5, 9, 12], [*np.exp(1j * phases), 1], strict=True):
        transfer = np.exp(2j * np.pi * gap * np.sqrt(0.75**-2 - fy**2 - fx**2 + 0j))
        field = np.fft.ifft2(np.fft.fft2(field, transfer.shape) * transfer)[:, :ROW_COUNT, :COLUMN_COUNT] * mask
    trained = np.stack(
        [
            (abs(field[:, row : row + height, column : column + width]) ** 2).sum((1, 2))
            for row, column, height, width in DETECTORS
        ],
        1,
    )
    compile_masks(f"masks: phase.npy, input: {{encoding: {encoding}}}")
    simulated = simulate_design("out", images)
    result = run_json_command("verify", "out", "--data", "x.npy", "--max-output-error", 9)
    assert result["output_error"] == pytest.approx(compute_relative_error(simulated, trained), abs=1e-5)


def test_plates_are_solids_of_the_expected_heights_in_every_format(phases, images):
    np.save("x.npy", images)
    flags = ("--formats", "stl,3mf,png", "--rounding", "nearest", "--data", "x.npy", "--max-output-error", 9)
    compile_masks("masks: phase.npy, objects: 1", *flags)
    solids = {path.name: load_solid(path) for path in Path("out/masks").iterdir() if path.suffix in (".stl", ".3mf")}
    assert len(solids) == 2 * (2 + 2 + 3)
    heights = measure_thickness(solids["layer_02.stl"])
    transmission = np.exp(2j * np.pi * 0.7227 * (heights - heights.min()) / 0.75)
    assert np.abs(np.angle(transmission * np.exp(-1j * phases[1]))).max() < 0.05
    assert np.allclose(measure_thickness(solids["layer_02.3mf"]), heights)
    assert np.allclose(np.array(Image.open("out/masks/layer_02.png")) / 65535 * 2, heights, atol=1e-4)
    # Four holes for the rods, and one for each detector.
    assert [(2 - solids[name].euler_number) // 2 for name in ("layer_01.stl", "aperture.stl")] == [4, 7]
    assert (measure_thickness(solids["aperture.stl"]) == 0).sum() == 15 + 16 + 4
    assert np.array_equal(measure_thickness(solids["object_1.stl"]) < 1, images[1] > images[1].max() / 2)
    built_gap = solids["spacer_01.stl"].extents[2] + solids["layer_01.stl"].extents[2]
    expected_gap = 9 + measure_thickness(solids["layer_01.stl"]).mean() - heights.mean() / 1.7227
    assert built_gap == pytest.approx(expected_gap, abs=0.0081)


def test_reexported_plates_pass_unless_mirrored(phases, rng):
    compile_masks("masks: phase.npy, propagator: physical", "--formats", "stl,3mf")
    original_outputs = simulate_design("out", images := rng.normal(size=(100, ROW_COUNT, COLUMN_COUNT)))
    solid = load_solid("out/masks/layer_01.stl")
    solid.export("out/masks/layer_01.stl", "stl_ascii")
    solid.export("out/masks/layer_01.3mf")
    run_command("check", "out")
    assert compute_relative_error(simulate_design("out", images), original_outputs) < 1e-5
    mirror = np.diag([-1.0, 1, 1, 1])
    mirror[0, 3] = 0.4 * COLUMN_COUNT
    solid.apply_transform(mirror).export("out/masks/layer_01.stl")
    assert "plate 1 is mirrored left to right" in run_command("verify", "out", "--data", "x.npy", status=1).stdout


def test_tiles_of_a_stencil_all_have_a_floor_if_one_needs_it(phases):
    image = np.zeros((1, ROW_COUNT, COLUMN_COUNT), "f4")
    image[0, 2:19, 3] = image[0, 8:11, 24:27] = 1
    image[0, 9, 25] = 0
    np.save("x.npy", image)
    Path("small.yaml").write_text("extends: polyjet-thz\nprint: {frame: 2 mm}\nrules: {plate: 10 x 13}\n")
    flags = ("--fab", "small.yaml", "--data", "x.npy", "--max-output-error", 9)
    assert "object_0, as made, gives class" in compile_masks("masks: phase.npy, objects: 0", *flags).stdout
    tiles = [measure_thickness(load_solid(path)) for path in Path("out/masks").glob("object_0_r*.stl")]
    assert len(tiles) == 2 and np.allclose(sum(tiles), np.where(image[0], 0.512, 2))


def test_etch_masks_read_by_klayout_give_the_phases(phases):
    compile_masks(
        "masks: phase.npy",
        "--fab",
        "etched-silica",
        "--rounding",
        "nearest",
        "--max-output-error",
        0.2,
        setup=VISIBLE_SETUP,
    )
    layout = kdb.Layout()
    layout.read("out/masks/layer_01.gds")
    depth = np.zeros((ROW_COUNT, COLUMN_COUNT))
    for layer, nanometres in np.loadtxt("out/masks/etch.csv", delimiter=",", skiprows=1):
        region = kdb.Region(layout.top_cell().begin_shapes_rec(layout.layer(int(layer), 0)))
        areas = region.rasterize(kdb.Point(0, 0), kdb.Vector(8000, 8000), COLUMN_COUNT, ROW_COUNT)
        depth += nanometres * np.array(areas)[::-1] / 8000**2
    transmission = np.exp(2j * np.pi * 0.457 * (depth.max() - depth) / 633)
    assert np.abs(np.angle(transmission * np.exp(-1j * phases[0]))).max() < np.pi / 8 + 0.02


def test_modulator_image_has_the_phases_at_its_centre(phases):
    compile_masks("masks: phase.npy", "--fab", "slm", "--rounding", "nearest", setup=VISIBLE_SETUP)
    gray_levels = np.array(Image.open("out/masks/layer_02.png"))
    assert gray_levels.shape == (1080, 1920) and gray_levels.dtype == np.uint8
    assert np.array_equal(gray_levels[529:550, 945:975], np.round(phases[1] / (2 * np.pi) * 256) % 256)


def test_report_embeds_its_images(phases):
    compile_masks()
    encoded_images = [part.split('"')[0] for part in Path("out/report.html").read_text().split("base64,")[1:]]
    Path("first.png").write_bytes(base64.b64decode(encoded_images[0]))
    assert len(encoded_images) == 9 and Image.open("first.png").size == (COLUMN_COUNT, ROW_COUNT)


@pytest.mark.parametrize("network", ["d2nn", "express-wavenet"])
@pytest.mark.parametrize(("data", "accuracy"), [("mnist", 0.95), ("fashion", 0.82)])
def test_examples_compile_and_classify_their_samples(network, data, accuracy):
    result = run_json_command("compile", ROOT / f"examples/{network}-{data}/design.yaml", "--out", "out")
    assert result["samples"] == 200 and result["hardware_accuracy"] >= accuracy
