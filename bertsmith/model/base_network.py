"""What the forward pass of every encoder has. `networks.network_for` picks the one for a config.

Shapes: B batch, L length, H hidden, N heads, V vocabulary.
"""

import abc
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

import tensorflow as tf

from bertsmith.execution.context import in_float32
from bertsmith.model import heads
from bertsmith.model.architecture import Architecture
from bertsmith.model.dropout import dropout
from bertsmith.model.task_heads import TaskInfo

Config = TypeVar("Config", bound=Architecture)


class Encoded(NamedTuple):
    """An encoder's outputs. Those that few callers need are functions, and cost nothing until called."""

    layers: list[tf.Tensor]  # [B, L, H] for each layer
    attention: Callable[[], list[tf.Tensor]]  # [B, N, L, L] for each layer
    embedding_table: tf.Tensor  # [V, H]
    pooled: Callable[[int], tf.Tensor]  # count -> [B, count, H], for the first examples of each row


class Network(abc.ABC, Generic[Config]):
    """An encoder's forward pass. It owns no variables, but asks for each weight with `get_variable`."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @abc.abstractmethod
    def encode(
        self,
        inputs: Mapping[str, tf.Tensor],
        is_training: bool = False,
        output_positions: tf.Tensor | None = None,
        one_hot: bool = False,
    ) -> Encoded:
        """Runs the encoder on `input_ids`, `input_mask` and `segment_ids`, each [B, L].

        Packed rows also have `position_ids`, and their mask numbers each row's examples from 1.

        With `output_positions` [B, count], the last layer is computed only there, and those positions take
        the place of the sequence in its output. `one_hot` looks the words up by a product, as suits a TPU.
        """

    @abc.abstractmethod
    def masked_lm_logits(self, hidden: tf.Tensor, embedding_table: tf.Tensor) -> tf.Tensor:
        """Returns the logits [..., V] for the encoder's outputs [..., H]."""

    @abc.abstractmethod
    def task_inputs(self, encoded: Encoded, is_pooled: bool) -> tf.Tensor:
        """Returns what a task's last layer reads: [B, 1, H] if it `is_pooled`, and otherwise [B, L, H]."""

    def task_logits(self, encoded: Encoded, task: TaskInfo, is_training: bool = False) -> tf.Tensor:
        """Returns [B, 1, outputs] for a task on whole texts, and otherwise [B, L, outputs]."""
        # bfloat16 keeps under three digits, so it would round a score of 2021 to 2024.
        with in_float32():
            hidden = self.task_inputs(encoded, task.head.is_pooled)
            if is_training and task.head.has_dropout:
                hidden = dropout(hidden, self.config.hidden_dropout_prob)
            return heads.task_logits(self.config, hidden, task.outputs, task.head.prefix)
