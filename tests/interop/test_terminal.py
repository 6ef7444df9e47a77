"""Progress bars, with standard error on a pseudo-terminal and on a pipe."""

import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

import numpy as np
from conftest import BINARY, run_command, save_matrix


def test_progress_bar_is_drawn_only_on_a_terminal(rng):
    run_command("compile", save_matrix(rng.normal(size=(32, 32))), "--out", "design")
    np.save("x.npy", rng.normal(size=(100, 32)))
    command = [BINARY, "yield", "design", "--data", "x.npy", "--threads", "1", "--trials"]

    # The run would take far longer than the test, which kills it once the progress count has changed.
    controller_fd, terminal_fd = pty.openpty()
    termios.tcsetwinsize(terminal_fd, (24, 100))
    with subprocess.Popen([*command, "1000000"], stderr=terminal_fd, env={"TERM": "xterm"}) as process:
        os.close(terminal_fd)
        terminal_output = b""
        try:
            while (
                len(set(re.findall(rb"Trials [^/]* ([\d,]+)/1,000,000", terminal_output))) < 2
                and len(terminal_output) < 1 << 16
            ):
                terminal_output += os.read(controller_fd, 4096)
        finally:
            process.kill()
    assert len(terminal_output) < 1 << 16

    with subprocess.Popen([*command, "1000000"], stderr=subprocess.PIPE) as process:
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        process.kill()
        assert process.stderr.read() == b""
