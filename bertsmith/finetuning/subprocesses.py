"""Calls a function in a process of its own, since TensorFlow never frees what it has compiled.

multiprocessing would import the caller's script again. Here the two exchange lines of JSON.
"""

import importlib
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from bertsmith.errors import BertsmithError, TrainingStopped
from bertsmith.estimator import stopping
from bertsmith.machine import runtime
from bertsmith.machine.gpus import has_nvidia_gpu
from bertsmith.progress import Progress

_ERRORS = {"stop": TrainingStopped, "error": BertsmithError, "os": OSError}


def run_in_subprocess(function: Callable[..., Any], progress: Progress, **arguments: Any) -> None:
    """Calls `function(progress, **arguments)`.

    Its notes and warnings are dropped, and signals are passed on.
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    stop_reasons: list[str] = []
    error: Exception | None = None
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            text=True,
            start_new_session=True,
        )
        assert child.stdout

        def pass_on(number: int, _: Any) -> None:
            stop_reasons.append(stopping.REASONS[signal.Signals(number)])
            child.send_signal(number)

        # Leaving this closes the child's input, which ends it.
        with child, stopping.handling(list(stopping.REASONS), pass_on):
            print(
                json.dumps([function.__module__, function.__name__, arguments]), file=child.stdin, flush=True
            )
            for kind, *values in map(json.loads, child.stdout):
                if kind == "progress":
                    progress(*values)
                else:
                    error = _ERRORS[kind](*values)
            child.wait()
        if error:
            raise error
        if stop_reasons:
            raise TrainingStopped(0, stop_reasons[0])
        if child.returncode:
            log.seek(0)
            raise BertsmithError(
                f"{log.read()[-4000:].decode(errors='replace')}\nA run's process ended with status "
                f"{child.returncode}; -9 often means too little memory. The same command continues."
            )


def _serve() -> None:
    """Runs in the child. It reads the call from standard input, and sends messages on standard output."""
    module, name, arguments = json.loads(sys.stdin.readline())
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def send(*message: Any) -> None:
        print(json.dumps(message), file=channel, flush=True)

    def end_with_the_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_the_parent, daemon=True).start()
    logging.disable()
    runtime.start_tensorflow(on_accelerator=has_nvidia_gpu())
    try:
        getattr(importlib.import_module(module), name)(lambda *values: send("progress", *values), **arguments)
    except TrainingStopped as stop:
        send("stop", stop.step, stop.reason)
    except BertsmithError as error:
        send("error", str(error))
    except OSError as error:
        send("os", error.errno, error.strerror or str(error), error.filename)
    os._exit(0)  # All is on disk, and TensorFlow would take a second to shut down.


if __name__ == "__main__":
    _serve()
