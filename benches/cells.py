"""Compares cells with random cells after one epoch on the example's skeleton: `cells.py TRAIN.npz [CELL…]`."""

import random
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import ROOT, print_table, run_json_command

OPERATIONS = ["none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3"]
RANDOM_CELL_COUNT = 4


def generate_random_cells() -> Iterator[str]:
    """Samples cells uniformly from the search space, skipping those with no edge into the output."""
    rng = random.Random(0)
    while True:
        nodes = ["".join(f"|{rng.choice(OPERATIONS)}~{start}" for start in range(end)) + "|" for end in (1, 2, 3)]
        if nodes[2].count("none") < 3:
            yield "+".join(nodes)


def measure_row(kind: str, cell: str) -> list[object]:
    with tempfile.TemporaryDirectory() as directory:
        design = shutil.copy(ROOT / "examples/nas-cifar10/design.yaml", directory)
        training_summary = run_json_command(
            "train", design, "--data", sys.argv[1], "--epochs", 1, "--cell", cell, "--threads", 1
        )
        program_count = run_json_command("inspect", Path(directory, "model.onnx"))["chip"]["programs"]
    return [
        kind,
        "`" + cell.replace("|", "\\|") + "`",
        program_count,
        f"{training_summary['best']['validation_accuracy']:.1%}",
    ]


def main() -> None:
    random_cells = generate_random_cells()
    cells = [("given", cell) for cell in sys.argv[2:]] + [
        ("random", next(random_cells)) for _ in range(RANDOM_CELL_COUNT)
    ]
    print_table(["", "cell", "programs", "validation"], (measure_row(*cell) for cell in cells))


if __name__ == "__main__":
    main()
