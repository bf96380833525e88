"""ModernBERT's config and weights. `modernbert.py` has its forward pass."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.model import transformers_keys
from bertsmith.model.architecture import (
    EMBEDDINGS,
    MASKED_LM_BIAS,
    MASKED_LM_TRANSFORM,
    WORD_EMBEDDINGS,
    Architecture,
    ModelSize,
    Part,
    Shapes,
    head_shapes,
    layer_scope,
)
from bertsmith.model.task_heads import Head

FINAL_NORM = "bert/encoder/final/LayerNorm"

_PUBLISHED_LAYERS_AND_INTERMEDIATE_SIZE = {"base": (22, 1152), "large": (28, 2624)}
_BIASES = {
    "attention_bias": False,
    "classifier_bias": False,
    "decoder_bias": True,
    "mlp_bias": False,
    "norm_bias": False,
}
# These are transformers' defaults for how it initialises and runs the model.
_EXECUTION_DEFAULTS = {
    "deterministic_flash_attn": False,
    "initializer_cutoff_factor": 2.0,
    "repad_logits_with_grad": False,
    "sparse_pred_ignore_index": -100,
    "sparse_prediction": False,
}
# These are transformers' names for our fields.
_THEIR_KEYS = {
    "hidden_act": "hidden_activation",
    "layer_norm_eps": "norm_eps",
    "hidden_dropout_prob": "mlp_dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}
# transformers has these names for the two types of layer.
_GLOBAL = "full_attention"
_LOCAL = "sliding_attention"
_ROPE_THETA_FIELDS = {_GLOBAL: "global_rope_theta", _LOCAL: "local_rope_theta"}
_CHOICES = {"classifier_pooling": ("cls", "mean"), "classifier_activation": ("gelu", "silu", "relu")}


@dataclasses.dataclass
class ModernBertConfig(Architecture):
    """The config of ModernBERT. A local layer sees half of `local_attention` tokens to each side."""

    TITLE: ClassVar[str] = "ModernBERT"
    NAME: ClassVar[str] = "ModernBert"
    MODEL_TYPE: ClassVar[str] = "modernbert"
    SCOPE: ClassVar[str] = "model"
    FIXED_VALUES: ClassVar[dict[str, Any]] = transformers_keys.FIXED_VALUES | _BIASES | {"rope_scaling": None}
    # `from_transformers` checks the first two, and transformers computes the same with any of the others.
    OTHER_KEYS: ClassVar[frozenset[str]] = frozenset(
        {"head_dim", "sliding_window", "layer_norm_eps", "position_embedding_type", "reference_compile"}
    )

    num_hidden_layers: int = 22
    intermediate_size: int = 1152
    hidden_act: str = "gelu_erf"
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0
    max_position_embeddings: int = 8192
    type_vocab_size: int = dataclasses.field(default=0, metadata={"minimum": 0})
    layer_norm_eps: float = 1e-5
    global_attn_every_n_layers: int = 3
    local_attention: int = 128
    global_rope_theta: float = dataclasses.field(default=160_000.0, metadata={"below": 1e12})
    local_rope_theta: float = dataclasses.field(default=10_000.0, metadata={"below": 1e12})
    classifier_pooling: str = "mean"
    classifier_activation: str = "gelu"  # This is transformers' name, so gelu is the exact form.

    @classmethod
    def of_size(cls, size: ModelSize, *, vocab_size: int) -> Self:
        config = super().of_size(size, vocab_size=vocab_size)
        if size in _PUBLISHED_LAYERS_AND_INTERMEDIATE_SIZE:
            config.num_hidden_layers, config.intermediate_size = _PUBLISHED_LAYERS_AND_INTERMEDIATE_SIZE[size]
        else:
            config.intermediate_size = 3 * config.hidden_size // 2
        return config

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> Self:
        # ModernBERT reads no segments, whatever a config that was copied from BERT's says.
        return super().from_dict({**json_object, "type_vocab_size": 0})

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any]) -> Self:
        values = {"vocab_size": 50368, "classifier_pooling": "cls", **config}
        # transformers does not read BERT's keys for these two, so only its own change these defaults.
        values |= {"hidden_act": "gelu", "layer_norm_eps": 1e-5}
        values |= {name: config[key] for name, key in _THEIR_KEYS.items() if key in config}
        values |= _read_rope_thetas(config)
        if "local_rope_theta" in values and values["local_rope_theta"] is None:
            values["local_rope_theta"] = values.get("global_rope_theta", cls.global_rope_theta)

        ours = super().from_transformers(values)
        if config.get("layer_types"):
            ours._follow_layer_types(config["layer_types"], has_period="global_attn_every_n_layers" in config)
        implied = {"head_dim": ours.size_per_head, "sliding_window": ours.local_attention // 2}
        transformers_keys.check_fixed_values(config, implied)
        return ours

    def _follow_layer_types(self, layer_types: list[str], *, has_period: bool) -> None:
        """Sets the period of the global layers to that of transformers' list."""
        if has_period and layer_types == self.layer_types():
            return  # The layers of a shallow model fit several periods, so the stated one is kept.
        # The first layer is global, so the period is the index of the next that is, or else the depth.
        self.global_attn_every_n_layers = [*layer_types, _GLOBAL].index(_GLOBAL, 1)
        if layer_types != self.layer_types():
            raise BertsmithError(
                "its layer_types follow no period. Choose a model whose every nth layer is global."
            )

    def to_transformers(self) -> dict[str, Any]:
        ours = self._fields_for_transformers()
        del ours["type_vocab_size"]
        theirs = {_THEIR_KEYS.get(name, name): value for name, value in ours.items()}
        rope_parameters = {
            layer_type: {"rope_theta": getattr(self, field), "rope_type": "default"}
            for layer_type, field in _ROPE_THETA_FIELDS.items()
        }
        return {
            **theirs,
            **_BIASES,
            **_EXECUTION_DEFAULTS,
            "classifier_dropout": self.hidden_dropout_prob,
            "embedding_dropout": self.hidden_dropout_prob,
            # transformers 5 reads these two. Earlier readers find the same in the fields above.
            "layer_types": self.layer_types(),
            "rope_parameters": rope_parameters,
        }

    def validate(self, *, source: str = "The config") -> None:
        super().validate(source=source)
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if value not in choices:
                raise BertsmithError(f"{source}: {name} is {value!r}. Choose one of {', '.join(choices)}.")
        if self.size_per_head % 2 != 0 or self.local_attention < 2:
            raise BertsmithError(f"{source}: a head's size must be even, and local_attention at least 2.")

    @property
    def pools_first_token(self) -> bool:
        return self.classifier_pooling == "cls"

    def is_local(self, layer: int) -> bool:
        """Returns whether the layer with this index attends only to nearby tokens."""
        return layer % self.global_attn_every_n_layers != 0

    def layer_types(self) -> list[str]:
        """Returns transformers' name for the attention of each layer."""
        return [_LOCAL if self.is_local(layer) else _GLOBAL for layer in range(self.num_hidden_layers)]

    def rope_theta(self, is_local: bool) -> float:
        """Returns the base of the rotary positions in a local or a global layer."""
        return self.local_rope_theta if is_local else self.global_rope_theta

    def frequencies(self, is_local: bool) -> np.ndarray:
        """Returns the angle by which each pair of a head's dimensions turns from one position to the next."""
        exponents = np.arange(0, self.size_per_head, 2, dtype=np.float32) / self.size_per_head
        return 1 / np.float32(self.rope_theta(is_local)) ** exponents

    def pretraining_parts(self) -> dict[Part, Shapes]:
        return {
            "encoder": self._encoder_shapes(),
            "masked-LM head": self._transform_shapes() | {MASKED_LM_BIAS: (self.vocab_size,)},
        }

    def task_parts(self, head: Head, outputs: int) -> dict[Part, Shapes]:
        return {
            "encoder": self._encoder_shapes(),
            "head's first layer": self._transform_shapes(),
            "task head": head_shapes(head.prefix, outputs, self.hidden_size),
        }

    def _encoder_shapes(self) -> Shapes:
        width = self.hidden_size
        shapes: Shapes = {
            WORD_EMBEDDINGS: (self.vocab_size, width),
            f"{EMBEDDINGS}/LayerNorm/gamma": (width,),
        }
        for index in range(self.num_hidden_layers):
            layer = layer_scope(index)
            if index > 0:  # The first layer reads the embeddings, which have just been normalised.
                shapes[f"{layer}/attention/LayerNorm/gamma"] = (width,)
            shapes[f"{layer}/attention/qkv/kernel"] = (width, 3 * width)
            shapes[f"{layer}/attention/output/kernel"] = (width, width)
            shapes[f"{layer}/intermediate/LayerNorm/gamma"] = (width,)
            shapes[f"{layer}/intermediate/dense/kernel"] = (width, 2 * self.intermediate_size)
            shapes[f"{layer}/output/dense/kernel"] = (self.intermediate_size, width)
        shapes[f"{FINAL_NORM}/gamma"] = (width,)
        return shapes

    def _transform_shapes(self) -> Shapes:
        """Returns the layer with which every head begins. Fine-tuning inherits the masked-LM head's."""
        return {
            f"{MASKED_LM_TRANSFORM}/dense/kernel": (self.hidden_size, self.hidden_size),
            f"{MASKED_LM_TRANSFORM}/LayerNorm/gamma": (self.hidden_size,),
        }

    @classmethod
    def renames(cls, head: Head | None) -> dict[str, str]:
        prefix = "" if head is None else head.prefix.replace("/", ".")
        return {
            f"{prefix}output_weights": "classifier.weight",
            f"{prefix}output_bias": "classifier.bias",
            "cls.predictions.output_bias": "decoder.bias",
            "cls.predictions.decoder.weight": "decoder.weight",
            "cls.predictions.transform.dense": "head.dense",
            "cls.predictions.transform.LayerNorm": "head.norm",
            "bert.embeddings.word_embeddings": "model.embeddings.tok_embeddings",
            "bert.embeddings.LayerNorm": "model.embeddings.norm",
            "bert.encoder.final.LayerNorm": "model.final_norm",
            "bert.encoder.layer.": "model.layers.",
            ".attention.LayerNorm": ".attn_norm",
            ".attention.qkv": ".attn.Wqkv",
            ".attention.output": ".attn.Wo",
            ".intermediate.LayerNorm": ".mlp_norm",
            ".intermediate.dense": ".mlp.Wi",
            ".output.dense": ".mlp.Wo",
        }


def _read_rope_thetas(config: Mapping[str, Any]) -> dict[str, float]:
    """Returns our fields for the rotary bases that transformers 5 keeps in `rope_parameters`."""
    thetas = {}
    for layer_type, parameters in (config.get("rope_parameters") or {}).items():
        transformers_keys.check_fixed_values(parameters, {"rope_type": "default"})
        transformers_keys.check_known_keys(parameters, ("rope_theta", "rope_type"))
        if "rope_theta" in parameters:
            thetas[_ROPE_THETA_FIELDS[layer_type]] = parameters["rope_theta"]
    return thetas
