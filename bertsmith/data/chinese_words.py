"""Finds Chinese words, so that they can be masked whole. The ids stay those of single characters."""

import re
from collections.abc import Sequence
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np

from bertsmith.errors import import_extra
from bertsmith.text.characters import CHINESE, CHINESE_RANGES
from bertsmith.text.tokenizer import Tokenizer

# A word is what rjieba finds, what spaces separate, or each character.
Method = Literal["jieba", "spaces", "characters"]

# Text is Chinese from this share of characters on. English that quotes a few names stays far below it.
CHINESE_SHARE = 0.05
# Segmented Chinese has a space after every other character, and ordinary Chinese next to none.
_SEGMENTED_SHARE = 0.15
_CHARACTER = re.compile(f"[{CHINESE}]")
_CHARACTER_BEFORE_SPACE = re.compile(rf"[{CHINESE}](?=[^\S\n]+[{CHINESE}])")
_NEWLINE = ord("\n")


def guess_method(samples: Sequence[str]) -> Method:
    """Returns the method that suits a corpus, given some of its text."""
    chinese = "".join(text for text in samples if len(_CHARACTER.findall(text)) > CHINESE_SHARE * len(text))
    if not chinese:
        return "characters"
    spaces = len(_CHARACTER_BEFORE_SPACE.findall(chinese))
    is_segmented = spaces > _SEGMENTED_SHARE * len(_CHARACTER.findall(chinese))
    return "spaces" if is_segmented else "jieba"


def import_jieba() -> ModuleType:
    """Returns the segmenter, or says how to install it."""
    purpose = "Masking whole Chinese words (or pass --chinese_words=characters to mask them one by one)"
    return import_extra("rjieba", extra="zh", purpose=purpose)


class EncodedLines(NamedTuple):
    ids: np.ndarray  # [tokens]
    line_lengths: np.ndarray  # [lines]
    inside_words: np.ndarray  # The indices of the tokens that continue a Chinese word.


def encode_lines(tokenizer: Tokenizer, lines: list[str], method: Method) -> EncodedLines:
    """Tokenizes lines as `tokenizer.encode_lines` does, and finds the tokens inside Chinese words."""
    if method == "characters":
        ids, line_lengths = tokenizer.encode_lines(lines)
        return EncodedLines(ids, line_lengths, np.zeros(0, np.int64))

    text = "\n".join(lines)
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")  # [characters]
    is_chinese = np.logical_or.reduce([(first <= codes) & (codes <= last) for first, last in CHINESE_RANGES])
    continues_word = np.zeros(len(codes), bool)
    continues_word[1:] = is_chinese[1:] & is_chinese[:-1]
    if method == "jieba":
        word_lengths = np.fromiter(map(len, import_jieba().cut(text)), np.int64)
        later_word_starts = np.cumsum(word_lengths)[:-1]
        continues_word[later_word_starts] = False

    # The tokenizer cuts between two Chinese characters anyway. So breaking the line there changes no id,
    # and the lengths of the fragments tell which token comes after each break.
    broken_codes = np.insert(codes, np.flatnonzero(continues_word), _NEWLINE)
    fragments = broken_codes.tobytes().decode("utf-32-le").split("\n")
    ids, fragment_lengths = tokenizer.encode_lines(fragments)
    token_after_break = np.cumsum(fragment_lengths)[:-1]  # [breaks]
    is_break = continues_word | (codes == _NEWLINE)  # [characters]
    is_inside_word = continues_word[is_break]  # [breaks]; the others are the ends of lines.
    line_lengths = np.diff(token_after_break[~is_inside_word], prepend=0, append=len(ids))
    return EncodedLines(ids, line_lengths, token_after_break[is_inside_word])
