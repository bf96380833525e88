"""Runs old scripts through forked.py, which saves each the seconds that TensorFlow takes to import."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from tests.peers.environments import peer_environment


@contextlib.contextmanager
def forking(python, kind):
    """Yields `run(folder, *words, status=0, **flags)`, which checks the status and returns the output."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [python, Path(__file__).with_name("forked.py"), kind]
    with subprocess.Popen(command, env=peer_environment(), text=True, **pipes) as server:

        def run(folder, *words, status=0, **flags):
            words = [*map(str, words), *(f"--{name}={value}" for name, value in flags.items())]
            print(json.dumps([str(folder), words]), file=server.stdin, flush=True)
            while not (answer := server.stdout.readline()).strip().isdigit():  # 1.15 prints a notice first.
                assert answer, "It could not import TensorFlow."
            output = (folder / "log.txt").read_text()
            assert os.waitstatus_to_exitcode(int(answer)) == status, output[-4000:]
            return output

        yield run
