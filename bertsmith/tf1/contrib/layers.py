"""Layer normalisation and the initializers."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

__all__ = ["layer_norm", "variance_scaling_initializer", "xavier_initializer", "xavier_initializer_conv2d"]

v1 = tf.compat.v1
# Truncating a normal distribution lowers its variance. tf.contrib made up for it with 1.3, and TensorFlow
# now does with the exact factor.
_OLD_OVER_EXACT_CORRECTION = 1.3 * 0.87962566103423978**2


def layer_norm(
    inputs: tf.Tensor,
    center: bool = True,
    scale: bool = True,
    activation_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    scope: Any = None,
) -> tf.Tensor:
    """Normalises over the axes from `begin_norm_axis` on, which by default are all but the batch's."""
    with v1.variable_scope(scope, "LayerNorm", [inputs], reuse=reuse):
        inputs = tf.convert_to_tensor(inputs)

        def weight(name: str, initializer: Any) -> tf.Tensor:
            more = variables_collections
            more = (more.get(name) if isinstance(more, Mapping) else more) or []
            collections = [v1.GraphKeys.GLOBAL_VARIABLES, v1.GraphKeys.MODEL_VARIABLES, *more]
            shape = inputs.shape[begin_params_axis:]
            dtype = inputs.dtype.base_dtype
            return v1.get_variable(
                name, shape, dtype, initializer, trainable=trainable, collections=collections
            )

        beta = weight("beta", v1.zeros_initializer()) if center else None
        gamma = weight("gamma", v1.ones_initializer()) if scale else None
        axes = list(range(inputs.shape.rank))[begin_norm_axis:]
        mean, variance = tf.nn.moments(inputs, axes, keepdims=True)
        epsilon = 1e-3 if inputs.dtype == tf.float16 else 1e-12
        outputs = tf.nn.batch_normalization(inputs, mean, variance, beta, gamma, epsilon)
        outputs = activation_fn(outputs) if activation_fn else outputs
        if outputs_collections:
            v1.add_to_collections(outputs_collections, outputs)
        return outputs


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: tf.DType = tf.float32,
) -> Any:
    scale, kind = (
        (factor, "uniform") if uniform else (factor * _OLD_OVER_EXACT_CORRECTION, "truncated_normal")
    )
    return v1.variance_scaling_initializer(scale, mode.lower(), kind, seed, dtype)


def xavier_initializer(uniform: bool = True, seed: int | None = None, dtype: tf.DType = tf.float32) -> Any:
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


xavier_initializer_conv2d = xavier_initializer
