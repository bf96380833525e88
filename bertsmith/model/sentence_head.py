"""From the vectors of a text's tokens to one vector: poolings joined end to end, and then steps in order."""

import dataclasses
from typing import Any, Literal, Self

import numpy as np

PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
Activation = Literal["linear", "tanh", "relu", "gelu", "sigmoid", "silu"]  # gelu is the exact form.
LAYER_NORM_EPSILON = 1e-5


@dataclasses.dataclass(frozen=True, eq=False)
class Dense:
    kernel: np.ndarray  # [inputs, outputs]
    bias: np.ndarray
    activation: Activation


@dataclasses.dataclass(frozen=True, eq=False)
class LayerNorm:
    gamma: np.ndarray
    beta: np.ndarray


@dataclasses.dataclass(frozen=True)
class Normalize:
    """To length 1."""


@dataclasses.dataclass(frozen=True)
class Truncate:
    width: int


Step = Dense | LayerNorm | Normalize | Truncate


@dataclasses.dataclass(frozen=True)
class SentenceHead:
    """Without `poolings`, the steps apply to every token."""

    poolings: tuple[PoolingMode, ...] = ("mean",)
    steps: tuple[Step, ...] = ()

    def fits(self, width: int) -> bool:
        """Whether each step's weights suit its inputs, given tokens of this width."""
        width *= len(self.poolings) or 1
        for step in self.steps:
            if isinstance(step, Dense):
                if step.kernel.shape != (width, *step.bias.shape):
                    return False
                width = step.bias.size
            elif isinstance(step, LayerNorm) and {step.gamma.shape, step.beta.shape} != {(width,)}:
                return False
        return True

    def overridden(self, pooling: PoolingMode | Literal["tokens"] | None, normalize: bool | None) -> Self:
        """`normalize` is about the result, so it leaves alone a Normalize that feeds other weights."""
        poolings, steps = self.poolings, list(self.steps)
        if pooling == "tokens":
            poolings, steps = (), []
        elif pooling:
            poolings = (pooling,)
        if normalize:
            steps.append(Normalize())
        elif normalize is False:
            last = max((i for i, step in enumerate(steps) if isinstance(step, Dense | LayerNorm)), default=-1)
            steps = [step for i, step in enumerate(steps) if i < last or step != Normalize()]
        return type(self)(poolings, tuple(steps))

    def __call__(self, hidden: Any, mask: Any) -> Any:
        """[batch, length, width] -> [batch, outputs]. `mask` [batch, length] is 1 at the tokens to pool."""
        import tensorflow as tf

        if self.poolings:
            weights = tf.cast(mask, tf.float32)[..., None]
            hidden = tf.concat([_pool(mode, hidden, weights) for mode in self.poolings], -1)
        for step in self.steps:
            if isinstance(step, Dense):
                hidden = tf.matmul(hidden, step.kernel) + step.bias
                if step.activation != "linear":
                    hidden = getattr(tf.nn, step.activation)(hidden)
            elif isinstance(step, LayerNorm):
                mean, variance = tf.nn.moments(hidden, [-1], keepdims=True)
                hidden = (hidden - mean) * tf.math.rsqrt(
                    variance + LAYER_NORM_EPSILON
                ) * step.gamma + step.beta
            elif isinstance(step, Truncate):
                hidden = hidden[..., : step.width]
            else:
                hidden = tf.math.l2_normalize(hidden, -1)
        return hidden


def _pool(mode: PoolingMode, hidden: Any, weights: Any) -> Any:
    import tensorflow as tf

    positions = tf.cumsum(tf.ones_like(weights), 1)  # From 1.
    if mode in ("cls", "lasttoken"):
        # The first or the last of the tokens to pool: a prompt that is left out takes [CLS] with it.
        ranks = weights / positions if mode == "cls" else weights * positions
        return tf.gather(hidden, tf.argmax(ranks[..., 0], 1), batch_dims=1)
    if mode == "max":
        return tf.reduce_max(tf.where(weights > 0, hidden, -np.inf), 1)
    if mode == "weightedmean":
        weights *= positions
    total = tf.reduce_sum(weights, 1)
    return tf.reduce_sum(hidden * weights, 1) / (tf.sqrt(total) if mode == "mean_sqrt_len_tokens" else total)
