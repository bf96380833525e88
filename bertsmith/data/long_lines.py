"""Finds the sentences within long lines, so that a corpus of paragraphs pairs as one of sentences does."""

import numpy as np

from bertsmith.text.sentences import split_sentences
from bertsmith.text.tokenizer import Tokenizer

_PIECES_PER_RECORD = 4  # A record of the usual length has about as many sentences.


def sentence_starts(
    tokenizer: Tokenizer, lines: list[str], line_lengths: np.ndarray, starts_word: np.ndarray, max_tokens: int
) -> np.ndarray:
    """Returns the indices, among the tokens of all the lines, at which sentences start.

    `line_lengths` is [lines], and `starts_word` is [tokens]. `max_tokens` is how much text a record holds.
    """
    line_starts = np.cumsum(line_lengths) - line_lengths
    long_lines = np.flatnonzero(line_lengths > max_tokens // 2)
    owners, offsets = _later_sentences(tokenizer, lines, long_lines)
    is_inside_line = offsets < line_lengths[owners]
    inner_starts = (line_starts[owners] + offsets)[is_inside_line]
    starts = np.unique(np.concatenate([line_starts[line_lengths > 0], inner_starts]))
    return _with_long_sentences_divided(starts, starts_word, max_tokens)


def _later_sentences(
    tokenizer: Tokenizer, lines: list[str], chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the line and the offset in tokens of each sentence of the `chosen` lines but their first."""
    # A sentence starts where the one before it ends, so each line's last one need not be tokenized.
    leading = [split_sentences(" ".join(lines[line].split()))[:-1] for line in chosen.tolist()]
    if not any(leading):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    _, lengths = tokenizer.encode_lines([f" {sentence}" for sentences in leading for sentence in sentences])
    edges = np.append(0, np.cumsum(lengths))  # [sentences + 1], counted through all the chosen lines
    counts = np.array([len(sentences) for sentences in leading])  # [chosen]
    first_sentences = np.cumsum(counts) - counts  # [chosen]
    offsets = edges[1:] - np.repeat(edges[first_sentences], counts)
    return np.repeat(chosen, counts), offsets


def _with_long_sentences_divided(starts: np.ndarray, starts_word: np.ndarray, max_tokens: int) -> np.ndarray:
    """Adds starts between the words of any sentence that is too long for a record."""
    stops = np.append(starts[1:], len(starts_word))
    piece_tokens = max(max_tokens // _PIECES_PER_RECORD, 1)
    all_starts = [starts]
    for index in np.flatnonzero(stops - starts > max_tokens).tolist():
        words = np.flatnonzero(starts_word[starts[index] : stops[index]])
        starts_piece = np.diff(words // piece_tokens) > 0  # It is for each word but the first.
        all_starts.append(starts[index] + words[1:][starts_piece])
    return np.unique(np.concatenate(all_starts))
