"""For scripts that still use TensorFlow 1's graphs, sessions and Estimator."""

from typing import TYPE_CHECKING

from bertsmith.lazy import public_names

if TYPE_CHECKING:
    from bertsmith.tf1.imports import enable

__all__, __getattr__, __dir__ = public_names(__name__, {"tf1.imports": "enable"})
