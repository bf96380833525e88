"""An Estimator's folder: its checkpoints, its best weights and its history. Only the chief writes."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from bertsmith import files
from bertsmith.estimator.events import EventWriter, remove_events
from bertsmith.estimator.uploads import Uploads, uploading_to
from bertsmith.files.outputs import one_trainer
from bertsmith.formats import checkpoint, history
from bertsmith.formats.checkpoint import BEST_FOLDER

logger = logging.getLogger(__name__)

BEST_LOSS = "optimizer/held_out_loss"
SECONDS_BETWEEN_UPLOADS = 60


class ModelDir:
    def __init__(self, path: str, *, is_chief: bool, keep: int) -> None:
        """Opens a model directory that keeps the newest `keep` checkpoints, or all if `keep` is 0."""
        self.path = path
        self._is_chief = is_chief
        self._keep = keep
        self._best_folder = os.path.join(path, BEST_FOLDER)
        self._damaged: set[int] = set()
        self._events: EventWriter | None = None
        self._uploads: Uploads | None = None  # A run in a bucket has these while it trains.
        self._logs_sent_at = -math.inf
        self._best_loss = math.inf
        self.evaluated_at: int | None = None
        self.best_step = 0

    def prefix(self, step: int) -> str:
        return checkpoint.prefix_at(self.path, step)

    def locked(self) -> contextlib.AbstractContextManager:
        return one_trainer(self.path) if self._is_chief else contextlib.nullcontext()

    def read_newest(
        self, read: Callable[[str], dict[str, np.ndarray]], up_to: int | None = None
    ) -> dict[str, np.ndarray]:
        """Returns `read(prefix)` of the newest whole checkpoint up to a step, or nothing if there is none."""
        steps = [step for step in checkpoint.list_steps(self.path) if up_to is None or step <= up_to]
        for step in reversed(steps):
            try:
                return read(self.prefix(step))
            except checkpoint.DamagedCheckpoint:
                if step == steps[0]:
                    raise
                self._damaged.add(step)
                logger.warning(f"{self.prefix(step)} is damaged, so the checkpoint before it is used.")
        return {}

    @contextlib.contextmanager
    def recording(self, step: int) -> Iterator[None]:
        """Takes the history back to `step`, from which training goes on."""
        entries = [entry for entry in history.read_history(self.path) if step and entry["step"] <= step]
        self.evaluated_at = max((entry["step"] for entry in entries if entry["mode"] == "eval"), default=None)
        if not self._is_chief:
            yield
            return
        if step:
            self._recall_best()
            for name in files.list_dir(self.path):
                if name.startswith(".") and name.endswith(".partial"):  # A killed run has left it.
                    files.remove(os.path.join(self.path, name))
        remove_events(self.path)
        with contextlib.ExitStack() as stack:
            if files.is_remote(self.path):
                self._uploads = stack.enter_context(uploading_to(self.path))
            history.write_history(self.log_folder, entries)
            self._events = stack.enter_context(contextlib.closing(EventWriter(self.log_folder, entries)))
            yield

    @property
    def log_folder(self) -> str:
        """The local folder for the history, events and profiles."""
        return self._uploads.log_folder if self._uploads else self.path

    def _recall_best(self) -> None:
        step = checkpoint.last_step(self._best_folder)
        if not step:
            return
        with contextlib.suppress(checkpoint.DamagedCheckpoint):
            saved = checkpoint.read(checkpoint.prefix_at(self._best_folder, step), [BEST_LOSS])
            self._best_loss = float(saved[BEST_LOSS])
            self.best_step = step

    def record(self, mode: str, step: int, metrics: Mapping[str, float]) -> None:
        if mode == "eval":
            self.evaluated_at = step
        if not self._events:
            return
        rounded = {name: float(f"{value:.7g}") for name, value in metrics.items()}
        entry = {"mode": mode, "step": step, "time": round(time.time(), 3), **rounded}
        history.append_history(self.log_folder, [entry])
        self._events.add(entry)
        # A bucket cannot append, so each upload is of the whole history.
        if time.monotonic() - self._logs_sent_at > SECONDS_BETWEEN_UPLOADS:
            self._send_logs()

    def _send_logs(self) -> None:
        if self._uploads:
            self._uploads.send_logs()
            self._logs_sent_at = time.monotonic()

    def check_uploads(self, *, wait: bool = False) -> None:
        """Raises if an upload has failed. With `wait`, it returns only once all have arrived."""
        if self._uploads and wait:
            self._uploads.wait()
        elif self._uploads:
            self._uploads.check()

    def save(self, step: int, state: Mapping[str, Any], also_kept: int = 0) -> None:
        """Writes a checkpoint. Old ones are removed only once the new one is whole."""

        def remove_old_ones() -> None:
            self._damaged.discard(step)
            whole = [old for old in checkpoint.list_steps(self.path) if old not in self._damaged]
            kept = whole[-self._keep :]
            checkpoint.keep_only(self.path, [old for old in whole if old in kept or old == also_kept])

        if self._is_chief:
            self._write(self.prefix(step), state, afterwards=remove_old_ones)

    def _write(self, prefix: str, values: Mapping[str, Any], afterwards: Callable[[], None]) -> None:
        if self._uploads:
            self._send_logs()  # The history must never lag behind a checkpoint.
            self._uploads.send_checkpoint(prefix, values, afterwards)
        else:
            checkpoint.write(prefix, values)
            afterwards()

    def save_if_best(self, step: int, weights: Mapping[str, Any], held_out_loss: float) -> None:
        """Keeps the weights in `best/` if their loss is the lowest so far.

        Give a score with its sign changed.
        """
        if self._is_chief and held_out_loss < self._best_loss:
            self._write(
                checkpoint.prefix_at(self._best_folder, step),
                {**weights, BEST_LOSS: np.float64(held_out_loss)},
                afterwards=lambda: checkpoint.keep_only(self._best_folder, [step]),
            )
            self.best_step = step
            self._best_loss = held_out_loss
