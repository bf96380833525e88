"""Runs an export in ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from bertsmith.formats.card_programs.settings import ONNX_FILE

folder = Path("path/to/this/folder")
session = onnxruntime.InferenceSession(folder / ONNX_FILE)
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
tokenizer.no_truncation()
tokenizer.encode_special_tokens = True  # A literal [SEP] stays text.
config = json.loads((folder / "config.json").read_bytes())
labels = {int(index): name for index, name in config.get("id2label", {}).items()}


def encode(text: str) -> tuple[list[int], list[tuple[int, int]]]:
    """Returns a text's ids, and each one's span in the text."""
    found = tokenizer.encode(text, add_special_tokens=False)
    return found.ids, found.offsets


def compute(inputs: dict[str, list[int]]) -> list[np.ndarray]:
    """Returns the model's outputs for one row."""
    outputs = session.run(None, {name: np.array([values], np.int64) for name, values in inputs.items()})
    return [batch[0] for batch in outputs]
