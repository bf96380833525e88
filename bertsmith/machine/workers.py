"""Worker processes, and how many of them a job may use."""

import collections
import concurrent.futures as futures
import contextlib
import itertools
import math
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, TypeVar

from bertsmith.errors import BertsmithError

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")

Item = TypeVar("Item")
Result = TypeVar("Result")


class WorkerError(BertsmithError):
    """The input is fine but a worker is not, so finished work is worth keeping."""


def usable_cpus() -> int:
    """The least of the affinity mask, the cgroup quotas and Slurm's allocation: often fewer than it sees."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [visible, *_cgroup_quotas()]
    with contextlib.suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    return min(limit for limit in limits if limit > 0)


def _cgroup_quotas() -> Iterator[int]:
    """A quota on any ancestor of our group binds us too. Version 1 writes "none" as -1, version 2 as max."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        own = Path(group.lstrip("/"))
        for ancestor in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):
                folder = CGROUP_ROOT / controllers / ancestor
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                yield math.ceil(int(quota) / int(period))


def can_fork() -> bool:
    """A fork is ready at once, but is not safe beside TensorFlow's threads, nor on macOS."""
    is_daemon = multiprocessing.current_process().daemon  # Which may have no children at all.
    return sys.platform == "linux" and "tensorflow" not in sys.modules and not is_daemon


def map_in_order(
    function: Callable[[Item], Result], items: Iterator[Item], count: int
) -> Generator[Result, None, None]:
    """`map` on `count` processes, which takes only a few items ahead."""
    # A small job is done in less time than processes take to start.
    yield from map(function, itertools.islice(items, None if count == 1 else 2))
    pending: collections.deque[futures.Future[Result]] = collections.deque()
    with process_pool(count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


@contextlib.contextmanager
def process_pool(count: int) -> Iterator[futures.Executor]:
    """A pool whose processes end at once when this one fails, is interrupted or is killed."""
    context: Any = multiprocessing.get_context("fork" if can_fork() else "spawn")
    stop_reader, stop_writer = context.Pipe(duplex=False)
    pool = futures.ProcessPoolExecutor(count, context, _start_worker, (stop_reader,))
    with stop_reader, stop_writer, pool:
        try:
            yield pool
        except futures.BrokenExecutor:
            raise WorkerError(
                "A worker process died; perhaps it was killed for memory. Run the same command again, "
                f"with --num_workers below {count} if memory is short."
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
