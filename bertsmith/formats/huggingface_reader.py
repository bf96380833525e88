"""Reads a transformers folder without torch."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors

from bertsmith import files
from bertsmith.errors import BertsmithError, listing
from bertsmith.formats import names
from bertsmith.formats.assets import VOCAB_FILE, find_file
from bertsmith.model import ARCHITECTURES
from bertsmith.model.architecture import MASKED_LM_BIAS, WORD_EMBEDDINGS, Architecture
from bertsmith.model.task_heads import HEADS, TaskInfo
from bertsmith.text.casing import Casing, casing_from_json
from bertsmith.text.vocabulary import CONTINUATION, Vocabulary

logger = logging.getLogger(__name__)

CONFIG_FILE, WEIGHTS_FILE, INDEX_FILE = "config.json", "model.safetensors", "model.safetensors.index.json"
TOKENIZER_FILE, TOKENIZER_CONFIG_FILE = "tokenizer.json", "tokenizer_config.json"
ADDED_TOKENS_FILE = "added_tokens.json"

_FLOAT_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}


def read_object(folder: str, name: str) -> dict[str, Any]:
    """A JSON file's content, which is empty if the file is not there."""
    path = find_file(folder, name)
    content = files.read_json(path) if path else {}
    if not isinstance(content, dict):
        raise BertsmithError(f"{path} must hold a JSON object. Restore the file.")
    return content


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    """Names the files if a value in them is of a type that transformers never writes."""
    try:
        yield
    except (AttributeError, KeyError, TypeError) as error:
        raise BertsmithError(
            f"{what} is not as transformers writes it ({error!r}). Save the model again with save_pretrained."
        ) from error


def read_config(folder: str, *, name: str) -> tuple[Architecture, TaskInfo | None]:
    theirs, source = read_object(folder, CONFIG_FILE), os.path.join(name, CONFIG_FILE)
    try:
        if (model_type := theirs.get("model_type") or "bert") not in list(ARCHITECTURES):
            raise BertsmithError(
                f"it has model_type={model_type}. Choose one of: {', '.join(ARCHITECTURES)}."
            )
        config = ARCHITECTURES[model_type].from_transformers(theirs)
    except BertsmithError as error:
        raise BertsmithError(f"{source} is not of a model that bertsmith can run: {error}") from None
    config.validate(source=source)
    with _reading(source):
        return config, _read_task(theirs, config.NAME, name)


def _read_task(config: dict[str, Any], prefix: str, name: str) -> TaskInfo | None:
    for task, head in reversed(HEADS.items()):  # Without a problem_type, the class means classify.
        is_its_class = prefix + head.class_suffix in (config.get("architectures") or ())
        if is_its_class and head.problem_type in (None, config.get("problem_type")):
            if head.outputs:
                return TaskInfo(task)
            count = config.get("num_labels", 2)
            labels = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(count)}
            if set(labels) != set(map(str, range(len(labels)))):
                raise BertsmithError(f"{name}: id2label in {CONFIG_FILE} must number the labels from 0.")
            return TaskInfo(task, tuple(str(labels[str(index)]) for index in range(len(labels))))
    return None


def read_casing(folder: str) -> Casing | None:
    settings = read_object(folder, TOKENIZER_CONFIG_FILE)
    with _reading(f"The tokenizer in {folder or '.'}"):
        if settings.get("do_lower_case") is None:
            normalizer = read_object(folder, TOKENIZER_FILE).get("normalizer") or {}
            settings = normalizer | {"do_lower_case": normalizer.get("lowercase")}
        return None if settings["do_lower_case"] is None else casing_from_json(settings)


def read_vocabulary(folder: str, *, name: str) -> Vocabulary | None:
    """From vocab.txt, or from tokenizer.json, which is all that transformers 5 saves."""
    with _reading(f"The tokenizer of {name}"):
        tokens = _tokens_by_id(folder, name)
        if not tokens:
            return None
        if max(tokens) >= 2 * len(tokens):
            raise BertsmithError(f"{name} has {len(tokens):,} tokens, but an id of {max(tokens):,}. Mend it.")
        # A line that vocab.txt repeated leaves a gap in tokenizer.json's ids.
        return Vocabulary([tokens.get(index, f"[unused_id{index}]") for index in range(max(tokens) + 1)])


def _tokens_by_id(folder: str, name: str) -> dict[int, str]:
    tokenizer, settings = read_object(folder, TOKENIZER_FILE), read_object(folder, TOKENIZER_CONFIG_FILE)
    model = tokenizer.get("model", {})
    # Older files do not state their model's type.
    if model and (model.get("continuing_subword_prefix") != CONTINUATION or "merges" in model):
        raise BertsmithError(f"The tokenizer of {name} is not BERT's WordPiece. Choose a BERT model.")
    if settings.get("tokenize_chinese_chars") is False or "Japanese" in str(settings.get("tokenizer_class")):
        logger.warning(f"{name} was trained with other word boundaries than BERT's, so some ids will differ.")
    if path := find_file(folder, VOCAB_FILE):
        tokens = dict(enumerate(Vocabulary.load(path).tokens))
    elif "vocab" in model:
        tokens = {index: token for token, index in model["vocab"].items()}
    else:
        return {}
    added = read_object(folder, ADDED_TOKENS_FILE)
    added |= {entry["content"]: entry["id"] for entry in tokenizer.get("added_tokens", ())}
    if appended := {index: token for token, index in added.items() if index not in tokens}:
        logger.warning(
            f"{name} has added tokens, which here are ordinary pieces and match only as such: "
            f"{listing(list(appended.values()))}."
        )
    return tokens | appended


def weight_files(folder: str) -> list[str]:
    """The names of the safetensors files that the model should have."""
    shards = read_object(folder, INDEX_FILE).get("weight_map")
    if find_file(folder, WEIGHTS_FILE) or not shards:
        return [WEIGHTS_FILE]
    with _reading(os.path.join(folder, INDEX_FILE)):
        return sorted({os.path.basename(shard) for shard in shards.values()})


def refuse_pickle(name: str) -> BertsmithError:
    return BertsmithError(
        f"{name} has no safetensors weights. A file such as pytorch_model.bin is a pickle, which can run any "
        "code, so bertsmith does not open it. If you trust the model, load it in transformers, call "
        "save_pretrained, and give that folder."
    )


def read_weights(folder: str, renames: dict[str, str], *, name: str) -> dict[str, np.ndarray]:
    """Float32 weights under the original's names."""
    file_names = weight_files(folder)
    if file_names == [WEIGHTS_FILE] and not find_file(folder, WEIGHTS_FILE):
        raise refuse_pickle(name)
    if absent := [file_name for file_name in file_names if not find_file(folder, file_name)]:
        raise BertsmithError(f"{name} lacks {listing(absent, 3)}. Copy or download the whole model.")
    weights = {}
    for file_name in file_names:
        for theirs, value in _read_safetensors(os.path.join(folder, file_name)).items():
            ours = names.from_transformers(theirs, renames)
            ours = re.sub("^(?=(embeddings|encoder|pooler)/)", "bert/", ours)  # A model without a head.
            weights[ours] = value.T if ours.endswith("/kernel") and "/decoder/" not in ours else value
    # The masked-LM output layer is tied to these two. A file may hold either name of each, or both.
    for tied, copy in ((WORD_EMBEDDINGS, "kernel"), (MASKED_LM_BIAS, "bias")):
        decoder = weights.pop(f"cls/predictions/decoder/{copy}", None)
        if decoder is not None and not np.array_equal(weights.setdefault(tied, decoder), decoder):
            raise BertsmithError(
                f"{name} is not a plain BERT: its masked-LM output layer is not tied to {tied}. "
                "Choose a model with tie_word_embeddings=true."
            )
    return weights


def _read_safetensors(path: str) -> dict[str, np.ndarray]:
    with files.open_binary(path) as file:
        try:
            tensors = safetensors.deserialize(file.read())
        except safetensors.SafetensorError as error:
            raise BertsmithError(
                f"{path} is damaged ({error}). Download it again; in a git clone, run `git lfs pull`."
            ) from None
    weights = {}
    for name, tensor in sorted(tensors):
        if tensor["dtype"] == "BF16":  # The upper half of a float32.
            value = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif tensor["dtype"] in _FLOAT_TYPES:
            value = np.asarray(np.frombuffer(tensor["data"], _FLOAT_TYPES[tensor["dtype"]]), np.float32)
        elif name.endswith("_ids"):  # Buffers such as position_ids, which older versions saved.
            continue
        else:
            raise BertsmithError(f"{path}: {name} has type {tensor['dtype']}. Choose an unquantised model.")
        weights[name] = value.reshape(tensor["shape"])
    return weights
