"""Runs the same tasks on the workers of a Dask cluster."""

import concurrent.futures as futures
import contextlib
import functools
import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bertsmith import files
from bertsmith.errors import import_extra
from bertsmith.jobs import tasks
from bertsmith.jobs.runners import Runner, runner_for
from bertsmith.jobs.tasks import Result, Task
from bertsmith.machine.workers import WorkerError

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 10
_AGAIN = "Run the same command again to continue."


@contextlib.contextmanager
def dask_workers(scheduler: str, shared_paths: Sequence[str]) -> Iterator[Runner]:
    """Yields a runner on a cluster, given its address or scheduler file. Workers must see `shared_paths`."""
    distributed = import_extra("distributed", extra="cluster", purpose="--dask_scheduler")
    address = _address(scheduler)
    client = _connect(distributed, address)
    check_worker = functools.partial(_check_worker, tasks.versions(), shared_paths)
    last_threads = None

    def max_running() -> int:
        """Returns enough tasks to keep busy both the workers and those that are about to join."""
        nonlocal last_threads
        if client.status != "running":
            raise ConnectionError("the connection closed")
        threads = sum(client.nthreads().values())
        if threads != last_threads:
            logger.info(f"Dask has {threads} worker threads." if threads else "Waiting for Dask workers.")
        last_threads = threads
        return 4 * threads + 64

    try:
        client.run(check_worker)
        executor = client.get_executor(pure=False)
        yield runner_for(lambda task: executor.submit(_run_task, check_worker, task), max_running)
    except distributed.KilledWorker:
        raise WorkerError(f"One task killed several Dask workers in turn. Give each 2 GB. {_AGAIN}") from None
    except ImportError as error:
        raise WorkerError(f"The Dask cluster lacks a package ({error}). Install bertsmith there.") from None
    except (futures.CancelledError, distributed.comm.CommClosedError, ConnectionError) as error:
        raise WorkerError(f"Lost the Dask scheduler at {address} ({error}). {_AGAIN}") from None
    finally:
        client.close()


def _connect(distributed: Any, address: str) -> Any:
    """Returns a client of the scheduler."""
    # It is made in two steps, because a client that fails to connect and is left open hangs at exit.
    client = distributed.Client.__new__(distributed.Client)
    try:
        client.__init__(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        with contextlib.suppress(AttributeError):
            client.close()
        raise WorkerError(
            f"--dask_scheduler: cannot connect to {address} ({error}). Check the address, that the "
            "scheduler is running, and that both ends have the same TLS settings."
        ) from None
    if not address.startswith("tls://") and not client.security.require_encryption:
        logger.warning(
            f"{address} takes no certificate, so anyone who can reach it can run code as you. "
            "docs/cluster-data.md has a script that starts Dask with TLS."
        )
    return client


def _address(scheduler: str) -> str:
    """Returns the address that --dask_scheduler is, or that its file holds."""
    is_file = os.path.isfile(scheduler)
    if ":" in scheduler and not is_file:
        return scheduler
    content = files.read_json(scheduler) if is_file else None
    if not isinstance(content, dict) or "address" not in content:
        raise WorkerError(
            f"--dask_scheduler={scheduler} is neither an address, such as tls://node7:8786, "
            "nor a file written by `dask scheduler --scheduler-file`."
        )
    return content["address"]


def _check_worker(versions: dict[str, str], shared_paths: Sequence[str]) -> None:
    if tasks.versions() != versions:
        raise WorkerError(
            f"The Dask worker on {socket.gethostname()} has {tasks.versions()}, but this process has "
            f"{versions}, so their results would differ. Start both from one environment."
        )
    for path in shared_paths:
        if not files.exists(path):
            raise _cannot_see(path)


def _run_task(check_worker: Callable[[], None], task: Task[Any, Result]) -> Result:
    check_worker()  # A worker may have joined since the job began.
    try:
        return task()
    except FileNotFoundError as error:
        raise _cannot_see(error.filename) from None


def _cannot_see(path: str) -> WorkerError:
    return WorkerError(
        f"The Dask worker on {socket.gethostname()} cannot see {path}. Put the input, the output and "
        "--scratch_dir on a file system that every worker has at the same path."
    )
