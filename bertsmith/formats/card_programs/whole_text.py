"""What the tasks on whole texts share: a text or a pair is cut to length as it was in fine-tuning."""

import numpy as np

from bertsmith.formats.card_programs.in_onnx_runtime import encode
from bertsmith.formats.card_programs.inputs import run
from bertsmith.formats.card_programs.settings import HEAD_SHARE, MAX_PAIR_TOKENS, MAX_TOKENS


def cut(ids: list[int], length: int) -> list[int]:
    if len(ids) <= length:
        return ids
    head = int(HEAD_SHARE * length)
    tail = length - head
    return ids[:head] + ids[len(ids) - tail :]


def logits_of(text: str, text_pair: str | None) -> np.ndarray:
    first, _ = encode(text)
    if text_pair is None:
        return run(cut(first, MAX_TOKENS))[0]
    # The longer text loses its tokens first.
    second, _ = encode(text_pair)
    first = cut(first, max(MAX_PAIR_TOKENS - len(second), (MAX_PAIR_TOKENS + 1) // 2))
    second = cut(second, MAX_PAIR_TOKENS - len(first))
    return run(first, second)[0]
