"""Whether two models' scores differ by more than other seeds and other examples would make them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import special

CONFIDENCE = 0.95
# Beyond this many seeds, or these multiples of the examples, no advice is practical.
_MOST_SEEDS = 30
_GROWTHS = (1, 1.5, 2, 3, 5, 10, 20, 50, 100)


@dataclasses.dataclass(frozen=True)
class Difference:
    """The difference of two models' mean scores, with the variance of one seed and of one example."""

    value: float
    seeds: int
    examples: int
    by_seed: tuple[float, float]
    by_example: float

    @classmethod
    def between(cls, scores: Sequence[Sequence[float]], by_example: Sequence[np.ndarray]) -> Self:
        """Takes, for each of two models, its runs' scores and their scores by example as [runs, examples]."""
        one, other = scores
        paired = by_example[0].mean(0) - by_example[1].mean(0)  # [examples]
        paired_variance = paired.var(ddof=min(len(paired) - 1, 1))
        # The part of that variance which comes from the seeds is in `by_seed` already.
        seed_variance = sum(
            np.var(runs, 0, ddof=1).mean() / len(runs) for runs in by_example if len(runs) > 1
        )
        return cls(
            value=float(np.mean(one) - np.mean(other)),
            seeds=len(one),
            examples=len(paired),
            by_seed=(float(np.var(one, ddof=1)), float(np.var(other, ddof=1))),
            by_example=max(float(paired_variance - seed_variance), 0.0),
        )

    def margin(self, seeds: int | None = None, growth: float = 1) -> float:
        """Returns half the interval's width, or what it would be for `seeds` and `growth` times the examples.

        Welch's interval for the seeds and the normal one for the examples are added in quadrature.
        """
        seeds = seeds or self.seeds
        level = (1 + CONFIDENCE) / 2
        total = sum(self.by_seed)
        freedom = (seeds - 1) * total**2 / sum(each**2 for each in self.by_seed) if total else 1
        of_seeds = special.stdtrit(freedom, level) ** 2 * total / seeds
        of_examples = special.ndtri(level) ** 2 * self.by_example / (self.examples * growth)
        return math.sqrt(of_seeds + of_examples)

    def described(self) -> dict[str, Any]:
        seeds_needed, examples_needed = self._needed_to_stand_out()
        return {
            "margin": self.margin(),
            "within_noise": abs(self.value) <= self.margin(),
            "examples": self.examples,
            "seeds_needed": seeds_needed,
            "examples_needed": examples_needed,
        }

    def _needed_to_stand_out(self) -> tuple[int | None, int | None]:
        """Returns the seeds and examples at which this difference would show. Fewer examples come first."""
        for growth in _GROWTHS:
            for seeds in range(self.seeds, max(_MOST_SEEDS, self.seeds) + 1):
                if self.margin(seeds, growth) < abs(self.value):
                    return seeds, round(growth * self.examples)
        return None, None
