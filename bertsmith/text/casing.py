"""Whether text is lower-cased and loses its accents before it is cut into pieces, and who decides that."""

import dataclasses
import logging
import re
import unicodedata
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.options import Options, option
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# Published vocabularies stay far to one side of these shares or the other. Stray tokens do not reach them.
_MIN_SHARE_WITH_CAPITALS = 0.04
_MIN_SHARE_WITH_ACCENTS = 0.02
_SPECIAL_NAME = re.compile(r"\[.+]|<.+>")


@dataclasses.dataclass(frozen=True)
class Casing:
    """How text is normalised. As in the original, `strip_accents` follows `do_lower_case` by default."""

    do_lower_case: bool = True
    strip_accents: bool | None = None

    def __post_init__(self) -> None:
        if self.strip_accents is None:
            object.__setattr__(self, "strip_accents", self.do_lower_case)

    def describe(self) -> str:
        case = "lower-cased" if self.do_lower_case else "cased"
        accents = "stripped" if self.strip_accents else "kept"
        return f"{case}, accents {accents}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class CasingOptions(Options):
    do_lower_case: bool | None = option(
        None, "Whether to lower-case the text. By default, as suits the vocabulary. A new one is lower-cased."
    )
    strip_accents: bool | None = option(
        None, "Whether to remove accents. By default when lower-casing, unless words differ by them."
    )

    def choose_casing(self, known: Casing | None, vocabulary: Vocabulary | None, source: str) -> Casing:
        """Returns the casing that these options ask for.

        What they leave open is as the model or file `source` is `known` to have it, or else as the
        vocabulary shows it.
        """
        if vocabulary and vocabulary.own_casing:
            self._refuse_changes_to(vocabulary.own_casing, source)
            return vocabulary.own_casing

        if known is not None:
            casing = known
        elif vocabulary:
            casing = guess_casing(vocabulary)
        else:
            casing = Casing()

        if self.do_lower_case is not None and self.do_lower_case != casing.do_lower_case:
            if known is not None:
                logger.warning(f"{source} expects do_lower_case={known.do_lower_case}. Following your flag.")
            casing = Casing(self.do_lower_case)
        if self.strip_accents is not None:
            casing = Casing(casing.do_lower_case, self.strip_accents)
        return casing

    def _refuse_changes_to(self, fixed: Casing, source: str) -> None:
        for flag, asked, value in (
            ("--do_lower_case", self.do_lower_case, fixed.do_lower_case),
            ("--strip_accents", self.strip_accents, fixed.strip_accents),
        ):
            if asked is not None and asked != value:
                raise BertsmithError(f"{flag} cannot change the tokenizer of {source}. Leave it out.")


def casing_from_json(settings: dict[str, Any]) -> Casing:
    """Returns a stored casing. Anything but booleans raises TypeError, since "false" would count as true."""
    do_lower_case = settings.get("do_lower_case")
    strip_accents = settings.get("strip_accents")
    if not isinstance(do_lower_case, bool) or not isinstance(strip_accents, bool | None):
        raise TypeError("do_lower_case and strip_accents must be true or false, without quotes")
    return Casing(do_lower_case, strip_accents)


def guess_casing(vocabulary: Vocabulary) -> Casing:
    """Returns the casing that a vocabulary shows by having capitals or accents, or by lacking them."""
    if vocabulary.own_casing:
        return vocabulary.own_casing
    if _tokens_with_capitals(vocabulary):
        return Casing(do_lower_case=False)
    return Casing(do_lower_case=True, strip_accents=not _tokens_with_accents(vocabulary))


def warn_of_lost_tokens(vocabulary: Vocabulary, casing: Casing) -> None:
    """Warns if many tokens can never occur under a casing that a flag or a model's own files have set."""
    if vocabulary.own_casing:
        return
    with_capitals = _tokens_with_capitals(vocabulary) if casing.do_lower_case else []
    with_accents = _tokens_with_accents(vocabulary) if casing.strip_accents else []
    if with_capitals:
        cause = "The vocabulary is cased, but the text is being lower-cased"
        _warn_of(with_capitals, cause, fix="--do_lower_case=false")
    elif with_accents:
        cause = "Stripping accents removes vowel signs and tones too"
        _warn_of(with_accents, cause, fix="--strip_accents=false")


def _warn_of(lost_tokens: list[str], cause: str, *, fix: str) -> None:
    example = lost_tokens[len(lost_tokens) // 2]
    logger.warning(
        f"{cause}, so {len(lost_tokens):,} of the vocabulary's tokens, such as {example}, can never "
        f"occur. Pass {fix}."
    )


def _tokens_with_capitals(vocabulary: Vocabulary) -> list[str]:
    """Returns the tokens with a capital, or none if they are only strays. Names like `[CLS]` do not count."""
    with_letters = [
        token
        for token in vocabulary.tokens
        if token.lower() != token.upper() and not _SPECIAL_NAME.fullmatch(token)
    ]
    with_capitals = [token for token in with_letters if token != token.lower()]
    are_strays = len(with_capitals) <= max(_MIN_SHARE_WITH_CAPITALS * len(with_letters), 1)
    return [] if are_strays else with_capitals


def _tokens_with_accents(vocabulary: Vocabulary) -> list[str]:
    """Returns the tokens that stripping accents would change, or none if they are only strays."""
    with_accents = [
        token for token in vocabulary.tokens if not token.isascii() and any(map(_has_accent, token))
    ]
    are_strays = len(with_accents) <= _MIN_SHARE_WITH_ACCENTS * len(vocabulary)
    return [] if are_strays else with_accents


def _has_accent(character: str) -> bool:
    return unicodedata.category(character) == "Mn" or len(unicodedata.normalize("NFD", character)) > 1
