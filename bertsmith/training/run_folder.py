"""A run's folder: its checkpoints, settings and history. Only the chief writes."""

import contextlib
import dataclasses
import logging
import math
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint
from bertsmith.formats.assets import Assets
from bertsmith.training import history
from bertsmith.training.events import EventWriter
from bertsmith.training.model_call import ModelCall
from bertsmith.training.run_summary import BEST_FOLDER, read_settings, write_settings
from bertsmith.training.state import STEP, Values, saved_values

logger = logging.getLogger(__name__)

_BEST_LOSS = "optimizer/held_out_loss"
_FREE_TO_CHANGE = {"hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range"}


class RunFolder:
    def __init__(self, path: str, *, is_chief: bool, keep_checkpoint_max: int) -> None:
        self.path, self._is_chief, self._keep = path, is_chief, keep_checkpoint_max
        self._best_folder = os.path.join(path, BEST_FOLDER)
        self._damaged: set[int] = set()
        self._events: EventWriter | None = None
        self._best_loss = math.inf
        self.evaluated_at: int | None = None

    def prefix(self, step: int) -> str:
        return os.path.join(self.path, f"model.ckpt-{step}")

    def locked(self) -> contextlib.AbstractContextManager:
        refusal = f"Another trainer is using {self.path}. Wait for it to end, or choose another --output_dir."
        lock = os.path.join(self.path, ".lock")
        return files.exclusive(lock, refusal=refusal) if self._is_chief else contextlib.nullcontext()

    def newest_values(
        self, model: ModelCall, assets: Assets | None, *, with_optimizer: bool
    ) -> Values | None:
        """The newest checkpoint that is whole, or None if the run is new."""
        steps = checkpoint.list_steps(self.path)
        if steps and assets:
            self._check_same_model(assets)
        for step in reversed(steps):
            try:
                return saved_values(model, self.prefix(step), with_optimizer=with_optimizer)
            except checkpoint.DamagedCheckpoint:
                if step == steps[0]:
                    raise
                self._damaged.add(step)
                logger.warning(
                    f"The checkpoint {self.prefix(step)} is damaged, so the one before it is used."
                )
        return None

    def _check_same_model(self, assets: Assets) -> None:
        """Shapes alone would not show a change of head count, activation, vocabulary or labels."""
        saved = Assets.load(self.path)
        differences = []
        if saved.config and assets.config:
            old, new = dataclasses.asdict(saved.config), dataclasses.asdict(assets.config)
            changed = [name for name in old if old[name] != new[name] and name not in _FREE_TO_CHANGE]
            differences += [f"{name} {old[name]}, not {new[name]}" for name in changed]
        if saved.vocabulary and assets.vocabulary and saved.vocabulary != assets.vocabulary:
            differences.append("another vocabulary")
        if (saved.task and (saved.task.name, saved.task.labels)) != (
            assets.task and (assets.task.name, assets.task.labels)
        ):
            differences.append("another task or other labels")
        if differences:
            raise BertsmithError(
                f"{self.path} holds a run of another model, with {' and '.join(differences)}. "
                "Choose another --output_dir."
            )

    @contextlib.contextmanager
    def recording(self, step: int, settings: Mapping[str, Any], assets: Assets | None) -> Iterator[None]:
        """Takes the folder back to `step`, and says how `settings` differ from those that got it there."""
        entries = [entry for entry in history.read_history(self.path) if step and entry["step"] <= step]
        self.evaluated_at = max((entry["step"] for entry in entries if entry["mode"] == "eval"), default=None)
        if not self._is_chief:
            yield
            return
        before = read_settings(self.path) if step else {}
        changed = [name for name in before if name in settings and before[name] != settings[name]]
        if changed:
            changes = "; ".join(f"{name} was {before[name]} and is {settings[name]}" for name in changed)
            logger.warning(f"The run continues with other settings: {changes}.")
        if step and "eval_file" not in changed:  # Losses on other data cannot be compared.
            self._best_loss = self._saved_best_loss()
        for name in files.list_dir(self.path) if step else ():
            if name.startswith(".") and name.endswith(".partial"):  # Left by a killed run.
                files.remove(os.path.join(self.path, name))
        write_settings(self.path, settings)
        if assets:
            assets.save(self.path)
        history.write_history(self.path, entries)
        with contextlib.closing(EventWriter(self.path, entries)) as self._events:
            yield

    def _saved_best_loss(self) -> float:
        for step in checkpoint.list_steps(self._best_folder)[-1:]:
            with contextlib.suppress(checkpoint.DamagedCheckpoint):
                prefix = os.path.join(self._best_folder, f"model.ckpt-{step}")
                return float(checkpoint.read(prefix, [_BEST_LOSS])[_BEST_LOSS])
        return math.inf

    def record(self, mode: str, step: int, figures: Mapping[str, float]) -> None:
        if mode == "eval":
            self.evaluated_at = step
        if self._events:
            rounded = {name: float(f"{value:.7g}") for name, value in figures.items()}
            entry = {"mode": mode, "step": step, "time": round(time.time(), 3), **rounded}
            history.append_history(self.path, entry)
            self._events.add(entry)

    def save(self, step: int, state: Mapping[str, Any]) -> None:
        """Old checkpoints go only once the new one is whole."""
        if not self._is_chief:
            return
        checkpoint.write(self.prefix(step), state)
        self._damaged.discard(step)
        steps = checkpoint.list_steps(self.path)
        kept = [old for old in steps if old not in self._damaged][-self._keep :]
        _keep_only(self.path, kept)

    def save_if_best(self, step: int, state: Mapping[str, Any], held_out_loss: float) -> None:
        if self._is_chief and held_out_loss < self._best_loss:
            weights = {
                name: state[name] for name in state if name == STEP or not checkpoint.is_optimizer_state(name)
            }
            prefix = os.path.join(self._best_folder, f"model.ckpt-{step}")
            checkpoint.write(prefix, {**weights, _BEST_LOSS: np.float64(held_out_loss)})
            _keep_only(self._best_folder, [step])
            self._best_loss = held_out_loss


def _keep_only(folder: str, steps: list[int]) -> None:
    checkpoint.write_state(folder, [f"model.ckpt-{step}" for step in steps])
    for step in set(checkpoint.list_steps(folder)) - set(steps):
        checkpoint.remove(os.path.join(folder, f"model.ckpt-{step}"))
