"""What the config of every encoder has. A config is data, so reading one does not import TensorFlow.

A weight's name gives its role, and is BERT's name for that role in every architecture. So freezing, growing
a vocabulary and the optimizers work on any: a `kernel` is a matrix, and `bias` and `LayerNorm` do not decay.
"""

import abc
import copy
import dataclasses
import difflib
import json
import logging
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Self

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.model import transformers_keys
from bertsmith.model.task_heads import Head, TaskInfo

logger = logging.getLogger(__name__)

EMBEDDINGS = "bert/embeddings"
WORD_EMBEDDINGS = f"{EMBEDDINGS}/word_embeddings"
POSITION_EMBEDDINGS = f"{EMBEDDINGS}/position_embeddings"
TOKEN_TYPE_EMBEDDINGS = f"{EMBEDDINGS}/token_type_embeddings"
MASKED_LM_TRANSFORM = "cls/predictions/transform"
MASKED_LM_BIAS = "cls/predictions/output_bias"

ModelSize = Literal["tiny", "mini", "small", "medium", "base", "large"]
Part = Literal["encoder", "pooler", "masked-LM head", "head's first layer", "next-sentence head", "task head"]
Shapes = dict[str, tuple[int, ...]]  # This maps a weight's name to its shape.

_LAYERS_AND_WIDTH = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}
_HEAD_SIZE = 64
_ACTIVATIONS = ("gelu", "gelu_erf", "relu", "tanh", "linear")

# These limits are far beyond any BERT. TensorFlow traces each layer anew, and can crash on a weight of
# 2**31 elements.
_MAX_LAYERS = 1000
_MAX_ELEMENTS_IN_A_WEIGHT = 2**31 - 1
_MAX_PARAMETERS = 10**10

# Published configs have these keys, which only look like misspellings of ours.
_NOT_MISSPELT = {"position_embedding_type", "embedding_size", "pooler_num_attention_heads", "pooler_fc_size"}


@dataclasses.dataclass
class Architecture(abc.ABC):
    """An encoder's config: its sizes, the shapes of its weights, and what transformers calls them.

    The fields and their defaults are those of the original's `BertConfig`. A subclass may change a default
    and add fields. `validate` wants an int to be at least 1 and a float to be below 1, unless the field's
    metadata has another `minimum` or `below`.

    `networks.network_for(config)` gives the forward pass.
    """

    TITLE: ClassVar[str]  # This is its name in prose.
    NAME: ClassVar[str]  # The names of its classes in transformers begin with this.
    MODEL_TYPE: ClassVar[str]  # Its config.json names it so.
    SCOPE: ClassVar[str]  # In transformers, the encoder's weights begin with this if the model has a head.
    FIXED_VALUES: ClassVar[dict[str, Any]]  # These keys of its config.json may have only this value.
    OTHER_KEYS: ClassVar[frozenset[str]]  # Its config.json may have these besides the keys that we write.

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"  # "gelu" is the original's tanh approximation, and "gelu_erf" is the exact form.
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512  # A row has at most this many tokens.
    type_vocab_size: int = 16  # It is 0 in an encoder that reads no segments.
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12

    # Each encoder defines these four methods.

    @abc.abstractmethod
    def pretraining_parts(self) -> dict[Part, Shapes]:
        """Returns the weights of the encoder and of the heads that pretrain it."""

    @abc.abstractmethod
    def task_parts(self, head: Head, outputs: int) -> dict[Part, Shapes]:
        """Returns the weights of the encoder and of a task's head with this many outputs."""

    @classmethod
    @abc.abstractmethod
    def renames(cls, head: Head | None) -> dict[str, str]:
        """Returns transformers' words for those parts of our weights' names that differ there.

        Both sides have dots in place of slashes. `formats/names.py` applies the renames in their order.
        """

    @abc.abstractmethod
    def to_transformers(self) -> dict[str, Any]:
        """Returns every key that transformers writes for it, but for the token ids and the description."""

    # The rest is shared.

    @classmethod
    def of_size(cls, size: ModelSize, *, vocab_size: int) -> Self:
        """Returns a config with the depth and width of one of Google's published sizes."""
        layers, width = _LAYERS_AND_WIDTH[size]
        return cls(
            vocab_size=vocab_size,
            hidden_size=width,
            num_hidden_layers=layers,
            num_attention_heads=width // _HEAD_SIZE,
            intermediate_size=4 * width,
            type_vocab_size=min(cls.type_vocab_size, 2),
        )

    @property
    def size_per_head(self) -> int:
        """Returns the width of one attention head."""
        return self.hidden_size // self.num_attention_heads

    @property
    def pools_first_token(self) -> bool:
        """Returns whether a task on whole texts needs the last layer only at the first token."""
        return True

    def parts(self, task: TaskInfo | None) -> dict[Part, Shapes]:
        """Returns the model's weights by part, with the head of the task or else those of pretraining."""
        if task is None:
            return self.pretraining_parts()
        return self.task_parts(task.head, task.outputs)

    def without_dropout(self) -> Self:
        return dataclasses.replace(self, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)

    def with_normalized_activation(self) -> Self:
        """Returns a copy whose activation has its plain name. The original also accepts None and capitals."""
        return dataclasses.replace(self, hidden_act=(self.hidden_act or "linear").lower())

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> Self:
        """Returns the config that a `bert_config.json` holds.

        Keys that are not fields become attributes, as in the original, where scripts rely on that.
        """
        values = dict(json_object)
        values.pop("architecture", None)
        gelu_form = values.pop("gelu_form", None)
        if gelu_form == "erf" and values.get("hidden_act", "gelu") == "gelu":
            values["hidden_act"] = "gelu_erf"

        config = cls(vocab_size=0)
        _warn_of_misspelt_keys(given=set(values), fields=set(vars(config)))
        vars(config).update(values)
        return config

    @classmethod
    def from_json_file(cls, json_file: str) -> Self:
        path = files.as_path(json_file)
        config = cls.from_dict(read_config_object(path))
        config.validate(source=path)
        return config

    def to_dict(self) -> dict[str, Any]:
        """Returns what its `bert_config.json` holds."""
        values = copy.deepcopy(vars(self))
        if self.hidden_act == "gelu_erf":
            # The original refuses an activation that it does not know, but accepts any key.
            values["hidden_act"] = "gelu"
            values["gelu_form"] = "erf"
        if self.MODEL_TYPE != "bert":
            values["architecture"] = self.MODEL_TYPE
        elif self.layer_norm_eps == Architecture.layer_norm_eps:
            del values["layer_norm_eps"]  # The original's files do not have this key.
        return values

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any]) -> Self:
        """Returns the config that a `config.json` holds. A subclass first translates the keys that differ."""
        # Where these keys are left out, transformers assumes other values than the original does.
        theirs = {"vocab_size": 30522, "type_vocab_size": 2, "hidden_act": "gelu", **config}
        ours = {field.name: theirs[field.name] for field in dataclasses.fields(cls) if field.name in theirs}
        ours["hidden_act"] = transformers_keys.our_activation(theirs["hidden_act"])
        return cls.from_dict(ours)

    def _fields_for_transformers(self) -> dict[str, Any]:
        """Returns the fields under our names, with the activation as transformers calls it."""
        return dataclasses.asdict(self) | {"hidden_act": transformers_keys.their_activation(self.hidden_act)}

    def validate(self, *, source: str = "The BERT config") -> None:
        """Refuses values from which no model can be built. The message begins with `source`."""
        for field in dataclasses.fields(self):
            _check_number(field, getattr(self, field.name), source)
        is_known_activation = str(self.hidden_act or "linear").lower() in _ACTIVATIONS
        if not is_known_activation and not callable(self.hidden_act):  # A script may pass a function.
            raise BertsmithError(
                f"{source}: hidden_act is {self.hidden_act!r}. Choose one of {', '.join(_ACTIVATIONS)}."
            )
        if self.hidden_size % self.num_attention_heads != 0:
            raise BertsmithError(
                f"{source}: hidden_size {self.hidden_size} is not a multiple of num_attention_heads "
                f"{self.num_attention_heads}. Change one of them."
            )
        self._check_limits(source)

    def _check_limits(self, source: str) -> None:
        def check(name: str, size: int, limit: int) -> None:
            if size > limit:
                raise BertsmithError(f"{source}: {name} is {size:,}, and the limit is {limit:,}. Lower it.")

        check("num_hidden_layers", self.num_hidden_layers, _MAX_LAYERS)
        for name in (
            "vocab_size",
            "max_position_embeddings",
            "type_vocab_size",
            "intermediate_size",
            "hidden_size",
        ):
            check(f"{name} × hidden_size", getattr(self, name) * self.hidden_size, _MAX_ELEMENTS_IN_A_WEIGHT)
        check("the number of parameters", count_parameters(self), _MAX_PARAMETERS)


def read_config_object(path: str) -> dict[str, Any]:
    """Returns the JSON object in a config file."""
    content = files.read_json(path)
    if not isinstance(content, dict):
        raise BertsmithError(f"{path} is not a BERT config, which is one JSON object.")
    return content


def _warn_of_misspelt_keys(*, given: set[str], fields: set[str]) -> None:
    absent_fields = fields - given
    for key in sorted(given - fields - _NOT_MISSPELT):
        similar = difflib.get_close_matches(key, absent_fields, n=1, cutoff=0.75)
        if similar:
            logger.warning(f'The config key "{key}" has no effect. Did you mean "{similar[0]}"?')


def _check_number(field: dataclasses.Field, value: Any, source: str) -> None:
    """Refuses a bad value of a numeric field. It compares exact types, because a bool is an int too."""
    if field.type is int:
        minimum = field.metadata.get("minimum", 1)
        if type(value) is not int or value < minimum:
            raise BertsmithError(f"{source}: {field.name} is {value!r}. Set it to a whole number above 0.")
    elif field.type is float:
        limit = field.metadata.get("below", 1)
        if type(value) not in (int, float) or not 0 <= value < limit:
            raise BertsmithError(
                f"{source}: {field.name} is {value!r}. Set it to a number in [0, {limit:g})."
            )


def layer_scope(index: int) -> str:
    """Returns what the names of a layer's weights begin with."""
    return f"bert/encoder/layer_{index}"


def count_layers(names: Iterable[str]) -> int:
    """Returns the number of layers that the weights of these names belong to."""
    matches = (re.match(r"bert/encoder/layer_(\d+)/", name) for name in names)
    return len({match[1] for match in matches if match})


def all_shapes(config: Architecture, task: TaskInfo | None) -> Shapes:
    """Returns the shapes of all of `config.parts(task)` in one dictionary."""
    shapes: Shapes = {}
    for part in config.parts(task).values():
        shapes |= part
    return shapes


def has_next_sentence_head(config: Architecture) -> bool:
    return "next-sentence head" in config.pretraining_parts()


def count_parameters(config: Architecture) -> int:
    """Returns the number of parameters in the encoder and its pooler, without any head."""
    parts = config.pretraining_parts()
    shapes = parts["encoder"] | parts.get("pooler", {})
    return sum(math.prod(shape) for shape in shapes.values())


def dense_shapes(scope: str, inputs: int, outputs: int) -> Shapes:
    return {f"{scope}/kernel": (inputs, outputs), f"{scope}/bias": (outputs,)}


def norm_shapes(scope: str, width: int) -> Shapes:
    return {f"{scope}/LayerNorm/gamma": (width,), f"{scope}/LayerNorm/beta": (width,)}


def head_shapes(prefix: str, outputs: int, width: int) -> Shapes:
    """Returns the shapes of a head's last layer, whose matrix the original stores transposed."""
    return {f"{prefix}output_weights": (outputs, width), f"{prefix}output_bias": (outputs,)}
