"""`python -m tests.data.stopped_job HOW NAME COMMAND FLAG...` is a command with small tasks and a mishap.

The mishap comes just before a file takes a name that ends in NAME.
"""

import os
import resource
import signal
import sys
import time

from bertsmith.cli.main import main
from tests.data.support import make_tasks_small

if __name__ == "__main__":
    how, name, *arguments = sys.argv[1:]
    job, replace = os.getpid(), os.replace

    def replace_or_stop(source, target):
        if not str(target).endswith(name):
            return replace(source, target)
        if how == "file too large":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
            return replace(source, target)
        if how == "Ctrl-C":
            os.killpg(job, signal.SIGINT)
        else:
            os.kill(job if how == "SIGKILL" else os.getpid(), signal.SIGKILL)
        return time.sleep(600)  # A task in the middle of long work.

    os.replace = replace_or_stop
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    make_tasks_small()
    main(arguments)
