"""A model's tokens. This class is WordPiece's, and `JsonVocabulary` extends it to any other."""

import functools
import hashlib
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError

PAD, UNK, CLS, SEP, MASK = SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
BERT_SPECIALS = {"pad_token": PAD, "unk_token": UNK, "cls_token": CLS, "sep_token": SEP, "mask_token": MASK}
CONTINUATION = "##"
MAX_WORD_CHARACTERS = 200  # A longer word is [UNK], unless a model has another limit.

_FORMAT = "A vocab.txt has one token a line and nothing else."
_MAX_FILE_BYTES = 64 << 20


class Vocabulary:
    """Tokens in the order of their ids. A token that is repeated has the id of its last line."""

    own_casing: Any = None  # The `Casing` of a tokenizer that leaves no choice.

    def __init__(
        self,
        tokens: Iterable[str],
        longest_word: int = MAX_WORD_CHARACTERS,
        *,
        specials: Mapping[str, str] = BERT_SPECIALS,
    ) -> None:
        self.tokens, self.longest_word = tuple(tokens), longest_word
        # Only transformers' files set another limit, so that tells whose rules a model was trained with.
        self.follows_transformers = longest_word != MAX_WORD_CHARACTERS
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        self.specials = {role: token for role, token in specials.items() if token in self.ids}
        needed = ("unk_token", "cls_token", "sep_token", "mask_token")[
            0 if specials is BERT_SPECIALS else 1 :
        ]
        if missing := [BERT_SPECIALS[role] for role in needed if role not in self.specials]:
            raise BertsmithError(
                f"The vocabulary lacks {', '.join(missing)}. Add each on a line of its own at the end, "
                "or make a vocabulary with `bertsmith vocab`."
            )
        ids = {role.removesuffix("_token"): self.ids[token] for role, token in self.specials.items()}
        self.cls_id, self.sep_id, self.mask_id, self.pad_id = (
            ids["cls"],
            ids["sep"],
            ids["mask"],
            ids.get("pad", 0),
        )
        self.unk_id = ids.get("unk", self.mask_id)  # Byte-level tokenizers need none.

    @staticmethod
    def numbered(tokens: Mapping[int, str]) -> tuple[str, ...]:
        """In the order of their ids. A line that vocab.txt repeated leaves a gap in tokenizer.json's."""
        if max(tokens) >= 2 * len(tokens):
            raise BertsmithError(
                f"The tokenizer has {len(tokens):,} tokens, but an id of {max(tokens):,}. Mend it."
            )
        return tuple(tokens.get(index, f"[unused_id{index}]") for index in range(max(tokens) + 1))

    @functools.cached_property
    def spellings(self) -> list[str]:
        """By id, the token's text, after a space if it begins a word."""
        return [
            token[len(CONTINUATION) :] if token.startswith(CONTINUATION) else f" {token}"
            for token in self.tokens
        ]

    @functools.cached_property
    def word_starts(self) -> np.ndarray:
        """By id, whether the token begins a word."""
        return np.array([text.startswith(" ") for text in self.spellings])

    @functools.cached_property
    def text_ids(self) -> np.ndarray:
        """Those that a text can have: all but the special tokens, though with [UNK]."""
        others = {token for role, token in self.specials.items() if role != "unk_token"}
        return np.flatnonzero([token not in others for token in self.tokens])

    def readable(self, index: int) -> str:
        return self.tokens[index]

    def to_dict(self) -> dict[str, Any]:
        """The arguments that make it again. See `vocabulary_from_dict`."""
        limit = {} if self.longest_word == MAX_WORD_CHARACTERS else {"longest_word": self.longest_word}
        return {"tokens": self.tokens, **limit}

    @classmethod
    def load(cls, path: str) -> "Vocabulary":
        tokens = read_tokens(path)
        try:
            return cls(tokens)
        except BertsmithError as error:
            raise BertsmithError(f"{path}: {error}") from None

    def save(self, path: str) -> None:
        files.write_text(files.as_path(path), self._text())

    @property
    def sha256(self) -> str:
        """The digest of the file that `save` writes, however the loaded one was saved."""
        return hashlib.sha256(self._text().encode()).hexdigest()

    def _text(self) -> str:
        return "\n".join(self.tokens) + "\n"

    def __len__(self) -> int:
        return len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.tokens == other.tokens

    def __hash__(self) -> int:
        return hash(self.tokens)

    def __reduce__(self) -> tuple[type["Vocabulary"], tuple]:
        return type(self), tuple(self.to_dict().values())


def read_tokens(path: str) -> list[str]:
    """The lines of a vocab.txt, whichever special tokens it has."""
    path = files.as_path(path)
    if files.is_dir(path):
        raise BertsmithError(f"{path} is a folder. Give the path of a vocab.txt.")
    if files.size(path) > _MAX_FILE_BYTES:
        raise BertsmithError(f"{path} is over {_MAX_FILE_BYTES >> 20} MB, too large for a vocab.txt.")
    text = files.read_text(path).replace("\r\n", "\n").replace("\r", "\n").rstrip("\n\t ")
    if not text:
        raise BertsmithError(f"{path} is empty. {_FORMAT}")
    if re.match(r'\s*\{\s*"[^"\n]*"\s*:', text):
        raise BertsmithError(
            f"{path} is JSON, like a tokenizer.json. {_FORMAT} Give the vocab.txt of the same model."
        )
    lines = text.split("\n")
    if tokens := _without_ids(lines):
        return tokens
    if "\t" in text and (column := re.search(r"\S *\t+ *\S", text)):
        line = text.count("\n", 0, column.start()) + 1
        raise BertsmithError(
            f"{path}, line {line}: a second column follows a tab, and it is not each line's number from 0. "
            f"{_FORMAT} If these are WordPiece tokens in the order of their ids, keep the first column with "
            "`cut -f1`. For a SentencePiece file of scores, make a vocabulary with `bertsmith vocab`."
        )
    # bert-base-chinese has U+2028 as a piece, with and without ##, and stripping would erase it.
    return [line.strip(" \t") if (token := line.strip()) in ("", CONTINUATION) else token for line in lines]


def _without_ids(lines: list[str]) -> list[str]:
    """The tokens, if each line has its own number after its token, or each has it before."""
    for pattern in (
        r" *(?P<token>[^ \t]*)[ \t]+(?P<id>\d+)[ \t]*",
        r"(?P<id>\d+)[ \t]+(?P<token>[^ \t]*)[ \t]*",
    ):
        rows = itertools.takewhile(bool, map(re.compile(pattern).fullmatch, lines))
        tokens = [row["token"] for index, row in enumerate(rows) if row and row["id"] == str(index)]
        if len(tokens) == len(lines):
            return tokens
    return []
