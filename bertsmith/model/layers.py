"""The small parts that the encoder and the heads share."""

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.execution.context import current_execution
from bertsmith.model.config import BertConfig

v1 = tf.compat.v1
Activation = Callable[[tf.Tensor], tf.Tensor]


def assert_rank(tensor: tf.Tensor, expected_rank: int | list[int], name: str | None = None) -> None:
    if tensor.shape.rank not in ([expected_rank] if isinstance(expected_rank, int) else expected_rank):
        raise BertsmithError(
            f"{name or 'A tensor'} has shape {tensor.shape}, but needs rank {expected_rank}."
        )


def get_shape_list(
    tensor: tf.Tensor, expected_rank: int | list[int] | None = None, name: str | None = None
) -> list:
    """Each dimension as an int where it is known while tracing, and as a scalar tensor where not."""
    if expected_rank is not None:
        assert_rank(tensor, expected_rank, name)
    return [
        tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape.as_list())
    ]


def with_own_gradient(forward: Callable[..., tuple[Any, Callable]], *inputs: tf.Tensor) -> Any:
    """`tf.custom_gradient(forward)(*inputs)`, where only the graph keeps the backward function alive.

    TensorFlow would keep it for good, and with it the graph, the weights and the input's buffers.
    """

    def lending(*inputs: tf.Tensor) -> tuple[Any, Callable]:
        outputs, backward = forward(*inputs)
        v1.add_to_collection(with_own_gradient, backward)  # Only collections with names get saved.
        lent: Any = weakref.ref(backward)
        return outputs, lambda upstream: lent()(upstream)

    return tf.custom_gradient(forward if tf.executing_eagerly() else lending)(*inputs)


def create_initializer(initializer_range: float = 0.02) -> Any:
    return v1.truncated_normal_initializer(stddev=initializer_range)


def gelu(x: tf.Tensor) -> tf.Tensor:
    """The tanh approximation, which the original's checkpoints were trained with."""
    return 0.5 * x * (1 + tf.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))


def get_activation(activation_string: str | Activation | None) -> Activation | None:
    """The function of that name; None for "linear". A function is returned as it is."""
    if not isinstance(activation_string, str):
        return activation_string
    activations = {"gelu": gelu, "gelu_erf": tf.nn.gelu, "relu": tf.nn.relu, "tanh": tf.tanh, "linear": None}
    name = activation_string.lower() or "linear"
    if name not in activations:
        raise BertsmithError(f"There is no activation {name!r}. Choose one of {', '.join(activations)}.")
    return activations[name]


def activate(config: BertConfig, inputs: tf.Tensor) -> tf.Tensor:
    return (get_activation(config.hidden_act) or tf.identity)(inputs)


def project(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None, *, transposed: bool = False
) -> tf.Tensor:
    """inputs [..., in] x kernel [in, out] + bias, in the precision of the run."""
    dtype = current_execution().dtype
    *leading, width = get_shape_list(inputs)
    rows = tf.cast(inputs if len(leading) == 1 else tf.reshape(inputs, [-1, width]), dtype)
    outputs = tf.matmul(rows, tf.cast(kernel, dtype), transpose_b=transposed)
    if bias is not None:
        outputs = tf.nn.bias_add(outputs, tf.cast(bias, dtype))
    return outputs if len(leading) == 1 else tf.reshape(outputs, [*leading, outputs.shape[-1]])


class Dense(NamedTuple):
    kernel: tf.Tensor
    bias: tf.Tensor

    @classmethod
    def named(cls, name: str, inputs: int, outputs: int, config: BertConfig) -> "Dense":
        return cls(
            v1.get_variable(
                f"{name}/kernel", [inputs, outputs], initializer=create_initializer(config.initializer_range)
            ),
            v1.get_variable(f"{name}/bias", [outputs], initializer=v1.zeros_initializer()),
        )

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
    return LayerNorm.named(name, input_tensor.shape[-1])(input_tensor, BertConfig.layer_norm_eps)


def gather_positions(sequence: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """sequence [batch, length, width] at positions [batch, count] -> [batch, count, width]."""
    batch, length, width = get_shape_list(sequence, 3)
    flat_positions = tf.cast(positions, tf.int32) + tf.range(batch)[:, None] * length
    return tf.gather(tf.reshape(sequence, [-1, width]), flat_positions)
