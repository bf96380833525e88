"""Finds Chinese words, so that they can be masked whole. The ids stay those of single characters."""

import re
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from bertsmith.data.options import ChineseWords, CreateDataOptions
from bertsmith.errors import import_extra
from bertsmith.text.characters import CHINESE, CHINESE_RANGES
from bertsmith.text.tokenizer import Tokenizer

# Text is Chinese from this share of characters on. English that quotes a few names stays far below it.
CHINESE_SHARE = 0.05
# Segmented Chinese has a space after every other character, and ordinary Chinese next to none.
_SEGMENTED_SHARE = 0.15
_NEWLINE = ord("\n")


def choose_method(options: CreateDataOptions, samples: Sequence[str]) -> ChineseWords:
    """`--chinese_words` with `auto` settled. Refuses jieba where it is not installed."""
    method: ChineseWords = options.chinese_words if options.masks_words else "characters"
    if method == "auto":
        chinese = "".join(text for text in samples if _count(text) > CHINESE_SHARE * len(text))
        spaced = _count(chinese, followed_by=rf"[^\S\n]+[{CHINESE}]")
        method = (
            "spaces" if spaced > _SEGMENTED_SHARE * _count(chinese) else "jieba" if chinese else "characters"
        )
    if method == "jieba":
        _jieba()
    return method


def _count(text: str, followed_by: str = "") -> int:
    return len(re.findall(f"[{CHINESE}](?={followed_by})", text))


def _jieba() -> ModuleType:
    purpose = "Masking whole Chinese words (or pass --chinese_words=characters to mask them one by one)"
    return import_extra("rjieba", extra="zh", purpose=purpose)


def encode_lines(
    tokenizer: Tokenizer, lines: list[str], method: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What `tokenizer.encode_lines` gives, and the indices of the tokens that continue a Chinese word."""
    if method == "characters":
        return *tokenizer.encode_lines(lines), np.zeros(0, np.int64)
    text = "\n".join(lines)
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    is_chinese = np.logical_or.reduce([(first <= codes) & (codes <= last) for first, last in CHINESE_RANGES])
    continues = np.zeros(len(codes), bool)
    continues[1:] = is_chinese[1:] & is_chinese[:-1]
    if method == "jieba":
        continues[np.cumsum(np.fromiter(map(len, _jieba().cut(text)), np.int64))[:-1]] = False

    # The tokenizer cuts between two Chinese characters anyway. So breaking the line there changes no id,
    # and the lengths of the fragments tell which token comes after each break.
    broken = np.insert(codes, np.flatnonzero(continues), _NEWLINE).tobytes().decode("utf-32-le")
    ids, fragment_lengths = tokenizer.encode_lines(broken.split("\n"))
    breaks = np.cumsum(fragment_lengths)[:-1]
    is_inside_word = continues[continues | (codes == _NEWLINE)]
    return ids, np.diff(breaks[~is_inside_word], prepend=0, append=len(ids)), breaks[is_inside_word]
