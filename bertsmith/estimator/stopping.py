"""How a run ends when asked to: between steps it saves first, and at any other time it stops at once."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bertsmith.errors import TrainingStopped
from bertsmith.formats import checkpoint

TIME_LIMIT = "the time limit"
REASONS = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM", signal.SIGUSR1: "SIGUSR1"}
_unanswered: set[int] = set()  # Signals whose exception may have been swallowed by the code that it struck.


class _Interruption(BaseException):
    """Like KeyboardInterrupt, it passes through `except Exception`."""


@contextlib.contextmanager
def handling(numbers: Sequence[int], handler: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


def keeping_handlers() -> contextlib.AbstractContextManager:
    """For joining a cluster, where TensorFlow takes SIGTERM over behind Python's back."""
    return handling([signal.SIGTERM], signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)


@contextlib.contextmanager
def at_once(output_dir: str) -> Iterator[None]:
    """Turns SIGTERM and SIGUSR1 into `TrainingStopped` during start-up, the last evaluation and the export.

    Nothing needs saving then, and the signal's own exit status would keep a job from being requeued.
    """

    def interrupt(number: int, _: Any) -> None:
        if not _unanswered:  # A second exception would cut short the cleaning up after the first.
            _unanswered.add(number)
            raise _Interruption

    try:
        with handling((signal.SIGTERM, signal.SIGUSR1), interrupt):
            yield
    except (Exception, _Interruption) as error:  # A library may have wrapped ours in an error of its own.
        if not _unanswered or isinstance(error, TrainingStopped):
            raise
        step = checkpoint.last_step(output_dir)
        raise TrainingStopped(step, signal.Signals(min(_unanswered)).name) from None
    finally:
        _unanswered.clear()


class StopRequests:
    """`total` sums values over all processes, so that they stop together whichever of them was asked."""

    def __init__(self, total: Callable[..., Any], max_run_minutes: float | None) -> None:
        self._total, self._received = total, set(_unanswered)
        self._deadline = math.inf if max_run_minutes is None else time.monotonic() + 60 * max_run_minutes

    def reason(self) -> str | None:
        wishes = {reason: number in self._received for number, reason in REASONS.items()}
        wishes[TIME_LIMIT] = time.monotonic() >= self._deadline
        totals = self._total(*map(float, wishes.values()))
        return next((reason for reason, total in zip(wishes, totals, strict=True) if total), None)

    def listening(self) -> contextlib.AbstractContextManager:
        def note(number: int, _: Any) -> None:
            if number == signal.SIGINT and number in self._received:
                raise KeyboardInterrupt
            self._received.add(number)

        return handling(list(REASONS), note)
