"""The Python package with threads, signals and other processes."""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from conftest import BINARY, ROOT, save_matrix
from distributed import Client, LocalCluster

import phasewright as pw


@pytest.fixture
def design(rng):
    return pw.compile(save_matrix(rng.normal(size=(8, 8))), tile=4)


@pytest.fixture
def x(rng):
    return rng.normal(size=(100, 8))


@pytest.fixture
def default_sigint_handler():
    """Installs the default SIGINT handler, because a shell starts background jobs with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_two_dask_workers_get_exactly_the_result_of_one_process(design, x, rng):
    distribute_trials = runpy.run_path(ROOT / "examples/dask-yield/spread.py")["distribute_trials"]
    y = rng.integers(8, size=len(x))
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster, Client(cluster) as client:
        study = distribute_trials(client, design.folder, x, y, trial_count=23, trials_per_task=3, seed=5)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        with pytest.raises(pw.Error, match="sample has shape"):
            distribute_trials(client, design.folder, x[:, :3], y, trial_count=1, trials_per_task=1)
    expected = pw.yield_trials(design, x, y, trials=23, seed=5)
    assert study.record == expected.record and study == expected and study.results[0]["trials"] == 23


def test_call_releases_the_gil_and_is_interrupted_by_sigint(design, x, default_sigint_handler):
    # The trials would take hours, and the timer needs the GIL.
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        pw.yield_trials(design, np.tile(x, (1000, 1)), trials=10**6)
    assert pw.verify(design, x)


def test_ctrl_c_stops_the_command(design, default_sigint_handler):
    os.mkfifo("x.csv")
    arguments = [BINARY, "verify", design, "--data", "x.csv"]
    # Opening the FIFO blocks until the command opens it for reading.
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as command, open("x.csv", "w"):
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == -signal.SIGINT and command.stderr.read() == b""


def test_forked_process_can_simulate(design, x):
    expected = pw.simulate(design, x)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(pw.simulate, (design, x)).get(60), expected)


def test_command_starts_without_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "phasewright", "--version"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout == f"phasewright {pw.__version__}\n" and "numpy" not in process.stderr
