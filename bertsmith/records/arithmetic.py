"""Integer arithmetic that Python has no name for."""

from typing import Any


def divide_up(numerator: Any, denominator: Any) -> Any:
    """Returns the quotient, rounded up. It is exact for integers of any size, and takes tensors too."""
    return -(-numerator // denominator)
