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
# A signal is noted here as well as raised, since the code that it struck may have swallowed the exception.
_unanswered: set[int] = set()


class _Interruption(BaseException):
    """A signal has come. Like KeyboardInterrupt, this passes through `except Exception`."""


@contextlib.contextmanager
def handling(numbers: Sequence[int], handler: Any) -> Iterator[None]:
    """Gives these signals a handler, and restores their earlier ones afterwards."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
            for number in numbers:
                earlier_handler = signal.signal(number, handler) or signal.SIG_DFL
                stack.callback(signal.signal, number, earlier_handler)
        yield


def keeping_handlers() -> contextlib.AbstractContextManager:
    """Restores the handler of SIGTERM, which TensorFlow replaces when it joins a cluster."""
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
    """Collects signals and the time limit during training, for the loop to act on between steps.

    `total` sums values over all processes, so that they stop together whichever of them was asked.
    """

    def __init__(self, total: Callable[..., Any], max_run_minutes: float | None) -> None:
        self._total = total
        self._received = set(_unanswered)
        self._deadline = math.inf if max_run_minutes is None else time.monotonic() + 60 * max_run_minutes

    def reason(self) -> str | None:
        """Returns why the run should stop, or None. Every process must call it."""
        requests = {reason: number in self._received for number, reason in REASONS.items()}
        requests[TIME_LIMIT] = time.monotonic() >= self._deadline
        totals = self._total(*map(float, requests.values()))
        for reason, total in zip(requests, totals, strict=True):
            if total:
                return reason
        return None

    def listening(self) -> contextlib.AbstractContextManager:
        def note(number: int, _: Any) -> None:
            if number == signal.SIGINT and number in self._received:
                raise KeyboardInterrupt  # A second Ctrl-C does not wait for a checkpoint.
            self._received.add(number)

        return handling(list(REASONS), note)
