"""Starts the workers of a job, and runs its stages on them."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from bertsmith import files
from bertsmith.jobs.dask_workers import dask_workers
from bertsmith.jobs.input_files import InputFile, has_pipe, task_bytes_for
from bertsmith.jobs.runners import Runner, run_here, runner_for
from bertsmith.jobs.tasks import Result, Task
from bertsmith.machine.workers import process_pool, usable_cpus
from bertsmith.options import Options, PathName, option
from bertsmith.progress import Progress

_MAX_WORKERS = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkerOptions(Options):
    """These say who does a job's work, and where. They never change its result."""

    num_workers: int | None = option(
        None,
        "The most processes to use. By default, the CPUs that this job is allowed.",
        minimum=1,
        maximum=_MAX_WORKERS,
    )
    dask_scheduler: PathName | None = option(
        None, "Run on a Dask cluster with a shared file system: its scheduler's address or scheduler file."
    )
    scratch_dir: PathName | None = option(None, "A folder for work in progress; by default the output's.")


@dataclasses.dataclass(frozen=True)
class Workers:
    run: Runner
    progress: Progress

    def here(self) -> "Workers":
        """Returns this process alone, for tasks that read a pipe."""
        return dataclasses.replace(self, run=run_here)

    def as_finished(self, stage: str, tasks: Sequence[Task[Any, Result]]) -> Iterator[tuple[int, Result]]:
        """Yields each task's index and result, in the order in which they finish."""
        self.progress(stage, 0, len(tasks))
        for done, (task, result) in enumerate(self.run(tasks), 1):
            yield task.index, result
            self.progress(stage, done, len(tasks))

    def results(self, stage: str, tasks: Sequence[Task[Any, Result]]) -> list[Result]:
        """Returns the results in the order of the tasks."""
        results = dict(self.as_finished(stage, tasks))
        return [results[task.index] for task in tasks]


def useful_processes(input_files: Sequence[InputFile]) -> int:
    """Returns how many processes the reading of these files would pay for. A pipe may hold any amount."""
    if has_pipe(input_files):
        return _MAX_WORKERS
    return 1 + sum(file.size for file in input_files) // task_bytes_for(input_files)


@contextlib.contextmanager
def start_workers(
    options: WorkerOptions, progress: Progress, *, paths: Sequence[str], max_processes: int
) -> Iterator[Workers]:
    """Yields a Dask cluster, a pool or this process alone. Every worker must see the `paths`.

    `max_processes` is how many the work would pay for.
    """
    if options.dask_scheduler:
        mounted = [path for path in paths if not files.is_remote(path)]
        with dask_workers(options.dask_scheduler, mounted) as runner:
            yield Workers(runner, progress)
        return

    processes = min(options.num_workers or usable_cpus(), max_processes)
    is_in_memory = any(path.startswith("memory://") for path in paths)  # No other process can see it.
    if processes == 1 or is_in_memory:
        yield Workers(run_here, progress)
        return
    with process_pool(processes) as pool:
        yield Workers(runner_for(pool.submit, max_running=lambda: 2 * processes), progress)
