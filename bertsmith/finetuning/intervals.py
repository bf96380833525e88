"""Whether two models' scores differ by more than their seeds do."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

CONFIDENCE = 0.95


def margin_of_difference(one: Sequence[float], other: Sequence[float]) -> float | None:
    """Half the width of Welch's confidence interval for the difference of the means. None for one seed."""
    if min(len(one), len(other)) < 2:
        return None
    variances = [np.var(scores, ddof=1) / len(scores) for scores in (one, other)]  # Of each mean.
    if not (total := sum(variances)):
        return 0.0
    freedom = total**2 / (variances[0] ** 2 / (len(one) - 1) + variances[1] ** 2 / (len(other) - 1))
    return float(special.stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(total)
