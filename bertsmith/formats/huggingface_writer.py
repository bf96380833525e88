"""Writes a transformers folder without torch: weights, config, tokenizer and model card."""

import dataclasses
import os
from typing import Any

import numpy as np
import safetensors.numpy

from bertsmith import files
from bertsmith.formats import huggingface_reader as layout
from bertsmith.formats import names, tokenizer_files
from bertsmith.formats.assets import NOTES_FILE
from bertsmith.formats.loading import Model
from bertsmith.formats.model_card import MODEL_CARD_FILE, model_card

_LAYOUT_VERSION = "5.0.0"  # The config has the keys of this version of transformers.


def architecture(model: Model) -> str:
    """The class that has this model's parts."""
    if model.task is not None:
        return model.config.NAME + model.task.head.class_suffix
    if model.has("next-sentence head") and not model.missing_parts:
        return f"{model.config.NAME}ForPreTraining"
    return model.config.NAME + ("ForMaskedLM" if model.has("masked-LM head") else "Model")


def write(model: Model, folder: str, *, for_javascript: bool = False) -> None:
    """Writes the folder. With `for_javascript`, its tokenizer is also fit for transformers.js."""
    renames = model.config.renames(model.task.head if model.task else None)
    tensors = {
        names.to_transformers(name, renames): np.ascontiguousarray(
            value.T if name.endswith("/kernel") else value
        )
        for name, value in model.weights.items()
    }
    with files.atomic_write(os.path.join(folder, layout.WEIGHTS_FILE)) as file:
        file.write(safetensors.numpy.save(tensors, metadata={"format": "pt"}))
    files.write_json(os.path.join(folder, layout.CONFIG_FILE), _config(model))
    length = model.max_seq_length
    if modules := model.sentence_modules:
        modules.write(folder)
        length = min(length, modules.max_seq_length or length)  # Newer folders have it nowhere else.
    tokenizer_files.write(
        folder,
        model.vocabulary,
        model.casing,
        has_segments=model.config.type_vocab_size > 1,
        for_javascript=for_javascript,
        truncation=_truncation(model),
        model_max_length=length,
        truncation_side="left" if model.truncation == "tail" else "right",
    )
    files.write_text(os.path.join(folder, MODEL_CARD_FILE), model_card(model, architecture(model)))
    dataclasses.replace(model.assets, config=None).save(folder)


def _config(model: Model) -> dict[str, Any]:
    config = {
        "architectures": [architecture(model)],
        "model_type": model.config.MODEL_TYPE,
        "transformers_version": _LAYOUT_VERSION,
        "dtype": "float32",
        "tie_word_embeddings": True,
        "pad_token_id": model.vocabulary.pad_id,
        "bos_token_id": None,
        "eos_token_id": None,
        **model.config.to_transformers(),
    }
    if model.config.MODEL_TYPE != "bert":  # Their defaults are those of one published vocabulary.
        config |= dict.fromkeys(("bos_token_id", "cls_token_id"), model.vocabulary.cls_id)
        config |= dict.fromkeys(("eos_token_id", "sep_token_id"), model.vocabulary.sep_id)
    if model.task is not None and model.task.labels:
        config["id2label"] = dict(enumerate(model.task.labels))
        config["label2id"] = {label: index for index, label in enumerate(model.task.labels)}
        config |= {"problem_type": kind} if (kind := model.task.head.problem_type) else {}
    if model.task:
        config[layout.NOTES_KEY] = NOTES_FILE
    if model.task and "threshold" in model.task.settings:
        config["threshold"] = model.task.settings["threshold"]
    return config


def _truncation(model: Model) -> dict[str, Any] | None:
    """Tagging and answering read a long text in windows, and cut nothing."""
    if not (model.task and model.task.head.is_pooled):
        return None
    direction = "Left" if model.truncation == "tail" else "Right"
    return {
        "direction": direction,
        "max_length": model.max_seq_length,
        "strategy": "LongestFirst",
        "stride": 0,
    }
