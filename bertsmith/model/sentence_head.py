"""From the vectors of a text's tokens to one vector: poolings joined end to end, and then steps in order.

A head is read along with a model's config, so TensorFlow is imported only when one is applied.
"""

import dataclasses
from typing import Any, Literal, Self

import numpy as np

PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
Activation = Literal["linear", "tanh", "relu", "gelu", "sigmoid", "silu"]  # Here gelu is the exact form.
LAYER_NORM_EPSILON = 1e-5


@dataclasses.dataclass(frozen=True, eq=False)
class Dense:
    kernel: np.ndarray  # [inputs, outputs]
    bias: np.ndarray  # [outputs]
    activation: Activation


@dataclasses.dataclass(frozen=True, eq=False)
class LayerNorm:
    gamma: np.ndarray
    beta: np.ndarray


@dataclasses.dataclass(frozen=True)
class Normalize:
    """Scales a vector to length 1."""


@dataclasses.dataclass(frozen=True)
class Truncate:
    """Keeps a vector's first dimensions."""

    width: int


Step = Dense | LayerNorm | Normalize | Truncate


@dataclasses.dataclass(frozen=True)
class SentenceHead:
    """What makes one vector of a text's tokens. Without `poolings`, the steps apply to every token."""

    poolings: tuple[PoolingMode, ...] = ("mean",)
    steps: tuple[Step, ...] = ()

    def fits(self, width: int) -> bool:
        """Returns whether each step's weights suit its inputs, given tokens of this width."""
        if self.poolings:
            width *= len(self.poolings)
        for step in self.steps:
            if isinstance(step, Dense):
                if step.kernel.shape != (width, *step.bias.shape):
                    return False
                width = step.bias.size
            elif isinstance(step, LayerNorm) and not step.gamma.shape == step.beta.shape == (width,):
                return False
        return True

    def overridden(self, pooling: PoolingMode | Literal["tokens"] | None, normalize: bool | None) -> Self:
        """Returns this head with the user's choices. None leaves a choice to the model."""
        poolings = self.poolings
        steps = self.steps
        if pooling == "tokens":
            poolings = ()
            steps = ()
        elif pooling is not None:
            poolings = (pooling,)

        if normalize:
            steps = (*steps, Normalize())
        elif normalize is False:
            steps = _without_final_normalizing(steps)
        return type(self)(poolings, steps)

    def __call__(self, hidden: Any, mask: Any) -> Any:
        """Returns [batch, outputs] for [batch, length, width]. `mask` is 1 at the tokens to pool."""
        import tensorflow as tf

        if self.poolings:
            weights = tf.cast(mask, tf.float32)[..., None]
            hidden = tf.concat([_pool(mode, hidden, weights) for mode in self.poolings], axis=-1)
        for step in self.steps:
            hidden = _apply(step, hidden)
        return hidden


def _without_final_normalizing(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Drops each Normalize after the last step with weights. An earlier one is part of what those learned."""
    with_weights = [index for index, step in enumerate(steps) if isinstance(step, Dense | LayerNorm)]
    end = with_weights[-1] + 1 if with_weights else 0
    return steps[:end] + tuple(step for step in steps[end:] if not isinstance(step, Normalize))


def _pool(mode: PoolingMode, hidden: Any, weights: Any) -> Any:
    """Returns [batch, width] for tokens [batch, length, width] whose weights [batch, length, 1] are 1."""
    import tensorflow as tf

    positions = tf.cumsum(tf.ones_like(weights), axis=1)  # They count from 1.
    if mode in ("cls", "lasttoken"):
        # These are the first and the last of the tokens to pool. A prompt that is left out takes [CLS] along.
        ranks = weights / positions if mode == "cls" else weights * positions
        return tf.gather(hidden, tf.argmax(ranks[..., 0], axis=1), batch_dims=1)
    if mode == "max":
        return tf.reduce_max(tf.where(weights > 0, hidden, -np.inf), axis=1)
    if mode == "weightedmean":
        weights *= positions
    divisor = tf.reduce_sum(weights, axis=1)
    if mode == "mean_sqrt_len_tokens":
        divisor = tf.sqrt(divisor)
    return tf.reduce_sum(hidden * weights, axis=1) / divisor


def _apply(step: Step, hidden: Any) -> Any:
    import tensorflow as tf

    if isinstance(step, Dense):
        projected = tf.matmul(hidden, step.kernel) + step.bias
        return projected if step.activation == "linear" else getattr(tf.nn, step.activation)(projected)
    if isinstance(step, LayerNorm):
        mean, variance = tf.nn.moments(hidden, [-1], keepdims=True)
        normalized = (hidden - mean) * tf.math.rsqrt(variance + LAYER_NORM_EPSILON)
        return normalized * step.gamma + step.beta
    if isinstance(step, Truncate):
        return hidden[..., : step.width]
    return tf.math.l2_normalize(hidden, axis=-1)
