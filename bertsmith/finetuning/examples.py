"""A file's examples: into a model's batches, and from its outputs to predictions and scores."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.finetuning.task import Evaluation, Prediction, Task, Use
from bertsmith.progress import Progress
from bertsmith.readers.data_file import DataFile
from bertsmith.records.feed import without_autograph
from bertsmith.text.batches import BATCHES_SORTED_TOGETHER, Batching

_SHORTEST_NAMED = 128

Compute = Callable[[Any], list[Any]]  # `Task.outputs` for a batch, row by row.


class Examples:
    def __init__(self, task: Task, path: str, use: Use) -> None:
        file, self._task = DataFile(path, task.options.input_encoding), task
        self.examples = task.read(file, use)
        self._groups = task.encode(file, self.examples)
        self.rows = [row for group in self._groups for row in group]
        self._lengths = np.array([len(row.inputs.input_ids) for row in self.rows])

    @functools.cached_property
    def digest(self) -> str:
        found = hashlib.sha256()
        for row in self.rows:
            labels = np.array(row.labels, float)  # None becomes NaN.
            labels[np.isnan(labels)] = -1
            found.update(row.inputs.input_ids.tobytes() + labels.astype(self._task.LABEL_TYPE).tobytes())
        return found.hexdigest()[:12]

    def __str__(self) -> str:
        """`compare` names its folders after this, so it must not change for data that is read the same."""
        task, length = self._task, self._task.max_length
        if not (task.DEFAULTS["max_seq_length"] or "max_seq_length" in task.options.given):
            length = min(length, max(self._lengths.max(), _SHORTEST_NAMED))
        return f"{len(self.rows)} rows of up to {length} tokens ({self.digest})"

    def _batching(self, size: int) -> Batching:
        length = int(self._lengths.max()) if self._task.options.get("use_tpu") else None
        return Batching(size, self._task.choices, self._task.LABEL_TYPE, length)

    @without_autograph
    def for_training(self, steps: int, params: Mapping[str, Any]) -> tf.data.Dataset:
        """Batches of one size, up to that many steps. Rows without weight fill an epoch's last one."""
        size, lengths, rng = (
            params["batch_size"],
            self._lengths,
            np.random.default_rng(params["seed"] % 2**31),
        )
        order: list[np.ndarray] = []
        while len(order) < steps:
            pools = _parts(rng.permutation(len(lengths)), size * BATCHES_SORTED_TOGETHER)
            epoch = _parts(np.concatenate([p[np.argsort(lengths[p], kind="stable")] for p in pools]), size)
            order += [epoch[index] for index in rng.permutation(len(epoch))]
        batching = self._batching(size)
        dtypes = {name: value.dtype for name, value in batching.features(self.rows[:1]).items()}

        def arrays(step: int) -> list[np.ndarray]:
            return list(batching.features([self.rows[index] for index in order[step]], size).values())

        def features(step: tf.Tensor) -> dict[str, tf.Tensor]:
            found = dict(zip(dtypes, tf.numpy_function(arrays, [step], list(dtypes.values())), strict=True))
            for name, value in found.items():
                value.set_shape([size, (name.startswith("label") and batching.choices) or batching.length])
            return found

        return tf.data.Dataset.range(params["start_step"], steps).map(features).prefetch(2)

    def predictions(
        self, compute: Compute, batch_size: int, progress: Progress, *, with_details: bool = False
    ) -> Iterator[tuple[Prediction, float]]:
        """Each example's prediction and loss, in the order of the file."""
        done = 0

        def reporting(features: dict[str, np.ndarray]) -> list[Any]:
            nonlocal done
            outputs = compute(features)
            progress("predicting", done := min(done + len(outputs), len(self.rows)), len(self.rows))
            return outputs

        for index, outputs in self._batching(batch_size).run(reporting, enumerate(self._groups)):
            logits = [output["logits"] for output in outputs]
            prediction = self._task.decode(self.examples[index], self._groups[index], logits)
            if with_details:
                prediction |= self._task.details(logits)
            yield prediction, sum(float(output["loss"]) for output in outputs)

    def score(self, compute: Compute, batch_size: int, progress: Progress) -> Evaluation:
        predictions, losses = zip(*self.predictions(compute, batch_size, progress), strict=True)
        scores = self._task.score(self.examples, list(predictions))
        labelled = sum(np.count_nonzero(np.isfinite(np.array(row.labels, float))) for row in self.rows)
        metrics = {name: float(value) for name, value in scores.metrics.items()}
        return Evaluation(metrics | {"eval_loss": sum(losses) / max(int(labelled), 1)}, scores.table)


def _parts(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(indices, range(size, len(indices), size))
