"""Text to WordPiece ids. For text inside a TensorFlow graph, see `bertsmith.text.graph_tokenizer`."""

from bertsmith.text import characters
from bertsmith.text.tokenizer import (
    BasicTokenizer,
    Encoder,
    FullTokenizer,
    WordpieceTokenizer,
    convert_by_vocab,
    convert_ids_to_tokens,
    convert_to_unicode,
    convert_tokens_to_ids,
    load_vocab,
    printable_text,
    validate_case_matches_checkpoint,
    whitespace_tokenize,
)
from bertsmith.text.vocabulary import Casing, Vocabulary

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

# Private in google-research/bert, but scripts written for it call them.
_is_control = characters.is_control
_is_punctuation = characters.is_punctuation
_is_whitespace = characters.is_whitespace
