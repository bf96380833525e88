"""Gives a text its vector. The ONNX file has the pooling and the steps after it."""

import json

import numpy as np

from bertsmith.formats.card_programs.in_onnx_runtime import encode, folder
from bertsmith.formats.card_programs.inputs import run
from bertsmith.formats.card_programs.settings import HAS_DEFAULT_PROMPT, MAX_TOKENS

prompt = ""
if HAS_DEFAULT_PROMPT:
    usage = json.loads((folder / "config_sentence_transformers.json").read_bytes())
    prompt = usage["prompts"][usage["default_prompt_name"]]


def embed(text: str) -> np.ndarray:
    ids, _ = encode(prompt + text)
    _, vector = run(ids[:MAX_TOKENS])
    return vector


print(embed("A text"))
