"""Measures the error of a design's simulation of its plates against one on a grid four times finer.

cargo build --release && python benches/convergence.py DESIGN.yaml SAMPLES.npz
"""

import sys
import tempfile

import numpy as np
import numpy.typing as npt
from measure import print_table, run_command

REFERENCE_OVERSAMPLE = 4


def simulate_scores(oversample: int) -> npt.NDArray[np.float32]:
    with tempfile.TemporaryDirectory() as directory:
        flags = ("--max-accuracy-drop", 1, "--formats", "png")
        run_command("compile", sys.argv[1], "--oversample", oversample, *flags, "--out", f"{directory}/out")
        run_command("simulate", f"{directory}/out", "--data", sys.argv[2], "--output", f"{directory}/y.npy")
        return np.asarray(np.load(f"{directory}/y.npy"), np.float32)


def main() -> None:
    scores_by_oversample = {oversample: simulate_scores(oversample) for oversample in (1, 2, REFERENCE_OVERSAMPLE)}
    labels = np.load(sys.argv[2])["y"]

    def compute_row(oversample: int) -> list[object]:
        scores, reference_scores = scores_by_oversample[oversample], scores_by_oversample[REFERENCE_OVERSAMPLE]
        gain = float((scores * reference_scores).sum() / (scores * scores).sum())
        error = np.linalg.norm(gain * scores - reference_scores) / np.linalg.norm(reference_scores)
        agreement, accuracy = (
            np.mean(scores.argmax(1) == expected_classes) for expected_classes in (reference_scores.argmax(1), labels)
        )
        return [oversample, f"{1 / gain:.0%}", f"{error:.1%}", f"{agreement:.1%}", f"{accuracy:.1%}"]

    print_table(
        ["oversample", "power", "error after a common gain", "same class", "accuracy"],
        map(compute_row, scores_by_oversample),
    )


if __name__ == "__main__":
    main()
