"""Times diffractive simulation, export and training beside PyTorch, on random masks and images.

    pip install torch onnx && cargo build --release && python benches/masks.py [simulate] [propagate] [export] [train]

Phasewright is timed as a whole process, with its physical propagator. PyTorch is timed on the arithmetic alone.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from measure import BINARY, measure_command, measure_min_seconds, run_command

WAVELENGTH, PITCH, GAP = 0.75, 0.4, 30.0
RNG = np.random.default_rng(0)


class MaskNetwork:
    """A random network, saved as a design file and implemented in PyTorch by the angular spectrum with 2× padding."""

    def __init__(self, layer_count: int, side: int, detector_size: int, extra_keys: str = "") -> None:
        self.side, self.detector_size = side, detector_size
        self.corners = [
            (side // 3 + side // 8 * (index // 4), side // 4 + side // 8 * (index % 4)) for index in range(10)
        ]
        self.phases = torch.tensor(RNG.uniform(0, 2 * np.pi, (layer_count, side, side)), dtype=torch.float32)
        np.save("phase.npy", self.phases.numpy())
        Path("design.yaml").write_text(
            f"diffractive: {{masks: phase.npy, wavelength: {WAVELENGTH} mm, pitch: {PITCH} mm,"
            f" gaps: [{', '.join([f'{GAP} mm'] * (layer_count + 1))}], input: {{size: {side // 2}, resize: nearest}},"
            f" detectors: {[[row, column, detector_size, detector_size] for row, column in self.corners]}}}\n{extra_keys}"
        )
        self.transfer = torch.zeros(0)

    def compute_scores(self, images: torch.Tensor) -> torch.Tensor:
        side, size = self.side, self.detector_size
        if not len(self.transfer):
            frequency = np.fft.fftfreq(2 * side, PITCH)
            axial = np.sqrt(WAVELENGTH**-2 - frequency[:, None] ** 2 - frequency**2 + 0j)
            self.transfer = torch.tensor(np.exp(2j * np.pi * GAP * axial)).to(torch.complex64)

        def propagate_gap(field: torch.Tensor) -> torch.Tensor:
            spectrum = torch.fft.fft2(field, s=(2 * side, 2 * side)) * self.transfer
            return torch.as_tensor(torch.fft.ifft2(spectrum))[:, :side, :side]

        field = F.pad(F.interpolate(images[:, None], side // 2), [side // 4] * 4)[:, 0].to(torch.complex64)
        for mask in torch.exp(1j * self.phases):
            field = propagate_gap(field) * mask
        field = propagate_gap(field)
        return torch.stack(
            [
                field[:, row : row + size, column : column + size].abs().square().sum((1, 2))
                for row, column in self.corners
            ],
            1,
        )

    def measure_seconds_per_image(self, process_batch: Callable[[torch.Tensor], object], image_count: int) -> float:
        """Returns the time of `process_batch` per image, at PyTorch's fastest batch size."""
        images = torch.rand(image_count, 28, 28)

        def time_batches(batch_size: int) -> float:
            return measure_min_seconds(lambda: [process_batch(batch) for batch in images.split(batch_size)], 2)

        return min(time_batches(batch_size) for batch_size in (1, 2, 4, 16) if batch_size <= image_count) / image_count


def time_simulation(image_count: int) -> float:
    np.save("x.npy", RNG.integers(0, 256, (image_count, 28, 28), np.uint8))
    return measure_command("simulate", "out", "--data", "x.npy", "--output", "y.npy", repeats=2)[0]


def benchmark_simulation() -> None:
    network = MaskNetwork(5, 200, 12)
    run_command("compile", "design.yaml", "--out", "out")
    torch_seconds = network.measure_seconds_per_image(network.compute_scores, 32)
    for image_count in (100, 10_000):
        phasewright_seconds = time_simulation(image_count)
        print(
            f"simulate {image_count} images: {phasewright_seconds:.2f} s, torch.fft {image_count * torch_seconds:.2f} s, {image_count * torch_seconds / phasewright_seconds:.1f}x"
        )


def benchmark_propagation() -> None:
    """Uses fewer images than pixels or detector points, so each is propagated. Subtracting a short run removes start-up."""
    for side, image_count in ((64, 600), (200, 200), (224, 200), (500, 40), (1000, 16)):
        network = MaskNetwork(9, side, side // 8)
        run_command("compile", "design.yaml", "--formats", "png", "--out", "out")
        phasewright_seconds = (time_simulation(image_count + 8) - time_simulation(8)) / image_count / 10
        torch_seconds = network.measure_seconds_per_image(network.compute_scores, max(2, image_count // 12)) / 10
        print(
            f"propagate {side}²: {1e3 * phasewright_seconds:.3f} ms, torch.fft {1e3 * torch_seconds:.3f} ms, {torch_seconds / phasewright_seconds:.1f}x"
        )


def benchmark_export() -> None:
    Path("large.yaml").write_text("extends: polyjet-thz\nrules: {plate: 900 x 900}\n")

    def measure_export(layer_count: int, side: int, *flags: str) -> None:
        MaskNetwork(layer_count, side, 4)
        duration, peak_memory_mb = measure_command("compile", "design.yaml", "--out", "out", *flags, repeats=2)
        print(f"export {layer_count} x {side}² {' '.join(flags)}: {duration:.2f} s, {peak_memory_mb:.0f} MB")

    measure_export(5, 200)
    measure_export(5, 200, "--formats", "stl,3mf,png")
    measure_export(1, 2000)
    for side in (500, 1000, 2000):
        measure_export(1, side, "--fab", "large.yaml")


def benchmark_training() -> None:
    def measure_training(detector_size: int, batch_size: int) -> None:
        network = MaskNetwork(5, 200, detector_size, f"train: {{grid: 200, batch: {batch_size}, epochs: 1000}}")
        flags = ("--data", "train.npz", "--overwrite", "--stop-after", "10", "--format", "json")
        phasewright_rate = json.loads(subprocess.check_output([BINARY, "train", "design.yaml", *flags]))["images_per_s"]
        optimiser = torch.optim.Adam([network.phases.requires_grad_()])

        def run_training_step(images: torch.Tensor) -> None:
            scores = network.compute_scores(images)
            loss = F.cross_entropy(10 * scores / scores.sum(1, keepdim=True), torch.zeros(len(images)).long())
            torch.autograd.backward(loss)
            optimiser.step()
            optimiser.zero_grad()

        torch_rate = 1 / network.measure_seconds_per_image(run_training_step, 16)
        print(
            f"train, {detector_size}² detectors, batch {batch_size}: {phasewright_rate:.0f} images/s, PyTorch {torch_rate:.0f}, {phasewright_rate / torch_rate:.1f}x"
        )

    np.savez("train.npz", x=RNG.random((4000, 28, 28), np.float32), y=RNG.integers(0, 10, 4000))
    measure_training(12, 32)
    measure_training(2, 1000)


def main() -> None:
    benchmarks = {
        "simulate": benchmark_simulation,
        "propagate": benchmark_propagation,
        "export": benchmark_export,
        "train": benchmark_training,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(benchmarks))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for name in arguments.parts or benchmarks:
            benchmarks[name]()


if __name__ == "__main__":
    main()
