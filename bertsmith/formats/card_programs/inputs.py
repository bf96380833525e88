"""Makes the model's inputs from the ids of one text or two."""

import numpy as np

from bertsmith.formats.card_programs.in_onnx_runtime import compute
from bertsmith.formats.card_programs.settings import CLS_ID, READS_SEGMENTS, SEP_ID, SEPARATOR_IDS


def run(first: list[int], second: list[int] | None = None) -> list[np.ndarray]:
    """Puts the special tokens around one text or two, and returns the model's outputs."""
    if second is None:
        segment_a = [CLS_ID, *first, SEP_ID]
        segment_b = []
    else:
        segment_a = [CLS_ID, *first, *SEPARATOR_IDS]
        segment_b = [*second, SEP_ID]
    ids = segment_a + segment_b
    inputs = {"input_ids": ids, "attention_mask": [1] * len(ids)}
    if READS_SEGMENTS:
        inputs["token_type_ids"] = [0] * len(segment_a) + [1] * len(segment_b)
    return compute(inputs)
