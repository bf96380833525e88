"""The F1 score, from counts of right, predicted and actual labels."""

from typing import Any

import numpy as np


def f1_score(right: Any, predicted: Any, actual: Any) -> Any:
    """Returns F1 from counts, or from arrays of them."""
    return 2 * right / np.maximum(predicted + actual, 1)


def f1_by_example(counts: np.ndarray) -> np.ndarray:
    """Returns the F1 of all examples plus each example's influence on it.

    `counts` is [examples, 3], with the arguments of `f1_score` for each.
    """
    right = counts[:, 0]
    both = counts[:, 1] + counts[:, 2]
    f1 = f1_score(*counts.sum(0))
    return f1 + (2 * right - f1 * both) * len(counts) / max(both.sum(), 1)
