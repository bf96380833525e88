"""A runner takes tasks, and yields each with its result in the order in which they finish."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

from bertsmith.jobs.tasks import Task

Runner = Callable[[Iterable[Task]], Iterator[tuple[Task, Any]]]

_SECONDS_BETWEEN_CHECKS = 5  # A cluster may gain workers while no task ends.


def run_here(tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
    """Runs tasks one after another in this process."""
    for task in tasks:
        yield task, task()


def runner_for(submit: Callable[[Task], futures.Future], max_running: Callable[[], int]) -> Runner:
    """Returns a runner that submits only some tasks at a time, so that a huge plan is never in memory."""

    def run(tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        waiting = iter(tasks)
        running: dict[futures.Future, Task] = {}
        while True:
            free_places = max(max_running() - len(running), 0)
            for task in itertools.islice(waiting, free_places):
                running[submit(task)] = task
            if not running:
                return
            done, _ = futures.wait(running, _SECONDS_BETWEEN_CHECKS, futures.FIRST_COMPLETED)
            for future in done:
                yield running.pop(future), future.result()

    return run
