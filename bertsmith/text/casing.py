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

# Published vocabularies stay far to one side or the other. Stray and added tokens do not reach these.
_SHARE_WITH_CAPITALS, _SHARE_WITH_ACCENTS = 0.04, 0.02


@dataclasses.dataclass(frozen=True)
class Casing:
    """Accents are stripped along with lower-casing, as in the original, unless `strip_accents` is given."""

    do_lower_case: bool = True
    strip_accents: bool | None = None

    def __post_init__(self) -> None:
        if self.strip_accents is None:
            object.__setattr__(self, "strip_accents", self.do_lower_case)

    def describe(self) -> str:
        accents = "stripped" if self.strip_accents else "kept"
        return f"{'lower-cased' if self.do_lower_case else 'cased'}, accents {accents}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class CasingOptions(Options):
    do_lower_case: bool | None = option(
        None, "Whether to lower-case the text. By default, as suits the vocabulary. A new one is lower-cased."
    )
    strip_accents: bool | None = option(
        None, "Whether to remove accents. By default when lower-casing, unless words differ by them."
    )

    def choose_casing(self, known: Casing | None, vocabulary: Vocabulary | None, source: str) -> Casing:
        """These options, else the casing that `source` is `known` to have, else what `vocabulary` shows."""
        if own := vocabulary and vocabulary.own_casing:
            for name, value in vars(own).items():
                if getattr(self, name) not in (None, value):
                    raise BertsmithError(f"--{name} cannot change the tokenizer of {source}. Leave it out.")
            return own
        casing = known or (guess_casing(vocabulary) if vocabulary else Casing())
        if self.do_lower_case not in (None, casing.do_lower_case):
            casing = Casing(not casing.do_lower_case)
            if known:
                logger.warning(f"{source} expects do_lower_case={known.do_lower_case}. Following your flag.")
        return casing if self.strip_accents is None else Casing(casing.do_lower_case, self.strip_accents)


def casing_from_json(settings: dict[str, Any]) -> Casing:
    """Raises TypeError for anything but booleans: the string "false" would count as true."""
    lower, strip = settings.get("do_lower_case"), settings.get("strip_accents")
    if not isinstance(lower, bool) or not isinstance(strip, bool | None):
        raise TypeError("do_lower_case and strip_accents must be true or false, without quotes")
    return Casing(lower, strip)


def guess_casing(vocabulary: Vocabulary) -> Casing:
    """A vocabulary that was learned from lower-cased or stripped text has no capitals or no accents."""
    if vocabulary.own_casing:
        return vocabulary.own_casing
    if _with_capitals(vocabulary):
        return Casing(False)
    return Casing(True, strip_accents=not _with_accents(vocabulary))


def warn_of_lost_tokens(vocabulary: Vocabulary, casing: Casing) -> None:
    """For a casing that a flag or a model's own files have set against its vocabulary."""
    if vocabulary.own_casing:
        return
    if casing.do_lower_case and (lost := _with_capitals(vocabulary)):
        cause, fix = "The vocabulary is cased, but the text is being lower-cased", "--do_lower_case=false"
    elif casing.strip_accents and (lost := _with_accents(vocabulary)):
        cause, fix = "Stripping accents removes vowel signs and tones too", "--strip_accents=false"
    else:
        return
    logger.warning(
        f"{cause}, so {len(lost):,} of the vocabulary's tokens, such as {lost[len(lost) // 2]}, can never "
        f"occur. Pass {fix}."
    )


def _with_capitals(vocabulary: Vocabulary) -> list[str]:
    """Empty if they are only strays. Names such as `[CLS]` and `<S>` do not count."""
    lettered = [t for t in vocabulary.tokens if t.lower() != t.upper() and not re.fullmatch(r"\[.+]|<.+>", t)]
    found = [token for token in lettered if token != token.lower()]
    return found if len(found) > max(_SHARE_WITH_CAPITALS * len(lettered), 1) else []


def _with_accents(vocabulary: Vocabulary) -> list[str]:
    """Empty if they are only strays."""
    found = [token for token in vocabulary.tokens if not token.isascii() and any(map(_is_stripped, token))]
    return found if len(found) > _SHARE_WITH_ACCENTS * len(vocabulary) else []


def _is_stripped(character: str) -> bool:
    return unicodedata.category(character) == "Mn" or len(unicodedata.normalize("NFD", character)) > 1
