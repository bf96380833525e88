"""Runs a benchmark as `python -m` does, but with a quicker start for each command that uses TensorFlow.

The benchmarks start about fifty such commands. On tiny inputs, importing TensorFlow and compiling would be
most of the work. So each command is forked from a process that has imported it, and runs without XLA. The
commands get their real flags and write their real files. Only the figures mean nothing.
"""

import os
import runpy
import sys
import tempfile
import time
import traceback

from benchmarks import measuring
from bertsmith.cli import main
from tests.pretraining.support import exit_status, processes, without_xla

FORKED_COMMANDS = {"pretrain", "finetune", "compare", "export", "evaluate", "predict", "embed", "score"}
SECONDS_UNTIL_HUNG = 900

# `torch.compile` takes a minute for even the smallest model. Its flag then changes nothing.
os.environ["TORCHDYNAMO_DISABLE"] = "1"

run_in_new_process = measuring.run_process


def run_benchmark(module, words, folder):
    """Runs a module of benchmarks/ with `folder` for its log, and returns what it printed."""
    log = folder / "printed.txt"
    process = processes.Process(target=run_module, args=(module, words, log))
    process.start()
    assert exit_status(process, SECONDS_UNTIL_HUNG) == 0, log.read_text()
    return log.read_text()


def run_module(module, words, log):
    with open(log, "wb") as file:
        send_output_to(file)
    measuring.run_process = run_process
    sys.argv = [module, *words]
    runpy.run_module(f"benchmarks.{module}", run_name="__main__")


def send_output_to(file):
    os.dup2(file.fileno(), 1)
    os.dup2(file.fileno(), 2)


def run_process(words):
    program, arguments = words[: len(measuring.BERTSMITH)], words[len(measuring.BERTSMITH) :]
    if tuple(program) != measuring.BERTSMITH or arguments[0] not in FORKED_COMMANDS:
        return run_in_new_process(words)

    with tempfile.TemporaryFile("w+") as log:
        sys.stdout.flush()
        began = time.perf_counter()
        child = os.fork()
        if child == 0:
            run_command_and_exit(arguments, log)
        _, status, usage = os.wait4(child, 0)
        seconds = time.perf_counter() - began
        log.seek(0)
        output = log.read()
    if status != 0:
        sys.exit(f"bertsmith {' '.join(arguments)}\n{output}")
    return measuring.Cost(seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime, output)


def run_command_and_exit(arguments, log):
    """A forked process must never return into its parent's code."""
    status = 1
    try:
        send_output_to(log)
        with without_xla():
            status = main.run(arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
