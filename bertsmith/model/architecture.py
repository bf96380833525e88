"""What the rest of the package knows of an encoder. Its config class says it all, as `BertConfig` does.

A weight's name gives its role, and is BERT's name for that role in every architecture. So freezing, growing
a vocabulary and the optimizers work on any: a `kernel` is a matrix, and `bias` and `LayerNorm` do not decay.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self

from bertsmith.model.task_heads import TaskInfo

if TYPE_CHECKING:  # Commands that only prepare data read configs too, and do without TensorFlow.
    import tensorflow as tf

EMBEDDINGS = "bert/embeddings"
WORD_EMBEDDINGS, POSITION_EMBEDDINGS = f"{EMBEDDINGS}/word_embeddings", f"{EMBEDDINGS}/position_embeddings"
MASKED_LM_BIAS = "cls/predictions/output_bias"

ModelSize = Literal["tiny", "mini", "small", "medium", "base", "large"]
Part = Literal["encoder", "pooler", "masked-LM head", "head's first layer", "next-sentence head", "task head"]
Shapes = dict[str, tuple[int, ...]]


class Encoded(NamedTuple):
    """With `output_positions`, those take the place of the sequence in the last layer."""

    layers: list[tf.Tensor]  # [batch, length, hidden] for each layer
    attention: Callable[[], list[tf.Tensor]]  # [batch, heads, length, length] for each layer
    embedding_table: tf.Tensor  # [vocabulary, hidden]
    pooled: Callable[[int], tf.Tensor]  # count -> [batch, count, hidden], for the first examples of each row


class Architecture(Protocol):
    """A dataclass. Its weights are asked for by name, with `get_variable`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    NAME: ClassVar[str]  # As its classes in transformers begin.
    MODEL_TYPE: ClassVar[str]  # As its config.json names it.
    SCOPE: ClassVar[str]  # Of the encoder's weights there. A model without a head leaves it out.
    FIXED_VALUES: ClassVar[dict[str, Any]]  # The keys of its config.json that may have only this value.
    OTHER_KEYS: ClassVar[frozenset[str]]  # Those that it accepts besides the keys that it writes.

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int  # The most tokens in a row.
    type_vocab_size: int  # 0 if it does not read segments.
    hidden_act: str
    hidden_dropout_prob: float
    attention_probs_dropout_prob: float
    initializer_range: float

    @classmethod
    def of_size(cls, size: ModelSize, *, vocab_size: int) -> Self: ...

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> Self: ...

    def to_json_string(self) -> str: ...

    def validate(self, *, source: str) -> None: ...

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any]) -> Self: ...

    def to_transformers(self) -> dict[str, Any]:
        """Returns every key that transformers writes for it, but for the ids and the description."""

    def parts(self, task: TaskInfo | None) -> dict[Part, Shapes]:
        """Its weights, with the head of the task or else those of pretraining."""

    @classmethod
    def renames(cls, task: TaskInfo | None) -> dict[str, str]:
        """Where a weight's name in transformers has other words than ours, with dots for our slashes."""

    @property
    def pools_first_token(self) -> bool:
        """If so, a task on whole texts needs the last layer only there."""

    def encode(
        self,
        inputs: Mapping[str, tf.Tensor],
        is_training: bool = False,
        output_positions: tf.Tensor | None = None,
        one_hot: bool = False,
    ) -> Encoded:
        """`inputs` are `input_ids`, `input_mask` and `segment_ids`, each [batch, length].

        Packed rows also have `position_ids`, and their mask numbers each row's examples from 1.
        """

    def masked_lm_logits(self, hidden: tf.Tensor, embedding_table: tf.Tensor) -> tf.Tensor:
        """[..., hidden] -> [..., vocabulary]"""

    def task_logits(self, encoded: Encoded, task: TaskInfo, is_training: bool = False) -> tf.Tensor:
        """[batch, 1, outputs] for a task on whole texts, and otherwise [batch, length, outputs]."""


def layer_scope(index: int) -> str:
    return f"bert/encoder/layer_{index}"


def count_layers(names: Iterable[str]) -> int:
    return len({found[1] for name in names if (found := re.match(r"bert/encoder/layer_(\d+)/", name))})


def all_shapes(config: Architecture, task: TaskInfo | None) -> Shapes:
    return {name: shape for part in config.parts(task).values() for name, shape in part.items()}


def has_next_sentence_head(config: Architecture) -> bool:
    return "next-sentence head" in config.parts(None)


def count_parameters(config: Architecture) -> int:
    """Without heads."""
    parts = config.parts(None)
    return sum(map(math.prod, (parts["encoder"] | parts.get("pooler", {})).values()))


def dense_shapes(scope: str, inputs: int, outputs: int) -> Shapes:
    return {f"{scope}/kernel": (inputs, outputs), f"{scope}/bias": (outputs,)}


def norm_shapes(scope: str, width: int) -> Shapes:
    return {f"{scope}/LayerNorm/gamma": (width,), f"{scope}/LayerNorm/beta": (width,)}


def head_shapes(prefix: str, outputs: int, width: int) -> Shapes:
    return {f"{prefix}output_weights": (outputs, width), f"{prefix}output_bias": (outputs,)}
