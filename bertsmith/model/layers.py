"""The small parts that the encoder and the heads share."""

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.execution.context import current_execution
from bertsmith.model.architecture import Architecture

v1 = tf.compat.v1
Activation = Callable[[tf.Tensor], tf.Tensor]


def assert_rank(tensor: tf.Tensor, expected_rank: int | list[int], name: str | None = None) -> None:
    allowed_ranks = [expected_rank] if isinstance(expected_rank, int) else expected_rank
    if tensor.shape.rank not in allowed_ranks:
        raise BertsmithError(
            f"{name or 'A tensor'} has shape {tensor.shape}, but needs rank {expected_rank}."
        )


def get_shape_list(
    tensor: tf.Tensor, expected_rank: int | list[int] | None = None, name: str | None = None
) -> list:
    """Returns each dimension as an int where it is known while tracing, and otherwise as a tensor."""
    if expected_rank is not None:
        assert_rank(tensor, expected_rank, name)
    return [
        tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape.as_list())
    ]


def with_own_gradient(forward: Callable[..., tuple[Any, Callable]], *inputs: tf.Tensor) -> Any:
    """Calls `forward` as `tf.custom_gradient` does, but only the graph keeps the backward function alive.

    TensorFlow would keep it for good, and with it the graph, the weights and the input's buffers.
    """
    if tf.executing_eagerly():
        return tf.custom_gradient(forward)(*inputs)

    def forward_with_weak_backward(*inputs: tf.Tensor) -> tuple[Any, Callable]:
        outputs, backward = forward(*inputs)
        # The collection's key is not a string, so saving the graph leaves it out.
        v1.add_to_collection(with_own_gradient, backward)
        weak_backward: Any = weakref.ref(backward)
        return outputs, lambda upstream: weak_backward()(upstream)

    return tf.custom_gradient(forward_with_weak_backward)(*inputs)


def create_initializer(initializer_range: float = 0.02) -> Any:
    return v1.truncated_normal_initializer(stddev=initializer_range)


def gelu(x: tf.Tensor) -> tf.Tensor:
    """Applies the tanh approximation of GELU, which the original's checkpoints were trained with."""
    return 0.5 * x * (1 + tf.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))


def get_activation(activation_string: str | Activation | None) -> Activation | None:
    """Returns the function of that name, or None for "linear". A function is returned as it is."""
    if not isinstance(activation_string, str):
        return activation_string
    activations = {"gelu": gelu, "gelu_erf": tf.nn.gelu, "relu": tf.nn.relu, "tanh": tf.tanh, "linear": None}
    name = activation_string.lower() or "linear"
    if name not in activations:
        raise BertsmithError(f"There is no activation {name!r}. Choose one of {', '.join(activations)}.")
    return activations[name]


def activate(config: Architecture, inputs: tf.Tensor) -> tf.Tensor:
    activation = get_activation(config.hidden_act) or tf.identity
    return activation(inputs)


def project(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None, *, transposed: bool = False
) -> tf.Tensor:
    """Returns inputs [..., in] × kernel [in, out] + bias, in the precision of the run."""
    dtype = current_execution().dtype
    *leading, width = get_shape_list(inputs)
    is_matrix = len(leading) == 1
    rows = inputs if is_matrix else tf.reshape(inputs, [-1, width])
    outputs = tf.matmul(tf.cast(rows, dtype), tf.cast(kernel, dtype), transpose_b=transposed)
    if bias is not None:
        outputs = tf.nn.bias_add(outputs, tf.cast(bias, dtype))
    return outputs if is_matrix else tf.reshape(outputs, [*leading, outputs.shape[-1]])


class Dense(NamedTuple):
    kernel: tf.Tensor
    bias: tf.Tensor

    @classmethod
    def named(cls, name: str, inputs: int, outputs: int, config: Architecture) -> "Dense":
        """Returns the layer whose weights are in the scope `name`."""
        initializer = create_initializer(config.initializer_range)
        kernel = v1.get_variable(f"{name}/kernel", [inputs, outputs], initializer=initializer)
        bias = v1.get_variable(f"{name}/bias", [outputs], initializer=v1.zeros_initializer())
        return cls(kernel, bias)

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        return project(inputs, self.kernel, self.bias)


class LayerNorm(NamedTuple):
    gamma: tf.Tensor
    beta: tf.Tensor

    @classmethod
    def named(cls, name: str | None, width: int) -> "LayerNorm":
        with v1.variable_scope(name, default_name="LayerNorm"):
            return cls(
                v1.get_variable("gamma", [width], initializer=v1.ones_initializer()),
                v1.get_variable("beta", [width], initializer=v1.zeros_initializer()),
            )

    def __call__(self, inputs: tf.Tensor, epsilon: float) -> tf.Tensor:
        values = tf.cast(inputs, tf.float32)
        centered = values - tf.reduce_mean(values, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centered), -1, keepdims=True)
        return tf.cast(centered * tf.math.rsqrt(variance + epsilon) * self.gamma + self.beta, inputs.dtype)


def layer_norm(input_tensor: tf.Tensor, name: str | None = None) -> tf.Tensor:
    """Normalises the last axis, with weights `gamma` and `beta` in the scope `name` or "LayerNorm"."""
    return LayerNorm.named(name, input_tensor.shape[-1])(input_tensor, Architecture.layer_norm_eps)


def gather_positions(sequence: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """Returns [batch, count, width]: a sequence [batch, length, width] at positions [batch, count]."""
    batch, length, width = get_shape_list(sequence, 3)
    flat_positions = tf.cast(positions, tf.int32) + tf.range(batch)[:, None] * length
    return tf.gather(tf.reshape(sequence, [-1, width]), flat_positions)
