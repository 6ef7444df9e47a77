"""Converts arrays and models to the forms that the native module accepts."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._results import Error, make_error

StrPath: TypeAlias = str | os.PathLike[str]
Samples: TypeAlias = StrPath | ArrayLike
Source: TypeAlias = "tuple[StrPath | Array, StrPath | Array | None]"

CHUNK_BYTES = 1 << 22


class OnnxModel(Protocol):
    """An `onnx.ModelProto`."""

    def SerializeToString(self) -> bytes: ...


class TorchModule(Protocol):
    """A `torch.nn.Module`."""

    def modules(self) -> Iterator[Any]: ...


class Array:
    """Samples that the library reads in chunks, so that no memory order or stride requires a full copy."""

    def __init__(self, name: str, values: object) -> None:
        self.name, self._values = name, as_array(name, values)
        self.dtype, self.shape, self.address = self._values.dtype.str, self._values.shape, self._values.ctypes.data

    def read_chunk(self, chunk_index: int) -> bytes:
        row_count = max(1, CHUNK_BYTES // self._values[:1].nbytes)
        return np.ascontiguousarray(self._values[chunk_index * row_count :][:row_count]).tobytes()


class TemporaryInputs:
    """Temporary files for the inputs that the library reads only from files."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def prepare_model(self, model: object, example: object) -> StrPath | None:
        torch = sys.modules.get("torch")
        if torch and isinstance(model, torch.nn.Module):
            from ._torch import export_module

            return export_module(model, example, self.directory / "model.onnx")
        if example is not None:
            raise make_error("only a PyTorch module takes one", "give test samples as `data=`", place="example")
        if hasattr(model, "SerializeToString"):
            (self.directory / "model.onnx").write_bytes(model.SerializeToString())
            return self.directory / "model.onnx"
        if model is None or isinstance(model, str | os.PathLike):
            return model
        hint = "give a path, an onnx.ModelProto or a torch.nn.Module"
        raise make_error(f"a `{type(model).__name__}` cannot be compiled", hint, place="model")

    def prepare_masks(self, masks: object) -> object:
        names = masks if isinstance(masks, list | tuple) else [masks]
        if all(isinstance(name, str | os.PathLike | None) for name in names):
            return masks
        np.save(self.directory / "masks.npy", as_array("masks", masks))
        return self.directory / "masks.npy"


@contextmanager
def create_temporary_inputs() -> Iterator[TemporaryInputs]:
    """Yields temporary storage. An error in one of its files is re-raised with the argument name instead."""
    with tempfile.TemporaryDirectory(prefix="phasewright-") as directory:
        try:
            yield TemporaryInputs(Path(directory))
        except Error as error:
            if error.file is None or error.file.parent != Path(directory):
                raise
            message = str(error).replace(str(error.file), error.file.stem)
            raise Error(message, error.cause, place=error.place or error.file.stem, hint=error.hint) from None


def make_source(name: str, samples: object, labels: object = None) -> Source:
    """Converts the argument `name`. As in a design file, `samples` may be a mapping of `samples` and `labels`."""
    reject_archive(name, samples)
    if isinstance(samples, Mapping):
        if labels is not None or not {"samples"} <= set(samples) <= {"samples", "labels"}:
            hint = "give an array or a path, and its labels as `labels=`"
            raise make_error("a mapping holds `samples`, with or without `labels`", hint, place=name)
        samples, labels = samples["samples"], samples.get("labels")
    return _convert_input(name, samples), None if labels is None else _convert_input("labels", labels)


def reject_archive(name: str, samples: object) -> None:
    """Rejects the result of `np.load`, which is a mapping and would be parsed as a design file section."""
    if isinstance(samples, np.lib.npyio.NpzFile):
        raise make_error("the argument is an opened .npz file", "give its path, or one of its arrays", place=name)


def as_array(name: str, values: Any) -> NDArray[Any]:
    """Converts `values` to a NumPy array. Types that the library does not read become doubles."""
    if hasattr(values, "detach"):
        values = (values.float() if str(values.dtype) == "torch.bfloat16" else values).numpy(force=True)
    elif hasattr(values, "filled") and values.mask.any():
        raise make_error("some values are masked", "fill them, or leave their samples out", place=name)
    try:
        array = np.asarray(values)
        # pandas and scikit-learn hold class names as objects.
        if name == "labels" and array.dtype.kind in "OT" and any(isinstance(value, str) for value in array.flat):
            return np.array([str(value) if isinstance(value, str) else "" for value in array.flat]).reshape(array.shape)
        if array.dtype.char in "?bhilqBHILQefdFD" or array.dtype.kind not in "fcOV":
            return array
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
    except (TypeError, ValueError) as error:
        raise make_error(str(error), "give an array of numbers", place=name) from None


def _convert_input(name: str, values: object) -> StrPath | Array:
    return values if isinstance(values, str | os.PathLike) else Array(name, values)
