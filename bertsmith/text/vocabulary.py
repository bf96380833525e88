"""A WordPiece vocabulary."""

import functools
import hashlib
import itertools
import re
from collections.abc import Iterable

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError

PAD, UNK, CLS, SEP, MASK = SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
CONTINUATION = "##"
MAX_WORD_CHARACTERS = 200  # A longer word is [UNK].

_FORMAT = "A vocab.txt has one token a line and nothing else."
_MAX_FILE_BYTES = 64 << 20


class Vocabulary:
    """Tokens in the order of their ids. A token that is repeated has the id of its last line."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self.tokens = tuple(tokens)
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        if missing := [token for token in (UNK, CLS, SEP, MASK) if token not in self.ids]:
            raise BertsmithError(
                f"The vocabulary lacks {', '.join(missing)}. Add each on a line of its own at the end, "
                "or make a vocabulary with `bertsmith vocab`."
            )
        self.pad_id = self.ids.get(PAD, 0)
        self.unk_id, self.cls_id = self.ids[UNK], self.ids[CLS]
        self.sep_id, self.mask_id = self.ids[SEP], self.ids[MASK]

    @functools.cached_property
    def word_starts(self) -> np.ndarray:
        """By id, whether the token begins a word."""
        return np.array([not token.startswith(CONTINUATION) for token in self.tokens])

    @functools.cached_property
    def text_ids(self) -> np.ndarray:
        """Those that a text can have: all but the special tokens, though with [UNK]."""
        return np.flatnonzero([token not in (PAD, CLS, SEP, MASK) for token in self.tokens])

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

    def __reduce__(self) -> tuple[type["Vocabulary"], tuple[tuple[str, ...]]]:
        return Vocabulary, (self.tokens,)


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
