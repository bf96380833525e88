"""Reads a config of any architecture: the original's `bert_config.json`, or transformers' `config.json`."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.model import ARCHITECTURES, transformers_keys
from bertsmith.model.architecture import Architecture, read_config_object
from bertsmith.model.bert_config import BertConfig

WHAT_WORKS = f"The architectures that work are {', '.join(ARCHITECTURES)}."

# ALBERT, NEZHA and other forks change BERT through these keys. A plain BERT has these values, or none.
_PLAIN_BERT_VALUES = {
    "ln_type": "postln",
    "position_embedding_type": "absolute",
    "use_relative_position": False,
    "share_parameter_across_layers": False,
    "pre_layer_norm": False,
    "num_hidden_groups": None,
    "inner_group_num": None,
}


def read_config(path: str, *, stored: Mapping[str, Any] | None = None) -> Architecture:
    """Returns the config in a file of either kind.

    A `bert_config.json` is BERT's, unless it names another `architecture`.

    `stored` is the config that lies beside the model's weights. A key that has the same value there is not
    checked, because bertsmith trained that model without regard to it.
    """
    content = read_config_object(path)
    stored_items = (stored or {}).items()
    unchecked = {key: value for key, value in content.items() if (key, value) not in stored_items}

    # Some of Google's releases have a `model_type` too, but their other keys mean what the original says.
    is_googles = os.path.basename(path) == "bert_config.json" and content.get("model_type") == "bert"
    if "model_type" in unchecked and not is_googles:
        return config_from_transformers(content, source=path)

    refuse_variant(unchecked | {"hidden_size": content.get("hidden_size")}, source=path)
    config_class = _class_named_by("architecture", content, path)
    with _naming_the_file(path):
        transformers_keys.check_fixed_values(unchecked, config_class.FIXED_VALUES)
    config = config_class.from_dict(content)
    config.validate(source=path)
    return config


def config_from_transformers(content: Mapping[str, Any], *, source: str) -> Architecture:
    """Returns the config that a `config.json` holds, if bertsmith knows the effect of every key in it."""
    config_class = _class_named_by("model_type", content, source)
    known_keys = {*config_class.FIXED_VALUES, *config_class.OTHER_KEYS}
    if config_class is BertConfig:
        refuse_variant(content, source=source)
        known_keys |= {"embedding_size", *_PLAIN_BERT_VALUES}

    with _naming_the_file(source):
        transformers_keys.check_fixed_values(content, config_class.FIXED_VALUES)
        config = config_class.from_transformers(content)
    config.validate(source=source)

    known_keys.update(config.to_transformers())
    with _naming_the_file(source):
        transformers_keys.check_known_keys(content, known_keys)
    return config


def refuse_variant(content: Mapping[str, Any], *, source: str) -> None:
    """Refuses the config of a fork that keeps BERT's names but computes something else."""
    _class_named_by("model_type", content, source)
    hidden_size = content.get("hidden_size") or BertConfig.hidden_size
    plain_values = {"embedding_size": hidden_size, **_PLAIN_BERT_VALUES}
    changed_keys = [key for key, value in plain_values.items() if content.get(key) not in (None, value)]
    if changed_keys:
        raise _unknown_architecture(content, changed_keys, source)


def _class_named_by(key: str, content: Mapping[str, Any], source: str) -> type[Architecture]:
    model_type = str(content.get(key) or "bert")
    if model_type not in ARCHITECTURES:
        raise _unknown_architecture(content, [key], source)
    return ARCHITECTURES[model_type]


def _unknown_architecture(content: Mapping[str, Any], keys: list[str], source: str) -> BertsmithError:
    found = ", ".join(f"{key}={content[key]}" for key in keys)
    return BertsmithError(
        f"{source} is of an architecture that bertsmith lacks: it has {found}. {WHAT_WORKS}"
    )


@contextlib.contextmanager
def _naming_the_file(source: str) -> Iterator[None]:
    """Names the file in any error that its values cause."""
    try:
        yield
    except BertsmithError as error:
        raise BertsmithError(f"{source} is not of a model that bertsmith can run: {error}") from None
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise BertsmithError(f"{source} is not as transformers writes it ({error!r}). Restore it.") from error
