"""Worker processes, and how many of them a job may use."""

import concurrent.futures as futures
import contextlib
import math
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bertsmith.errors import BertsmithError

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


class WorkerError(BertsmithError):
    """The input is fine but a worker is not, so finished work is worth keeping."""


def usable_cpus() -> int:
    """Returns how many CPUs this process may use. Cgroups and Slurm often allow fewer than it sees."""
    visible = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        visible = len(os.sched_getaffinity(0))
    limits = [visible, *_cgroup_quotas()]
    with contextlib.suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    return min(limit for limit in limits if limit > 0)


def _cgroup_quotas() -> Iterator[int]:
    """Yields the quota, in CPUs, of each of this process's groups and of their ancestors, which bind it too.

    Version 1 of cgroups writes "no quota" as -1, which gives no positive number. Version 2 writes it as max,
    which gives no number at all.
    """
    if not OWN_CGROUPS.exists():
        return
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        is_version_1 = bool(controllers)
        file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_version_1 else ["cpu.max"]
        own_group = Path(group.lstrip("/"))
        for ancestor in (own_group, *own_group.parents):
            with contextlib.suppress(OSError, ValueError):
                folder = CGROUP_ROOT / controllers / ancestor
                quota, period = " ".join((folder / name).read_text() for name in file_names).split()
                yield math.ceil(int(quota) / int(period))


def can_fork() -> bool:
    """Returns whether workers may be forks, which are unsafe beside TensorFlow's threads and on macOS."""
    is_daemon = multiprocessing.current_process().daemon  # A daemon may have no children at all.
    return sys.platform == "linux" and "tensorflow" not in sys.modules and not is_daemon


@contextlib.contextmanager
def process_pool(count: int) -> Iterator[futures.Executor]:
    """Yields a pool whose processes end at once when this one fails, is interrupted or is killed."""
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
