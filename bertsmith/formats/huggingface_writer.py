"""Writes a transformers folder without torch: weights, config, tokenizer and model card."""

import dataclasses
import os
import re
from typing import Any

import numpy as np
import safetensors.numpy

from bertsmith import files
from bertsmith.formats import huggingface_reader as layout
from bertsmith.formats import names
from bertsmith.formats.loading import Model
from bertsmith.text.vocabulary import CLS, CONTINUATION, MASK, MAX_WORD_CHARACTERS, SEP, UNK

MODEL_CARD_FILE = "README.md"
# They could steer the terminal that shows the card, or reverse the text around them.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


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
    files.write_text(os.path.join(folder, MODEL_CARD_FILE), _model_card(model))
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


def _tokenizer(model: Model) -> dict[str, Any]:
    """The one file that the `tokenizers` library, and servers built on it, read."""
    ids = model.vocabulary.ids
    matching = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    specials = sorted(set(_special_tokens(model).values()), key=ids.__getitem__)
    return {
        "version": "1.0",
        "truncation": None,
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


def _model_card(model: Model) -> str:
    config, class_name = model.config, architecture(model)
    facts = {
        "layers": config.num_hidden_layers,
        "hidden size": config.hidden_size,
        "attention heads": config.num_attention_heads,
        "parameters": f"{sum(value.size for value in model.weights.values()):,}",
        "vocabulary": f"{len(model.vocabulary):,} pieces",
        "lower-cased": model.casing.do_lower_case,
        "longest sequence": config.max_position_embeddings,
    }
    if model.task is not None and model.task.labels:
        facts["labels"] = ", ".join(model.task.labels)
    facts |= model.facts
    rows = "".join(f"| {_as_text(name)} | {_as_text(value)} |\n" for name, value in facts.items())
    pipeline = model.task.head.pipeline_tag if model.task else "fill-mask"
    return f"""---
library_name: transformers
pipeline_tag: {"feature-extraction" if class_name.endswith("Model") else pipeline}
tags: [{config.MODEL_TYPE}, bertsmith]
---

# A BERT exported by bertsmith

```python
from transformers import AutoTokenizer, {class_name}

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
model = {class_name}.from_pretrained("path/to/this/folder")
```

| fact | value |
| --- | --- |
{rows}"""


def _as_text(value: object) -> str:
    """A table cell that Markdown shows as it is. An underscore inside a word needs no escape."""
    text = " ".join((f"{value:.6g}" if isinstance(value, float) else str(value)).split())
    text = _CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], text)
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", text)
