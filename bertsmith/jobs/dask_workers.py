"""Runs the same tasks on the workers of a Dask cluster."""

import concurrent.futures as futures
import contextlib
import dataclasses
import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bertsmith import files
from bertsmith.errors import import_extra
from bertsmith.files.remote import secrets, stores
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
    set_up_worker = _SetUpWorker(tasks.versions(), shared_paths, secrets.for_workers())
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
        client.run(set_up_worker)
        executor = client.get_executor(pure=False)
        yield runner_for(lambda task: executor.submit(_run_task, set_up_worker, task), max_running)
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
    is_file = files.exists(scheduler) if stores.is_of_a_store(scheduler) else os.path.isfile(scheduler)
    if ":" in scheduler and not is_file:
        return scheduler
    content = files.read_json(scheduler) if is_file else None
    if not isinstance(content, dict) or "address" not in content:
        raise WorkerError(
            f"--dask_scheduler={scheduler} is neither an address, such as tls://node7:8786, "
            "nor a file written by `dask scheduler --scheduler-file`."
        )
    return content["address"]


@dataclasses.dataclass(frozen=True)
class _SetUpWorker:
    """Checks that a worker can do the job's tasks, and gives it the secrets of the job's URLs."""

    versions: dict[str, str]
    shared_paths: Sequence[str]
    environment: dict[str, str] = dataclasses.field(repr=False)  # Dask logs the arguments of a failed task.

    def __call__(self) -> None:
        if tasks.versions() != self.versions:
            raise WorkerError(
                f"The Dask worker on {socket.gethostname()} has {tasks.versions()}, but this process has "
                f"{self.versions}, so their results would differ. Start both from one environment."
            )
        for path in self.shared_paths:
            if not files.exists(path):
                raise _cannot_see(path)
        os.environ.update(self.environment)


def _run_task(set_up_worker: Callable[[], None], task: Task[Any, Result]) -> Result:
    set_up_worker()  # A worker may have joined since the job began.
    try:
        return task()
    except FileNotFoundError as error:
        raise _cannot_see(error.filename) from None


def _cannot_see(path: str) -> WorkerError:
    return WorkerError(
        f"The Dask worker on {socket.gethostname()} cannot see {path}. Put --scratch_dir, and any input "
        "or output that is not at a URL, on a file system that every worker has at the same path."
    )
