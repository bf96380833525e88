"""Runs a command as a process of its own, and says what it cost."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BERTSMITH = (sys.executable, "-m", "bertsmith")
# Container images often set this, and every start would then be timed compiling its libraries' source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float  # Of the process or its largest worker.
    cpu_seconds: float
    output: str


def measure(*command, **flags) -> Cost:
    words = [*map(str, command), *(f"--{name}={value}" for name, value in flags.items())]
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(words, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(output[-4000:])
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime, output)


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
