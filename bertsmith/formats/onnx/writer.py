"""A Hugging Face folder with ONNX files, where servers look for them."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Callable

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import huggingface_writer
from bertsmith.formats.huggingface_reader import CONFIG_FILE
from bertsmith.formats.loading import Model
from bertsmith.formats.model_card import MODEL_CARD_FILE, model_card
from bertsmith.formats.onnx.encoders import build
from bertsmith.formats.onnx.runtime import computes_like

FLOAT_FILE, INT8_FILE = "onnx/model.onnx", "onnx/model_quantized.onnx"


def served_file(*, is_quantized: bool) -> str:
    """Returns the file that the export was made for."""
    return INT8_FILE if is_quantized else FLOAT_FILE


def size(folder: str, name: str) -> int:
    """Returns the bytes of an ONNX file, with those of its external data."""
    path = os.path.join(folder, name)
    return sum(files.size(each) for each in (path, f"{path}_data") if files.exists(each))


def write(
    model: Model, folder: str, quantize: Callable[[Model, str], dict[str, str]] | None
) -> dict[str, str]:
    """Returns what `quantize` has measured. That gets the model and the folder."""
    if files.is_remote(folder):  # ONNX Runtime reads only local files.
        with tempfile.TemporaryDirectory() as local:
            measured = write(model, local, quantize)
            for path in files.walk(local):
                with (
                    open(path, "rb") as source,
                    files.atomic_write(folder + path.removeprefix(local)) as copy,
                ):
                    shutil.copyfileobj(source, copy)
        return measured
    build(model).save(path := os.path.join(folder, FLOAT_FILE))
    if not computes_like(path, model):
        raise BertsmithError(
            f"ONNX Runtime's outputs differ from those of {model.name}, so the export was discarded. "
            "Upgrade onnxruntime, or choose --format=huggingface."
        )
    measured = quantize(model, folder) if quantize else {}
    huggingface_writer.write(model, folder, for_javascript=True)
    described = dataclasses.replace(model, facts=model.facts | measured)
    served = served_file(is_quantized=bool(quantize))
    card = model_card(described, huggingface_writer.architecture(model), served)
    files.write_text(os.path.join(folder, MODEL_CARD_FILE), card)
    if not (model.task or model.sentence_modules):  # Text Embeddings Inference does not start without it.
        pooling = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}
        pooling_file = os.path.join(folder, "1_Pooling", CONFIG_FILE)
        files.write_json(pooling_file, {"word_embedding_dimension": model.config.hidden_size, **pooling})
    names = files.list_dir(os.path.dirname(path))
    if large := {name.removesuffix("_data"): True for name in names if name.endswith("_data")}:
        config = files.read_json(config_file := os.path.join(folder, CONFIG_FILE))
        files.write_json(
            config_file, config | {"transformers.js_config": {"use_external_data_format": large}}
        )
    return measured
