"""Reads a transformers folder without torch."""

import os
import re
from typing import Any

import numpy as np
import safetensors

from bertsmith import files
from bertsmith.errors import BertsmithError, listing
from bertsmith.formats import names
from bertsmith.formats.tokenizer_files import find_file, read_object, reading
from bertsmith.model.architecture import MASKED_LM_BIAS, WORD_EMBEDDINGS, Architecture
from bertsmith.model.config_files import config_from_transformers
from bertsmith.model.task_heads import HEADS, TaskInfo

CONFIG_FILE, WEIGHTS_FILE, INDEX_FILE = "config.json", "model.safetensors", "model.safetensors.index.json"
NOTES_KEY = "settings_file"  # In the config of a fine-tuned export, which is not whole without its notes.

_FLOAT_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}


def read_config(folder: str, *, name: str) -> tuple[Architecture, TaskInfo | None]:
    theirs, source = read_object(folder, CONFIG_FILE), os.path.join(name, CONFIG_FILE)
    config = config_from_transformers(theirs, source=source)
    with reading(source):
        return config, _read_task(theirs, config.NAME, name)


def _read_task(config: dict[str, Any], prefix: str, name: str) -> TaskInfo | None:
    for task, head in reversed(HEADS.items()):  # Without a problem_type, the class means classify.
        is_its_class = prefix + head.class_suffix in (config.get("architectures") or ())
        if is_its_class and head.problem_type in (None, config.get("problem_type")):
            if head.outputs:
                return TaskInfo(task)
            return TaskInfo(task, read_labels(config, name) or unnamed_labels(config.get("num_labels", 2)))
    return None


def read_labels(config: dict[str, Any], name: str) -> tuple[str, ...]:
    labels = config.get("id2label") or {}
    if set(labels) != set(map(str, range(len(labels)))):
        raise BertsmithError(f"{name}: id2label in {CONFIG_FILE} must number the labels from 0.")
    return tuple(str(labels[str(index)]) for index in range(len(labels)))


def unnamed_labels(count: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{index}" for index in range(count))


def weight_files(folder: str) -> list[str]:
    """The names of the safetensors files that the model should have."""
    shards = read_object(folder, INDEX_FILE).get("weight_map")
    if find_file(folder, WEIGHTS_FILE) or not shards:
        return [WEIGHTS_FILE]
    with reading(os.path.join(folder, INDEX_FILE)):
        return sorted({os.path.basename(shard) for shard in shards.values()})


def refuse_pickle(name: str) -> BertsmithError:
    return BertsmithError(
        f"{name} has no safetensors weights. A file such as pytorch_model.bin is a pickle, which can run any "
        "code, so bertsmith does not open it. If you trust the model, load it in transformers, call "
        "save_pretrained, and give that folder."
    )


def read_weights(
    folder: str, kind: type[Architecture], task: TaskInfo | None, *, name: str
) -> dict[str, np.ndarray]:
    """Float32 weights under the original's names."""
    file_names = weight_files(folder)
    if file_names == [WEIGHTS_FILE] and not find_file(folder, WEIGHTS_FILE):
        raise refuse_pickle(name)
    if absent := [file_name for file_name in file_names if not find_file(folder, file_name)]:
        raise BertsmithError(f"{name} lacks {listing(absent, 3)}. Copy or download the whole model.")
    weights = {}
    for file_name in file_names:
        tensors = read_safetensors(os.path.join(folder, file_name))
        for theirs, value in tensors.items():
            is_bare = re.match(r"(embeddings|encoder|transformer|layers|final_norm|pooler)\.", theirs)
            ours = names.from_transformers(
                f"{kind.SCOPE}.{theirs}" if is_bare else theirs, kind.renames(task.head if task else None)
            )
            weights[ours] = value.T if ours.endswith("/kernel") and "/decoder/" not in ours else value
    # The masked-LM output layer is tied to these two. A file may hold either name of each, or both.
    for tied, copy in ((WORD_EMBEDDINGS, "kernel"), (MASKED_LM_BIAS, "bias")):
        decoder = weights.pop(f"cls/predictions/decoder/{copy}", None)
        if decoder is not None and not np.array_equal(weights.setdefault(tied, decoder), decoder):
            raise BertsmithError(
                f"{name} cannot be used: its masked-LM output layer is not tied to {tied}. "
                "Choose a model with tie_word_embeddings=true."
            )
    return weights


def read_safetensors(path: str) -> dict[str, np.ndarray]:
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
