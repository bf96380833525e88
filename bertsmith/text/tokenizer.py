"""What the rest of the package knows of a tokenizer. `Encoder` is BERT's, and `JsonTokenizer` any other."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bertsmith.text.casing import Casing
from bertsmith.text.framing import Framed
from bertsmith.text.json_tokenizer import JsonTokenizer, JsonVocabulary
from bertsmith.text.vocabulary import Vocabulary
from bertsmith.text.wordpiece import Encoder


class Tokenizer(Protocol):
    """No text gives a special token: only `frame` adds those."""

    vocabulary: Vocabulary  # The tokens, the special ids, and which tokens begin a word.

    def encode(self, text: str) -> list[int]: ...

    def encode_lines(self, lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The int32 ids of all lines, end to end, and how many each line has."""

    def encode_with_spans(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and each one's [start, end) in `text`."""

    def frame(self, texts: Sequence[Sequence[int]]) -> Framed:
        """The ids of one text or two, with the special tokens around them."""

    def ids_for_piece(self, spelling: str) -> list[int]:
        """What one of another vocabulary's `spellings` comes to in this one."""


def tokenizer_for(vocabulary: Vocabulary, casing: Casing) -> Tokenizer:
    return (
        JsonTokenizer(vocabulary) if isinstance(vocabulary, JsonVocabulary) else Encoder(vocabulary, casing)
    )


def vocabulary_from_dict(stored: Mapping[str, Any]) -> Vocabulary:
    return JsonVocabulary(**stored) if "spec" in stored else Vocabulary(**stored)


def room_for(tokenizer: Tokenizer, max_length: int, texts: int = 1) -> int:
    """How many tokens fit beside the special ones."""
    return max_length - len(tokenizer.frame([[]] * texts).input_ids)
