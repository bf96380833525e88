"""A file's examples: into a model's batches, and from its outputs to predictions and scores."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf

from bertsmith.finetuning.task import Prediction, Task, Use
from bertsmith.progress import Progress
from bertsmith.readers.data_file import DataFile
from bertsmith.records.feed import without_autograph
from bertsmith.text.batches import BATCHES_SORTED_TOGETHER, Row

Compute = Callable[[Any], list[Any]]  # It gives `Task.outputs` for a batch, row by row.


class Examples:
    """The examples of a file, as one task reads them. `groups` has the rows of each example."""

    def __init__(self, task: Task, file: DataFile, examples: list[Any], groups: list[list[Row]]) -> None:
        self.task = task
        self.file = file
        self.examples = examples
        self.groups = groups

    @classmethod
    def encode(
        cls, task: Task, file: DataFile, examples: list[Any], *, is_for_training: bool = False
    ) -> Self:
        return cls(task, file, examples, task.encode(file, examples, is_for_training=is_for_training))

    @classmethod
    def read(cls, task: Task, path: str, use: Use) -> Self:
        file = DataFile(path, task.options.input_encoding)
        return cls.encode(task, file, task.read(file, use), is_for_training=use == "train")

    def having(self, pairs: Iterable[tuple[Any, list[Row]]]) -> Self:
        """Returns a copy with other examples and their rows."""
        examples, groups = zip(*pairs, strict=True)
        return type(self)(self.task, self.file, list(examples), list(groups))

    def at(self, indices: Iterable[int]) -> Self:
        return self.having((self.examples[index], self.groups[index]) for index in indices)

    def sample(self, count: int) -> Self:
        return self.at(np.sort(np.random.default_rng(0).permutation(len(self.examples))[:count]))

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group]

    @functools.cached_property
    def digest(self) -> str:
        found = hashlib.sha256()
        for row in self.rows:
            labels = np.array(row.labels, float)  # None becomes NaN.
            labels[np.isnan(labels)] = -1
            found.update(row.inputs.input_ids.tobytes() + labels.astype(self.task.LABEL_TYPE).tobytes())
        return found.hexdigest()[:12]

    @property
    def longest(self) -> int:
        return max(len(row.inputs.input_ids) for row in self.rows)

    def count(self) -> str:
        """Returns the number of examples with their unit, such as "899 pairs"."""
        return f"{len(self.examples):,} {self.task.unit(self.examples)}"

    def describe(self) -> str:
        return f"{self.count()} of up to {self.longest} tokens ({self.digest})"

    @functools.cached_property
    def epoch_size(self) -> int:
        """The number of rows of training batches that one epoch fills."""
        return len(self.task.feed(self.examples, self.groups).lengths)

    @without_autograph
    def for_training(self, steps: int, params: Mapping[str, Any]) -> tf.data.Dataset:
        """Returns batches of one size, up to that many steps.

        Rows without weight fill an epoch's last one.
        """
        lengths, make_batch = self.task.feed(self.examples, self.groups)
        size = params["batch_size"]
        seed = params["seed"] % 2**31
        rng = np.random.default_rng(seed)
        # Rows of similar length share a batch, so that little of it is padding.
        order: list[np.ndarray] = []
        while len(order) < steps:
            pools = _parts(rng.permutation(len(lengths)), size * BATCHES_SORTED_TOGETHER)
            sorted_pools = [pool[np.argsort(lengths[pool], kind="stable")] for pool in pools]
            epoch = _parts(np.concatenate(sorted_pools), size)
            order += [epoch[index] for index in rng.permutation(len(epoch))]

        def batch(step: int) -> dict[str, np.ndarray]:
            return make_batch(order[step], size, np.random.default_rng([seed, step]))

        first = batch(0)
        has_fixed_shapes = self.task.has_fixed_shapes

        def features(step: tf.Tensor) -> dict[str, tf.Tensor]:
            dtypes = [value.dtype for value in first.values()]
            found = tf.numpy_function(lambda step: list(batch(step).values()), [step], dtypes)
            for value, like in zip(found, first.values(), strict=True):
                value.set_shape(like.shape if has_fixed_shapes else [size, *[None] * (like.ndim - 1)])
            return dict(zip(first, found, strict=True))

        return tf.data.Dataset.range(params["start_step"], steps).map(features).prefetch(2)

    def largest_batch(self, size: int) -> dict[str, np.ndarray]:
        """Returns a training batch with the longest rows."""
        lengths, make_batch = self.task.feed(self.examples, self.groups)
        return make_batch(np.argsort(lengths)[-size:], size, np.random.default_rng(0))

    def outputs(self, compute: Compute, batch_size: int, progress: Progress) -> Iterator[list[Any]]:
        """Yields what `compute` gives for each example's rows, in the order of the file."""
        rows = self.rows
        done = 0

        def reporting(features: dict[str, np.ndarray]) -> list[Any]:
            nonlocal done
            outputs = compute(features)
            done = min(done + len(outputs), len(rows))
            progress("predicting", done, len(rows))
            return outputs

        for _, outputs in self.task.batching(batch_size, rows).run(reporting, enumerate(self.groups)):
            yield outputs

    def predictions(
        self, compute: Compute, batch_size: int, progress: Progress, *, with_details: bool = False
    ) -> Iterator[tuple[Prediction, float]]:
        """Yields each example's prediction and loss."""
        for index, outputs in enumerate(self.outputs(compute, batch_size, progress)):
            logits = [output["logits"] for output in outputs]
            prediction = self.task.decode(self.examples[index], self.groups[index], logits)
            if with_details:
                prediction |= self.task.details(logits)
            yield prediction, sum(float(output.get("loss", np.nan)) for output in outputs)


def _parts(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(indices, range(size, len(indices), size))
