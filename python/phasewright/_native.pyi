from collections.abc import Mapping, Sequence

from ._inputs import Source, StrPath

__all__ = [
    "VERSION",
    "check",
    "command",
    "compile",
    "decompose",
    "decompose_file",
    "monte_carlo",
    "shifters",
    "simulate",
    "summarize_yield",
    "verify",
]

VERSION: str

def command(arguments: Sequence[str]) -> int: ...
def compile(
    input: StrPath | None,
    out: StrPath | None,
    test: Source | None,
    calibration: Source | None,
    options: Mapping[str, object],
) -> tuple[str, str]: ...
def simulate(directory: StrPath, samples: Source, options: Mapping[str, object]) -> tuple[bytearray, int]: ...
def verify(directory: StrPath, samples: Source, options: Mapping[str, object]) -> tuple[str, str]: ...
def check(
    input: StrPath, fab: str | None, waivers: StrPath | None, options: Mapping[str, object]
) -> tuple[str, str]: ...
def monte_carlo(directory: StrPath, samples: Source, options: Mapping[str, object]) -> str: ...
def summarize_yield(records: Sequence[str], min_yield: float | None) -> tuple[tuple[str, str], str, str]: ...
def decompose(dtype: str, shape: Sequence[int], values: bytes, mesh: str, threads: int | None) -> bytearray: ...
def decompose_file(path: str, mesh: str, threads: int | None) -> bytearray: ...
def shifters(mesh: str, mode_count: int) -> tuple[bytearray, list[str]]: ...
