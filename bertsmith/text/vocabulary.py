"""A model's tokens. This class is WordPiece's, and `JsonVocabulary` extends it to any other."""

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError

PAD = "[PAD]"
UNK = "[UNK]"
CLS = "[CLS]"
SEP = "[SEP]"
MASK = "[MASK]"
SPECIAL_TOKENS = (PAD, UNK, CLS, SEP, MASK)
# This maps each role, as transformers calls it, to its token.
BERT_SPECIALS = {"pad_token": PAD, "unk_token": UNK, "cls_token": CLS, "sep_token": SEP, "mask_token": MASK}
CONTINUATION = "##"
MAX_WORD_CHARACTERS = 200  # A longer word is [UNK], unless a model has another limit.

_FORMAT = "A vocab.txt has one token a line and nothing else."
_MAX_FILE_BYTES = 64 << 20
_JSON_START = re.compile(r'\s*\{\s*"[^"\n]*"\s*:')
_SECOND_COLUMN = re.compile(r"\S *\t+ *\S")
_TOKEN_THEN_ID = re.compile(r" *(?P<token>[^ \t]*)[ \t]+(?P<id>\d+)[ \t]*")
_ID_THEN_TOKEN = re.compile(r"(?P<id>\d+)[ \t]+(?P<token>[^ \t]*)[ \t]*")


class Vocabulary:
    """Tokens in the order of their ids. A token that is repeated has the id of its last line."""

    # This is the `Casing` of a tokenizer that leaves no choice, as a `tokenizer.json` does.
    own_casing: Any = None

    def __init__(
        self,
        tokens: Iterable[str],
        longest_word: int = MAX_WORD_CHARACTERS,
        *,
        specials: Mapping[str, str] = BERT_SPECIALS,
    ) -> None:
        self.tokens = tuple(tokens)
        self.longest_word = longest_word
        # Only transformers' files set another limit, so that tells whose rules a model was trained with.
        self.follows_transformers = longest_word != MAX_WORD_CHARACTERS
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        self.specials = {role: token for role, token in specials.items() if token in self.ids}

        required_roles = ["cls_token", "sep_token", "mask_token"]
        if specials is BERT_SPECIALS:  # WordPiece needs [UNK], which a byte-level tokenizer does not.
            required_roles.insert(0, "unk_token")
        missing = [BERT_SPECIALS[role] for role in required_roles if role not in self.specials]
        if missing:
            raise BertsmithError(
                f"The vocabulary lacks {', '.join(missing)}. Add each on a line of its own at the end, "
                "or make a vocabulary with `bertsmith vocab`."
            )

        special_ids = {role: self.ids[token] for role, token in self.specials.items()}
        self.cls_id = special_ids["cls_token"]
        self.sep_id = special_ids["sep_token"]
        self.mask_id = special_ids["mask_token"]
        self.pad_id = special_ids.get("pad_token", 0)
        self.unk_id = special_ids.get("unk_token", self.mask_id)

    @staticmethod
    def numbered(tokens: Mapping[int, str]) -> tuple[str, ...]:
        """Returns the tokens in the order of their ids, with a stand-in for each id that has none.

        A line that a vocab.txt repeats leaves such a gap in the tokenizer.json that is made from it.
        """
        if max(tokens) >= 2 * len(tokens):
            raise BertsmithError(
                f"The tokenizer has {len(tokens):,} tokens, but an id of {max(tokens):,}. Mend it."
            )
        return tuple(tokens.get(index, f"[unused_id{index}]") for index in range(max(tokens) + 1))

    @functools.cached_property
    def spellings(self) -> list[str]:
        """Returns, by id, the token's text, after a space if it begins a word."""
        return [
            token[len(CONTINUATION) :] if token.startswith(CONTINUATION) else f" {token}"
            for token in self.tokens
        ]

    @functools.cached_property
    def word_starts(self) -> np.ndarray:
        """Returns, by id, whether the token begins a word."""
        return np.array([text.startswith(" ") for text in self.spellings])

    @functools.cached_property
    def text_ids(self) -> np.ndarray:
        """Returns the ids that a text can have: that of [UNK], and those of all ordinary tokens."""
        never_in_text = {token for role, token in self.specials.items() if role != "unk_token"}
        return np.flatnonzero([token not in never_in_text for token in self.tokens])

    def readable(self, index: int) -> str:
        """Returns a token as it is shown to the user."""
        return self.tokens[index]

    def to_dict(self) -> dict[str, Any]:
        """Returns the arguments that make this vocabulary again, in order, for `vocabulary_from_dict`."""
        arguments: dict[str, Any] = {"tokens": self.tokens}
        if self.longest_word != MAX_WORD_CHARACTERS:
            arguments["longest_word"] = self.longest_word
        return arguments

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
        """Returns the digest of the file that `save` writes, however the loaded one was saved."""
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
    """Returns the tokens of a vocab.txt, whichever special tokens it has."""
    path = files.as_path(path)
    if files.is_dir(path):
        raise BertsmithError(f"{path} is a folder. Give the path of a vocab.txt.")
    if files.size(path) > _MAX_FILE_BYTES:
        raise BertsmithError(f"{path} is over {_MAX_FILE_BYTES >> 20} MB, too large for a vocab.txt.")
    text = files.read_text(path).replace("\r\n", "\n").replace("\r", "\n").rstrip("\n\t ")
    if not text:
        raise BertsmithError(f"{path} is empty. {_FORMAT}")
    if _JSON_START.match(text):
        raise BertsmithError(
            f"{path} is JSON, like a tokenizer.json. {_FORMAT} Give the vocab.txt of the same model."
        )

    lines = text.split("\n")
    for pattern in (_TOKEN_THEN_ID, _ID_THEN_TOKEN):
        tokens = _tokens_of_numbered_lines(lines, pattern)
        if tokens is not None:
            return tokens
    column = _SECOND_COLUMN.search(text) if "\t" in text else None
    if column:
        line = text.count("\n", 0, column.start()) + 1
        raise BertsmithError(
            f"{path}, line {line}: a second column follows a tab, and it is not each line's number from 0. "
            f"{_FORMAT} If these are WordPiece tokens in the order of their ids, keep the first column with "
            "`cut -f1`. For a SentencePiece file of scores, make a vocabulary with `bertsmith vocab`."
        )
    return [_token_on(line) for line in lines]


def _token_on(line: str) -> str:
    token = line.strip()
    if token in ("", CONTINUATION):
        # bert-base-chinese has U+2028 as a piece, with and without ##, and a full strip would erase it.
        return line.strip(" \t")
    return token


def _tokens_of_numbered_lines(lines: list[str], pattern: re.Pattern[str]) -> list[str] | None:
    """Returns the tokens if every line matches the pattern with its own number as the id, or else None."""
    tokens = []
    for index, line in enumerate(lines):
        match = pattern.fullmatch(line)
        if match is None or match["id"] != str(index):
            return None
        tokens.append(match["token"])
    return tokens
