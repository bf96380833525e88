"""Runs many command lines for one import of TensorFlow, each in a forked process that starts afresh.

`python forked.py python` runs them as `python` would, and with `bertsmith` as `bertsmith run`.
It reads a line of JSON, [folder, words], and answers with the exit status.
"""

import gc
import json
import os
import runpy
import sys
import traceback

IS_OURS = sys.argv[1] == "bertsmith"
if IS_OURS:
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow.compat.v1.nn.rnn_cell

    from bertsmith.cli.main import main
else:
    import tensorflow.contrib.tpu  # noqa: F401

    def main(arguments):
        is_module = arguments[1] == "-m"
        sys.argv[:] = arguments[1 + is_module :]
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(sys.argv[0])
        if is_module:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")


def run(folder, words):
    os.chdir(folder)
    with open("log.txt", "w") as log:
        os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
    try:
        main(["run", *words])
    except SystemExit as exit:
        return exit.code or 0
    except Exception:
        traceback.print_exc()
        return 1
    return 0


gc.disable()  # A collection would copy every page of the parent.
for line in sys.stdin:
    if not os.fork():
        status = run(*json.loads(line))
        sys.stdout.flush()
        os._exit(status)
    print(os.wait()[1], flush=True)
