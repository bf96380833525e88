"""DistilBERT: BERT's layers under other names, without segments, a pooler or a next-sentence head."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bertsmith.model.architecture import EMBEDDINGS, Encoded, Part, Shapes, dense_shapes
from bertsmith.model.config import BertConfig
from bertsmith.model.roberta import TASK_DENSE
from bertsmith.model.task_heads import TaskInfo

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
    NAME: ClassVar[str] = "DistilBert"
    MODEL_TYPE: ClassVar[str] = "distilbert"
    SCOPE: ClassVar[str] = "distilbert"
    TASK_POOLER: ClassVar[tuple[str, str]] = (TASK_DENSE, "relu")
    # A student often keeps the keys of its teacher.
    OTHER_KEYS: ClassVar[frozenset[str]] = frozenset(
        {*_THEIR_KEYS, "classifier_dropout", "layer_norm_eps", "type_vocab_size"}
    )

    num_hidden_layers: int = 6
    type_vocab_size: int = dataclasses.field(default=0, metadata={"least": 0})

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any]) -> Self:
        ours = {name: config[theirs] for name, theirs in _THEIR_KEYS.items() if theirs in config}
        ours |= {name: config[name] for name in _KEYS_AS_IN_BERT if name in config}
        return super().from_transformers(ours | {"type_vocab_size": 0})

    def to_transformers(self) -> dict[str, Any]:
        ours = self._fields_for_transformers()
        del ours["type_vocab_size"], ours["layer_norm_eps"]
        return {_THEIR_KEYS.get(name, name): value for name, value in ours.items()} | {
            "qa_dropout": self.hidden_dropout_prob,
            "seq_classif_dropout": self.hidden_dropout_prob,
            "sinusoidal_pos_embds": False,  # This only says how the stored table was first filled.
        }

    def parts(self, task: TaskInfo | None) -> dict[Part, Shapes]:
        parts = super().parts(task)
        del parts["pooler"], parts["encoder"][f"{EMBEDDINGS}/token_type_embeddings"]
        parts.pop("next-sentence head", None)
        if task and task.head.is_pooled:
            parts["task head"] |= dense_shapes(TASK_DENSE, self.hidden_size, self.hidden_size)
        return parts

    @classmethod
    def renames(cls, task: TaskInfo | None) -> dict[str, str]:
        return super().renames(task) | {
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

    def encode(
        self,
        inputs: Mapping[str, Any],
        is_training: bool = False,
        output_positions: Any = None,
        one_hot: bool = False,
    ) -> Encoded:
        from bertsmith.model.bert import encode_without_pooler

        return encode_without_pooler(self, inputs, is_training, output_positions, one_hot)
