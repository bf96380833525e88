"""Framed texts into batches, and a model's outputs back into the texts' order."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bertsmith.text.framing import Framed, pad

BATCHES_SORTED_TOGETHER = 50  # Rows of like length share a batch, so that little is spent on padding.
_SHORTEST_BUCKET = 32
Example = TypeVar("Example")


class Row(NamedTuple):
    """One input of a model.

    For a row the model makes some choices, such as one for the whole text or one at each token. `labels` has
    the right answer for each choice, or None where it does not count.
    """

    inputs: Framed
    labels: Any = ()
    targets: np.ndarray | None = None  # These are a teacher's probabilities: [labels that count, classes].


_FILLER = Row(Framed(np.zeros(0, np.int32), 0))


@dataclasses.dataclass(frozen=True)
class Batching:
    """How rows are put into batches."""

    size: int
    choices: int | None = 0  # A row has this many labels. None stands for one at each token.
    label_type: type = np.int32
    length: int | None = None  # A TPU needs one shape, so with a length every batch is filled up.
    # Each length costs a GPU a compilation. So with this, a batch gets the next power of two, up to `length`.
    is_bucketed: bool = False
    tokens: int | None = None  # A batch of long rows is made smaller, to hold about this many tokens.
    target_width: int = 0  # This is the number of classes, if any row has targets.

    def features(self, rows: Sequence[Row], size: int = 0) -> dict[str, np.ndarray]:
        """Returns the arrays of one batch. Rows without weight fill it up to `size`."""
        fillers = [_FILLER] * (size - len(rows))
        rows = [*rows, *fillers]
        features = pad([row.inputs for row in rows], self._padded_length(rows))

        choices = features["input_ids"].shape[1] if self.choices is None else self.choices
        labels = np.full((len(rows), choices), np.nan)
        for index, row in enumerate(rows):
            labels[index, : len(row.labels)] = row.labels  # None becomes NaN.
        has_label = np.isfinite(labels)

        if self.target_width > 0:
            targets = np.zeros((len(rows), choices, self.target_width), np.float32)
            for index, row in enumerate(rows):
                if row.targets is not None:
                    targets[index, has_label[index]] = row.targets
            features["targets"] = targets
        features["labels"] = np.nan_to_num(labels).astype(self.label_type)
        features["label_weights"] = has_label.astype(np.float32)
        return features

    def _padded_length(self, rows: Sequence[Row]) -> int | None:
        if not (self.length and self.is_bucketed):
            return self.length
        longest = max(_SHORTEST_BUCKET, *(len(row.inputs.input_ids) for row in rows))
        return min(2 ** math.ceil(math.log2(longest)), self.length)

    def run(
        self,
        compute: Callable[[dict[str, np.ndarray]], Sequence[Any]],
        examples: Iterable[tuple[Example, Sequence[Row]]],
    ) -> Iterator[tuple[Example, list[Any]]]:
        """Yields each example in order, with what `compute` gives for its rows. Few batches are held."""
        window = []
        row_count = 0
        for example, rows in examples:
            window.append((example, rows))
            row_count += max(len(rows), 1)  # An example without rows takes memory too.
            if row_count >= self.size * BATCHES_SORTED_TOGETHER:
                yield from self._run_window(compute, window)
                window = []
                row_count = 0
        yield from self._run_window(compute, window)

    def _run_window(
        self, compute: Callable[..., Sequence[Any]], window: list[tuple[Example, Sequence[Row]]]
    ) -> Iterator[tuple[Example, list[Any]]]:
        rows = [row for _, example_rows in window for row in example_rows]
        # The longest come first, so that too little memory shows at once.
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index].inputs.input_ids))
        outputs: dict[int, Any] = {}
        start = 0
        while start < len(rows):
            size = self._size_for(rows[order[start]])
            indices = order[start : start + size]
            features = self.features(
                [rows[index] for index in indices], self._filled_size(len(indices), size)
            )
            outputs.update(zip(indices, compute(features), strict=False))  # This leaves out the fillers.
            start += size

        start = 0
        for example, example_rows in window:
            end = start + len(example_rows)
            yield example, [outputs.pop(index) for index in range(start, end)]
            start = end

    def _size_for(self, longest: Row) -> int:
        """Returns the size of a batch whose longest row is this one."""
        length = len(longest.inputs.input_ids)
        if not self.tokens or self.size * length <= self.tokens:
            return self.size
        # oneDNN keeps megabytes for each shape that it meets, so sizes that vary are powers of two.
        rows_that_fit = max(self.tokens // length, 1)
        return 2 ** int(math.log2(rows_that_fit))

    def _filled_size(self, row_count: int, size: int) -> int:
        """Returns the size to which a batch that has only this many rows is filled up."""
        if self.length:
            return size
        if self.tokens:
            return min(size, 2 ** math.ceil(math.log2(row_count)))
        return row_count
