"""All that decides a run's weights, with defaults for the task, the model's size and the amount of data."""

import hashlib
import math
from typing import Any

import numpy as np

from bertsmith.finetuning.options import FinetuneOptions
from bertsmith.finetuning.task import Row, Task

_ENOUGH_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 1000, 2, 20
_TINY_WIDTH, _BASE_WIDTH = 128, 768
_HIGHEST_RATE, _HIGHEST_FOR_BASE = 2e-3, 5e-5  # The second is the top of the range that BERT's paper gives.


def usual_rate(task: Task, steps: int) -> float:
    """A task's rate suits BERT-Tiny and 1,000 steps. Wider models and longer runs want a lower one."""
    width, for_length = task.config.hidden_size, min(max(math.sqrt(_ENOUGH_STEPS / steps), 0.5), 2)
    highest = _HIGHEST_RATE if width < _BASE_WIDTH else _HIGHEST_FOR_BASE * _BASE_WIDTH / width
    return float(f"{min(task.LEARNING_RATE * _TINY_WIDTH / width * for_length, highest):.2g}")


def steps_per_epoch(options: FinetuneOptions, rows: list[Row]) -> int:
    return math.ceil(len(rows) / options.train_batch_size)


def make_plan(options: FinetuneOptions, task: Task, rows: list[Row], saved: dict[str, Any]) -> dict[str, Any]:
    """A run that resumes keeps the rate and the epochs that it has `saved`, whatever the defaults are now."""
    epoch = steps_per_epoch(options, rows)
    enough = min(max(math.ceil(_ENOUGH_STEPS / epoch), _FEWEST_EPOCHS), _MOST_EPOCHS)
    epochs = options.num_train_epochs or saved.get("num_train_epochs") or enough
    steps, rate = math.ceil(epochs * epoch), options.learning_rate
    return {
        "init_checkpoint": options.init_checkpoint,
        "training_data": identity(task, rows),
        "learning_rate": saved.get("learning_rate", usual_rate(task, steps)) if rate is None else rate,
        "train_batch_size": options.train_batch_size,
        "num_train_epochs": epochs,
        "num_train_steps": steps,
        "warmup_proportion": options.warmup_proportion,
        "random_seed": options.random_seed,
        **({"freeze": options.freeze} if task.frozen else {}),
    }


def identity(task: Task, rows: list[Row]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        labels = [-1 if label is None else label for label in row.labels]
        digest.update(row.inputs.input_ids.tobytes() + np.array(labels, task.LABEL_TYPE).tobytes())
    return f"{len(rows)} rows of up to {task.max_length} tokens ({digest.hexdigest()[:12]})"
