"""Finds the answer to a question in a passage of any length."""

import math

from bertsmith.formats.card_programs.in_onnx_runtime import encode
from bertsmith.formats.card_programs.inputs import run
from bertsmith.formats.card_programs.settings import (
    DOC_STRIDE,
    MAX_ANSWER_TOKENS,
    MAX_PAIR_TOKENS,
    MAX_QUESTION_TOKENS,
    NO_ANSWER_THRESHOLD,
    SEPARATOR_IDS,
)


def predict(
    question: str,
    passage: str,
    longest_answer: int = MAX_ANSWER_TOKENS,
    threshold: float | None = NO_ANSWER_THRESHOLD,
) -> str:
    """Returns the answer, or an empty string if "no answer" outscores it by more than the threshold."""
    question_ids = encode(question)[0][:MAX_QUESTION_TOKENS]
    ids, spans = encode(passage)
    offset = 1 + len(question_ids) + len(SEPARATOR_IDS)  # The passage begins at this position of a row.
    window_size = MAX_PAIR_TOKENS - len(question_ids)
    stride = min(DOC_STRIDE, window_size)

    answer = ""
    best_score = -math.inf
    no_answer_score = math.inf
    for start in range(0, max(len(ids) - window_size, 0) + stride, stride):
        window = ids[start : start + window_size]
        start_logits, end_logits = run(question_ids, window)
        no_answer_score = min(no_answer_score, start_logits[0] + end_logits[0])
        for first in range(len(window)):
            for last in range(first, min(first + longest_answer, len(window))):
                score = start_logits[offset + first] + end_logits[offset + last]
                if score > best_score:
                    best_score = score
                    answer = passage[spans[start + first][0] : spans[start + last][1]]

    if threshold is not None and no_answer_score - best_score > threshold:
        return ""
    return answer.strip()


print(predict("A question?", "A passage."))
