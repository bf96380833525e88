"""Any `tokenizer.json`, through the `tokenizers` library: BPE, Unigram, or WordPiece with extras."""

import functools
import itertools
import json
import multiprocessing
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tokenizers

from bertsmith.errors import BertsmithError
from bertsmith.text.casing import Casing
from bertsmith.text.characters import continues_word
from bertsmith.text.framing import Framed
from bertsmith.text.vocabulary import CONTINUATION, Vocabulary

_UNMATCHED = "\U0010fffd"  # Put before a token that no text should give.
PART_OF_A_CHARACTER = "\ufffd"  # What a token of some of its bytes decodes to.


class JsonVocabulary(Vocabulary):
    """The tokens of a `tokenizer.json`, whose text is `spec`. `specials` is like `BERT_SPECIALS`."""

    def __init__(
        self, tokens: Sequence[str], spec: str, specials: Mapping[str, str], has_segments: bool
    ) -> None:
        super().__init__(tokens, specials=specials)
        self.spec, self.has_segments = spec, has_segments

    @classmethod
    def of(
        cls, backend: tokenizers.Tokenizer, specials: Mapping[str, str], has_segments: bool
    ) -> "JsonVocabulary":
        backend.no_padding()
        backend.no_truncation()
        by_id = {index: token for token, index in backend.get_vocab().items()}
        vocabulary = cls(cls.numbered(by_id), backend.to_str(), specials, has_segments)
        if (framed := backend.encode("").ids) != [vocabulary.cls_id, vocabulary.sep_id]:
            raise BertsmithError(
                f"it frames a text with {[by_id[index] for index in framed]}. An encoder's tokenizer "
                "must put one token before the text and one after it."
            )
        return vocabulary

    @functools.cached_property
    def backend(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_str(self.spec)

    @functools.cached_property
    def own_casing(self) -> Casing:
        normalizer = self.backend.normalizer
        seen = normalizer.normalize_str("É").strip("▁ ") if normalizer else "É"
        return Casing(seen.islower(), seen.isascii())

    @functools.cached_property
    def spellings(self) -> list[str]:
        """A decoder drops the space before a text's first token, so each is decoded after another."""
        pairs = [[self.mask_id, index] for index in range(len(self))]
        backend = self.backend if self.backend.decoder else _with_decoder(self.spec)
        skipped = len(backend.decode([self.mask_id], skip_special_tokens=False))
        texts = (text[skipped:] for text in backend.decode_batch(pairs, skip_special_tokens=False))
        return [text.removeprefix(f" {CONTINUATION}") or text for text in texts]  # If there is no decoder.

    @functools.cached_property
    def word_starts(self) -> np.ndarray:
        """By id, whether the token begins a word. As in WordPiece, punctuation and Chinese characters do."""
        firsts = (text[:1] or " " for text in self.spellings)
        starts = np.array([first != PART_OF_A_CHARACTER and not continues_word(first) for first in firsts])
        if "unk_token" in self.specials:
            # WordPiece's stands for a whole word. Others stand for characters in one, such as a rare mark.
            starts[self.unk_id] = self.spellings[self.unk_id].startswith(" ")
        return starts

    def readable(self, index: int) -> str:
        return self.spellings[index].strip() or self.tokens[index]

    def to_dict(self) -> dict[str, Any]:
        return {
            "tokens": self.tokens,
            "spec": self.spec,
            "specials": self.specials,
            "has_segments": self.has_segments,
        }


class JsonTokenizer:
    def __init__(self, vocabulary: JsonVocabulary) -> None:
        if multiprocessing.parent_process():  # Each of a pool's processes would start a thread for every CPU.
            os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        self.vocabulary: Vocabulary = vocabulary
        self._backend = _without_specials(vocabulary)
        pair = vocabulary.backend.encode("a", "a")
        first, second = (pair.sequence_ids.index(text) for text in (0, 1))
        self._between = pair.ids[first + pair.sequence_ids.count(0) : second]
        self._has_segments = vocabulary.has_segments and any(pair.type_ids)

    def encode(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids

    def encode_lines(self, lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        found = [each.ids for each in self._backend.encode_batch_fast(list(lines), add_special_tokens=False)]
        return np.fromiter(itertools.chain.from_iterable(found), np.int32), np.fromiter(
            map(len, found), np.int64
        )

    def encode_with_spans(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        found = self._backend.encode(text, add_special_tokens=False)
        return found.ids, found.offsets

    def frame(self, texts: Sequence[Sequence[int]]) -> Framed:
        ids = [self.vocabulary.cls_id, *texts[0]]
        if len(texts) == 1:
            return Framed(np.array([*ids, self.vocabulary.sep_id], np.int32), len(ids) + 1)
        ids += self._between
        return Framed(
            np.array([*ids, *texts[1], self.vocabulary.sep_id], np.int32), len(ids), self._has_segments
        )

    def ids_for_piece(self, spelling: str) -> list[int]:
        return self.encode(spelling) or [self.vocabulary.unk_id]


def _with_decoder(spec: str) -> tokenizers.Tokenizer:
    """Returns a tokenizer that was saved without a decoder, with the one that undoes its pre-tokenizer."""
    backend = tokenizers.Tokenizer.from_str(spec)
    pre_tokenizer = json.loads(spec)["pre_tokenizer"] or {}
    for step in pre_tokenizer.get("pretokenizers", [pre_tokenizer]):
        if step.get("type") == "ByteLevel":
            backend.decoder = tokenizers.decoders.ByteLevel()
        elif step.get("type") == "Metaspace":
            backend.decoder = tokenizers.decoders.Metaspace(step["replacement"])
    return backend


def _without_specials(vocabulary: JsonVocabulary) -> tokenizers.Tokenizer:
    """One for which a literal `<mask>` is text. Other added tokens still match, and every id stays."""
    spec, specials = json.loads(vocabulary.spec), set(vocabulary.specials.values())
    pieces = spec["model"]["vocab"]
    own = {piece for piece, _ in pieces} if isinstance(pieces, list) else pieces
    if isinstance(pieces, list):  # Unigram would find them among its pieces too.
        for entry in pieces:
            if entry[0] in specials:
                entry[0] = _UNMATCHED + entry[0]
    # Added tokens that the model lacks are numbered in their order, so these must keep their places.
    spec["added_tokens"] = [
        token | {"content": _UNMATCHED + token["content"]} if token["content"] in specials else token
        for token in spec["added_tokens"]
        if token["content"] not in specials or token["content"] not in own
    ]
    return tokenizers.Tokenizer.from_str(json.dumps(spec))
