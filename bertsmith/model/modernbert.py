"""ModernBERT's config and weights. `rotary_encoder.py` computes it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.model import transformers_keys
from bertsmith.model.architecture import (
    EMBEDDINGS,
    MASKED_LM_BIAS,
    WORD_EMBEDDINGS,
    Encoded,
    ModelSize,
    Part,
    Shapes,
    head_shapes,
    layer_scope,
)
from bertsmith.model.config import BertConfig
from bertsmith.model.task_heads import TaskInfo

FINAL_NORM, TRANSFORM = "bert/encoder/final/LayerNorm", "cls/predictions/transform"
_PUBLISHED_SIZES = {"base": (22, 1152), "large": (28, 2624)}  # Layers, and the feed-forward width.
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
_THEIR_KEYS = {
    "hidden_act": "hidden_activation",
    "layer_norm_eps": "norm_eps",
    "hidden_dropout_prob": "mlp_dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}
_THETAS = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
_ANY_SIZE = {"most": 1e12}


@dataclasses.dataclass
class ModernBertConfig(BertConfig):
    """A local layer sees half of `local_attention` tokens to each side."""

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
    type_vocab_size: int = dataclasses.field(default=0, metadata={"least": 0})
    layer_norm_eps: float = 1e-5
    global_attn_every_n_layers: int = 3
    local_attention: int = 128
    global_rope_theta: float = dataclasses.field(default=160_000.0, metadata=_ANY_SIZE)
    local_rope_theta: float = dataclasses.field(default=10_000.0, metadata=_ANY_SIZE)
    classifier_pooling: str = "mean"
    classifier_activation: str = "gelu"  # By transformers' name.

    @classmethod
    def of_size(cls, size: ModelSize, *, vocab_size: int) -> Self:
        bert = BertConfig.of_size(size, vocab_size=vocab_size)
        layers, inner = _PUBLISHED_SIZES.get(size, (bert.num_hidden_layers, 3 * bert.hidden_size // 2))
        return cls(vocab_size, bert.hidden_size, layers, bert.num_attention_heads, inner)

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> Self:
        """ModernBERT reads no segments, whatever a config that was copied from BERT's says."""
        return super().from_dict({**json_object, "type_vocab_size": 0})

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any]) -> Self:
        theirs = {"vocab_size": 50368, "classifier_pooling": "cls", **config}
        theirs |= {"hidden_act": "gelu", "layer_norm_eps": 1e-5}
        theirs |= {name: config[key] for name, key in _THEIR_KEYS.items() if key in config}
        for kind, rope in (config.get("rope_parameters") or {}).items():
            transformers_keys.check_fixed_values(rope, {"rope_type": "default"})
            transformers_keys.check_known_keys(rope, ("rope_theta", "rope_type"))
            if "rope_theta" in rope:
                theirs[_THETAS[kind]] = rope["rope_theta"]
        if theirs.get("local_rope_theta", True) is None:  # It then stands for the other.
            theirs["local_rope_theta"] = theirs.get("global_rope_theta", cls.global_rope_theta)
        ours = super().from_transformers(theirs)
        kinds = config.get("layer_types")
        # The layers of a shallow model fit several periods, so the stated one is kept if it fits.
        if kinds and ("global_attn_every_n_layers" not in config or kinds != ours.layer_types()):
            ours.global_attn_every_n_layers = [*kinds, "full_attention"].index("full_attention", 1)
        if kinds and kinds != ours.layer_types():
            raise BertsmithError(
                "its layer_types follow no period. Choose a model whose every nth layer is global."
            )
        implied = {
            "head_dim": ours.hidden_size // ours.num_attention_heads,
            "sliding_window": ours.local_attention // 2,
        }
        transformers_keys.check_fixed_values(config, implied)
        return ours

    def to_transformers(self) -> dict[str, Any]:
        """The period and the rotary bases are given twice: for transformers 5, and for earlier readers."""
        theirs = {_THEIR_KEYS.get(name, name): x for name, x in self._fields_for_transformers().items()}
        del theirs["type_vocab_size"]
        rope_parameters = {
            kind: {"rope_theta": getattr(self, name), "rope_type": "default"}
            for kind, name in _THETAS.items()
        }
        return {
            **theirs,
            **_BIASES,
            **_EXECUTION_DEFAULTS,
            "classifier_dropout": self.hidden_dropout_prob,
            "embedding_dropout": self.hidden_dropout_prob,
            "layer_types": self.layer_types(),
            "rope_parameters": rope_parameters,
        }

    def layer_types(self) -> list[str]:
        """Returns transformers' name for the attention of each layer."""
        layers = range(self.num_hidden_layers)
        return ["sliding_attention" if self.is_local(layer) else "full_attention" for layer in layers]

    def validate(self, *, source: str = "The config") -> None:
        super().validate(source=source)
        choices = {"classifier_pooling": ("cls", "mean"), "classifier_activation": ("gelu", "silu", "relu")}
        for name, values in choices.items():
            if getattr(self, name) not in values:
                raise BertsmithError(
                    f"{source}: {name} is {getattr(self, name)!r}. Choose one of {', '.join(values)}."
                )
        if self.hidden_size // self.num_attention_heads % 2 or self.local_attention < 2:
            raise BertsmithError(f"{source}: a head's size must be even, and local_attention at least 2.")

    def is_local(self, layer: int) -> bool:
        return layer % self.global_attn_every_n_layers > 0

    def frequencies(self, is_local: bool) -> np.ndarray:
        """The angle by which each pair of a head's dimensions turns from one position to the next."""
        theta, size = (
            self.local_rope_theta if is_local else self.global_rope_theta,
            self.hidden_size // self.num_attention_heads,
        )
        return 1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / size)

    def parts(self, task: TaskInfo | None) -> dict[Part, Shapes]:
        width, inner = self.hidden_size, self.intermediate_size
        encoder: Shapes = {
            WORD_EMBEDDINGS: (self.vocab_size, width),
            f"{EMBEDDINGS}/LayerNorm/gamma": (width,),
        }
        for index in range(self.num_hidden_layers):
            layer = {
                "attention/LayerNorm/gamma": (width,),
                "attention/qkv/kernel": (width, 3 * width),
                "attention/output/kernel": (width, width),
                "intermediate/LayerNorm/gamma": (width,),
                "intermediate/dense/kernel": (width, 2 * inner),
                "output/dense/kernel": (inner, width),
            }
            if not index:  # The embeddings have just been normalised.
                del layer["attention/LayerNorm/gamma"]
            encoder |= {f"{layer_scope(index)}/{name}": shape for name, shape in layer.items()}
        encoder[f"{FINAL_NORM}/gamma"] = (width,)
        # Every head begins with this, so fine-tuning starts from the masked-LM head's.
        transform: Shapes = {
            f"{TRANSFORM}/dense/kernel": (width, width),
            f"{TRANSFORM}/LayerNorm/gamma": (width,),
        }
        if task:
            head = head_shapes(task.head.prefix, task.outputs, width)
            return {"encoder": encoder, "head's first layer": transform, "task head": head}
        return {"encoder": encoder, "masked-LM head": transform | {MASKED_LM_BIAS: (self.vocab_size,)}}

    @classmethod
    def renames(cls, task: TaskInfo | None) -> dict[str, str]:
        head = task.head.prefix.replace("/", ".") if task else ""
        return {
            f"{head}output_weights": "classifier.weight",
            f"{head}output_bias": "classifier.bias",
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

    @property
    def pools_first_token(self) -> bool:
        return self.classifier_pooling == "cls"

    def encode(
        self,
        inputs: Mapping[str, Any],
        is_training: bool = False,
        output_positions: Any = None,
        one_hot: bool = False,
    ) -> Encoded:
        from bertsmith.model import rotary_encoder

        return rotary_encoder.encode(
            self if is_training else self.without_dropout(), inputs, output_positions, one_hot
        )

    def masked_lm_logits(self, hidden: Any, embedding_table: Any) -> Any:
        from bertsmith.model import heads, rotary_encoder

        return heads.decode(self, rotary_encoder.transform(self, hidden), embedding_table)

    def task_inputs(self, encoded: Encoded, task: TaskInfo) -> Any:
        from bertsmith.model import rotary_encoder

        return rotary_encoder.transform(
            self, encoded.pooled(1) if task.head.is_pooled else encoded.layers[-1]
        )
