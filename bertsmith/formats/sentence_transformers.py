"""What a sentence-transformers folder says about making one vector of a text."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError, listing
from bertsmith.formats.huggingface_reader import CONFIG_FILE, WEIGHTS_FILE, read_safetensors
from bertsmith.formats.model_folder import Fetch, has_file, read_object, reading
from bertsmith.formats.tokenizer_files import SETTINGS_FILE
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

MODULES_FILE = "modules.json"
ENCODER_FILE = "sentence_bert_config.json"
MEAN_POOLING_FILE = f"1_Pooling/{CONFIG_FILE}"
_USAGE_FILE = "config_sentence_transformers.json"

# Older folders have a switch for each pooling, and join them in this order. Newer ones name them.
_POOLING_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_STEP_KINDS = ("Dense", "LayerNorm", "Normalize")
# With any other value of these settings, a step computes something that bertsmith does not.
_FIXED_STEP_VALUES = {
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
    "use_residual": False,
}
_MIN_SEQ_LENGTH = 3  # This holds one token between the special ones.


@dataclasses.dataclass(frozen=True)
class SentenceModules:
    """How a model makes one vector of a text. By default that is the mean of all its tokens."""

    head: SentenceHead = dataclasses.field(default_factory=SentenceHead)
    max_seq_length: int | None = None  # None stands for all the model's positions.
    prompts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    default_prompt: str = ""
    pools_prompt: bool = True
    # These are the modules' files by name, which are written again as they came.
    contents: Mapping[str, bytes] = dataclasses.field(default_factory=dict, repr=False)

    def prompt(self, name: str | None) -> str:
        """Returns what goes before each text. None asks for the default prompt, and "" for none."""
        if name is None:
            return self.default_prompt
        if name and name not in self.prompts:
            known = listing(list(self.prompts)) if self.prompts else "none"
            raise BertsmithError(f"--prompt is {name}, but the model's prompts are: {known}.")
        return self.prompts.get(name, "")

    def unpooled_tokens(self, prefix: str, tokenizer: Tokenizer) -> int:
        """Returns how many of a row's first tokens belong to a prompt that its vector leaves out."""
        if self.pools_prompt or not prefix:
            return 0
        return 1 + len(tokenizer.encode(prefix))  # [CLS] is left out along with the prompt.

    def write(self, folder: str) -> None:
        for name, content in self.contents.items():
            with files.atomic_write(os.path.join(folder, name)) as file:
                file.write(content)


def modules_for_search(start: SentenceModules | None, width: int, length: int) -> SentenceModules:
    """Returns the modules of a run that trains vectors on texts of up to `length` tokens.

    They are those of the model that it starts from, or else the mean of the tokens, normalised.
    """
    if start is None:
        start = _normalized_mean(width)
    encoder_settings = json.loads(start.contents.get(ENCODER_FILE, "{}"))
    encoder_settings["max_seq_length"] = length
    contents = {**start.contents, ENCODER_FILE: _json_bytes(encoder_settings)}
    return dataclasses.replace(start, max_seq_length=length, contents=contents)


def mean_pooling_settings(width: int) -> dict[str, Any]:
    """Returns the content of `MEAN_POOLING_FILE` for tokens of this width."""
    return {
        "word_embedding_dimension": width,
        "pooling_mode_cls_token": False,
        "pooling_mode_mean_tokens": True,
    }


def _normalized_mean(width: int) -> SentenceModules:
    paths = {"Transformer": "", "Pooling": os.path.dirname(MEAN_POOLING_FILE), "Normalize": "2_Normalize"}
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(paths.items())
    ]
    contents = {
        MODULES_FILE: _json_bytes(modules),
        MEAN_POOLING_FILE: _json_bytes(mean_pooling_settings(width)),
    }
    return SentenceModules(SentenceHead(steps=(Normalize(),)), contents=contents)


def _json_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode()


def lowers_case(folder: str) -> bool:
    """Returns whether sentence-transformers lower-cases a text before this model's tokenizer sees it."""
    return has_file(folder, MODULES_FILE) and bool(read_object(folder, ENCODER_FILE).get("do_lower_case"))


def read_modules(folder: str, fetch: Fetch, *, name: str, width: int) -> SentenceModules | None:
    """Returns the modules of a model whose tokens have this width, or None if it has none."""
    try:
        with reading("A module's file"):
            modules = _ModulesReader(folder, fetch).read()
        if modules and not modules.head.fits(width):
            raise BertsmithError("Their weights have the wrong shapes.")
    except BertsmithError as error:
        raise BertsmithError(
            f"The sentence-transformers modules of {name} cannot be applied. {error} "
            "--sentence_modules=false uses the encoder alone."
        ) from error
    return modules


class _ModulesReader:
    """Reads a folder's modules, and keeps the bytes of each of their files."""

    def __init__(self, folder: str, fetch: Fetch) -> None:
        self._folder = folder
        self._fetch = fetch
        self._contents: dict[str, bytes] = {}

    def read(self) -> SentenceModules | None:
        if not self._keep(MODULES_FILE):
            return None
        modules = files.read_json(os.path.join(self._folder, MODULES_FILE))
        # A class of another package may mean anything, so only sentence-transformers' own lose their prefix.
        kinds = [re.sub(r"^sentence_transformers\.(.*\.)?", "", module["type"]) for module in modules]
        if kinds == ["Transformer"]:  # This is a cross-encoder, which is an ordinary classifier.
            return None
        paths = [module["path"] for module in modules]
        _check_layout(kinds, paths)

        pooling_file = f"{paths[1]}/{CONFIG_FILE}"
        if not self._keep(pooling_file):
            raise BertsmithError(f"{pooling_file} is missing.")
        self._keep(ENCODER_FILE)
        self._keep(_USAGE_FILE)
        pooling = read_object(self._folder, pooling_file)
        usage = read_object(self._folder, _USAGE_FILE)

        steps = [self._read_step(kind, path) for kind, path in zip(kinds[2:], paths[2:], strict=True)]
        if usage.get("truncate_dim"):
            steps.append(Truncate(int(usage["truncate_dim"])))
        prompts = {name: str(text or "") for name, text in (usage.get("prompts") or {}).items()}
        default_prompt_name = usage.get("default_prompt_name")
        return SentenceModules(
            head=SentenceHead(_poolings(pooling), tuple(steps)),
            max_seq_length=self._max_seq_length(),
            prompts=prompts,
            default_prompt=prompts[default_prompt_name] if default_prompt_name else "",
            pools_prompt=bool(pooling.get("include_prompt", True)),
            contents=self._contents,
        )

    def _keep(self, name: str, *, needed: bool = True) -> bool:
        """Returns whether the model has this file, and keeps its bytes if so."""
        if not self._fetch(name, needed=needed):
            return False
        self._contents[name] = files.read_bytes(os.path.join(self._folder, name))
        return True

    def _max_seq_length(self) -> int | None:
        length = read_object(self._folder, ENCODER_FILE).get("max_seq_length")
        if not length:  # Newer folders keep it with the tokenizer.
            length = read_object(self._folder, SETTINGS_FILE).get("model_max_length")
        return int(max(length, _MIN_SEQ_LENGTH)) if length else None

    def _read_step(self, kind: str, path: str) -> Step:
        self._keep(f"{path}/{CONFIG_FILE}", needed=kind == "Dense")
        settings = read_object(self._folder, f"{path}/{CONFIG_FILE}")
        for key, expected in _FIXED_STEP_VALUES.items():
            if settings.get(key) not in (None, expected):
                raise BertsmithError(f"{path} has {key}={settings[key]}, and bertsmith only {expected}.")
        if kind == "Normalize":
            return Normalize()

        if not self._keep(f"{path}/{WEIGHTS_FILE}"):
            raise BertsmithError(
                f"{path} has no {WEIGHTS_FILE}, and a pytorch_model.bin is a pickle, which can run any code. "
                "If you trust the model, load it in sentence-transformers, save it, and give that folder."
            )
        weights = read_safetensors(os.path.join(self._folder, path, WEIGHTS_FILE))
        if kind == "LayerNorm":
            return LayerNorm(weights["norm.weight"], weights["norm.bias"])

        activation = _activation(settings["activation_function"], path)
        kernel = weights["linear.weight"].T
        bias = weights.get("linear.bias", np.zeros(kernel.shape[1:], np.float32))
        return Dense(kernel, bias, activation)


def _check_layout(kinds: list[str], paths: list[str]) -> None:
    if kinds[:2] != ["Transformer", "Pooling"] or any(kind not in _STEP_KINDS for kind in kinds[2:]):
        raise BertsmithError(
            f"They are {', '.join(kinds)}, and bertsmith has Transformer and Pooling, followed by any of "
            "Dense, LayerNorm and Normalize."
        )
    # A path is read and later written, so it must not lead out of the folder.
    encoder_path, *other_paths = paths
    if encoder_path or not all(re.fullmatch(r"[\w-]+", path) for path in other_paths):
        raise BertsmithError("Each must have a folder beside the encoder's files.")


def _poolings(settings: dict[str, Any]) -> tuple[PoolingMode, ...]:
    switched_on = [mode for switch, mode in _POOLING_SWITCHES.items() if settings.get(switch)]
    modes: Any = settings.get("pooling_mode") or switched_on or "mean"
    if isinstance(modes, str):
        modes = [modes]
    for mode in modes:
        if mode not in get_args(PoolingMode):
            raise BertsmithError(f"bertsmith has no {mode} pooling.")
    return tuple(modes)


def _activation(torch_class: str, path: str) -> Activation:
    """Returns our name for a class such as `torch.nn.modules.activation.Tanh`."""
    name: Any = re.sub(r"^torch\.nn\.(.*\.)?", "", torch_class).lower()
    if name == "identity":
        return "linear"
    if name not in get_args(Activation):
        raise BertsmithError(f"{path} has the activation {torch_class}, which bertsmith lacks.")
    return name
