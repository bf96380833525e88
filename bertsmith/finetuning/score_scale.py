"""Trains a regression head as if the scores had a mean of 0 and a spread of about 1.

The optimizer's steps, its epsilon and the clipping of gradients all assume numbers of about that size. But
the head's variables always give scores in the user's own units, so a checkpoint is an ordinary model and
nothing that reads one knows of a scale. Only the loss and the optimizer see the head standardized.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import tensorflow as tf

from bertsmith.estimator.optimizers import Optimizer
from bertsmith.model.layers import with_own_gradient

v1 = tf.compat.v1

WEIGHTS = "output_weights"
BIAS = "output_bias"
# Scores with a standard deviation in this range keep their size, and so train as in other libraries.
_LEAST_ORDINARY_SPREAD = 0.2
_MOST_ORDINARY_SPREAD = 5


@dataclasses.dataclass(frozen=True)
class ScoreScale:
    """A standardized score is (score - offset) / unit."""

    offset: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, scores: np.ndarray) -> Self:
        """Returns the scale for these training scores. A run that resumes has the same ones."""
        spread = float(scores.std())
        is_ordinary = _LEAST_ORDINARY_SPREAD <= spread <= _MOST_ORDINARY_SPREAD
        return cls(float(scores.mean()), 1.0 if is_ordinary or not spread else spread)

    def standardized_scores(self, scores: tf.Tensor) -> tf.Tensor:
        return (scores - self.offset) / self.unit

    def standardized_weight(self, name: str, weight: tf.Tensor) -> tf.Tensor:
        """Returns what one of the head's two weights would be, if the head gave standardized scores."""
        return self.standardized_scores(weight) if name == BIAS else weight / self.unit

    def standardizing_head(self) -> contextlib.AbstractContextManager:
        """Returns a scope in which the head gives standardized scores.

        The head's variables get the gradients of their standardized values, which `ScaledOptimizer` expects.
        """

        def get_weight(getter: Callable[..., Any], name: str, *arguments: Any, **request: Any) -> Any:
            weight = getter(name, *arguments, **request)
            if name not in (WEIGHTS, BIAS):
                return weight

            def standardize(value: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
                return self.standardized_weight(name, value), lambda gradient: gradient

            return with_own_gradient(standardize, tf.convert_to_tensor(weight))

        return v1.variable_scope(
            v1.get_variable_scope(), custom_getter=get_weight, auxiliary_name_scope=False
        )


@dataclasses.dataclass(frozen=True)
class ScaledOptimizer(Optimizer):
    """Lets `inner` update the standardized head, and makes the same change in the units of the scores."""

    inner: Optimizer
    scale: ScoreScale

    def slots_of(self, weight_name: str) -> list[str]:
        return self.inner.slots_of(weight_name)

    def at(self, step: tf.Tensor) -> Optimizer:
        return dataclasses.replace(self, inner=self.inner.at(step))

    def updated(
        self, name: str, gradient: tf.Tensor, step: tf.Tensor, weight: tf.Tensor, *slots: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        if name not in (WEIGHTS, BIAS):
            return self.inner.updated(name, gradient, step, weight, *slots)
        before = self.scale.standardized_weight(name, weight)
        after, *new_slots = self.inner.updated(name, gradient, step, before, *slots)
        return weight + self.scale.unit * (after - before), *new_slots
