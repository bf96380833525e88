"""The weights of a BERT: the original's name and shape for each, and the name that transformers gives it."""

import re
from collections.abc import Iterable
from typing import Literal

from bertsmith.formats.task_heads import TaskInfo
from bertsmith.model.config import BertConfig

WORD_EMBEDDINGS = "bert/embeddings/word_embeddings"
POSITION_EMBEDDINGS = "bert/embeddings/position_embeddings"
MASKED_LM_BIAS = "cls/predictions/output_bias"

Part = Literal["encoder", "pooler", "masked-LM head", "next-sentence head", "task head"]
Shapes = dict[str, tuple[int, ...]]

_IRREGULAR_NAMES = {
    MASKED_LM_BIAS: "cls.predictions.bias",
    "cls/seq_relationship/output_weights": "cls.seq_relationship.weight",
    "cls/seq_relationship/output_bias": "cls.seq_relationship.bias",
    "cls/squad/output_weights": "qa_outputs.weight",
    "cls/squad/output_bias": "qa_outputs.bias",
    "output_weights": "classifier.weight",
    "output_bias": "classifier.bias",
}


def _dense(scope: str, inputs: int, outputs: int) -> Shapes:
    return {f"{scope}/kernel": (inputs, outputs), f"{scope}/bias": (outputs,)}


def _layer_norm(scope: str, width: int) -> Shapes:
    return {f"{scope}/LayerNorm/gamma": (width,), f"{scope}/LayerNorm/beta": (width,)}


def _linear_head(prefix: str, outputs: int, width: int) -> Shapes:
    return {f"{prefix}output_weights": (outputs, width), f"{prefix}output_bias": (outputs,)}


def parts(config: BertConfig, task: TaskInfo | None) -> dict[Part, Shapes]:
    """The shapes of the encoder, the pooler, and either both pretraining heads or the task's head."""
    width = config.hidden_size
    encoder: Shapes = {
        WORD_EMBEDDINGS: (config.vocab_size, width),
        POSITION_EMBEDDINGS: (config.max_position_embeddings, width),
        "bert/embeddings/token_type_embeddings": (config.type_vocab_size, width),
        **_layer_norm("bert/embeddings", width),
    }
    for index in range(config.num_hidden_layers):
        layer = f"bert/encoder/layer_{index}"
        for projection in ("self/query", "self/key", "self/value", "output/dense"):
            encoder |= _dense(f"{layer}/attention/{projection}", width, width)
        encoder |= _layer_norm(f"{layer}/attention/output", width)
        encoder |= _dense(f"{layer}/intermediate/dense", width, config.intermediate_size)
        encoder |= _dense(f"{layer}/output/dense", config.intermediate_size, width)
        encoder |= _layer_norm(f"{layer}/output", width)
    body: dict[Part, Shapes] = {"encoder": encoder, "pooler": _dense("bert/pooler/dense", width, width)}
    if task is None:
        return body | {
            "masked-LM head": {
                **_dense("cls/predictions/transform/dense", width, width),
                **_layer_norm("cls/predictions/transform", width),
                MASKED_LM_BIAS: (config.vocab_size,),
            },
            "next-sentence head": _linear_head("cls/seq_relationship/", 2, width),
        }
    return body | {"task head": _linear_head(task.head.prefix, task.outputs, width)}


def count_layers(names: Iterable[str]) -> int:
    return len({found[1] for name in names if (found := re.match(r"bert/encoder/layer_(\d+)/", name))})


def to_transformers(name: str) -> str:
    """A weight's name there. A `kernel` is transposed there too."""
    if name in _IRREGULAR_NAMES:
        return _IRREGULAR_NAMES[name]
    name = re.sub(r"layer_(\d+)", r"layer/\1", name)
    name = re.sub(r"(?<=_embeddings)$|/kernel$|/gamma$", "/weight", name)
    return re.sub(r"/beta$", "/bias", name).replace("/", ".")


def from_transformers(name: str) -> str:
    """The inverse, also for older files (`gamma`, `beta`) and those of a bare `BertModel` (no `bert.`)."""
    name = re.sub(r"^(?=(embeddings|encoder|pooler)\.)", "bert.", name)
    for ours, theirs in _IRREGULAR_NAMES.items():
        if name == theirs:
            return ours
    for pattern, replacement in (
        (r"layer\.(\d+)", r"layer_\1"),
        (r"_embeddings\.weight$", "_embeddings"),
        (r"LayerNorm\.weight$", "LayerNorm.gamma"),
        (r"LayerNorm\.bias$", "LayerNorm.beta"),
        (r"\.weight$", ".kernel"),
    ):
        name = re.sub(pattern, replacement, name)
    return name.replace(".", "/")
