"""The encoders and their heads."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.model import transformers_keys
from bertsmith.model.architecture import Architecture
from bertsmith.model.config import BertConfig
from bertsmith.model.distilbert import DistilBertConfig
from bertsmith.model.modernbert import ModernBertConfig
from bertsmith.model.roberta import CamembertConfig, RobertaConfig, XlmRobertaConfig

ARCHITECTURES: dict[str, type[Architecture]] = {
    kind.MODEL_TYPE: kind
    for kind in (
        BertConfig,
        RobertaConfig,
        XlmRobertaConfig,
        CamembertConfig,
        DistilBertConfig,
        ModernBertConfig,
    )
}
WHAT_WORKS = f"The architectures that work are {', '.join(ARCHITECTURES)}."
# The keys by which ALBERT, NEZHA and other forks change BERT, and the value of each that does not.
_PLAIN_VALUES = {
    "ln_type": "postln",
    "position_embedding_type": "absolute",
    **dict.fromkeys(("use_relative_position", "share_parameter_across_layers", "pre_layer_norm"), False),
    **dict.fromkeys(("num_hidden_groups", "inner_group_num"), None),
}


def read_config(path: str, *, stored: Mapping[str, Any] | None = None) -> Architecture:
    """A `bert_config.json`, which is BERT's unless it names another `architecture`, or a `config.json`.

    A key has no say if the `stored` config of a model has it too: that model was trained without it.
    """
    content = files.read_json(path)
    if not isinstance(content, dict):
        raise BertsmithError(f"{path} is not a BERT config, which is one JSON object.")
    new = {key: value for key, value in content.items() if (key, value) not in (stored or {}).items()}
    is_originals = os.path.basename(path) == "bert_config.json" and content.get("model_type") == "bert"
    if "model_type" in new and not is_originals:
        return config_from_transformers(content, source=path)
    refuse_variant(new | {"hidden_size": content.get("hidden_size")}, source=path)
    kind = _named(content, "architecture", path)
    with _interpreting(path):
        transformers_keys.check_fixed_values(new, kind.FIXED_VALUES)
    config = kind.from_dict(content)
    config.validate(source=path)
    return config


def config_from_transformers(content: Mapping[str, Any], *, source: str) -> Architecture:
    """Returns the config that a `config.json` holds, if bertsmith knows the effect of every key in it."""
    kind = _named(content, "model_type", source)
    if kind is BertConfig:
        refuse_variant(content, source=source)
    with _interpreting(source):
        transformers_keys.check_fixed_values(content, kind.FIXED_VALUES)
        config = kind.from_transformers(content)
    config.validate(source=source)
    known_keys = {*config.to_transformers(), *kind.FIXED_VALUES, *kind.OTHER_KEYS}
    if kind is BertConfig:  # `refuse_variant` has checked their values.
        known_keys |= {"embedding_size", *_PLAIN_VALUES}
    with _interpreting(source):
        transformers_keys.check_known_keys(content, known_keys)
    return config


@contextlib.contextmanager
def _interpreting(source: str) -> Iterator[None]:
    """Names the file in any error that its values cause."""
    try:
        yield
    except BertsmithError as error:
        raise BertsmithError(f"{source} is not of a model that bertsmith can run: {error}") from None
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise BertsmithError(f"{source} is not as transformers writes it ({error!r}). Restore it.") from error


def refuse_variant(content: Mapping[str, Any], *, source: str) -> None:
    _named(content, "model_type", source)
    plain = {"embedding_size": content.get("hidden_size") or BertConfig.hidden_size, **_PLAIN_VALUES}
    if keys := [key for key, value in plain.items() if content.get(key) not in (None, value)]:
        raise _refusal(content, keys, source)


def _named(content: Mapping[str, Any], key: str, source: str) -> type[Architecture]:
    if (name := str(content.get(key) or "bert")) not in ARCHITECTURES:
        raise _refusal(content, [key], source)
    return ARCHITECTURES[name]


def _refusal(content: Mapping[str, Any], keys: list[str], source: str) -> BertsmithError:
    found = ", ".join(f"{key}={content[key]}" for key in keys)
    return BertsmithError(
        f"{source} is of an architecture that bertsmith lacks: it has {found}. {WHAT_WORKS}"
    )
