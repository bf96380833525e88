"""Notices that a run should save and stop: a signal, or its time is up."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from bertsmith.estimator.devices import Devices

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_REASONS = ("Ctrl-C", "SIGTERM", "SIGUSR1", "the time limit")


class StopRequests:
    def __init__(self, devices: Devices, max_run_minutes: float | None) -> None:
        self._devices = devices
        self._deadline = math.inf if max_run_minutes is None else time.monotonic() + 60 * max_run_minutes
        self._received: set[int] = set()

    def reason(self) -> str | None:
        """The same in every process, whichever of them was asked."""
        wishes = [number in self._received for number in _SIGNALS] + [time.monotonic() >= self._deadline]
        totals = self._devices.total(*map(float, wishes))
        return next((reason for reason, total in zip(_REASONS, totals, strict=True) if total), None)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        def note(number: int, _: Any) -> None:
            if number == signal.SIGINT and number in self._received:
                raise KeyboardInterrupt
            self._received.add(number)

        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
                for number in _SIGNALS:
                    stack.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
            yield
