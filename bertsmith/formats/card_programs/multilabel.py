"""Gives a text every label that applies."""

import numpy as np

from bertsmith.formats.card_programs.in_onnx_runtime import labels
from bertsmith.formats.card_programs.settings import EXAMPLE_TEXTS, THRESHOLD
from bertsmith.formats.card_programs.whole_text import logits_of


def predict(text: str, text_pair: str | None = None) -> list[str]:
    probabilities = 1 / (1 + np.exp(-logits_of(text, text_pair)))
    return [labels[index] for index, probability in enumerate(probabilities) if probability > THRESHOLD]


print(predict(*EXAMPLE_TEXTS))
