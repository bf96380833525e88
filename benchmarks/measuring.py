"""Runs a command as a process of its own, says what it cost, and reads what it wrote."""

import inspect
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import bertsmith
from benchmarks.peers import PEERS, peer_environment

BERTSMITH = (sys.executable, "-m", "bertsmith")
TINY = "google/bert_uncased_L-2_H-128_A-2"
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
    return run_process([*map(str, command), *(f"--{name}={value}" for name, value in flags.items())])


def run_process(words) -> Cost:
    is_peer = Path(words[0]).is_relative_to(PEERS)
    done = subprocess.run(
        [sys.executable, "-c", _SMALL_PARENT, *words],
        env=peer_environment() if is_peer else None,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr[-4000:])
    return Cost(*map(float, done.stdout.split()), done.stderr)


def run_benchmark(usage, benchmark, words):
    """Calls `benchmark` with a scratch folder and the command line's words.

    A word such as --steps=5 sets the keyword-only parameter of that name.
    """
    signature = inspect.signature(benchmark)
    defaults = benchmark.__kwdefaults__ or {}
    usage += "\nOptions, with their defaults:" if defaults else ""
    for name, default in defaults.items():
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
        usage += f"\n  --{name}={shown}"

    arguments = [word for word in words if not word.startswith("--")]
    options = {}
    for word in words:
        if word.startswith("--"):
            name, _, text = word.removeprefix("--").partition("=")
            if name not in defaults:
                sys.exit(usage)
            options[name] = _parse_like(defaults[name], text)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            signature.bind(scratch, *arguments)
        except TypeError:
            sys.exit(usage)
        benchmark(Path(scratch), *arguments, **options)


def _parse_like(default, text):
    """Gives `text` the type of `default`. A tuple is written as a comma list."""
    if isinstance(default, tuple):
        return tuple(_parse_like(default[0], each) for each in text.split(","))
    return type(default)(text)


def run_named(usage, *benchmarks):
    """Runs the benchmark that the command line's first word names."""
    named = {each.__name__.replace("_", "-"): each for each in benchmarks}
    if len(sys.argv) < 2 or sys.argv[1] not in named:
        sys.exit(usage)
    run_benchmark(usage, named[sys.argv[1]], sys.argv[2:])


def describe(path, **options):
    """Returns what `bertsmith inspect --json` says of records or of a run."""
    return bertsmith.inspect(bertsmith.InspectOptions(input_file=path, **options))


def read_history(folder, mode):
    """Returns the lines of a run's metrics.jsonl whose mode is "train", or else "eval"."""
    entries = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [entry for entry in entries if entry["mode"] == mode]


def read_results(folder):
    lines = (folder / "eval_results.txt").read_text().splitlines()
    return {name: float(value) for name, value in (line.split(" = ") for line in lines)}
