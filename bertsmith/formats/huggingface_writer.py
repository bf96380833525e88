"""Writes a transformers folder without torch: weights, config, tokenizer and model card."""

import dataclasses
import os
from typing import Any

import numpy as np
import safetensors.numpy

from bertsmith import files
from bertsmith.formats import names, tokenizer_files
from bertsmith.formats.assets import NOTES_FILE
from bertsmith.formats.huggingface_reader import CONFIG_FILE, NOTES_KEY, WEIGHTS_FILE
from bertsmith.formats.loading import Model
from bertsmith.formats.model_card import MODEL_CARD_FILE, model_card
from bertsmith.model.task_heads import TaskInfo

_TRANSFORMERS_VERSION = "5.0.0"  # The config has the keys that this version writes.


def write(model: Model, folder: str, *, for_javascript: bool = False) -> None:
    """Writes the folder. With `for_javascript`, its tokenizer is also fit for transformers.js."""
    _write_weights(model, folder)
    files.write_json(os.path.join(folder, CONFIG_FILE), _config(model))
    if model.sentence_modules:
        model.sentence_modules.write(folder)
    _write_tokenizer(model, folder, for_javascript=for_javascript)
    files.write_text(os.path.join(folder, MODEL_CARD_FILE), model_card(model, architecture(model)))
    dataclasses.replace(model.assets, config=None).save(folder)  # config.json replaces bert_config.json.


def architecture(model: Model) -> str:
    """Returns the name of the class in transformers that has this model's parts."""
    if model.task:
        suffix = model.task.head.class_suffix
    elif _is_whole_bert(model):
        suffix = "ForPreTraining"
    elif model.has("masked-LM head"):
        suffix = "ForMaskedLM"
    else:
        suffix = "Model"
    return model.config.NAME + suffix


def class_has_pooler(model: Model) -> bool:
    """Returns whether the model's class in transformers has a place for BERT's pooler."""
    if model.task:
        return model.task.head.is_pooled
    return _is_whole_bert(model) or not model.has("masked-LM head")


def _is_whole_bert(model: Model) -> bool:
    return model.has("next-sentence head") and not model.missing_parts


def _write_weights(model: Model, folder: str) -> None:
    renames = model.config.renames(model.task.head if model.task else None)
    tensors = {}
    for name, value in model.weights.items():
        if name.endswith("/kernel"):  # torch stores a dense layer's matrix as [outputs, inputs].
            value = value.T
        tensors[names.to_transformers(name, renames)] = np.ascontiguousarray(value)
    with files.atomic_write(os.path.join(folder, WEIGHTS_FILE)) as file:
        file.write(safetensors.numpy.save(tensors, metadata={"format": "pt"}))


def _config(model: Model) -> dict[str, Any]:
    vocabulary = model.vocabulary
    config = {
        "architectures": [architecture(model)],
        "model_type": model.config.MODEL_TYPE,
        "transformers_version": _TRANSFORMERS_VERSION,
        "dtype": "float32",
        "tie_word_embeddings": True,
        "pad_token_id": vocabulary.pad_id,
        "bos_token_id": None,
        "eos_token_id": None,
        **model.config.to_transformers(),
    }
    if model.config.MODEL_TYPE != "bert":
        # For the other architectures, transformers would assume the ids of one published vocabulary.
        config["bos_token_id"] = vocabulary.cls_id
        config["cls_token_id"] = vocabulary.cls_id
        config["eos_token_id"] = vocabulary.sep_id
        config["sep_token_id"] = vocabulary.sep_id
    if model.task:
        config |= _task_keys(model.task)
    return config


def _task_keys(task: TaskInfo) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    if task.labels:
        keys["id2label"] = dict(enumerate(task.labels))
        keys["label2id"] = {label: index for index, label in enumerate(task.labels)}
        if task.head.problem_type:
            keys["problem_type"] = task.head.problem_type
    keys[NOTES_KEY] = NOTES_FILE
    if "threshold" in task.settings:
        keys["threshold"] = task.settings["threshold"]
    return keys


def _write_tokenizer(model: Model, folder: str, *, for_javascript: bool) -> None:
    max_length = model.max_seq_length
    modules = model.sentence_modules
    if modules and modules.max_seq_length:  # Newer sentence-transformers folders keep it nowhere else.
        max_length = min(max_length, modules.max_seq_length)
    tokenizer_files.write(
        folder,
        model.vocabulary,
        model.casing,
        has_segments=model.config.type_vocab_size > 1,
        for_javascript=for_javascript,
        truncation=_truncation(model),
        model_max_length=max_length,
        truncation_side="left" if model.truncation == "tail" else "right",
    )


def _truncation(model: Model) -> dict[str, Any] | None:
    """Returns the `truncation` of `tokenizer.json`. Tagging and answering use windows, and have none."""
    if not (model.task and model.task.head.is_pooled):
        return None
    return {
        "direction": "Left" if model.truncation == "tail" else "Right",
        "max_length": model.max_seq_length,
        "strategy": "LongestFirst",
        "stride": 0,
    }
