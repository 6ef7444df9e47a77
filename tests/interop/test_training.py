"""Checks the models that `train` writes with ONNX's checker and ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import HIGH_PRECISION_FLAGS, compute_relative_error, run_command, run_json_command, simulate_design

CELL = "|nor_conv_3x3~0|+|avg_pool_3x3~0|nor_conv_1x1~1|+|skip_connect~0|none~1|nor_conv_3x3~2|"


@pytest.mark.parametrize(
    "network,mode",
    [
        ("layers: [{dense: 12}, {dense: 3}], activation: sigmoid", "phase"),
        ("layers: [{conv: 5, kernel: 4}, {pool: max}, {dense: 7}, {dense: 3}], activation: tanh", "usv"),
        ("layers: [{conv: 5}, {residual: 9, stride: 2, repeat: 2}, {pool: global}, {dense: 3}]", "weight"),
        (f"layers: [{{conv: 5}}, {{cells: 2}}, {{pool: average}}, {{dense: 3}}], cell: '{CELL}'", "weight"),
    ],
)
def test_trained_model_is_standard_and_classifies_in_onnx_runtime(network, mode, rng):
    y = rng.integers(3, size=600)
    x = (rng.normal(size=(600, 3, 8, 7)) + np.eye(3)[y][:, :, None, None]).astype("f4")
    np.savez("train.npz", x=x[:500], y=y[:500])
    Path("design.yaml").write_text(f"model: model.onnx\nnetwork: {{{network}}}\ntrain: {{batch: 32, rate: 0.02}}\n")
    assert run_json_command("train", "design.yaml", "--data", "train.npz", "--mode", mode)["finished"]

    onnx.checker.check_model("model.onnx", full_check=True)
    (scores,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": x[500:]})
    assert np.mean(scores.argmax(1) == y[500:]) > 0.95
    run_command("compile", "design.yaml", *HIGH_PRECISION_FLAGS, "--out", "design")
    assert compute_relative_error(simulate_design("design", x[500:]), scores) < 0.005
