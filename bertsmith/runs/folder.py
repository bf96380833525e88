"""A run's folder: its checkpoints, settings and history. Only the chief writes."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint
from bertsmith.formats.provenance import add_start
from bertsmith.runs import history
from bertsmith.runs.events import EventWriter
from bertsmith.runs.summary import BEST_FOLDER, RESULTS_FILE, read_settings, write_settings

logger = logging.getLogger(__name__)

_BEST_LOSS = "optimizer/held_out_loss"
_SECONDS_BETWEEN_UPLOADS = 60


class ModelFiles(Protocol):
    """Whatever describes a model beside its checkpoints, so that an export needs only the folder."""

    def save(self, folder: str) -> None: ...

    @classmethod
    def load(cls, folder: str) -> "ModelFiles": ...

    def differences_from(self, folder: str) -> list[str]: ...


def check_resumable(path: str) -> None:
    """Refuses a model that is only named like a run: a `best`, or a release without its optimizer's state."""
    if files.exists(os.path.join(path, history.HISTORY_FILE)):
        return
    for step in checkpoint.list_steps(path)[-1:]:
        with contextlib.suppress(checkpoint.DamagedCheckpoint):  # Resuming passes over it.
            shapes = checkpoint.shapes(checkpoint.prefix_at(path, step))
            if shapes.keys() <= {*checkpoint.without_training_state(shapes), checkpoint.STEP, _BEST_LOSS}:
                raise BertsmithError(
                    f"--output_dir={path} holds a model (model.ckpt-{step}) with no optimizer state to "
                    "resume. Give it as --init_checkpoint, and choose another folder."
                )


class RunFolder:
    def __init__(self, path: str, assets: ModelFiles | None, *, is_chief: bool, keep: int) -> None:
        self.path, self._assets, self._is_chief, self._keep = path, assets, is_chief, keep
        self._best_folder = os.path.join(path, BEST_FOLDER)
        self._damaged: set[int] = set()
        self._events: EventWriter | None = None
        self._unwritten: list[history.Entry] = []
        self._best_loss, self._flushed_at = math.inf, time.monotonic()
        self.evaluated_at: int | None = None
        self.best_step = 0
        self.decay_start = 0  # If the schedule has one, the checkpoint there is kept.

    def prefix(self, step: int) -> str:
        return checkpoint.prefix_at(self.path, step)

    def locked(self) -> contextlib.AbstractContextManager:
        refusal = f"Another trainer is using {self.path}. Wait for it to end, or choose another --output_dir."
        lock = os.path.join(self.path, ".lock")
        return files.exclusive(lock, refusal=refusal) if self._is_chief else contextlib.nullcontext()

    def read_newest(
        self, read: Callable[[str], dict[str, np.ndarray]], settings: Mapping[str, Any] | None = None
    ) -> dict[str, np.ndarray]:
        """`read(prefix)` of the newest whole checkpoint that `settings` can go on from. Empty if none."""
        steps = checkpoint.list_steps(self.path)
        if fork := self._fork(settings or {}):
            steps = [step for step in steps if step <= fork]
        if steps and self._assets and (differences := self._assets.differences_from(self.path)):
            raise BertsmithError(
                f"{self.path} holds a run of another model, with {' and '.join(differences)}. "
                "Choose another --output_dir."
            )
        for step in reversed(steps):
            try:
                return read(self.prefix(step))
            except checkpoint.DamagedCheckpoint:
                if step == steps[0]:
                    raise
                self._damaged.add(step)
                logger.warning(f"{self.prefix(step)} is damaged, so the checkpoint before it is used.")
        return {}

    def _fork(self, settings: Mapping[str, Any]) -> int | None:
        """Where the decay began, if the run has gone past that step and is now to be longer."""
        if "decay_start" not in settings or "decay_start" not in (before := read_settings(self.path)):
            return None
        fork, is_longer = before["decay_start"], settings["num_train_steps"] > before["num_train_steps"]
        return fork if is_longer and fork in checkpoint.list_steps(self.path)[:-1] else None

    def _set_decay_aside(self, step: int) -> None:
        """Takes the folder back to `step`. The shorter run's last weights get a folder of their own."""
        *_, last = steps = checkpoint.list_steps(self.path)
        aside = os.path.join(self.path, f"decayed-{last}")
        with contextlib.suppress(checkpoint.DamagedCheckpoint):
            names = [
                *checkpoint.without_training_state(checkpoint.shapes(self.prefix(last))),
                checkpoint.STEP,
            ]
            checkpoint.write(checkpoint.prefix_at(aside, last), checkpoint.read(self.prefix(last), names))
        files.make_dirs(aside)
        if self._assets:
            self._assets.load(self.path).save(aside)
        for name in [RESULTS_FILE, *[BEST_FOLDER] * (checkpoint.last_step(self._best_folder) > step)]:
            if files.exists(path := os.path.join(self.path, name)):
                files.remove(os.path.join(aside, name))
                files.rename(path, os.path.join(aside, name))
        checkpoint.keep_only(self.path, [each for each in steps if each <= step])
        logger.info(
            f"The longer run goes on from before the decay. The weights of step {last:,} are in {aside}."
        )

    def lacks_evaluation(self, step: int) -> bool:
        return not any((e["mode"], e["step"]) == ("eval", step) for e in history.read_history(self.path))

    @contextlib.contextmanager
    def recording(self, step: int, settings: Mapping[str, Any], start: Mapping[str, Any]) -> Iterator[None]:
        """Takes the folder back to `step`, and says how `settings` differ from those that got it there."""
        entries = [entry for entry in history.read_history(self.path) if step and entry["step"] <= step]
        self.evaluated_at = max((entry["step"] for entry in entries if entry["mode"] == "eval"), default=None)
        self.decay_start = settings.get("decay_start", 0)
        if not self._is_chief:
            yield
            return
        if self._fork(settings):
            self._set_decay_aside(step)
        before = read_settings(self.path) if step else {}
        names = (name for name in {**before, **settings} if not name.startswith("rewarm_"))
        changed = [name for name in names if before and before.get(name) != settings.get(name)]
        if changed:
            changes = "; ".join(
                f"{name} was {before.get(name, 'not set')} and is {settings.get(name, 'not set')}"
                for name in changed
            )
            logger.warning(f"The run continues with other settings: {changes}.")
        if step and "eval_file" not in changed:  # Losses on other data cannot be compared.
            self.best_step, self._best_loss = self._saved_best()
        for name in files.list_dir(self.path) if step else ():
            if name.startswith(".") and name.endswith(".partial"):  # Left by a killed run.
                files.remove(os.path.join(self.path, name))
        write_settings(self.path, settings)
        add_start(self.path, step, start)
        if self._assets:
            self._assets.save(self.path)
        history.write_history(self.path, entries)
        with contextlib.closing(EventWriter(self.path, entries)) as self._events:
            try:
                yield
            finally:
                self._flush()

    def _saved_best(self) -> tuple[int, float]:
        for step in checkpoint.list_steps(self._best_folder)[-1:]:
            with contextlib.suppress(checkpoint.DamagedCheckpoint):
                prefix = checkpoint.prefix_at(self._best_folder, step)
                return step, float(checkpoint.read(prefix, [_BEST_LOSS])[_BEST_LOSS])
        return 0, math.inf

    def record(self, mode: str, step: int, metrics: Mapping[str, float]) -> None:
        if mode == "eval":
            self.evaluated_at = step
        if self._events:
            rounded = {name: float(f"{value:.7g}") for name, value in metrics.items()}
            self._unwritten.append({"mode": mode, "step": step, "time": round(time.time(), 3), **rounded})
            # An object store cannot append, and uploads the whole file again.
            if (
                not files.is_remote(self.path)
                or time.monotonic() - self._flushed_at > _SECONDS_BETWEEN_UPLOADS
            ):
                self._flush()

    def _flush(self) -> None:
        if self._events and self._unwritten:
            history.append_history(self.path, self._unwritten)
            self._events.add(*self._unwritten)
        self._unwritten, self._flushed_at = [], time.monotonic()

    def save(self, step: int, state: Mapping[str, Any]) -> None:
        """Old checkpoints go only once the new one is whole."""
        if self._is_chief:
            self._flush()
            checkpoint.write(self.prefix(step), state)
            self._damaged.discard(step)
            whole = [old for old in checkpoint.list_steps(self.path) if old not in self._damaged]
            kept = whole[-self._keep :]
            checkpoint.keep_only(self.path, [old for old in whole if old in kept or old == self.decay_start])

    def save_if_best(self, step: int, weights: Mapping[str, Any], held_out_loss: float) -> None:
        """A score for which higher is better is given with its sign changed."""
        if self._is_chief and held_out_loss < self._best_loss:
            prefix = checkpoint.prefix_at(self._best_folder, step)
            checkpoint.write(prefix, {**weights, _BEST_LOSS: np.float64(held_out_loss)})
            checkpoint.keep_only(self._best_folder, [step])
            self.best_step, self._best_loss = step, held_out_loss
