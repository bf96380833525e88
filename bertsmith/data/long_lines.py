"""Finds the sentences within long lines, so that a corpus of paragraphs pairs as one of sentences does."""

import numpy as np

from bertsmith.text.sentences import split_sentences
from bertsmith.text.tokenizer import Tokenizer

_PIECES_A_RECORD = 4  # About as many sentences as a record of the usual length has.


def sentence_starts(
    tokenizer: Tokenizer, lines: list[str], lengths: np.ndarray, starts_word: np.ndarray, room: int
) -> np.ndarray:
    """Places among the lines' tokens. `lengths` is [lines], `starts_word` [tokens], and `room` a record's."""
    line_starts, long = np.cumsum(lengths) - lengths, np.flatnonzero(lengths > room // 2)
    found = [line_starts[lengths > 0]]
    divided = [split_sentences(" ".join(lines[line].split()))[:-1] for line in long.tolist()]
    if any(divided):
        _, sizes = tokenizer.encode_lines([f" {sentence}" for sentences in divided for sentence in sentences])
        counts = np.array(list(map(len, divided)))
        owners, before = np.repeat(long, counts), np.append(0, np.cumsum(sizes))
        offsets = before[1:] - np.repeat(before[np.cumsum(counts) - counts], counts)
        found.append((line_starts[owners] + offsets)[offsets < lengths[owners]])
    starts = np.unique(np.concatenate(found))

    # What is still too long for a record has no sentence end, and is divided between words.
    ends, step, found = np.append(starts[1:], len(starts_word)), max(room // _PIECES_A_RECORD, 1), [starts]
    for index in np.flatnonzero(ends - starts > room).tolist():
        words = np.flatnonzero(starts_word[starts[index] : ends[index]])
        found.append(starts[index] + words[1:][np.diff(words // step) > 0])
    return np.unique(np.concatenate(found))
