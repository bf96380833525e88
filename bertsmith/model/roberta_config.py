"""The config and weights of RoBERTa, XLM-R and CamemBERT. They have BERT's layers, with other heads."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bertsmith.model.architecture import POSITION_EMBEDDINGS, Part, Shapes
from bertsmith.model.bert_config import TASK_DENSE, BertConfig, Pooler
from bertsmith.model.task_heads import Head


@dataclasses.dataclass
class RobertaConfig(BertConfig):
    """The config of RoBERTa, whose positions begin at the row `first_position` of their table.

    Our `max_position_embeddings` counts tokens. That of transformers counts the table's rows, and so is
    larger by `first_position`.

    With `skips_pad_token_id`, a token whose id is `pad_token_id` takes that row of the table and is not
    counted. transformers trains a model so if its config gives the id of a token that texts have.
    """

    TITLE: ClassVar[str] = "RoBERTa"
    NAME: ClassVar[str] = "Roberta"
    MODEL_TYPE: ClassVar[str] = "roberta"
    SCOPE: ClassVar[str] = "roberta"
    TASK_POOLER: ClassVar[Pooler] = Pooler(TASK_DENSE, "tanh")

    type_vocab_size: int = 1
    first_position: int = dataclasses.field(default=2, metadata={"minimum": 0})
    skips_pad_token_id: bool = False

    @property
    def pad_token_id(self) -> int:
        """Returns the id that transformers needs in its config to begin at `first_position`."""
        return self.first_position - 1

    def to_dict(self) -> dict[str, Any]:
        values = super().to_dict()
        if not self.skips_pad_token_id:
            del values["skips_pad_token_id"]
        return values

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any]) -> Self:
        first_position = config.get("pad_token_id", 1) + 1
        table_rows = config.get("max_position_embeddings", 512)
        positions = {"first_position": first_position, "max_position_embeddings": table_rows - first_position}
        return super().from_transformers({"vocab_size": 50265, **config, **positions})

    def to_transformers(self) -> dict[str, Any]:
        theirs = super().to_transformers()
        del theirs["first_position"]  # There, this follows from pad_token_id.
        del theirs["skips_pad_token_id"]  # There, this follows from the tokenizer.
        theirs["max_position_embeddings"] = self.max_position_embeddings + self.first_position
        theirs["pad_token_id"] = self.pad_token_id
        return theirs

    def pretraining_parts(self) -> dict[Part, Shapes]:
        parts = super().pretraining_parts()
        del parts["next-sentence head"]
        return parts

    def _encoder_shapes(self) -> Shapes:
        shapes = super()._encoder_shapes()
        shapes[POSITION_EMBEDDINGS] = (self.max_position_embeddings + self.first_position, self.hidden_size)
        return shapes

    @classmethod
    def renames(cls, head: Head | None) -> dict[str, str]:
        renames = super().renames(head) | {
            "cls.predictions.output_bias": "lm_head.bias",
            "cls.predictions.transform.dense": "lm_head.dense",
            "cls.predictions.transform.LayerNorm": "lm_head.layer_norm",
            "cls.predictions.decoder": "lm_head.decoder",
            "cls.task.dense": "classifier.dense",
            "bert.": "roberta.",
        }
        if head is not None and head.is_pooled:
            renames["output_weights"] = "classifier.out_proj.weight"
            renames["output_bias"] = "classifier.out_proj.bias"
        return renames


class XlmRobertaConfig(RobertaConfig):
    TITLE = "XLM-R"
    NAME = "XLMRoberta"
    MODEL_TYPE = "xlm-roberta"


class CamembertConfig(RobertaConfig):
    TITLE = "CamemBERT"
    NAME = "Camembert"
    MODEL_TYPE = "camembert"
