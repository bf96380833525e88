"""The tokenizer as TensorFlow ops, for `tf.data` pipelines and SavedModels.

tensorflow-text normalises unlike BERT (it folds "ß", "ﬁ" and full-width forms), so only its WordPiece kernel
is used. Normalisation is a table, worked out from the Python tokenizer's answer for each character.
"""

import functools
import sys
import unicodedata
from collections.abc import Iterable

import tensorflow as tf
import tensorflow_text

from bertsmith.text import characters
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import CONTINUATION, UNK, Vocabulary

_KERNEL_MAX_PIECE_BYTES = 255


class GraphTokenizer(tf.Module):
    """Gives `FullTokenizer`'s ids. It holds only constants, so there is no table to initialise."""

    def __init__(self, vocabulary: Vocabulary, casing: Casing) -> None:
        super().__init__()
        self._casing = casing
        self._longest_word = vocabulary.longest_word
        self._follows_transformers = vocabulary.follows_transformers
        # The kernel refuses a repeated piece and some others. Their stand-ins have a space, as no word does.
        pieces = [
            token if vocabulary.ids[token] == index and _suits_the_kernel(token) else f" {index}"
            for index, token in enumerate(vocabulary.tokens)
        ]
        self._wordpiece = tensorflow_text.FastWordpieceTokenizer(
            pieces,
            max_bytes_per_word=4 * self._longest_word + 1,
            token_out_type=tf.int32,
            unknown_token=UNK,
            no_pretokenization=True,
        )
        code_points, replacements = zip(*_replacements(casing), strict=True)
        self._code_points = tf.constant(code_points)
        self._replacements = tf.constant(replacements)

    def tokenize(self, strings: tf.Tensor) -> tf.RaggedTensor:
        """Returns the int32 ids [batch, (pieces)] of UTF-8 strings [batch]."""
        words = tf.strings.split(self._normalize(strings))  # [batch, (words)]
        too_long = tf.strings.length(words.values, unit="UTF8_CHAR") > self._longest_word
        pieces = self._wordpiece.tokenize(tf.where(too_long, UNK, words.values))  # [words, (pieces)]
        row_splits = tf.gather(pieces.row_splits, words.row_splits)
        return tf.RaggedTensor.from_row_splits(pieces.values, row_splits, validate=False)

    def _normalize(self, strings: tf.Tensor) -> tf.Tensor:
        """Returns the strings as `characters.split_words` normalises them, with spaces between words."""
        strings = tf.ensure_shape(tf.convert_to_tensor(strings, tf.string), [None])
        strings = tf.strings.unicode_transcode(strings, "UTF-8", "UTF-8", errors="ignore")
        if self._follows_transformers:
            strings = tf.strings.regex_replace(strings, characters.PRIVATE_USE, "")
        elif self._casing.do_lower_case:
            strings = tf.strings.regex_replace(strings, _final_sigma_pattern(), r"\1ς\2")

        # Each distinct character of the batch is looked up once.
        code_points = tf.strings.unicode_decode(strings, "UTF-8")  # [batch, (characters)]
        distinct, indices = tf.unique(code_points.values)
        rows = tf.searchsorted(self._code_points, distinct, side="right") - 1  # U+0000 is row 0.
        unchanged = tf.strings.unicode_encode(distinct[:, None], "UTF-8")
        is_in_table = tf.equal(tf.gather(self._code_points, rows), distinct)
        replaced = tf.where(is_in_table, tf.gather(self._replacements, rows), unchanged)
        replaced = tf.strings.regex_replace(replaced, f"[{characters.CHINESE}]", r" \0 ")
        return tf.strings.unsorted_segment_join(
            tf.gather(replaced, indices), code_points.value_rowids(), code_points.nrows()
        )


def _suits_the_kernel(token: str) -> bool:
    size = len(token.removeprefix(CONTINUATION).encode())
    return "\0" not in token and 0 < size <= _KERNEL_MAX_PIECE_BYTES


@functools.cache
def _assigned_characters() -> str:
    everything = map(chr, range(sys.maxunicode + 1))
    return "".join(c for c in everything if unicodedata.category(c) not in ("Cn", "Co", "Cs"))


@functools.cache
def _replacements(casing: Casing) -> list[tuple[int, str]]:
    """Returns each code point that normalisation changes, in order, with what it becomes.

    The spaces around a Chinese character are added by a regular expression, which keeps this table small.
    """
    changed = []
    for character in _assigned_characters():
        if characters.is_chinese(character) and unicodedata.is_normalized("NFD", character):
            continue
        replacement = characters.normalize_between_digits(character, casing)
        if replacement != character:
            changed.append((ord(character), replacement))
    return changed


@functools.cache
def _final_sigma_pattern() -> str:
    """Returns a pattern for a Σ at the end of a word, with its neighbours as two groups.

    Σ is the one letter whose lower case depends on its neighbours: at the end of a word it is ς.
    """
    # Python's own `lower` tells which characters count as letters before it, and which it looks past.
    letters = []
    ignored = []
    for character in _assigned_characters():
        if f"{character}Σ".lower().endswith("ς"):
            letters.append(ord(character))
        elif f"A{character}Σ".lower().endswith("ς") or characters.is_dropped(character):
            ignored.append(ord(character))
    letter = _character_class(letters)
    skip = _character_class(ignored)
    return f"([{letter}][{skip}]*)Σ([{skip}]*(?:[^{letter}{skip}]|$))"


def _character_class(code_points: Iterable[int]) -> str:
    """Returns ascending code points as ranges, to go between the brackets of a regular expression."""
    ranges: list[list[int]] = []
    for code_point in code_points:
        if ranges and ranges[-1][1] == code_point - 1:
            ranges[-1][1] = code_point
        else:
            ranges.append([code_point, code_point])
    return "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in ranges)
