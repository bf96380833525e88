"""What BERT does with each character, and so how it cuts text into words."""

import re
import string
import unicodedata
from collections.abc import Callable
from typing import Any

from bertsmith.text.casing import Casing

# These are the Han blocks of Unicode 8. Later ones, kana and Hangul are letters like any other.
CHINESE_RANGES = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)
# This goes between the brackets of a regular expression.
CHINESE = "".join(f"{chr(first)}-{chr(last)}" for first, last in CHINESE_RANGES)
PRIVATE_USE = "[\ue000-\uf8ff\U000f0000-\U000ffffd\U00100000-\U0010fffd]"
_ZERO_WIDTH_SPACE = "\u200b"


def is_whitespace(character: str) -> bool:
    return character in "\t\n\r" or unicodedata.category(character) == "Zs"


def is_control(character: str) -> bool:
    return character not in "\t\n\r" and unicodedata.category(character) in ("Cc", "Cf")


def is_dropped(character: str) -> bool:
    return character == "\ufffd" or is_control(character)


def is_punctuation(character: str) -> bool:
    """Returns whether it is punctuation to Unicode, or one of ASCII's symbols, such as $ and ^."""
    return character in string.punctuation or unicodedata.category(character)[0] == "P"


def is_accent(character: str) -> bool:
    return unicodedata.category(character) == "Mn"


def continues_word(character: str) -> bool:
    """Returns whether a character stays in the word of the character before it.

    Besides letters and digits, these are combining marks, such as the vowel signs of Hindi and Tamil, and
    invisible characters, such as the joiners of Sinhala and Persian. A zero-width space separates words.
    """
    if is_chinese(character) or character == _ZERO_WIDTH_SPACE:
        return False
    return character.isalnum() or unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf")


def is_chinese(character: str) -> bool:
    return any(first <= ord(character) <= last for first, last in CHINESE_RANGES)


class _Translation(dict[int, Any]):
    """A table for `str.translate` that works out each character when it first meets it."""

    def __init__(self, replace: Callable[[str], str]) -> None:
        self._replace = replace

    def __missing__(self, code_point: int) -> str:
        replacement = self._replace(chr(code_point))
        self[code_point] = replacement
        return replacement


def _cleaned(character: str) -> str:
    if is_dropped(character):
        return ""
    return f" {character} " if is_chinese(character) else character


_CLEAN = _Translation(_cleaned)
_DROP_ACCENTS = _Translation(lambda c: "" if is_accent(c) else c)
_ISOLATE_PUNCTUATION = _Translation(lambda c: f" {c} " if is_punctuation(c) else c)


def as_transformers_reads(text: str, casing: Casing) -> str:
    """Applies the two ways in which transformers differs from the original.

    It drops private characters, and it lower-cases Σ to σ even at a word's end.
    """
    text = re.sub(PRIVATE_USE, "", text)
    return text.replace("Σ", "Σ".lower()) if casing.do_lower_case else text


def split_words(text: str, casing: Casing) -> list[str]:
    """Returns the normalised words, with each punctuation mark and Chinese character a word of its own."""
    text = text.translate(_CLEAN)
    if casing.do_lower_case:
        text = text.lower()
    if casing.strip_accents and not text.isascii():
        text = unicodedata.normalize("NFD", text).translate(_DROP_ACCENTS)
    # Punctuation comes last, because stripping can make some: "≠" becomes "=".
    return text.translate(_ISOLATE_PUNCTUATION).split()


def normalize_between_digits(character: str, casing: Casing) -> str:
    """Returns what a character becomes inside a word, with a space on each side if it stands alone."""
    return " ".join(split_words(f"0{character}0", casing))[1:-1]
