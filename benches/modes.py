"""Compares the three training modes, and hardware-aware training, on MNIST: `modes.py TRAIN.npz TEST.npz`."""

import sys
import tempfile
from pathlib import Path

from measure import print_table, run_json_command

NETWORK = """
model: model.onnx
network:
  layers: [{conv: 16, kernel: 5}, {pool: max}, {conv: 16, kernel: 4}, {pool: max}, {dense: 12}, {dense: 10}]
data: {scale: 0.00392156862745098}
"""
LOW_PRECISION_KEYS = "phase_bits: 7\ninput_bits: 3\nadc_bits: 5\n"


def train_and_evaluate(directory: str, design_keys: str, train_settings: str) -> list[object]:
    design, output_directory = Path(directory, "design.yaml"), Path(directory, "out")
    design.write_text(f"{NETWORK}{design_keys}train: {{epochs: 3, jitter: 1, {train_settings}}}\n")
    training_summary = run_json_command("train", design, "--data", sys.argv[1], "--overwrite", "--threads", 1)
    compile_summary = run_json_command("compile", design, "--data", sys.argv[2], "--out", output_directory)
    accuracies = [compile_summary["trained_accuracy"], compile_summary["hardware_accuracy"]]
    accuracies.append(compile_summary["with_noise"]["hardware_accuracy"])
    return [f"{training_summary['parameters']:,}", *(f"{accuracy:.2%}" for accuracy in accuracies)]


def main() -> None:
    metric_names = ["parameters", "float", "bit-accurate", "with noise"]
    with tempfile.TemporaryDirectory() as directory:
        training_modes = ("weight", "usv", "phase")
        print_table(
            ["mode", *metric_names],
            ([mode, *train_and_evaluate(directory, "", f"mode: {mode}")] for mode in training_modes),
        )
        rows = (
            [hardware_aware, *train_and_evaluate(directory, LOW_PRECISION_KEYS, f"hardware: {hardware_aware}")]
            for hardware_aware in ("false", "true")
        )
        print_table(["hardware", *metric_names], rows)


if __name__ == "__main__":
    main()
