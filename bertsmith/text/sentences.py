"""Lines to paragraphs, and paragraphs to sentences, in English, Chinese or both at once."""

import logging
import re
from collections.abc import Iterator

import langcodes
import sentencex

from bertsmith.errors import BertsmithError
from bertsmith.text.characters import CHINESE

logger = logging.getLogger(__name__)

MAX_SENTENCE_CHARACTERS = 5000

# sentencex has rules for these, and does not say so when it lacks a language's.
_LANGUAGES = "am ar bg bn ca da de el en es fi fr gu hi hy it ja kk kn ml mr my nl pa pl pt ru sk ta te uk zh"
_USUAL_NAMES = {"english": "en", "chinese": "zh", "cn": "zh"}
_WRAPPING_WIDTHS = range(30, 161)
# Chinese, kana and their punctuation are written without spaces.
_UNSPACED = f"[{CHINESE}\u3001-\u30ff\uff01-\uff5e]"
_BREAK_WITHOUT_SPACE = re.compile(f"\n(?:(?<={_UNSPACED}\n)|(?={_UNSPACED}))")
_SENTENCE_END = re.compile(r"[.!?。！？…][\"'”’)）」』 ]*$")
# sentencex needs whitespace before an abbreviation, and before a sentence that starts like "2009" or "iPod".
_ABBREVIATION_IN_CHINESE = re.compile(rf"[A-Z](?<={_UNSPACED}.)[a-z]{{0,4}}\.")
_END_BEFORE_ASCII = re.compile("[。！？](?=[0-9a-z])")


def paragraphs(lines: list[str], hard_wrapped: bool | None = None) -> list[str]:
    """Joins the lines of a block where a word processor, not the author, broke them. None means: guess."""
    if hard_wrapped is False or len(lines) == 1:
        return lines
    if hard_wrapped:
        return [_join(lines)]
    # A quartile, not the maximum, which one long URL would set.
    widths = [_width(line) for line in lines]
    full_width = sorted(widths)[3 * len(lines) // 4]
    if full_width not in _WRAPPING_WIDTHS:
        return lines
    # Wrapping seldom falls on the end of a sentence.
    if 2 * sum(_SENTENCE_END.search(line[-8:]) is not None for line in lines[:-1]) > len(lines) - 1:
        return lines
    groups = [[lines[0]]]
    for width_before, line in zip(widths, lines[1:], strict=False):
        if width_before < 0.6 * full_width and not line[0].islower():  # A heading, or a paragraph's end.
            groups.append([])
        groups[-1].append(line)
    return list(map(_join, groups))


def _width(line: str) -> int:
    """Near enough the columns it takes: a Chinese character has three bytes and two columns."""
    return (len(line) + len(line.encode())) // 2


def _join(lines: list[str]) -> str:
    return _BREAK_WITHOUT_SPACE.sub("", "\n".join(lines)).replace("\n", " ")


def language_code(given: str) -> str:
    """de, for de-DE, DE, deu or the locale de_DE.UTF-8."""
    tag = _USUAL_NAMES.get(given.lower(), given.partition(".")[0])
    if not (langcodes.tag_is_valid(tag) and (code := langcodes.get(tag).language)):
        raise BertsmithError(
            f"--language={given} is not a language's code. Those with rules are: {_LANGUAGES}."
        )
    if code not in _LANGUAGES.split():
        logger.warning(
            f"--language={given} has no abbreviations of its own, so those of a related language or of "
            f"English are used. Those with rules are: {_LANGUAGES}."
        )
    return code


def split_sentences(paragraph: str, language: str = "en") -> list[str]:
    """Splits a paragraph whose only whitespace is single spaces. Every language's rules know 。！？ too."""
    if not paragraph.isascii():  # Tabs stand in for the spaces that Chinese does without.
        paragraph = _ABBREVIATION_IN_CHINESE.sub(r"\t\g<0>", paragraph)
        paragraph = _END_BEFORE_ASCII.sub(r"\g<0>\t", paragraph)
    sentences = (sentence.replace("\t", "").strip() for sentence in _segment(paragraph, language))
    return list(filter(None, sentences))


def _segment(text: str, language: str) -> Iterator[str]:
    """A window at a time, because in a long text sentencex pairs stray quotes that lie pages apart."""
    start = 0
    while len(text) - start > MAX_SENTENCE_CHARACTERS:
        window = text[start : start + MAX_SENTENCE_CHARACTERS]
        *finished, last = sentencex.segment(language, window)
        end = window.rindex(last) or window.rfind(" ") + 1 or len(window)
        yield from finished or [window[:end]]
        start += end
    yield from sentencex.segment(language, text[start:])
