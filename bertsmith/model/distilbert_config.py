"""DistilBERT's config and weights. It has BERT's layers, but no segments, pooler or next-sentence head."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bertsmith.model.architecture import TOKEN_TYPE_EMBEDDINGS, Part, Shapes
from bertsmith.model.bert_config import TASK_DENSE, BertConfig, Pooler
from bertsmith.model.task_heads import Head

# These are transformers' names for our fields.
_THEIR_KEYS = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}
# transformers reads these of BERT's keys too. The last three then take the place of its own.
_KEYS_AS_IN_BERT = (
    "vocab_size",
    "max_position_embeddings",
    "initializer_range",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
)


@dataclasses.dataclass
class DistilBertConfig(BertConfig):
    TITLE: ClassVar[str] = "DistilBERT"
    NAME: ClassVar[str] = "DistilBert"
    MODEL_TYPE: ClassVar[str] = "distilbert"
    SCOPE: ClassVar[str] = "distilbert"
    TASK_POOLER: ClassVar[Pooler] = Pooler(TASK_DENSE, "relu")
    # A student often keeps the keys of its teacher.
    OTHER_KEYS: ClassVar[frozenset[str]] = frozenset(
        {*_THEIR_KEYS, "classifier_dropout", "layer_norm_eps", "type_vocab_size"}
    )

    num_hidden_layers: int = 6
    type_vocab_size: int = dataclasses.field(default=0, metadata={"minimum": 0})

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any]) -> Self:
        ours = {name: config[theirs] for name, theirs in _THEIR_KEYS.items() if theirs in config}
        ours |= {name: config[name] for name in _KEYS_AS_IN_BERT if name in config}
        return super().from_transformers(ours | {"type_vocab_size": 0})

    def to_transformers(self) -> dict[str, Any]:
        ours = self._fields_for_transformers()
        del ours["type_vocab_size"]
        del ours["layer_norm_eps"]
        theirs = {_THEIR_KEYS.get(name, name): value for name, value in ours.items()}
        return theirs | {
            "qa_dropout": self.hidden_dropout_prob,
            "seq_classif_dropout": self.hidden_dropout_prob,
            "sinusoidal_pos_embds": False,  # This only says how the stored table was first filled.
        }

    def pretraining_parts(self) -> dict[Part, Shapes]:
        parts = super().pretraining_parts()
        del parts["pooler"]
        del parts["next-sentence head"]
        return parts

    def _encoder_shapes(self) -> Shapes:
        shapes = super()._encoder_shapes()
        del shapes[TOKEN_TYPE_EMBEDDINGS]
        return shapes

    @classmethod
    def renames(cls, head: Head | None) -> dict[str, str]:
        return super().renames(head) | {
            "cls.predictions.output_bias": "vocab_projector.bias",
            "cls.predictions.decoder.weight": "vocab_projector.weight",
            "cls.predictions.transform.dense": "vocab_transform",
            "cls.predictions.transform.LayerNorm": "vocab_layer_norm",
            "cls.task.dense": "pre_classifier",
            "bert.encoder.": "bert.transformer.",
            "bert.": "distilbert.",
            ".attention.self.query": ".attention.q_lin",
            ".attention.self.key": ".attention.k_lin",
            ".attention.self.value": ".attention.v_lin",
            ".attention.output.dense": ".attention.out_lin",
            ".attention.output.LayerNorm": ".sa_layer_norm",
            ".intermediate.dense": ".ffn.lin1",
            ".output.dense": ".ffn.lin2",
            ".output.LayerNorm": ".output_layer_norm",
        }
