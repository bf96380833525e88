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
# Thai and Lao end a sentence with no mark at all, so nothing shows that their lines are wrapped.
_WITHOUT_FULL_STOPS = re.compile("[\u0e01-\u0edf]")
# After the Latin and Chinese marks come those of India, Urdu, Arabic, Armenian, Ethiopic, Khmer and Burmese.
_SENTENCE_END = re.compile(r"[.!?。！？…।॥۔؟։።។။][\"'”’)）」』 ]*$")
# sentencex needs whitespace before an abbreviation, and before a sentence that starts like "2009" or "iPod".
_ABBREVIATION_IN_CHINESE = re.compile(rf"[A-Z](?<={_UNSPACED}.)[a-z]{{0,4}}\.")
_END_BEFORE_ASCII = re.compile("[。！？](?=[0-9a-z])")


def paragraphs(lines: list[str], hard_wrapped: bool | None = None) -> list[str]:
    """Returns a block's paragraphs, by joining the lines that a word processor and not the author broke.

    If `hard_wrapped` is None, the lines' widths and endings decide.
    """
    if hard_wrapped is False or len(lines) == 1:
        return lines
    if hard_wrapped:
        return [_join(lines)]

    # The full width is the upper quartile, because one long URL would set the maximum.
    widths = [_width(line) for line in lines]
    full_width = sorted(widths)[3 * len(lines) // 4]
    if full_width not in _WRAPPING_WIDTHS:
        return lines

    if 2 * sum(1 for line in lines if _WITHOUT_FULL_STOPS.search(line)) > len(lines):
        return lines

    # Wrapping seldom falls on the end of a sentence.
    broken_lines = lines[:-1]
    sentence_ends = sum(1 for line in broken_lines if _SENTENCE_END.search(line[-8:]))
    if 2 * sentence_ends > len(broken_lines):
        return lines

    groups = [[lines[0]]]
    for previous_width, line in zip(widths, lines[1:], strict=False):
        # A short line is a heading or a paragraph's end, unless the next one goes on in lower case.
        if previous_width < 0.6 * full_width and not line[0].islower():
            groups.append([])
        groups[-1].append(line)
    return [_join(group) for group in groups]


def _width(line: str) -> int:
    """Returns about how many columns a line takes. A Chinese character has three bytes and two columns."""
    return (len(line) + len(line.encode())) // 2


def _join(lines: list[str]) -> str:
    return _BREAK_WITHOUT_SPACE.sub("", "\n".join(lines)).replace("\n", " ")


def language_code(given: str) -> str:
    """Returns a language's plain code, such as de for de-DE, DE, deu or the locale de_DE.UTF-8."""
    without_encoding, _, _ = given.partition(".")
    tag = _USUAL_NAMES.get(given.lower(), without_encoding)
    code = langcodes.get(tag).language if langcodes.tag_is_valid(tag) else None
    if not code:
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
    return [sentence for sentence in sentences if sentence]


def _segment(text: str, language: str) -> Iterator[str]:
    """Yields the sentences a window at a time, since sentencex pairs stray quotes that lie pages apart."""
    start = 0
    while len(text) - start > MAX_SENTENCE_CHARACTERS:
        window = text[start : start + MAX_SENTENCE_CHARACTERS]
        # The window may have cut its last sentence short, so the next window begins with that.
        *finished, last = sentencex.segment(language, window)
        end = window.rindex(last)
        if end == 0:  # One sentence fills the window, and is cut after its last space, if it has any.
            end = window.rfind(" ") + 1 if " " in window else len(window)
        if finished:
            yield from finished
        else:
            yield window[:end]
        start += end
    yield from sentencex.segment(language, text[start:])
