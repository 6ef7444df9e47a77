"""The result and exception types."""

import html
import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native


class Error(Exception):
    """Bad input or usage. `place` is the key, column, node or argument at fault, and `hint` a remedy."""

    __module__ = "phasewright"

    def __init__(
        self,
        message: str,
        cause: str,
        file: Path | None = None,
        line: int | None = None,
        place: str | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message, cause, file, line, place, hint)
        self.cause, self.file, self.line, self.place, self.hint = cause, file, line, place, hint

    def __str__(self) -> str:
        return str(self.args[0])


class Result(dict[str, Any]):
    """The command's JSON, whose keys are also attributes. It prints as the command does, and is true if it passed."""

    passed: bool

    def __init__(self, json_and_text: tuple[str, str]) -> None:
        super().__init__(json.loads(json_and_text[0]))
        self._text = json_and_text[1].rstrip()

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"this result has no `{key}`, only: {', '.join(self)}")
        return self[key]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self._text


class Study(Result):
    """The result of yield trials. `record` holds every trial, as the JSON text that `yield --output` writes."""

    def __init__(self, records: list[str], min_yield: float | None) -> None:
        json_and_text, self.record, self._report_html = _native.summarize_yield(records, min_yield)
        super().__init__(json_and_text)
        self._min_yield = min_yield

    def _repr_html_(self) -> str:
        return _wrap_in_iframe(self._report_html)


class Design:
    """A design directory. The object is path-like, and a notebook shows its report."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Design({str(self.folder)!r})"

    def _repr_html_(self) -> str:
        return _wrap_in_iframe(Path(self, "report.html").read_text(encoding="utf-8"))


class Compiled(Design):
    """The design that `compile` wrote, with its `summary`. It is true if it passed."""

    def __init__(self, summary: Result) -> None:
        super().__init__(summary["design"])
        self.summary, self.passed = summary, summary.passed
        self._manifest_mtime = self._read_manifest_mtime()

    def __fspath__(self) -> str:
        if self._read_manifest_mtime() not in (self._manifest_mtime, None):
            hint = "give each design a separate `out`, or open the current contents with `Design(folder)`"
            raise make_error("a later design has replaced this one", hint, file=self.folder)
        return super().__fspath__()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return repr(self.summary)

    def _read_manifest_mtime(self) -> int | None:
        manifest = self.folder / "manifest.json"
        return manifest.stat().st_mtime_ns if manifest.is_file() else None


class Mesh:
    """A mesh set to one unitary. Its `modes`² `phases` are in radians, in propagation order."""

    def __init__(self, kind: str, modes: int, phases: NDArray[np.float64]) -> None:
        self.kind, self.modes, self.phases = kind, modes, phases

    @cached_property
    def table(self) -> NDArray[np.void]:
        """The rows that the command writes, as a structured array of `column`, `mode`, `role` and `phase_rad`."""
        positions, roles = _native.shifters(self.kind, self.modes)
        column, mode, role = np.frombuffer(positions, "<i4").reshape(-1, 3).T
        fields = {"column": column, "mode": mode, "role": np.take(roles, role), "phase_rad": self.phases}
        table = np.empty(len(column), [(name, values.dtype) for name, values in fields.items()])
        for name, values in fields.items():
            table[name] = values
        return table

    def __repr__(self) -> str:
        return f"<{self.kind} mesh of {self.modes} modes>"


def make_error(cause: str, hint: str, *, file: Path | None = None, place: str | None = None) -> Error:
    """Creates the `Error` for an invalid argument or file."""
    return Error(f"{file or place}: {cause}\n  hint: {hint}", cause, file, None, place, hint)


def _wrap_in_iframe(page: str) -> str:
    """Embeds the HTML `page` in an iframe, which isolates it from the notebook's styles and scripts."""
    frame = 'title="Phasewright report" sandbox="allow-scripts" style="width: 100%; height: 720px; border: 0"'
    return f'<iframe {frame} srcdoc="{html.escape(page)}"></iframe>'
