"""Exports PyTorch modules to ONNX."""

from pathlib import Path
from typing import Any

import torch

from ._results import make_error


def export_module(module: Any, example: object, path: Path) -> Path:
    """Exports `module` in evaluation mode with a dynamic batch size, and restores its training flags."""
    if example is None:
        raise make_error("a PyTorch module is exported by running it", "give a batch of its input", place="example")
    if not isinstance(example, torch.Tensor):
        weights = next((tensor for tensor in module.parameters() if tensor.is_floating_point()), torch.empty(0))
        example = torch.tensor(example, dtype=weights.dtype, device=weights.device)
    training_flags = {submodule: submodule.training for submodule in module.modules()}
    try:
        dynamic_shapes = ({0: torch.export.Dim.AUTO},)
        torch.onnx.export(module.eval(), (example,), path, dynamo=True, dynamic_shapes=dynamic_shapes, verbose=False)
    finally:
        for submodule, training in training_flags.items():
            submodule.training = training
    return path
