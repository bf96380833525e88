"""Runs a fine-tuned export in transformers."""

import numpy as np
import torch

from bertsmith.formats.card_programs.load_in_transformers import model, tokenizer

labels = model.config.id2label


def encode(text: str) -> tuple[list[int], list[tuple[int, int]]]:
    """Returns a text's ids, and each one's span in the text. A literal [SEP] stays text."""
    found = tokenizer(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
    return found["input_ids"], found["offset_mapping"]


def compute(inputs: dict[str, list[int]]) -> list[np.ndarray]:
    """Returns the model's outputs for one row."""
    with torch.no_grad():
        outputs = model(**{name: torch.tensor([values]) for name, values in inputs.items()})
    return [batch[0].numpy() for batch in outputs.values()]
