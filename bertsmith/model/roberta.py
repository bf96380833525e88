"""RoBERTa, XLM-R and CamemBERT: BERT's layers with other heads, and positions after the padding id."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bertsmith.model.architecture import POSITION_EMBEDDINGS, Encoded, Part, Shapes, dense_shapes
from bertsmith.model.config import BertConfig
from bertsmith.model.task_heads import TaskInfo

TASK_DENSE = "cls/task/dense"  # A classifier's own pooler, which starts anew.


@dataclasses.dataclass
class RobertaConfig(BertConfig):
    """transformers' `max_position_embeddings` is the table's rows, which are `first_position` more.

    With `skips_pad_token_id`, a token whose id is `pad_token_id` takes that row of the table and is not
    counted. transformers trains a model so if its config gives the id of a token that texts have.
    """

    NAME: ClassVar[str] = "Roberta"
    MODEL_TYPE: ClassVar[str] = "roberta"
    SCOPE: ClassVar[str] = "roberta"
    TASK_POOLER: ClassVar[tuple[str, str]] = (TASK_DENSE, "tanh")

    type_vocab_size: int = 1
    first_position: int = dataclasses.field(default=2, metadata={"least": 0})
    # `compare` names its folders by a digest of the repr, which must stay the same for stored comparisons.
    skips_pad_token_id: bool = dataclasses.field(default=False, repr=False)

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
        first = config.get("pad_token_id", 1) + 1
        positions = {
            "first_position": first,
            "max_position_embeddings": config.get("max_position_embeddings", 512) - first,
        }
        return super().from_transformers({"vocab_size": 50265, **config, **positions})

    def to_transformers(self) -> dict[str, Any]:
        theirs = super().to_transformers()
        first = theirs.pop("first_position")
        del theirs["skips_pad_token_id"]  # There, this follows from the tokenizer.
        return theirs | {
            "max_position_embeddings": self.max_position_embeddings + first,
            "pad_token_id": self.pad_token_id,
        }

    def parts(self, task: TaskInfo | None) -> dict[Part, Shapes]:
        parts, width = super().parts(task), self.hidden_size
        parts["encoder"][POSITION_EMBEDDINGS] = (self.max_position_embeddings + self.first_position, width)
        parts.pop("pooler" if task else "next-sentence head")
        if task and task.head.is_pooled:
            parts["task head"] |= dense_shapes(TASK_DENSE, width, width)
        return parts

    @classmethod
    def renames(cls, task: TaskInfo | None) -> dict[str, str]:
        renames = super().renames(task) | {
            "cls.predictions.output_bias": "lm_head.bias",
            "cls.predictions.transform.dense": "lm_head.dense",
            "cls.predictions.transform.LayerNorm": "lm_head.layer_norm",
            "cls.predictions.decoder": "lm_head.decoder",
            "cls.task.dense": "classifier.dense",
            "bert.": "roberta.",
        }
        if task and task.head.is_pooled:
            renames |= {
                "output_weights": "classifier.out_proj.weight",
                "output_bias": "classifier.out_proj.bias",
            }
        return renames

    def encode(
        self,
        inputs: Mapping[str, Any],
        is_training: bool = False,
        output_positions: Any = None,
        one_hot: bool = False,
    ) -> Encoded:
        from bertsmith.model.bert import encode_without_pooler

        if self.type_vocab_size == 1:  # Records with pairs will do.
            inputs = {**inputs, "segment_ids": 0 * inputs["segment_ids"]}
        skipped_id = self.pad_token_id if self.skips_pad_token_id else None
        return encode_without_pooler(
            self, inputs, is_training, output_positions, one_hot, self.first_position, skipped_id
        )


class XlmRobertaConfig(RobertaConfig):
    NAME = "XLMRoberta"
    MODEL_TYPE = "xlm-roberta"


class CamembertConfig(RobertaConfig):
    NAME = "Camembert"
    MODEL_TYPE = "camembert"
