"""Whether text is lower-cased and loses its accents before it is cut into pieces, and who decides that."""

import dataclasses
import logging
from typing import Any

from bertsmith.options import Options, option
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Casing:
    """Accents are stripped along with lower-casing, as in the original, unless `strip_accents` is given."""

    do_lower_case: bool = True
    strip_accents: bool | None = None

    def __post_init__(self) -> None:
        if self.strip_accents is None:
            object.__setattr__(self, "strip_accents", self.do_lower_case)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CasingOptions(Options):
    do_lower_case: bool | None = option(
        None, "Whether to lower-case the text. By default, as the model or the vocabulary says, or else true."
    )
    strip_accents: bool | None = option(None, "Whether to remove accents. By default, when lower-casing.")

    def choose_casing(self, known: Casing | None, source: str = "The vocabulary") -> Casing:
        """Options that are given win over the casing that `source` is `known` to have, with a warning."""
        casing = known or Casing()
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
    """A vocabulary learned from lower-cased text has capitals only in tokens such as `[CLS]` and `<S>`."""
    return Casing(not any(t.isalpha() and t.istitle() and len(t) > 1 for t in vocabulary.tokens))
