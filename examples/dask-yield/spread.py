"""Distributes a design's yield trials over a Dask cluster, with the same result as a single process."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from numpy.typing import NDArray

import phasewright


def run_trial_range(
    files: dict[str, bytes], x: NDArray[Any], y: NDArray[Any] | None, **options: Any
) -> phasewright.Study:
    """Runs a range of trials on a worker, which needs no access to the design directory."""
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
            Path(directory, name).write_bytes(content)
        return phasewright.yield_trials(directory, x, y, **options)


def distribute_trials(
    client: Client,
    design_directory: Path,
    x: NDArray[Any],
    y: NDArray[Any] | None,
    trial_count: int,
    trials_per_task: int,
    **options: Any,
) -> phasewright.Study:
    """Runs the trials in ranges and merges them. A trial depends only on the seed and its index, not on the worker."""
    files = {
        path.relative_to(design_directory).as_posix(): path.read_bytes()
        for path in design_directory.rglob("*")
        if path.is_file()
    }
    # Unique keys prevent a race with the release of equal data that an earlier call scattered.
    inputs = client.scatter([files, x, y], broadcast=True, hash=False)
    # Dask runs a task on each of a worker's threads, so each task uses one thread.
    tasks = [
        client.submit(
            run_trial_range,
            *inputs,
            first=first_trial,
            trials=min(trials_per_task, trial_count - first_trial),
            threads=1,
            **options,
        )
        for first_trial in range(0, trial_count, trials_per_task)
    ]
    return phasewright.merge_trials(client.gather(tasks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("design", type=Path, help="a design directory")
    parser.add_argument("data", type=Path, help="an .npz file of samples x and labels y")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--per-task", type=int, default=5)
    parser.add_argument("--scheduler", help="the scheduler's address; by default a local cluster is started")
    arguments = parser.parse_args()
    data = np.load(arguments.data)
    with Client(arguments.scheduler or LocalCluster(host="127.0.0.1", dashboard_address=None)) as client:
        print(
            distribute_trials(client, arguments.design, data["x"], data.get("y"), arguments.trials, arguments.per_task)
        )


if __name__ == "__main__":
    main()
