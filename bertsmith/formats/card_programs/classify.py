"""Gives a text its likeliest label."""

from bertsmith.formats.card_programs.in_onnx_runtime import labels
from bertsmith.formats.card_programs.settings import EXAMPLE_TEXTS
from bertsmith.formats.card_programs.whole_text import logits_of


def predict(text: str, text_pair: str | None = None) -> str:
    return labels[int(logits_of(text, text_pair).argmax())]


print(predict(*EXAMPLE_TEXTS))
