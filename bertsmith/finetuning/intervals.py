"""Whether two models' scores differ by more than other seeds and other examples would make them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import special

CONFIDENCE = 0.95
_MOST_SEEDS, _MOST_GROWTH = 30, 100  # Beyond these, no advice is practical.


@dataclasses.dataclass(frozen=True)
class Difference:
    """Of two means over seeds, with the variance that one seed of each model and one example add to it."""

    value: float
    seeds: int
    examples: int
    by_seed: tuple[float, float]
    by_example: float

    @classmethod
    def between(cls, scores: Sequence[Sequence[float]], by_example: Sequence[np.ndarray]) -> Self:
        """For each of two models: its runs' scores, and those on the same examples as [runs, examples]."""
        (one, other), paired = scores, by_example[0].mean(0) - by_example[1].mean(0)
        # A run's luck with single examples is in the variance of the seeds already.
        luck = sum(np.var(x, 0, ddof=1).mean() / len(x) for x in by_example if len(x) > 1)
        spreads = float(np.var(one, ddof=1)), float(np.var(other, ddof=1))
        lasting = max(float(paired.var(ddof=min(len(paired) - 1, 1)) - luck), 0.0)
        return cls(float(np.mean(one) - np.mean(other)), len(one), len(paired), spreads, lasting)

    def margin(self, seeds: int | None = None, growth: float = 1) -> float:
        """Half the width: Welch's for the seeds and the normal one for the examples, in quadrature.

        With arguments, what it would be for those seeds and `growth` times the examples.
        """
        seeds, total, level = seeds or self.seeds, sum(self.by_seed), (1 + CONFIDENCE) / 2
        freedom = (seeds - 1) * total**2 / sum(each**2 for each in self.by_seed) if total else 1
        of_seeds = special.stdtrit(freedom, level) ** 2 * total / seeds
        return math.sqrt(of_seeds + special.ndtri(level) ** 2 * self.by_example / (self.examples * growth))

    def described(self) -> dict[str, Any]:
        """With the fewest examples, and then the fewest seeds, at which this difference would stand out."""
        growths = [1, 1.5, 2, 3, 5, 10, 20, 50, _MOST_GROWTH]
        plans = (
            (seeds, by) for by in growths for seeds in range(self.seeds, max(_MOST_SEEDS, self.seeds) + 1)
        )
        seeds, growth = next((plan for plan in plans if self.margin(*plan) < abs(self.value)), (None, None))
        return {
            "margin": self.margin(),
            "within_noise": abs(self.value) <= self.margin(),
            "examples": self.examples,
            "seeds_needed": seeds,
            "examples_needed": growth and round(growth * self.examples),
        }
