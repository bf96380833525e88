"""Writes a transformers folder without torch: weights, config, tokenizer and model card."""

import dataclasses
import os
from typing import Any

import numpy as np
import safetensors.numpy

from bertsmith import files
from bertsmith.formats import huggingface_reader as layout
from bertsmith.formats import names
from bertsmith.formats.loading import Model
from bertsmith.formats.model_card import MODEL_CARD_FILE, model_card
from bertsmith.text.vocabulary import CLS, CONTINUATION, MASK, MAX_WORD_CHARACTERS, SEP, UNK


def architecture(model: Model) -> str:
    """The class that has this model's parts."""
    if model.task is not None:
        return model.config.NAME + model.task.head.class_suffix
    if model.has("next-sentence head") and not model.missing_parts:
        return f"{model.config.NAME}ForPreTraining"
    return model.config.NAME + ("ForMaskedLM" if model.has("masked-LM head") else "Model")


def write(model: Model, folder: str) -> None:
    renames = model.config.renames(model.task)
    tensors = {
        names.to_transformers(name, renames): np.ascontiguousarray(
            value.T if name.endswith("/kernel") else value
        )
        for name, value in model.weights.items()
    }
    with files.atomic_write(os.path.join(folder, layout.WEIGHTS_FILE)) as file:
        file.write(safetensors.numpy.save(tensors, metadata={"format": "pt"}))
    files.write_json(os.path.join(folder, layout.CONFIG_FILE), _config(model))
    files.write_json(os.path.join(folder, layout.TOKENIZER_CONFIG_FILE), _tokenizer_config(model))
    files.write_json(os.path.join(folder, layout.TOKENIZER_FILE), _tokenizer(model))
    files.write_text(os.path.join(folder, MODEL_CARD_FILE), model_card(model, architecture(model)))
    dataclasses.replace(model.assets, config=None).save(folder)


def _config(model: Model) -> dict[str, Any]:
    config = {
        "architectures": [architecture(model)],
        "model_type": model.config.MODEL_TYPE,
        **model.config.to_transformers(),
        "pad_token_id": model.vocabulary.pad_id,
    }
    if model.task is not None and model.task.labels:
        config["id2label"] = dict(enumerate(model.task.labels))
        config["label2id"] = {label: index for index, label in enumerate(model.task.labels)}
        config |= {"problem_type": kind} if (kind := model.task.head.problem_type) else {}
    if model.task and "threshold" in model.task.settings:
        config["threshold"] = model.task.settings["threshold"]
    return config


def _special_tokens(model: Model) -> dict[str, str]:
    pad = model.vocabulary.tokens[model.vocabulary.pad_id]
    return {"pad_token": pad, "unk_token": UNK, "cls_token": CLS, "sep_token": SEP, "mask_token": MASK}


def _tokenizer_config(model: Model) -> dict[str, Any]:
    return {
        "tokenizer_class": "BertTokenizer",
        **dataclasses.asdict(model.casing),
        "tokenize_chinese_chars": True,
        "model_max_length": model.max_seq_length,
        "truncation_side": "left" if model.truncation == "tail" else "right",
        **_special_tokens(model),
    }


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


def _tokenizer(model: Model) -> dict[str, Any]:
    """The one file that the `tokenizers` library, and servers built on it, read."""
    ids = model.vocabulary.ids
    matching = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    specials = sorted(set(_special_tokens(model).values()), key=ids.__getitem__)
    return {
        "version": "1.0",
        "truncation": _truncation(model),
        "padding": None,
        "added_tokens": [
            {"id": ids[each], "content": each, "special": True, **matching} for each in specials
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": model.casing.strip_accents,
            "lowercase": model.casing.do_lower_case,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": [SEP, ids[SEP]], "cls": [CLS, ids[CLS]]},
        "decoder": {"type": "WordPiece", "prefix": CONTINUATION, "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": UNK,
            "continuing_subword_prefix": CONTINUATION,
            "max_input_chars_per_word": MAX_WORD_CHARACTERS,
            "vocab": ids,
        },
    }
