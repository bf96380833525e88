"""What a sentence-transformers folder says about making one vector of a text."""

import dataclasses
import os
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats.tokenizer_files import SETTINGS_FILE as TOKENIZER_CONFIG_FILE
from bertsmith.formats.tokenizer_files import read_object

_MODULES, _ENCODER, _PROMPTS = (
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
FILES = (_MODULES, _ENCODER, _PROMPTS, "1_Pooling/config.json")

# Older folders have a switch for each pooling, and newer ones name it.
_SWITCHES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


@dataclasses.dataclass(frozen=True)
class SentenceModules:
    pooling: str
    normalize: bool
    max_seq_length: int | None  # None stands for all the model's positions.
    lowers_case: bool
    unsupported: tuple[str, ...]


def read_modules(folder: str, *, name: str) -> SentenceModules | None:
    if not files.exists(path := os.path.join(folder, _MODULES)):
        return None
    try:
        return _read(folder, files.read_json(path))
    except (AttributeError, KeyError, OverflowError, TypeError) as error:
        raise BertsmithError(
            f"The modules of {name} are not as sentence-transformers writes them ({error!r}). "
            f"Save the model again, or remove its {_MODULES} to use the encoder alone."
        ) from error


def _read(folder: str, modules: list[dict[str, Any]]) -> SentenceModules:
    paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    unsupported = [f"{kind} module" for kind in paths if kind not in ("Transformer", "Pooling", "Normalize")]
    settings = read_object(folder, os.path.join(paths.get("Pooling", "1_Pooling"), "config.json"))
    if (pooling := "+".join(_poolings(settings))) not in _SWITCHES.values():
        unsupported.append(f"{pooling} pooling" if pooling else "pooling (its config.json is missing)")
        pooling = "mean"
    if prompt := read_object(folder, _PROMPTS).get("default_prompt_name"):
        unsupported.append(f"default prompt '{prompt}'")
    encoder = read_object(folder, _ENCODER)
    length = encoder.get("max_seq_length") or read_object(folder, TOKENIZER_CONFIG_FILE).get(
        "model_max_length"
    )
    lowers_case = bool(encoder.get("do_lower_case"))
    return SentenceModules(
        pooling, "Normalize" in paths, length and int(max(length, 3)), lowers_case, tuple(unsupported)
    )


def _poolings(settings: dict[str, Any]) -> list[str]:
    if named := settings.get("pooling_mode"):
        return [named] if isinstance(named, str) else named
    chosen = [
        key.removeprefix("pooling_mode_") for key in settings if settings[key] and "pooling_mode_" in key
    ]
    return [_SWITCHES.get(switch, switch) for switch in chosen] or (["mean"] if settings else [])
