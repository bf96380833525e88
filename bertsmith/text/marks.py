"""Stripping accents suits Latin letters. In other scripts it removes vowels and tones, and merges words."""

import logging
import re
import unicodedata

from bertsmith.text.casing import Casing
from bertsmith.text.characters import is_accent
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# The scripts of India and South-East Asia, Vietnamese vowels, kana and Hangul.
_SPELLED_WITH_MARKS = re.compile("[\u0900-\u109f\u1780-\u17ff\u1ea0-\u1ef9\u3041-\u30ff\uac00-\ud7a3]")
_HARM = "Stripping accents removes all marks, vowel signs and tones too, and splits Hangul into letters"
_FIX = "Pass --strip_accents=false."


def warn_of_merged_words(text: str, casing: Casing) -> bool:
    """Warns if stripping changes one character in a hundred, and says whether it did."""
    harmed = list(filter(_is_changed, _SPELLED_WITH_MARKS.findall(text))) if casing.strip_accents else []
    if is_common := 100 * len(harmed) > len(text):
        at = text.index(harmed[0])
        example = "".join(re.findall(r"\S*$", text[max(at - 5, 0) : at])) + text[at : at + 6].split()[0]
        logger.warning(f"{_HARM}, so words such as {example} are spelled as others. {_FIX}")
    return is_common


def warn_of_lost_tokens(vocabulary: Vocabulary, casing: Casing) -> None:
    tokens = vocabulary.tokens if casing.strip_accents else ()
    lost = [token for token in tokens if not token.isascii() and any(map(_is_changed, token))]
    if len(lost) > len(vocabulary) / 50:
        logger.warning(
            f"{_HARM}, so {len(lost):,} of the vocabulary's tokens, such as {lost[len(lost) // 2]}, "
            f"can never occur. {_FIX}"
        )


def _is_changed(character: str) -> bool:
    return is_accent(character) or len(unicodedata.normalize("NFD", character)) > 1
