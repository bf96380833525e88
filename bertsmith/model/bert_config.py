"""BERT's config and weights. `bert.py` has its forward pass."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

from bertsmith.model import transformers_keys
from bertsmith.model.architecture import (
    EMBEDDINGS,
    MASKED_LM_BIAS,
    MASKED_LM_TRANSFORM,
    POSITION_EMBEDDINGS,
    TOKEN_TYPE_EMBEDDINGS,
    WORD_EMBEDDINGS,
    Architecture,
    Part,
    Shapes,
    dense_shapes,
    head_shapes,
    layer_scope,
    norm_shapes,
)
from bertsmith.model.task_heads import Head

POOLER = "bert/pooler/dense"
TASK_DENSE = "cls/task/dense"  # In RoBERTa and DistilBERT, a classifier has this pooler of its own.


class Pooler(NamedTuple):
    """The dense layer through which a head on whole texts reads the first token."""

    scope: str
    activation: str


@dataclasses.dataclass
class BertConfig(Architecture):
    """The config of BERT, and the base of the encoders that share BERT's layers."""

    TITLE: ClassVar[str] = "BERT"
    NAME: ClassVar[str] = "Bert"
    MODEL_TYPE: ClassVar[str] = "bert"
    SCOPE: ClassVar[str] = "bert"
    FIXED_VALUES: ClassVar[dict[str, Any]] = {
        **transformers_keys.FIXED_VALUES,
        "position_embedding_type": "absolute",
    }
    OTHER_KEYS: ClassVar[frozenset[str]] = frozenset({"classifier_dropout_prob"})
    TASK_POOLER: ClassVar[Pooler] = Pooler(POOLER, "tanh")

    def pretraining_parts(self) -> dict[Part, Shapes]:
        width = self.hidden_size
        return {
            "encoder": self._encoder_shapes(),
            "pooler": dense_shapes(POOLER, width, width),
            "masked-LM head": {
                **dense_shapes(f"{MASKED_LM_TRANSFORM}/dense", width, width),
                **norm_shapes(MASKED_LM_TRANSFORM, width),
                MASKED_LM_BIAS: (self.vocab_size,),
            },
            "next-sentence head": head_shapes("cls/seq_relationship/", 2, width),
        }

    def task_parts(self, head: Head, outputs: int) -> dict[Part, Shapes]:
        width = self.hidden_size
        parts: dict[Part, Shapes] = {"encoder": self._encoder_shapes()}
        task_head = head_shapes(head.prefix, outputs, width)
        if self.TASK_POOLER.scope == POOLER:  # BERT keeps its pretrained pooler, whatever the task.
            parts["pooler"] = dense_shapes(POOLER, width, width)
        elif head.is_pooled:
            task_head |= dense_shapes(self.TASK_POOLER.scope, width, width)
        parts["task head"] = task_head
        return parts

    def _encoder_shapes(self) -> Shapes:
        width = self.hidden_size
        shapes: Shapes = {
            WORD_EMBEDDINGS: (self.vocab_size, width),
            POSITION_EMBEDDINGS: (self.max_position_embeddings, width),
            TOKEN_TYPE_EMBEDDINGS: (self.type_vocab_size, width),
            **norm_shapes(EMBEDDINGS, width),
        }
        for index in range(self.num_hidden_layers):
            layer = layer_scope(index)
            for projection in ("self/query", "self/key", "self/value", "output/dense"):
                shapes |= dense_shapes(f"{layer}/attention/{projection}", width, width)
            shapes |= norm_shapes(f"{layer}/attention/output", width)
            shapes |= dense_shapes(f"{layer}/intermediate/dense", width, self.intermediate_size)
            shapes |= dense_shapes(f"{layer}/output/dense", self.intermediate_size, width)
            shapes |= norm_shapes(f"{layer}/output", width)
        return shapes

    @classmethod
    def renames(cls, head: Head | None) -> dict[str, str]:
        return {
            "output_weights": "classifier.weight",
            "output_bias": "classifier.bias",
            "cls.squad.output_weights": "qa_outputs.weight",
            "cls.squad.output_bias": "qa_outputs.bias",
            "cls.seq_relationship.output_weights": "cls.seq_relationship.weight",
            "cls.seq_relationship.output_bias": "cls.seq_relationship.bias",
            "cls.predictions.output_bias": "cls.predictions.bias",
        }

    def to_transformers(self) -> dict[str, Any]:
        return self._fields_for_transformers() | {
            "add_cross_attention": False,
            "classifier_dropout": None,
            "is_decoder": False,
            "position_embedding_type": "absolute",
            "use_cache": True,
        }
