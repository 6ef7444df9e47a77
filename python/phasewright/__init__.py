"""Compiles trained neural networks to optical hardware, and proves the files by simulating them."""

from ._native import VERSION as __version__

__all__ = [
    "Compiled",
    "Design",
    "Error",
    "Mesh",
    "Result",
    "Study",
    "__version__",
    "check",
    "compile",
    "decompose",
    "merge_trials",
    "simulate",
    "verify",
    "yield_trials",
]

# The command starts through this package and must not wait for NumPy, so the rest is imported on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._jobs import check, compile, decompose, merge_trials, simulate, verify, yield_trials
    from ._results import Compiled, Design, Error, Mesh, Result, Study
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import _jobs, _results

        value = globals()[name] = getattr(_results, name, None) or getattr(_jobs, name)
        return value

    def __dir__():
        return __all__
