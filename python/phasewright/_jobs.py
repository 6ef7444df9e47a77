"""The commands, as functions. Each releases the GIL, and uses one thread per CPU unless given `threads`."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._inputs import (
    OnnxModel,
    Samples,
    StrPath,
    TorchModule,
    as_array,
    create_temporary_inputs,
    make_source,
    reject_archive,
)
from ._results import Compiled, Mesh, Result, Study, make_error

_DOUBLE = np.dtype("<f8")


def compile(
    model: StrPath | OnnxModel | TorchModule | None = None,
    example: ArrayLike | None = None,
    *,
    out: StrPath | None = None,
    data: Samples | Mapping[str, object] | None = None,
    labels: Samples | None = None,
    calibration: Samples | None = None,
    threads: int | None = None,
    **keys: object,
) -> Compiled:
    """Writes a design directory, checks it, and verifies it if there is test data. A failed design is returned too.

    Args:
        model: An ONNX or design file, an `onnx.ModelProto`, or a `torch.nn.Module`. None if `diffractive` is given.
        example: A batch of a PyTorch module's input. Only its shape and type are used.
        out: The directory to write; by default `out/<name>`.
        data: Test samples, which do not influence the design; or a design file's `data` section.
        labels: The labels of the test samples.
        calibration: Samples that the compiler may tune to.
        keys: Design file keys, such as `tile=8` or `system={"symbol_rate": "25 GBd"}`. These override the file.
    """
    reject_archive("data", data)
    section = {str(key).lower(): value for key, value in data.items()} if isinstance(data, Mapping) else {"test": data}
    test_data, calibration_data = section.pop("test", None), section.pop("calibration", None)
    calibration_data = calibration_data if calibration is None else calibration
    if test_data is None and labels is not None:
        raise make_error("there are no samples for them", "give those as `data=`", place="labels")
    test_data = None if test_data is None else make_source("data", test_data, labels)
    calibration_data = None if calibration_data is None else make_source("calibration", calibration_data)
    with create_temporary_inputs() as files:
        if isinstance(network := keys.get("diffractive"), Mapping):
            keys["diffractive"] = {**network, "masks": files.prepare_masks(network.get("masks"))}
        keys |= {"data": section or None, "threads": threads}
        model_path = files.prepare_model(model, example)
        return Compiled(Result(_native.compile(model_path, out, test_data, calibration_data, keys)))


def simulate(
    design: StrPath,
    data: Samples,
    *,
    die: StrPath | None = None,
    noise: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> NDArray[np.float32]:
    """Runs a design as its files describe it, and returns a row per sample in the model's output units.

    Args:
        die: The die file of a measured chip to run on.
        noise: Whether to add the receivers' noise, drawn from `seed`.
    """
    options = {"die": die, "noise": noise, "seed": seed, "threads": threads}
    values, output_count = _native.simulate(design, make_source("data", data), options)
    return np.frombuffer(values, "<f4").reshape(-1, output_count)


def verify(
    design: StrPath,
    data: Samples,
    labels: Samples | None = None,
    *,
    limits: Mapping[str, float] | None = None,
    die: StrPath | None = None,
    noise: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> Result:
    """Compares the outputs of `simulate` with the trained model. `limits` override the design's own."""
    options = {"limits": limits, "die": die, "noise": noise, "seed": seed, "threads": threads}
    return Result(_native.verify(design, make_source("data", data, labels), options))


def check(
    design: StrPath,
    *,
    fab: StrPath | None = None,
    waivers: StrPath | Sequence[Mapping[str, object]] | None = None,
    threads: int | None = None,
) -> Result:
    """Checks a design directory's rules, circuit and budgets, or any GDSII file against the rules of process `fab`.

    Args:
        waivers: Violations to accept: a file of them, or a list as a design file has it.
    """
    waiver_file, waiver_list = (waivers, None) if isinstance(waivers, str | os.PathLike) else (None, waivers)
    process = None if fab is None else os.fspath(fab)
    return Result(_native.check(design, process, waiver_file, {"waivers": waiver_list, "threads": threads}))


def decompose(unitary: ArrayLike | StrPath, mesh: str = "clements", *, threads: int | None = None) -> Mesh:
    """Returns the exact phases of a `clements` or `reck` mesh for a real or complex unitary, or a file of one."""
    if isinstance(unitary, str | os.PathLike):
        values = np.frombuffer(_native.decompose_file(os.fspath(unitary), mesh, threads), _DOUBLE)
        return Mesh(mesh, math.isqrt(len(values)), values)
    matrix = as_array("unitary", unitary)
    phases = _native.decompose(matrix.dtype.str, matrix.shape, matrix.tobytes(), mesh, threads)
    return Mesh(mesh, len(matrix), np.frombuffer(phases, _DOUBLE))


def yield_trials(
    design: StrPath,
    data: Samples,
    labels: Samples | None = None,
    *,
    trials: int = 100,
    first: int = 0,
    seed: int = 0,
    vary: Mapping[str, float | str] | None = None,
    corrected: bool | None = None,
    samples: int | None = None,
    limits: Mapping[str, float] | None = None,
    min_yield: float | None = None,
    threads: int | None = None,
) -> Study:
    """Estimates the fraction of dies or printed stacks that pass.

    Args:
        trials: The number of trials. Each depends only on `seed` and its index, which starts at `first`.
        vary: Overrides values of the process's `variation`, such as `{"offset": 0, "loss": "0.05 dB"}`.
        corrected: Whether codes are corrected for each die. By default a chip runs with both settings.
        samples: The maximum number of samples to use.
        min_yield: The study fails if a smaller fraction passes.
    """
    if not isinstance(vary, Mapping | None):
        raise make_error("a mapping is needed", 'write it as {"offset": 0}', place="vary")
    overrides = [f"{key}={value}" for key, value in (vary or {}).items() if value is not None]
    options = {"trials": trials, "first": first, "seed": seed, "vary": overrides, "corrected": corrected}
    options |= {"samples": samples, "limits": limits, "min_yield": min_yield, "threads": threads}
    return Study([_native.monte_carlo(design, make_source("data", data, labels), options)], min_yield)


def merge_trials(studies: Iterable[Study], *, min_yield: float | None = None) -> Study:
    """Merges trial ranges of one study. The result equals that of a single run of all the trials.

    Args:
        min_yield: By default the highest `min_yield` of `studies`, so that merging drops no limit.
    """
    parts = list(studies)
    if min_yield is None:
        min_yield = max((part._min_yield for part in parts if part._min_yield is not None), default=None)
    return Study([part.record for part in parts], min_yield)
