"""Tags the words of a text of any length, and joins them into entities."""

import bisect
import re
import string
import unicodedata

from bertsmith.formats.card_programs.in_onnx_runtime import encode, labels
from bertsmith.formats.card_programs.inputs import run
from bertsmith.formats.card_programs.settings import CHINESE, MAX_TOKENS, UNKNOWN_ID


def split_words(text: str) -> list[str]:
    """Returns the words, each with the space before it. A punctuation mark is a word of its own."""
    marks = "".join(c for c in set(text) if c in string.punctuation or unicodedata.category(c)[0] == "P")
    return re.findall(rf"\s*(?:[^\s{re.escape(marks)}{CHINESE}]+|\S)", text)


def tag(words: list[str]) -> list[str]:
    """Returns each word's tag, which is that of its first piece."""
    ids: list[int] = []
    first_pieces = []
    for word in words:
        first_pieces.append(len(ids))
        ids += encode(word)[0] or [UNKNOWN_ID]

    # A long text is read in windows that overlap by half. Two windows meet in the middle of their overlap.
    stride = MAX_TOKENS // 2
    starts = range(0, max(len(ids) - MAX_TOKENS, 0) + stride, stride)
    logits = [run(ids[start : start + MAX_TOKENS])[0] for start in starts]
    borders = [start + (MAX_TOKENS + stride) // 2 for start in starts[:-1]]

    tags = []
    for piece in first_pieces:
        window = bisect.bisect_right(borders, piece)
        position = 1 + piece - starts[window]  # The first position is that of [CLS].
        tags.append(labels[int(logits[window][position].argmax())])
    return tags


def predict(text: str) -> list[list[str]]:
    """Returns the type and the text of each entity."""
    words = split_words(text)
    entities: list[list[str]] = []
    open_type = None  # This is the type of the entity that the next word may continue.
    for word, label in zip(words, tag(words), strict=True):
        if re.fullmatch(r"O|[BIESMLU](-\S.*)?", label):
            prefix, _, entity_type = label.partition("-")
        else:  # A bare type continues an entity, as I- does.
            prefix = "I"
            entity_type = label
        if prefix in "IMEL" and entity_type == open_type:
            entities[-1][1] += word
        elif prefix != "O":
            entities.append([entity_type, word.lstrip()])
        open_type = entity_type if prefix in "BIM" else None
    return entities


print(predict("A sentence."))
