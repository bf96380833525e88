"""Writes a Hugging Face folder with ONNX files, where servers look for them."""

import dataclasses
import os
from collections.abc import Callable

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import huggingface_writer
from bertsmith.formats.huggingface_reader import CONFIG_FILE
from bertsmith.formats.loading import Model
from bertsmith.formats.model_card import MODEL_CARD_FILE, model_card
from bertsmith.formats.onnx.encoders import build
from bertsmith.formats.onnx.graph import DATA_SUFFIX
from bertsmith.formats.onnx.runtime import computes_like
from bertsmith.formats.sentence_transformers import MEAN_POOLING_FILE, mean_pooling_settings

FLOAT_FILE = "onnx/model.onnx"
INT8_FILE = "onnx/model_quantized.onnx"


def served_file(*, is_quantized: bool) -> str:
    """Returns the file that the export was made for."""
    return INT8_FILE if is_quantized else FLOAT_FILE


def size(folder: str, name: str) -> int:
    """Returns the bytes of an ONNX file, with those of its external data."""
    path = os.path.join(folder, name)
    return sum(files.size(part) for part in (path, path + DATA_SUFFIX) if files.exists(part))


def write(
    model: Model, folder: str, quantize: Callable[[Model, str], dict[str, str]] | None
) -> dict[str, str]:
    """Writes the folder, and returns what `quantize` has measured. That gets the model and the folder."""
    path = os.path.join(folder, FLOAT_FILE)
    build(model).save(path)
    if not computes_like(path, model):
        raise BertsmithError(
            f"ONNX Runtime's outputs differ from those of {model.name}, so the export was discarded. "
            "Upgrade onnxruntime, or choose --format=huggingface."
        )
    measured = quantize(model, folder) if quantize else {}

    huggingface_writer.write(model, folder, for_javascript=True)
    card = model_card(
        dataclasses.replace(model, facts=model.facts | measured),
        huggingface_writer.architecture(model),
        served_file(is_quantized=quantize is not None),
    )
    files.write_text(os.path.join(folder, MODEL_CARD_FILE), card)
    if not model.task and not model.sentence_modules:
        # Text Embeddings Inference does not start without this file.
        pooling = mean_pooling_settings(model.config.hidden_size)
        files.write_json(os.path.join(folder, MEAN_POOLING_FILE), pooling)
    _declare_external_data(folder)
    return measured


def _declare_external_data(folder: str) -> None:
    """Tells transformers.js, through the config, which ONNX files have their weights in a second file."""
    has_external_data = {
        os.path.basename(name): True
        for name in (FLOAT_FILE, INT8_FILE)
        if files.exists(os.path.join(folder, name + DATA_SUFFIX))
    }
    if has_external_data:
        path = os.path.join(folder, CONFIG_FILE)
        config = files.read_json(path)
        config["transformers.js_config"] = {"use_external_data_format": has_external_data}
        files.write_json(path, config)
