"""What the rest of the package knows of a tokenizer. It is a `BertTokenizer` or a `JsonTokenizer`."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bertsmith.text.casing import Casing
from bertsmith.text.framing import Framed
from bertsmith.text.json_tokenizer import JsonTokenizer, JsonVocabulary
from bertsmith.text.vocabulary import Vocabulary
from bertsmith.text.wordpiece import BertTokenizer


class Tokenizer(Protocol):
    """Turns texts into ids. No text gives a special token: only `frame` adds those."""

    vocabulary: Vocabulary

    def encode(self, text: str) -> list[int]:
        """Returns a text's ids."""

    def encode_lines(self, lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the int32 ids of all lines, end to end, and how many each line has."""

    def encode_with_spans(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Returns the ids, and each one's [start, end) in `text`."""

    def frame(self, texts: Sequence[Sequence[int]]) -> Framed:
        """Returns the ids of one text or two, with the special tokens around them."""

    def ids_for_piece(self, spelling: str) -> list[int]:
        """Returns the ids that one of another vocabulary's `spellings` has in this one."""


def tokenizer_for(vocabulary: Vocabulary, casing: Casing) -> Tokenizer:
    if isinstance(vocabulary, JsonVocabulary):
        return JsonTokenizer(vocabulary)  # It has a casing of its own.
    return BertTokenizer(vocabulary, casing)


def vocabulary_from_dict(stored: Mapping[str, Any]) -> Vocabulary:
    """Returns the vocabulary whose `to_dict` gave this."""
    return JsonVocabulary(**stored) if "spec" in stored else Vocabulary(**stored)


def room_for(tokenizer: Tokenizer, max_length: int, texts: int = 1) -> int:
    """Returns how many tokens of this many texts fit into a row beside the special ones."""
    special_tokens = len(tokenizer.frame([[]] * texts).input_ids)
    return max_length - special_tokens
