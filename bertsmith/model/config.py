"""A model's architecture, as `bert_config.json` holds it."""

import copy
import dataclasses
import difflib
import json
import logging
from collections.abc import Mapping
from typing import Any, Literal

from bertsmith import files
from bertsmith.errors import BertsmithError

logger = logging.getLogger(__name__)

ModelSize = Literal["tiny", "mini", "small", "medium", "base", "large"]
_LAYERS_AND_WIDTH = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}
# Far beyond any BERT. TensorFlow can crash on a weight of 2**31 elements, and traces each layer anew.
_MOST_LAYERS, _MOST_IN_A_WEIGHT, _MOST_PARAMETERS = 1000, 2**31 - 1, 10**10
_ACTIVATIONS = ("gelu", "gelu_erf", "relu", "tanh", "linear")
# Keys of published configs that look like misspellings of ours.
_FOREIGN_KEYS = {"position_embedding_type", "embedding_size", "pooler_num_attention_heads", "pooler_fc_size"}


@dataclasses.dataclass
class BertConfig:
    """`hidden_act` "gelu" is the original's tanh approximation; "gelu_erf" is the exact form."""

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 16
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12

    @classmethod
    def of_size(cls, size: ModelSize, *, vocab_size: int) -> "BertConfig":
        layers, width = _LAYERS_AND_WIDTH[size]
        return cls(vocab_size, width, layers, width // 64, 4 * width, type_vocab_size=2)

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> "BertConfig":
        """Keys that are not fields become attributes, as in the original, where scripts rely on that."""
        config, values = cls(vocab_size=0), dict(json_object)
        if values.pop("gelu_form", None) == "erf" and values.get("hidden_act", "gelu") == "gelu":
            values["hidden_act"] = "gelu_erf"
        absent = vars(config).keys() - values.keys()
        for key in sorted(values.keys() - vars(config).keys() - _FOREIGN_KEYS):
            if meant := difflib.get_close_matches(key, absent, n=1, cutoff=0.75):
                logger.warning(f'The config key "{key}" has no effect. Did you mean "{meant[0]}"?')
        vars(config).update(values)
        return config

    @classmethod
    def from_json_file(cls, json_file: str) -> "BertConfig":
        content = files.read_json(json_file := files.as_path(json_file))
        if not isinstance(content, dict):
            raise BertsmithError(f"{json_file} is not a BERT config, which is one JSON object.")
        config = cls.from_dict(content)
        config.validate(source=json_file)
        return config

    def to_dict(self) -> dict[str, Any]:
        values = copy.deepcopy(vars(self))
        if self.hidden_act == "gelu_erf":  # The original refuses an unknown activation, but not a key.
            values |= {"hidden_act": "gelu", "gelu_form": "erf"}
        if self.layer_norm_eps == BertConfig.layer_norm_eps:
            del values["layer_norm_eps"]
        return values

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"

    def count_parameters(self) -> int:
        """Of the encoder and its pooler, without heads."""
        width, inner = self.hidden_size, self.intermediate_size
        embeddings = (self.vocab_size + self.max_position_embeddings + self.type_vocab_size + 2) * width
        layer = 4 * width * (width + 1) + inner * (width + 1) + width * (inner + 1) + 4 * width
        return embeddings + self.num_hidden_layers * layer + width * (width + 1)

    def validate(self, *, source: str = "The BERT config") -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type is int and not (type(value) is int and value > 0):
                raise BertsmithError(
                    f"{source}: {field.name} is {value!r}. Set it to a whole number above 0."
                )
            if field.type is float and not (type(value) in (int, float) and 0 <= value < 1):
                raise BertsmithError(f"{source}: {field.name} is {value!r}. Set it to a number in [0, 1).")
        if str(self.hidden_act or "linear").lower() not in _ACTIVATIONS and not callable(self.hidden_act):
            raise BertsmithError(
                f"{source}: hidden_act is {self.hidden_act!r}. Choose one of {', '.join(_ACTIVATIONS)}."
            )
        if self.hidden_size % self.num_attention_heads:
            raise BertsmithError(
                f"{source}: hidden_size {self.hidden_size} is not a multiple of num_attention_heads "
                f"{self.num_attention_heads}. Change one of them."
            )
        rows = (
            "vocab_size",
            "max_position_embeddings",
            "type_vocab_size",
            "intermediate_size",
            "hidden_size",
        )
        sizes = [("num_hidden_layers", self.num_hidden_layers, _MOST_LAYERS)]
        sizes += [
            (f"{n} × hidden_size", getattr(self, n) * self.hidden_size, _MOST_IN_A_WEIGHT) for n in rows
        ]
        for name, size, limit in [
            *sizes,
            ("the number of parameters", self.count_parameters(), _MOST_PARAMETERS),
        ]:
            if size > limit:
                raise BertsmithError(f"{source}: {name} is {size:,}, and the limit is {limit:,}. Lower it.")
