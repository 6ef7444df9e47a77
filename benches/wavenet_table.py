"""Repeats Table 1 of the Express Wavenet paper with equal, short budgets, scored from the print files.

    cargo build --release && python benches/wavenet_table.py MNIST_TRAIN MNIST_TEST FASHION_TRAIN FASHION_TEST

Each argument is an .npz file of `x` and `y`. The networks are the examples', without the shift or the expressway.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import BINARY, ROOT, print_table, run_command

EPOCH_COUNT = 2
# Whether the network has the shift and the expressway, and the paper's accuracy on each data set.
ABLATIONS = {
    "shift and expressway": (True, True, (93.5, 83.5)),
    "shift only": (True, False, (90.8, 78.7)),
    "expressway only": (False, True, (89.3, 77.4)),
    "neither": (False, False, (80.3, 71.7)),
}


def measure_accuracy(has_shift: bool, has_expressway: bool, train_path: str, test_path: str) -> str:
    text = (ROOT / "examples/express-wavenet-mnist/design.yaml").read_text()
    if not has_shift:
        text = text.replace("{grid: 224}", f"{{grid: 224, centres: {[[112, 112]] * 10}}}")
    if not has_expressway:
        text = text.replace("  expressway: weights\n", "")
    with tempfile.TemporaryDirectory() as directory:
        (design := Path(directory, "design.yaml")).write_text(text)
        run_command("train", design, "--data", train_path, "--epochs", EPOCH_COUNT)
        flags = ["--data", test_path, "--formats", "png", "--out", f"{directory}/out", "--format", "json"]
        process = subprocess.run([str(BINARY), "compile", str(design), *flags], capture_output=True, check=False)
    return f"{100 * json.loads(process.stdout)['hardware_accuracy']:.1f}"


def measure_row(name: str) -> list[object]:
    has_shift, has_expressway, published_accuracies = ABLATIONS[name]
    mnist, fashion = (
        measure_accuracy(has_shift, has_expressway, *sys.argv[1:3]),
        measure_accuracy(has_shift, has_expressway, *sys.argv[3:5]),
    )
    return [name, mnist, published_accuracies[0], fashion, published_accuracies[1]]


if __name__ == "__main__":
    if len(sys.argv) != 5:
        raise SystemExit(__doc__)
    print_table(["network", "MNIST", "paper", "Fashion-MNIST", "paper"], map(measure_row, ABLATIONS))
