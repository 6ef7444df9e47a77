"""The Python package gives the same results as the command line."""

import html
import json
import pickle
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from conftest import ROOT, compute_relative_error, read_csv, run_command, run_json_command, save_matrix, simulate_design
from scipy.stats import unitary_group

import phasewright as pw

OPTICAL_SETUP = {
    "wavelength": "0.75 mm",
    "pitch": "0.4 mm",
    "gaps": ["0 mm", "10 mm", "10 mm"],
    "detectors": {"classes": 2},
}


@pytest.fixture
def weights(rng):
    return rng.normal(size=(4, 6))


@pytest.fixture
def design(weights):
    return pw.compile(save_matrix(weights), tile=4)


@pytest.fixture
def x(rng):
    return rng.integers(0, 100, size=(50, 6)).astype("f4")


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.name != ".phasewright-outputs"}


def capture_error(function, *arguments, **keywords):
    """Calls `function`, which must raise `pw.Error`, and returns that error."""
    with pytest.raises(pw.Error) as exception_info:
        function(*arguments, **keywords)
    return exception_info.value


def test_compile_writes_the_commands_files(weights, x, rng):
    y, calibration_samples, model = (x @ weights.T).argmax(1), rng.uniform(0, 100, size=(80, 6)), save_matrix(weights)
    np.savez("test.npz", x=x, y=y)
    np.save("tuned.npy", calibration_samples)
    flags = ("--data", "test.npz", "--calibration", "tuned.npy", "--tile", 4, "--symbol-rate", "5 GBd")
    expected_summary, expected_files = run_json_command("compile", model, *flags), read_files("out/model")
    keys = {"tile": np.int64(4), "system": {"symbol_rate": "5 GBd"}, "mesh": None}
    for design in (
        pw.compile(Path(model), data="test.npz", calibration="tuned.npy", **keys),
        pw.compile(onnx.load(model), data=x, labels=list(y), calibration=calibration_samples, **keys),
        pw.compile(model, data={"test": {"samples": x, "labels": y}, "calibration": calibration_samples}, **keys),
    ):
        assert design and design.summary == expected_summary and design.summary.trained_accuracy == 1
    assert read_files(design) == expected_files
    assert run_command("compile", model, *flags).stdout.startswith(str(design))


def test_keywords_override_design_file_and_resolve_paths_from_working_directory(weights, x):
    Path("project").mkdir()
    Path(save_matrix(weights)).rename("project/net.onnx")
    np.save("project/x.npy", x)
    Path("project/design.yaml").write_text("model: net.onnx\ntile: 4\ncores: 2\ndata: {test: x.npy}\nphase_bits: 16")
    Path("mine.yaml").write_text("extends: ideal")
    design = pw.compile("project/design.yaml", fab=Path("mine.yaml"), mapping="unrolled", tile=3, data={"scale": 0.5})
    assert (design.folder, design.summary.fab, design.summary.samples) == (Path.cwd() / "out/project", "mine", 50)
    assert (design.summary.chip["modes"], design.summary.chip["cores"]) == (3, 4)
    assert compute_relative_error(pw.simulate(design, x), 0.5 * x @ weights.T) < 0.02


def test_masks_compile_from_an_array(rng):
    masks, images = rng.uniform(0, 6, size=(2, 16, 16)), rng.uniform(size=(5, 16, 16))
    design = pw.compile(diffractive={"masks": masks, **OPTICAL_SETUP}, name="plates")
    np.save("masks.npy", masks)
    Path("plates.yaml").write_text(json.dumps({"diffractive": {"masks": "masks.npy", **OPTICAL_SETUP}}))
    run_command("compile", "plates.yaml", "--out", "command")
    assert np.array_equal(pw.simulate(design, images), simulate_design("command", images))


def test_any_type_order_and_stride_gives_the_commands_outputs(design, x):
    expected = simulate_design(design.folder, x)
    variants = [x.astype(dtype) for dtype in ("u1", ">i2", "i8", "f2", ">f4", "f8", np.longdouble, object)]
    variants += [np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2], x[::-1].copy()[::-1], x.tolist()]
    for variant in [*variants, x.reshape(50, 2, 3), np.load("x.npy", mmap_mode="r"), "x.npy"]:
        outputs = pw.simulate(design, variant)
        assert outputs.dtype == np.float32 and outputs.flags.writeable and np.array_equal(outputs, expected)
    # An input that is large enough to be simulated in several chunks.
    chunked_outputs = pw.simulate(design, np.broadcast_to(x[:, None], (50, 8000, 6)).reshape(-1, 6)[::-1], threads=3)
    assert np.array_equal(chunked_outputs, np.repeat(expected, 8000, axis=0)[::-1])


def test_noise_and_die_arguments_match_the_command(design, x):
    Path("die.csv").write_text(f"heater,offset_rad\n{read_csv(Path(design, 'phases.csv'))[1]['heater']},1\n")
    outputs = pw.simulate(design, x, die="die.csv", noise=True, seed=7)
    assert np.array_equal(outputs, simulate_design(design.folder, x, "--die", "die.csv", "--noise", "--seed", 7))


def test_verify_and_check_match_the_commands(design, x):
    np.save("x.npy", x)
    assert pw.verify("out/model", x) == run_json_command("verify", "out/model", "--data", "x.npy")
    assert pw.check("out/model") == run_json_command("check", "out/model")
    assert pw.check(design.folder / "chip.gds", fab="siepic-ebeam")
    failed = pw.verify(design, x, limits={"max_output_error": 1e-9})
    assert not failed and not failed.passed and "FAILED" in repr(failed)
    assert pickle.loads(pickle.dumps(failed)).violations == failed["violations"] != []

    over_budget = pw.compile("model.onnx", out="hot", budgets={"max_heater_power": "1 mW"})
    waivers = [{"rule": over_budget.summary.violations[0]["rule"], "reason": "cooled"}]
    Path("waivers.yaml").write_text(json.dumps({"waivers": waivers}))
    assert not over_budget and not pw.check(over_budget)
    assert pw.check(over_budget, waivers=waivers) and pw.check(over_budget, waivers="waivers.yaml")


@pytest.mark.parametrize("mesh", ["clements", "reck"])
@pytest.mark.parametrize("size", [1, 2, 9, 130])
def test_decompose_gives_the_commands_table(mesh, size):
    unitary = unitary_group.rvs(size, random_state=size) if size > 1 else np.array([[1j]])
    for variant in (unitary, unitary.T, unitary[::-1].astype(">c8"), np.eye(size, dtype=int)):
        np.save("u.npy", variant)
        run_command("decompose", "u.npy", "--mesh", mesh, "--output", "p.csv")
        rows = [
            (int(row["column"]), int(row["mode"]), row["role"], float(row["phase_rad"])) for row in read_csv("p.csv")
        ]
        assert pw.decompose(variant, mesh).table.tolist() == rows


def test_yield_trials_give_the_commands_record(design, x):
    np.save("x.npy", x)
    flags = ("--trials", 6, "--seed", 3, "--vary", "offset=0", "--min-yield", 0.5, "--output", "record.json")
    expected_summary, keys = (
        run_json_command("yield", design.folder, "--data", "x.npy", *flags),
        {"seed": 3, "vary": {"offset": 0}},
    )
    parts = [pw.yield_trials(design, x, first=first, trials=3, **keys) for first in (3, 0)]
    for study in (pw.yield_trials(design, x, trials=6, min_yield=0.5, **keys), pw.merge_trials(parts, min_yield=0.5)):
        assert study == expected_summary and study.record == Path("record.json").read_text()
        assert "Each die corrected" in study._repr_html_()
    assert "`seed` differs" in str(capture_error(pw.merge_trials, [study, pw.yield_trials(design, x[:], trials=1)]))


def test_merging_keeps_the_limit_on_yield(design, x):
    failed = pw.yield_trials(design, x, trials=2, corrected=False, min_yield=0.9)
    assert not failed and pw.merge_trials(iter([failed])) == failed
    assert pw.merge_trials([failed], min_yield=0)


def test_open_npz_archive_is_rejected(design, weights, x):
    np.savez("test.npz", x=x)
    with np.load("test.npz") as archive:
        assert ".npz" in capture_error(pw.simulate, design, archive).cause
        assert ".npz" in capture_error(pw.compile, save_matrix(weights), data=archive).cause


def test_notebook_shows_the_report(design):
    (escaped_html,) = re.fullmatch(
        '<iframe [^>]*srcdoc="([^"<]*)"></iframe>', pw.Design("out/model")._repr_html_()
    ).groups()
    assert html.unescape(escaped_html) == Path(design, "report.html").read_text(encoding="utf-8")


def test_stale_design_handle_is_rejected(design, x):
    replacement = pw.compile("model.onnx", tile=2)
    assert "replaced" in capture_error(pw.simulate, design, x).cause
    assert pw.verify(pickle.loads(pickle.dumps(replacement)), x)


def test_errors_carry_the_diagnostic_through_pickling(weights):
    Path("design.yaml").write_text(f"model: {save_matrix(weights)}\ntiel: 4\n")
    error = pickle.loads(pickle.dumps(capture_error(pw.compile, "design.yaml")))
    assert (error.cause, error.file, error.line, error.place) == ("unknown key", Path("design.yaml"), 2, "tiel")
    assert "`tile`" in error.hint and run_command("compile", "design.yaml", status=2).stderr == f"error: {error}\n"


def test_invalid_arguments_are_named_in_errors(design, x):
    Path("design.yaml").write_text("model: model.onnx\ntile: 4\n")
    cyclic, with_nan = {}, x.copy()
    cyclic["again"], with_nan[7, 2] = cyclic, np.nan
    cases = [
        (capture_error(pw.compile, "design.yaml", tile=999), "tile", "from 1 to 256"),
        (capture_error(pw.compile, "model.onnx", phase_bit=8), "phase_bit", "`phase_bits`"),
        (capture_error(pw.compile, "model.onnx", system={"laser_power": 5}), "system.laser_power", "unit"),
        (capture_error(pw.compile, "model.onnx", name=object()), "name", "`object`"),
        (capture_error(pw.compile, "model.onnx", limits=cyclic), "limits.again", "nested"),
        (capture_error(pw.compile, "model.onnx", x), "example", "PyTorch"),
        (capture_error(pw.compile, "model.onnx", labels=[1]), "labels", "no samples"),
        (capture_error(pw.compile, onnx.ModelProto()), "model", "no graph"),
        (capture_error(pw.compile, x), "model", "`ndarray`"),
        (capture_error(pw.simulate, design, with_nan), "data, sample 7", "NaN"),
        (capture_error(pw.simulate, design, x[:, :5]), "data", "shape [5]"),
        (capture_error(pw.simulate, design, x[:0]), "data", "there are 0"),
        (capture_error(pw.simulate, design, 1.0), "data", "is a scalar"),
        (capture_error(pw.simulate, design, x * 1j), "data", "complex"),
        (capture_error(pw.simulate, design, x.astype(str)), "data", "not a number"),
        (capture_error(pw.simulate, design, [[1], [2, 3]]), "data", "array of numbers"),
        (capture_error(pw.simulate, design, np.ma.masked_invalid(with_nan)), "data", "masked"),
        (capture_error(pw.simulate, design, x, threads=0), "threads", "nonzero"),
        (capture_error(pw.verify, design, x, [1, 2]), "labels", "2 labels for 50"),
        (capture_error(pw.yield_trials, design, x, trials=-1), "trials", "-1"),
        (capture_error(pw.yield_trials, design, x, trials=10**6, min_yield=95), "min_yield", "0 to 1"),
        (capture_error(pw.decompose, np.eye(2), "square"), "mesh", "clements, reck"),
    ]
    for error, expected_location, expected_text in cases:
        assert error.file is None and error.place.startswith(expected_location) and expected_text in str(error), error
    assert "not unitary" in capture_error(pw.decompose, np.ones((3, 3))).cause
    assert "a matrix is needed" in capture_error(pw.decompose, 1).cause
    assert pw.verify(design, x)


def test_testing_on_the_calibration_samples_warns(weights, x):
    with pytest.warns(UserWarning, match="optimistic"):
        pw.compile(save_matrix(weights), data=x, calibration=x)


def test_manuals_example_passes():
    directory = ROOT / "examples/fashion-mlp"
    test = np.load(directory / "test.npz")
    design = pw.compile(directory / "model.onnx", data=test["x"] / 255, labels=test["y"], phase_bits=10)
    assert design.passed and design.summary.hardware_accuracy > 0.88


def test_readme_pytorch_example_compiles_and_simulates_a_module(rng):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
    candidates = torch.tensor(rng.normal(size=(200, 6)), dtype=torch.float32)
    # Samples near a decision boundary could change class under quantisation.
    top_scores = module(candidates).topk(2).values
    x = candidates[(top_scores[:, 0] - top_scores[:, 1]).topk(100).indices]
    expected = module(x).detach()
    namespace = {"module": module, "x": x, "y": expected.argmax(1)}
    exec(example, namespace)  # noqa: S102
    assert namespace["design"].passed and namespace["design"].summary.hardware_accuracy == 1
    assert compute_relative_error(namespace["outputs"], expected.numpy()) < 0.03


def test_pytorch_module_is_compiled_in_eval_mode(rng):
    nn, x = torch.nn, rng.normal(size=(9, 1, 6, 6))
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(32, 3))
    module[0].eval()
    design, tensor = pw.compile(module, x[:1]), torch.tensor(x, dtype=torch.float32, requires_grad=True)
    assert [layer.training for layer in module] == [False, True, True, True, True]
    assert compute_relative_error(pw.simulate(design, tensor), module.eval()(tensor).detach().numpy()) < 0.03
    assert capture_error(pw.compile, module).place == "example"
