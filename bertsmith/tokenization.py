"""The interface of the original's tokenization.py, and the faster `Encoder` that gives the same ids."""

import collections
import re
from collections.abc import Container, Iterable, Mapping
from typing import Any, TypeVar

from bertsmith.errors import BertsmithError
from bertsmith.text import characters
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import MAX_WORD_CHARACTERS, UNK, Vocabulary, read_tokens
from bertsmith.text.wordpiece import BertTokenizer, split_pieces

__all__ = [
    "BasicTokenizer",
    "Casing",
    "Encoder",
    "FullTokenizer",
    "Vocabulary",
    "WordpieceTokenizer",
    "convert_by_vocab",
    "convert_ids_to_tokens",
    "convert_to_unicode",
    "convert_tokens_to_ids",
    "load_vocab",
    "printable_text",
    "validate_case_matches_checkpoint",
    "whitespace_tokenize",
]

Key = TypeVar("Key")
Value = TypeVar("Value")

_RELEASED_CHECKPOINT = re.compile(
    r"(?:^|/)(?P<name>(?:wwm_)?(?P<kind>uncased|multilingual|chinese|cased|multi_cased)_L-\d+_H-\d+_A-\d+)"
    r"/bert_model\.ckpt"
)

Encoder = BertTokenizer  # Inside the package, an encoder is a model.

# These are private in google-research/bert, but scripts written for it call them.
_is_control = characters.is_control
_is_punctuation = characters.is_punctuation
_is_whitespace = characters.is_whitespace


class BasicTokenizer:
    """Cleans text and cuts it at spaces, punctuation and Chinese characters."""

    def __init__(self, do_lower_case: bool = True, *, strip_accents: bool | None = None) -> None:
        self.do_lower_case = do_lower_case
        self.strip_accents = strip_accents

    def tokenize(self, text: str | bytes) -> list[str]:
        casing = Casing(self.do_lower_case, self.strip_accents)
        return characters.split_words(convert_to_unicode(text), casing)


class WordpieceTokenizer:
    """Cuts words that spaces separate into pieces: "unaffable" may give "un", "##aff", "##able"."""

    def __init__(
        self, vocab: Container[str], unk_token: str = UNK, max_input_chars_per_word: int = MAX_WORD_CHARACTERS
    ) -> None:
        self.vocab = vocab
        self.unk_token = unk_token
        self.max_input_chars_per_word = max_input_chars_per_word

    def tokenize(self, text: str | bytes) -> list[str]:
        pieces = []
        for word in convert_to_unicode(text).split():
            pieces += split_pieces(word, self.vocab, self.max_input_chars_per_word) or [self.unk_token]
        return pieces


class FullTokenizer:
    """Applies `BasicTokenizer`, and then `WordpieceTokenizer`."""

    def __init__(
        self, vocab_file: str, do_lower_case: bool = True, *, strip_accents: bool | None = None
    ) -> None:
        self.vocab = load_vocab(vocab_file)
        self.inv_vocab = {index: token for token, index in self.vocab.items()}
        self.basic_tokenizer = BasicTokenizer(do_lower_case, strip_accents=strip_accents)
        self.wordpiece_tokenizer = WordpieceTokenizer(self.vocab)

    def tokenize(self, text: str | bytes) -> list[str]:
        return self.wordpiece_tokenizer.tokenize(" ".join(self.basic_tokenizer.tokenize(text)))

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        return convert_by_vocab(self.vocab, tokens)

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return convert_by_vocab(self.inv_vocab, ids)


def load_vocab(vocab_file: str) -> collections.OrderedDict[str, int]:
    """Maps each token to its line number, counted from 0."""
    return collections.OrderedDict((token, index) for index, token in enumerate(read_tokens(vocab_file)))


def convert_by_vocab(vocab: Mapping[Key, Value], items: Iterable[Key]) -> list[Value]:
    return [vocab[item] for item in items]


def convert_tokens_to_ids(vocab: Mapping[str, int], tokens: Iterable[str]) -> list[int]:
    return convert_by_vocab(vocab, tokens)


def convert_ids_to_tokens(inv_vocab: Mapping[int, str], ids: Iterable[int]) -> list[str]:
    return convert_by_vocab(inv_vocab, ids)


def convert_to_unicode(text: Any) -> str:
    """Passes a string through, and decodes bytes as UTF-8, leaving out those that are not."""
    if not isinstance(text, str | bytes):
        raise BertsmithError(f"Text must be str or bytes, not {type(text).__name__}.")
    return text if isinstance(text, str) else text.decode("utf-8", "ignore")


def printable_text(text: str | bytes) -> str:
    return convert_to_unicode(text)


def whitespace_tokenize(text: str) -> list[str]:
    return text.split()


def validate_case_matches_checkpoint(do_lower_case: bool, init_checkpoint: str | None) -> None:
    """Refuses a casing that contradicts the folder name of one of Google's released checkpoints."""
    released = _RELEASED_CHECKPOINT.search(str(init_checkpoint or ""))
    if released is None:
        return
    is_lower_cased = released["kind"] not in ("cased", "multi_cased")
    if bool(do_lower_case) != is_lower_cased:
        raise BertsmithError(
            f"--init_checkpoint={init_checkpoint} is {released['name']}, which was trained on "
            f"{'lower-cased' if is_lower_cased else 'cased'} text. Pass --do_lower_case={is_lower_cased}."
        )
