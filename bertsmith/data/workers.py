"""Runs tasks in this process, in a pool of processes, or through any other executor, such as Dask's."""

import concurrent.futures as futures
import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from bertsmith.data.tasks import Facts, Task
from bertsmith.errors import BertsmithError

# Yields each task's index and facts, in the order in which they finish.
Runner = Callable[[Iterable[Task]], Iterator[tuple[int, Facts]]]


class WorkerError(BertsmithError):
    """The input is fine but a worker is not, so finished work is worth keeping."""


def run_here(tasks: Iterable[Task]) -> Iterator[tuple[int, Facts]]:
    return ((task.index, task()) for task in tasks)


def run_through(
    submit: Callable[[Task], "futures.Future[Facts]"], tasks: Iterable[Task], window: Callable[[], int]
) -> Iterator[tuple[int, Facts]]:
    """Keeps `window()` tasks under way, so that the plan of a huge job is never in memory at once."""
    waiting, running = iter(tasks), dict[futures.Future[Facts], int]()
    while True:
        for task in itertools.islice(waiting, max(window() - len(running), 0)):
            running[submit(task)] = task.index
        if not running:
            return
        for future in futures.wait(running, timeout=5, return_when=futures.FIRST_COMPLETED).done:
            yield running.pop(future), future.result()


@contextlib.contextmanager
def local_workers(count: int) -> Iterator[Runner]:
    if count == 1:
        yield run_here
        return
    # A fork is ready at once, but is not safe beside TensorFlow's threads, nor on macOS.
    can_fork = sys.platform == "linux" and "tensorflow" not in sys.modules
    context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
    stop_reader, stop_writer = context.Pipe(duplex=False)
    pool = futures.ProcessPoolExecutor(count, context, _start_worker, (stop_reader,))
    with stop_reader, stop_writer, pool:
        try:
            yield lambda tasks: run_through(pool.submit, tasks, lambda: 2 * count)
        except futures.BrokenExecutor:
            raise WorkerError(
                "A worker process died; perhaps it was killed for memory. Run the same command again to "
                f"continue, with --num_workers below {count} if memory is short."
            ) from None
        except BaseException:
            stop_writer.send_bytes(b"stop")  # Otherwise the pool would wait for the tasks under way.
            raise


def _start_worker(stop: multiprocessing.connection.Connection) -> None:
    """Leaves Ctrl-C to the parent, and exits as soon as the parent says so or dies."""

    def watch() -> None:
        parent: Any = multiprocessing.parent_process()
        multiprocessing.connection.wait([stop, parent.sentinel])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
