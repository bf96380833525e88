"""Framed texts into batches, and a model's outputs back into the texts' order."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bertsmith.text.framing import Framed, pad

BATCHES_SORTED_TOGETHER = 50  # Rows of like length share a batch, so that little is spent on padding.
Example = TypeVar("Example")


class Row(NamedTuple):
    """One input of a model. It makes some choices, and `labels` has the right one for each, or None."""

    inputs: Framed
    labels: Any = ()
    targets: np.ndarray | None = None  # [labels that are not None, classes]: a teacher's probabilities.


_FILLER = Row(Framed(np.zeros(0, np.int32), 0))


@dataclasses.dataclass(frozen=True)
class Batching:
    size: int
    choices: int | None = 0  # Labels in a row. None stands for one at each token.
    label_type: type = np.int32
    length: int | None = None  # A TPU needs one shape, so with a length every batch is filled up.
    tokens: int | None = None  # Lowers the size for long rows.
    target_width: int = 0  # The classes, if any row has targets.

    def features(self, rows: Sequence[Row], size: int = 0) -> dict[str, np.ndarray]:
        """Rows without weight fill the batch up to `size`."""
        rows = [*rows, *[_FILLER] * (size - len(rows))]
        inputs = pad([row.inputs for row in rows], self.length)
        width = inputs["input_ids"].shape[1] if self.choices is None else self.choices
        labels = np.full((len(rows), width), np.nan)
        for index, row in enumerate(rows):
            labels[index, : len(row.labels)] = row.labels  # None becomes NaN.
        weights = np.isfinite(labels).astype(np.float32)
        if self.target_width:
            inputs["targets"] = np.zeros((*labels.shape, self.target_width), np.float32)
            for index, row in enumerate(rows):
                inputs["targets"][index, weights[index] > 0] = 0 if row.targets is None else row.targets
        return inputs | {"labels": np.nan_to_num(labels).astype(self.label_type), "label_weights": weights}

    def run(
        self,
        compute: Callable[[dict[str, np.ndarray]], Sequence[Any]],
        examples: Iterable[tuple[Example, Sequence[Row]]],
    ) -> Iterator[tuple[Example, list[Any]]]:
        """Each example in order, with what `compute` gives for its rows. Only a few batches are held."""
        window, count = [], 0
        for example, rows in examples:
            window.append((example, rows))
            if (count := count + max(len(rows), 1)) >= self.size * BATCHES_SORTED_TOGETHER:
                yield from self._run_window(compute, window)
                window, count = [], 0
        yield from self._run_window(compute, window)

    def _run_window(
        self, compute: Callable[..., Sequence[Any]], window: list[tuple[Example, Sequence[Row]]]
    ) -> Iterator[tuple[Example, list[Any]]]:
        rows = [row for _, own in window for row in own]
        # The longest come first, so that too little memory shows at once.
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index].inputs.input_ids))
        outputs: dict[int, Any] = {}
        while (start := len(outputs)) < len(rows):
            size = self._size_for(rows[order[start]])
            batch = order[start : start + size]
            filled = (
                size
                if self.length
                else min(size, 2 ** math.ceil(math.log2(len(batch))))
                if self.tokens
                else 0
            )
            features = self.features([rows[index] for index in batch], filled)
            outputs.update(zip(batch, compute(features), strict=False))
        in_order = map(outputs.pop, range(len(rows)))
        for example, own in window:
            yield example, [next(in_order) for _ in own]

    def _size_for(self, longest: Row) -> int:
        """oneDNN keeps megabytes for each shape that it meets, so sizes that vary are powers of two."""
        if not self.tokens or self.tokens >= self.size * len(longest.inputs.input_ids):
            return self.size
        return 2 ** int(math.log2(np.clip(self.tokens // len(longest.inputs.input_ids), 1, self.size)))
