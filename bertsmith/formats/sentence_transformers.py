"""What a sentence-transformers folder says about making one vector of a text."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError, listing
from bertsmith.formats.huggingface_reader import CONFIG_FILE, WEIGHTS_FILE, read_safetensors
from bertsmith.formats.tokenizer_files import SETTINGS_FILE, read_object, reading
from bertsmith.model.sentence_head import (
    Activation,
    Dense,
    LayerNorm,
    Normalize,
    PoolingMode,
    SentenceHead,
    Step,
    Truncate,
)
from bertsmith.text.tokenizer import Tokenizer

MODULES_FILE, ENCODER_FILE = "modules.json", "sentence_bert_config.json"
_PROMPTS_FILE = "config_sentence_transformers.json"

# Older folders have a switch for each pooling, and join them in this order. Newer ones name them.
_SWITCHES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ONLY_VALUES = {
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
    "use_residual": False,
}


@dataclasses.dataclass(frozen=True)
class SentenceModules:
    head: SentenceHead = dataclasses.field(default_factory=SentenceHead)
    max_seq_length: int | None = None  # None stands for all the model's positions.
    prompts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    default_prompt: str = ""
    pools_prompt: bool = True
    contents: Mapping[str, bytes] = dataclasses.field(default_factory=dict, repr=False)  # Of its files.

    def prompt(self, name: str | None) -> str:
        """What goes before each text."""
        if name and name not in self.prompts:
            known = listing(list(self.prompts)) if self.prompts else "none"
            raise BertsmithError(f"--prompt is {name}, but the model's prompts are: {known}.")
        return self.default_prompt if name is None else self.prompts.get(name, "")

    def unpooled_tokens(self, prefix: str, tokenizer: Tokenizer) -> int:
        """How many of a row's first tokens are a prompt that its vector leaves out."""
        return 1 + len(tokenizer.encode(prefix)) if prefix and not self.pools_prompt else 0

    def write(self, folder: str) -> None:
        for name, content in self.contents.items():
            files.make_dirs(os.path.dirname(path := os.path.join(folder, name)))
            with files.atomic_write(path) as file:
                file.write(content)


def modules_for_search(start: SentenceModules | None, width: int, length: int) -> SentenceModules:
    """Those that a model starts with, or else the mean at length 1, for texts of up to `length` tokens."""
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    listed = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(paths.items())
    ]
    pooling = {
        "word_embedding_dimension": width,
        "pooling_mode_cls_token": False,
        "pooling_mode_mean_tokens": True,
    }
    written: dict[str, Any] = {} if start else {MODULES_FILE: listed, f"1_Pooling/{CONFIG_FILE}": pooling}
    start = start or SentenceModules(SentenceHead(steps=(Normalize(),)))
    written[ENCODER_FILE] = json.loads(start.contents.get(ENCODER_FILE, "{}")) | {"max_seq_length": length}
    contents = {name: json.dumps(value, indent=2).encode() for name, value in written.items()}
    return dataclasses.replace(start, max_seq_length=length, contents={**start.contents, **contents})


def lowers_case(folder: str) -> bool:
    is_used = files.exists(os.path.join(folder, MODULES_FILE))
    return is_used and bool(read_object(folder, ENCODER_FILE).get("do_lower_case"))


def read_modules(folder: str, fetch: Callable[..., bool], *, name: str, width: int) -> SentenceModules | None:
    """`fetch(file)` says whether the model has a file, and puts it into `folder`."""
    contents = {}

    def keep(file: str, needed: bool = True) -> bool:
        if found := fetch(file, needed=needed):
            contents[file] = files.read_bytes(os.path.join(folder, file))
        return found

    try:
        with reading("A module's file"):
            modules = _read(folder, keep) if keep(MODULES_FILE) else None
        if modules and not modules.head.fits(width):
            raise BertsmithError("Their weights have the wrong shapes.")
    except BertsmithError as error:
        raise BertsmithError(
            f"The sentence-transformers modules of {name} cannot be applied. {error} "
            "--sentence_modules=false uses the encoder alone."
        ) from error
    return modules and dataclasses.replace(modules, contents=contents)


def _read(folder: str, keep: Callable[..., bool]) -> SentenceModules | None:
    listed = files.read_json(os.path.join(folder, MODULES_FILE))
    # A class of another package may have any meaning, whatever its name.
    kinds = [re.sub(r"^sentence_transformers\.(.*\.)?", "", module["type"]) for module in listed]
    if kinds == ["Transformer"]:  # A cross-encoder, which is an ordinary classifier.
        return None
    paths = [module["path"] for module in listed]
    if kinds[:2] != ["Transformer", "Pooling"] or not {*kinds[2:]} <= {"Dense", "LayerNorm", "Normalize"}:
        raise BertsmithError(
            f"They are {', '.join(kinds)}, and bertsmith has Transformer and Pooling, followed by any of "
            "Dense, LayerNorm and Normalize."
        )
    if paths[0] or not all(re.fullmatch(r"[\w-]+", path) for path in paths[1:]):
        raise BertsmithError("Each must have a folder beside the encoder's files.")
    if not keep(pooling_file := f"{paths[1]}/{CONFIG_FILE}"):
        raise BertsmithError(f"{pooling_file} is missing.")
    keep(ENCODER_FILE)
    keep(_PROMPTS_FILE)
    pooling, encoder, usage = (read_object(folder, f) for f in (pooling_file, ENCODER_FILE, _PROMPTS_FILE))
    steps = [_step(kind, folder, path, keep) for kind, path in zip(kinds[2:], paths[2:], strict=True)]
    if usage.get("truncate_dim"):
        steps.append(Truncate(int(usage["truncate_dim"])))
    length = encoder.get("max_seq_length") or read_object(folder, SETTINGS_FILE).get("model_max_length")
    prompts = {name: str(text or "") for name, text in (usage.get("prompts") or {}).items()}
    return SentenceModules(
        SentenceHead(_poolings(pooling), tuple(steps)),
        int(max(length, 3)) if length else None,
        prompts,
        prompts[usage["default_prompt_name"]] if usage.get("default_prompt_name") else "",
        bool(pooling.get("include_prompt", True)),
    )


def _poolings(settings: dict[str, Any]) -> tuple[PoolingMode, ...]:
    switched = [mode for switch, mode in _SWITCHES.items() if settings.get(f"pooling_mode_{switch}")]
    named = settings.get("pooling_mode") or switched or "mean"
    modes: Any = (named,) if isinstance(named, str) else tuple(named)
    if unknown := [mode for mode in modes if mode not in get_args(PoolingMode)]:
        raise BertsmithError(f"bertsmith has no {unknown[0]} pooling.")
    return modes


def _step(kind: str, folder: str, path: str, keep: Callable[..., bool]) -> Step:
    keep(f"{path}/{CONFIG_FILE}", needed=kind == "Dense")
    settings = read_object(folder, f"{path}/{CONFIG_FILE}")
    for key, expected in _ONLY_VALUES.items():
        if settings.get(key) not in (None, expected):
            raise BertsmithError(f"{path} has {key}={settings[key]}, and bertsmith only {expected}.")
    if kind == "Normalize":
        return Normalize()
    if not keep(f"{path}/{WEIGHTS_FILE}"):
        raise BertsmithError(
            f"{path} has no {WEIGHTS_FILE}, and a pytorch_model.bin is a pickle, which can run any code. "
            "If you trust the model, load it in sentence-transformers, save it, and give that folder."
        )
    weights = read_safetensors(os.path.join(folder, path, WEIGHTS_FILE))
    if kind == "LayerNorm":
        return LayerNorm(weights["norm.weight"], weights["norm.bias"])
    function = settings["activation_function"]
    activation: Any = re.sub(r"^torch\.nn\.(.*\.)?", "", function).lower().replace("identity", "linear")
    if activation not in get_args(Activation):
        raise BertsmithError(f"{path} has the activation {function}, which bertsmith lacks.")
    kernel = weights["linear.weight"].T
    return Dense(kernel, weights.get("linear.bias", np.zeros(kernel.shape[1:], np.float32)), activation)
