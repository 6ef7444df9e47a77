"""Times training steps of on-chip networks against PyTorch's, on the same CPU cores: `training.py [THREADS]`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from measure import BINARY, measure_min_seconds, print_table
from torch import nn

BATCH_SIZE = 128
# Large enough that no validation for the learning curve occurs during the timed steps.
EPOCH_COUNT = 50_000


def build_conv(input_channels: int, output_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(output_channels),
    )


class ResidualBlock(nn.Module):
    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__()
        stride = output_channels // input_channels
        self.path = nn.Sequential(
            build_conv(input_channels, output_channels, 3, stride),
            nn.ReLU(inplace=True),
            build_conv(output_channels, output_channels),
        )
        self.shortcut = nn.Identity() if stride == 1 else build_conv(input_channels, output_channels, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.path(x) + self.shortcut(x))


def build_networks() -> list[tuple[str, tuple[int, ...], int, str, nn.Module]]:
    """Returns each network's name, sample shape, timed step count, design file layers and PyTorch module."""
    relu, pool, flatten = nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten()
    mlp = nn.Sequential(flatten, nn.Linear(784, 256, bias=False), nn.BatchNorm1d(256), relu, nn.Linear(256, 10))
    cnn = nn.Sequential(
        build_conv(1, 32, 5), relu, pool, build_conv(32, 48, 5), relu, pool, flatten, nn.Linear(48 * 49, 10)
    )
    widths = [16] * 4 + [32] * 3 + [64] * 3
    blocks = map(ResidualBlock, widths, widths[1:])
    resnet = nn.Sequential(build_conv(3, 16), relu, *blocks, nn.AdaptiveAvgPool2d(1), flatten, nn.Linear(64, 10))
    cnn_layers = ", ".join(f"{{conv: {width}, kernel: 5}}, {{pool: max}}" for width in (32, 48))
    stages = ", ".join(f"{{residual: {width}, stride: {min(width // 16, 2)}, repeat: 3}}" for width in (16, 32, 64))
    return [
        ("MLP 784-256-10", (1, 28, 28), 400, "{dense: 256}", mlp),
        ("CNN of two 5×5 layers", (1, 28, 28), 20, cnn_layers, cnn),
        ("ResNet-20", (3, 32, 32), 6, f"{{conv: 16}}, {stages}, {{pool: global}}", resnet),
    ]


def measure_phasewright_throughput(shape: tuple[int, ...], step_count: int, layers: str, thread_count: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        rng = np.random.default_rng(0)
        np.savez(Path(directory, "x.npz"), x=rng.random((2000, *shape), "f4"), y=rng.integers(10, size=2000))
        network = f"network: {{layers: [{layers}, {{dense: 10}}]}}"
        Path(directory, "design.yaml").write_text(f"model: m.onnx\n{network}\ntrain: {{batch: {BATCH_SIZE}}}\n")
        flags = f"--data x.npz --epochs {EPOCH_COUNT} --stop-after {step_count} --threads {thread_count} --format json"
        command = [str(BINARY), "train", "design.yaml", *flags.split()]
        return max(float(json.loads(subprocess.check_output(command, cwd=directory))["images_per_s"]) for _ in range(2))


def measure_pytorch_throughput(shape: tuple[int, ...], step_count: int, model: nn.Module) -> float:
    """Returns PyTorch's images per second, with the faster channels-last layout and the fused optimiser."""
    x, y = torch.rand(BATCH_SIZE, *shape).to(memory_format=torch.channels_last), torch.randint(10, (BATCH_SIZE,))
    optimiser = torch.optim.AdamW(model.to(memory_format=torch.channels_last).parameters(), fused=True)

    def run_steps() -> None:
        for _ in range(step_count):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimiser.step()

    return BATCH_SIZE * step_count / measure_min_seconds(run_steps, 2)


def main() -> None:
    thread_count = int(sys.argv[1]) if sys.argv[1:] else os.cpu_count() or 1
    torch.set_num_threads(thread_count)

    def measure_row(name: str, shape: tuple[int, ...], step_count: int, layers: str, model: nn.Module) -> list[object]:
        phasewright_throughput, pytorch_throughput = (
            measure_phasewright_throughput(shape, step_count, layers, thread_count),
            measure_pytorch_throughput(shape, step_count, model),
        )
        return [
            name,
            f"{phasewright_throughput:,.0f}",
            f"{pytorch_throughput:,.0f}",
            f"{phasewright_throughput / pytorch_throughput:.2f}×",
        ]

    print_table(["network", "images/s", "PyTorch", "ratio"], (measure_row(*network) for network in build_networks()))


if __name__ == "__main__":
    main()
