"""Reads a transformers folder without torch. In errors, `name` is what the user calls the model."""

import os
import re
from typing import Any

import numpy as np
import safetensors

from bertsmith import files
from bertsmith.errors import BertsmithError, listing
from bertsmith.formats import names
from bertsmith.formats.model_folder import has_file, read_object, reading
from bertsmith.model.architecture import MASKED_LM_BIAS, WORD_EMBEDDINGS, Architecture
from bertsmith.model.config_files import config_from_transformers
from bertsmith.model.task_heads import HEADS, TaskInfo

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
# The config of a fine-tuned export has this key, since the export is not whole without its notes.
NOTES_KEY = "settings_file"

_FLOAT_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}
# A model without a head has no scope before these.
_UNSCOPED_NAME = re.compile(r"(embeddings|encoder|transformer|layers|final_norm|pooler)\.")
# The masked-LM output layer is tied to these weights. A file may hold either name of each, or both.
_TIED_WEIGHTS = {
    "cls/predictions/decoder/kernel": WORD_EMBEDDINGS,
    "cls/predictions/decoder/bias": MASKED_LM_BIAS,
}


def read_config(folder: str, *, name: str) -> tuple[Architecture, TaskInfo | None]:
    """Returns the config in a folder's `config.json`, and the task that its class stands for."""
    content = read_object(folder, CONFIG_FILE)
    source = os.path.join(name, CONFIG_FILE)
    config = config_from_transformers(content, source=source)
    with reading(source):
        return config, _read_task(content, config.NAME, name)


def _read_task(content: dict[str, Any], class_prefix: str, name: str) -> TaskInfo | None:
    class_names = content.get("architectures") or ()
    # classify comes last, because it is what its class means where no problem_type says otherwise.
    for task_name, head in reversed(HEADS.items()):
        is_its_class = class_prefix + head.class_suffix in class_names
        if is_its_class and head.problem_type in (None, content.get("problem_type")):
            if head.outputs is not None:  # Such a head has no labels.
                return TaskInfo(task_name)
            labels = read_labels(content, name) or unnamed_labels(content.get("num_labels", 2))
            return TaskInfo(task_name, labels)
    return None


def read_labels(content: dict[str, Any], name: str) -> tuple[str, ...]:
    """Returns the labels in a `config.json`, in the order of their ids."""
    labels = content.get("id2label") or {}
    ids = [str(index) for index in range(len(labels))]
    if set(labels) != set(ids):
        raise BertsmithError(f"{name}: id2label in {CONFIG_FILE} must number the labels from 0.")
    return tuple(str(labels[label_id]) for label_id in ids)


def unnamed_labels(count: int) -> tuple[str, ...]:
    """Returns the names that transformers gives to labels that have none."""
    return tuple(f"LABEL_{index}" for index in range(count))


def weight_files(folder: str) -> list[str]:
    """Returns the names of the safetensors files that the model should have."""
    shard_of_weight = read_object(folder, INDEX_FILE).get("weight_map")
    if has_file(folder, WEIGHTS_FILE) or not shard_of_weight:
        return [WEIGHTS_FILE]
    with reading(os.path.join(folder, INDEX_FILE)):
        return sorted({os.path.basename(shard) for shard in shard_of_weight.values()})


def pickle_refusal(name: str) -> BertsmithError:
    return BertsmithError(
        f"{name} has no safetensors weights. A file such as pytorch_model.bin is a pickle, which can run any "
        "code, so bertsmith does not open it. If you trust the model, load it in transformers, call "
        "save_pretrained, and give that folder."
    )


def read_weights(
    folder: str, config_class: type[Architecture], task: TaskInfo | None, *, name: str
) -> dict[str, np.ndarray]:
    """Returns the folder's weights in float32, under the original's names."""
    file_names = weight_files(folder)
    absent = [file_name for file_name in file_names if not has_file(folder, file_name)]
    if absent and file_names == [WEIGHTS_FILE]:
        raise pickle_refusal(name)
    if absent:
        raise BertsmithError(f"{name} lacks {listing(absent, 3)}. Copy or download the whole model.")

    renames = config_class.renames(task.head if task else None)
    weights = {}
    for file_name in file_names:
        for their_name, value in read_safetensors(os.path.join(folder, file_name)).items():
            if _UNSCOPED_NAME.match(their_name):
                their_name = f"{config_class.SCOPE}.{their_name}"
            our_name = names.from_transformers(their_name, renames)
            # torch transposes a dense layer's matrix. The decoder's is the embeddings, which lie as ours do.
            is_transposed = our_name.endswith("/kernel") and "/decoder/" not in our_name
            weights[our_name] = value.T if is_transposed else value
    _merge_tied_weights(weights, name)
    return weights


def _merge_tied_weights(weights: dict[str, np.ndarray], name: str) -> None:
    """Leaves each tied weight under our name alone, and refuses a model whose two copies differ."""
    for decoder_name, our_name in _TIED_WEIGHTS.items():
        if decoder_name not in weights:
            continue
        decoder = weights.pop(decoder_name)
        weights.setdefault(our_name, decoder)
        if not np.array_equal(weights[our_name], decoder):
            raise BertsmithError(
                f"{name} cannot be used: its masked-LM output layer is not tied to {our_name}. "
                "Choose a model with tie_word_embeddings=true."
            )


def read_safetensors(path: str) -> dict[str, np.ndarray]:
    """Returns a file's weights in float32, under the names that they have there."""
    try:
        tensors = safetensors.deserialize(files.read_bytes(path))
    except safetensors.SafetensorError as error:
        raise BertsmithError(
            f"{path} is damaged ({error}). Download it again; in a git clone, run `git lfs pull`."
        ) from None
    weights = {}
    for name, tensor in sorted(tensors):
        dtype = tensor["dtype"]
        if dtype == "BF16":  # NumPy lacks this type, which is the upper half of a float32.
            bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
            value = bits.view(np.float32)
        elif dtype in _FLOAT_TYPES:
            value = np.asarray(np.frombuffer(tensor["data"], _FLOAT_TYPES[dtype]), np.float32)
        elif name.endswith("_ids"):  # Older versions of transformers saved buffers such as position_ids.
            continue
        else:
            raise BertsmithError(f"{path}: {name} has type {dtype}. Choose an unquantised model.")
        weights[name] = value.reshape(tensor["shape"])
    return weights
