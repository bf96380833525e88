"""Gives a text its score."""

from bertsmith.formats.card_programs.settings import EXAMPLE_TEXTS
from bertsmith.formats.card_programs.whole_text import logits_of


def predict(text: str, text_pair: str | None = None) -> float:
    return float(logits_of(text, text_pair)[0])


print(predict(*EXAMPLE_TEXTS))
