"""Runs a command as a process of its own, and says what it cost."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

BERTSMITH = (sys.executable, "-m", "bertsmith")
# Container images often set this, and every start would then be timed compiling its libraries' source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Linux starts a process's peak memory at its parent's, so this small one starts the command.
_SMALL_PARENT = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float  # Of the process or its largest worker.
    cpu_seconds: float
    output: str


def measure(*command, **flags) -> Cost:
    words = [*map(str, command), *(f"--{name}={value}" for name, value in flags.items())]
    done = subprocess.run([sys.executable, "-c", _SMALL_PARENT, *words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-4000:])
    return Cost(*map(float, done.stdout.split()), done.stderr)


def run_named(usage, *benchmarks):
    """Calls the one that the command line names, with a scratch folder and the other words."""
    named = {each.__name__.replace("_", "-"): each for each in benchmarks}
    if len(sys.argv) < 2 or sys.argv[1] not in named:
        sys.exit(usage)
    with tempfile.TemporaryDirectory() as scratch:
        named[sys.argv[1]](Path(scratch), *sys.argv[2:])


def read_results(folder):
    lines = (folder / "eval_results.txt").read_text().splitlines()
    return {name: float(value) for name, value in (line.split(" = ") for line in lines)}
