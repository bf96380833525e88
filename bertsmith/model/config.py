"""BERT as an `Architecture`: its `bert_config.json`, its weights and its forward pass."""

import copy
import dataclasses
import difflib
import json
import logging
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.model import transformers_keys
from bertsmith.model.architecture import (
    EMBEDDINGS,
    MASKED_LM_BIAS,
    POSITION_EMBEDDINGS,
    WORD_EMBEDDINGS,
    Encoded,
    ModelSize,
    Part,
    Shapes,
    count_parameters,
    dense_shapes,
    head_shapes,
    layer_scope,
    norm_shapes,
)
from bertsmith.model.task_heads import TaskInfo

logger = logging.getLogger(__name__)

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
# From their name to ours: `gelu` is the exact form there and the tanh form here. Exports use the first match.
_ACTIVATIONS_OF_TRANSFORMERS = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu_erf"),
    **dict.fromkeys(
        ("gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"), "gelu"
    ),
    **{name: name for name in ("relu", "tanh", "linear")},
}


@dataclasses.dataclass
class BertConfig:
    """`hidden_act` "gelu" is the original's tanh approximation; "gelu_erf" is the exact form."""

    NAME: ClassVar[str] = "Bert"
    MODEL_TYPE: ClassVar[str] = "bert"
    SCOPE: ClassVar[str] = "bert"
    TASK_POOLER: ClassVar[tuple[str, str]] = ("bert/pooler/dense", "tanh")  # Its scope and activation.
    FIXED_VALUES: ClassVar[dict[str, Any]] = transformers_keys.FIXED_VALUES | {
        "position_embedding_type": "absolute"
    }
    OTHER_KEYS: ClassVar[frozenset[str]] = frozenset({"classifier_dropout_prob"})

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
    def of_size(cls, size: ModelSize, *, vocab_size: int) -> Self:
        layers, width = _LAYERS_AND_WIDTH[size]
        segments = min(cls.type_vocab_size, 2)
        return cls(vocab_size, width, layers, width // 64, 4 * width, type_vocab_size=segments)

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> Self:
        """Keys that are not fields become attributes, as in the original, where scripts rely on that."""
        config, values = (
            cls(vocab_size=0),
            {key: x for key, x in json_object.items() if key != "architecture"},
        )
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
        if self.MODEL_TYPE != "bert":
            values["architecture"] = self.MODEL_TYPE
        elif self.layer_norm_eps == BertConfig.layer_norm_eps:
            del values["layer_norm_eps"]
        return values

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any]) -> Self:
        """Where a key is left out, transformers assumes other values than the original."""
        theirs = {"vocab_size": 30522, "type_vocab_size": 2, "hidden_act": "gelu", **config}
        if (activation := theirs["hidden_act"]) not in list(_ACTIVATIONS_OF_TRANSFORMERS):
            raise BertsmithError(f"it has hidden_act={activation}. Choose a model with gelu, relu or tanh.")
        ours = {field.name: theirs[field.name] for field in dataclasses.fields(cls) if field.name in theirs}
        return cls.from_dict(ours | {"hidden_act": _ACTIVATIONS_OF_TRANSFORMERS[activation]})

    def to_transformers(self) -> dict[str, Any]:
        return self._fields_for_transformers() | {
            "add_cross_attention": False,
            "classifier_dropout": None,
            "is_decoder": False,
            "position_embedding_type": "absolute",
            "use_cache": True,
        }

    def _fields_for_transformers(self) -> dict[str, Any]:
        activation = next(
            name for name, ours in _ACTIVATIONS_OF_TRANSFORMERS.items() if ours == self.hidden_act
        )
        return dataclasses.asdict(self) | {"hidden_act": activation}

    def parts(self, task: TaskInfo | None) -> dict[Part, Shapes]:
        width = self.hidden_size
        encoder: Shapes = {
            WORD_EMBEDDINGS: (self.vocab_size, width),
            POSITION_EMBEDDINGS: (self.max_position_embeddings, width),
            f"{EMBEDDINGS}/token_type_embeddings": (self.type_vocab_size, width),
            **norm_shapes(EMBEDDINGS, width),
        }
        for layer in map(layer_scope, range(self.num_hidden_layers)):
            for projection in ("self/query", "self/key", "self/value", "output/dense"):
                encoder |= dense_shapes(f"{layer}/attention/{projection}", width, width)
            encoder |= norm_shapes(f"{layer}/attention/output", width)
            encoder |= dense_shapes(f"{layer}/intermediate/dense", width, self.intermediate_size)
            encoder |= dense_shapes(f"{layer}/output/dense", self.intermediate_size, width)
            encoder |= norm_shapes(f"{layer}/output", width)
        body: dict[Part, Shapes] = {
            "encoder": encoder,
            "pooler": dense_shapes("bert/pooler/dense", width, width),
        }
        if task:
            return body | {"task head": head_shapes(task.head.prefix, task.outputs, width)}
        return body | {
            "masked-LM head": {
                **dense_shapes("cls/predictions/transform/dense", width, width),
                **norm_shapes("cls/predictions/transform", width),
                MASKED_LM_BIAS: (self.vocab_size,),
            },
            "next-sentence head": head_shapes("cls/seq_relationship/", 2, width),
        }

    @classmethod
    def renames(cls, task: TaskInfo | None) -> dict[str, str]:
        heads = {
            "": "classifier.",
            "cls.squad.": "qa_outputs.",
            "cls.seq_relationship.": "cls.seq_relationship.",
        }
        return {
            **{f"{ours}output_weights": f"{theirs}weight" for ours, theirs in heads.items()},
            **{f"{ours}output_bias": f"{theirs}bias" for ours, theirs in heads.items()},
            "cls.predictions.output_bias": "cls.predictions.bias",
        }

    def without_dropout(self) -> Self:
        return dataclasses.replace(self, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)

    @property
    def pools_first_token(self) -> bool:
        return True

    # The forward pass needs TensorFlow, and the rest of this class does not.
    def encode(
        self,
        inputs: Mapping[str, Any],
        is_training: bool = False,
        output_positions: Any = None,
        one_hot: bool = False,
    ) -> Encoded:
        from bertsmith.model.bert import BertModel, attention_mask_of

        ids, mask, segments = inputs["input_ids"], attention_mask_of(inputs), inputs["segment_ids"]
        positions = {"position_ids": inputs.get("position_ids"), "output_positions": output_positions}
        bert = BertModel(self, is_training, ids, mask, segments, one_hot, "bert", **positions)
        return Encoded(
            bert.get_all_encoder_layers(),
            bert.get_attention_probabilities,
            bert.get_embedding_table(),
            lambda count: bert.get_pooled_output(count=count),
        )

    def masked_lm_logits(self, hidden: Any, embedding_table: Any) -> Any:
        from bertsmith.model import heads

        return heads.masked_lm_logits(self, hidden, embedding_table)

    def task_logits(self, encoded: Encoded, task: TaskInfo, is_training: bool = False) -> Any:
        from bertsmith.execution.context import in_float32
        from bertsmith.model import heads
        from bertsmith.model.dropout import dropout

        # bfloat16 keeps under three digits, so it would round a score of 2021 to 2024.
        with in_float32():
            hidden = self.task_inputs(encoded, task)
            if is_training and task.head.has_dropout:
                hidden = dropout(hidden, self.hidden_dropout_prob)
            return heads.task_logits(self, hidden, task.outputs, task.head.prefix)

    def task_inputs(self, encoded: Encoded, task: TaskInfo) -> Any:
        from bertsmith.model import heads

        hidden = encoded.layers[-1]
        return heads.pool(self, hidden[:, :1], *self.TASK_POOLER) if task.head.is_pooled else hidden

    def validate(self, *, source: str = "The BERT config") -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            least, most = field.metadata.get("least", 1), field.metadata.get("most", 1)
            if field.type is int and not (type(value) is int and value >= least):
                raise BertsmithError(
                    f"{source}: {field.name} is {value!r}. Set it to a whole number above 0."
                )
            if field.type is float and not (type(value) in (int, float) and 0 <= value < most):
                raise BertsmithError(
                    f"{source}: {field.name} is {value!r}. Set it to a number in [0, {most:g})."
                )
        if str(self.hidden_act or "linear").lower() not in _ACTIVATIONS and not callable(self.hidden_act):
            raise BertsmithError(
                f"{source}: hidden_act is {self.hidden_act!r}. Choose one of {', '.join(_ACTIVATIONS)}."
            )
        if self.hidden_size % self.num_attention_heads:
            raise BertsmithError(
                f"{source}: hidden_size {self.hidden_size} is not a multiple of num_attention_heads "
                f"{self.num_attention_heads}. Change one of them."
            )

        def check(name: str, size: int, limit: int) -> None:
            if size > limit:
                raise BertsmithError(f"{source}: {name} is {size:,}, and the limit is {limit:,}. Lower it.")

        check("num_hidden_layers", self.num_hidden_layers, _MOST_LAYERS)
        for name in (
            "vocab_size",
            "max_position_embeddings",
            "type_vocab_size",
            "intermediate_size",
            "hidden_size",
        ):
            check(f"{name} × hidden_size", getattr(self, name) * self.hidden_size, _MOST_IN_A_WEIGHT)
        check("the number of parameters", count_parameters(self), _MOST_PARAMETERS)
