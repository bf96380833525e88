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

_UNMATCHED = "\U0010fffd"  # This goes before a token that no text should give.
PART_OF_A_CHARACTER = "\ufffd"  # A token with only some of a character's bytes decodes to this.


class JsonVocabulary(Vocabulary):
    """The tokens of a `tokenizer.json`, whose text is `spec`. `specials` is like `BERT_SPECIALS`."""

    def __init__(
        self, tokens: Sequence[str], spec: str, specials: Mapping[str, str], has_segments: bool
    ) -> None:
        super().__init__(tokens, specials=specials)
        self.spec = spec
        self.has_segments = has_segments

    @classmethod
    def of(
        cls, backend: tokenizers.Tokenizer, specials: Mapping[str, str], has_segments: bool
    ) -> "JsonVocabulary":
        """Returns the vocabulary of one of the library's tokenizers, if it frames texts for an encoder."""
        backend.no_padding()
        backend.no_truncation()
        by_id = {index: token for token, index in backend.get_vocab().items()}
        vocabulary = cls(cls.numbered(by_id), backend.to_str(), specials, has_segments)
        framed = backend.encode("").ids
        if framed != [vocabulary.cls_id, vocabulary.sep_id]:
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
        """Returns the casing that the tokenizer imposes, as seen from what it does to "É"."""
        normalizer = self.backend.normalizer
        normalized = normalizer.normalize_str("É").strip("▁ ") if normalizer else "É"
        return Casing(do_lower_case=normalized.islower(), strip_accents=normalized.isascii())

    @functools.cached_property
    def spellings(self) -> list[str]:
        backend = self.backend if self.backend.decoder else _with_decoder(self.spec)
        # A decoder drops the space before a text's first token, so each token is decoded after the mask.
        mask_text = backend.decode([self.mask_id], skip_special_tokens=False)
        pairs = [[self.mask_id, index] for index in range(len(self))]
        spellings = []
        for text in backend.decode_batch(pairs, skip_special_tokens=False):
            spelling = text[len(mask_text) :]
            # A WordPiece that has no decoder leaves its ## in.
            spellings.append(spelling.removeprefix(f" {CONTINUATION}") or spelling)
        return spellings

    @functools.cached_property
    def word_starts(self) -> np.ndarray:
        """Returns, by id, whether a token begins a word. Punctuation and Chinese characters always do."""
        starts = np.array([_begins_word(spelling) for spelling in self.spellings])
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
    """The `Tokenizer` of a `JsonVocabulary`."""

    def __init__(self, vocabulary: JsonVocabulary) -> None:
        if multiprocessing.parent_process():  # Each of a pool's processes would start a thread for every CPU.
            os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        self.vocabulary: Vocabulary = vocabulary
        self._backend = _without_specials(vocabulary)

        # An example shows which special tokens stand between two texts.
        pair = vocabulary.backend.encode("a", "a")
        first_end = pair.sequence_ids.index(0) + pair.sequence_ids.count(0)
        second_start = pair.sequence_ids.index(1)
        self._separator_ids = pair.ids[first_end:second_start]
        self._has_segments = vocabulary.has_segments and any(pair.type_ids)

    def encode(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids

    def encode_lines(self, lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        encodings = self._backend.encode_batch_fast(list(lines), add_special_tokens=False)
        ids_of_lines = [encoding.ids for encoding in encodings]
        ids = np.fromiter(itertools.chain.from_iterable(ids_of_lines), np.int32)
        lengths = np.fromiter(map(len, ids_of_lines), np.int64)
        return ids, lengths

    def encode_with_spans(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        encoding = self._backend.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def frame(self, texts: Sequence[Sequence[int]]) -> Framed:
        if len(texts) == 1:
            ids = [self.vocabulary.cls_id, *texts[0], self.vocabulary.sep_id]
            return Framed(np.array(ids, np.int32), second_start=len(ids))
        segment_a = [self.vocabulary.cls_id, *texts[0], *self._separator_ids]
        segment_b = [*texts[1], self.vocabulary.sep_id]
        return Framed(np.array(segment_a + segment_b, np.int32), len(segment_a), self._has_segments)

    def ids_for_piece(self, spelling: str) -> list[int]:
        return self.encode(spelling) or [self.vocabulary.unk_id]


def _begins_word(spelling: str) -> bool:
    if not spelling:
        return True
    return spelling[0] != PART_OF_A_CHARACTER and not continues_word(spelling[0])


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
    """Returns a tokenizer to which a literal `<mask>` is text. Other added tokens match, and all ids stay."""
    spec = json.loads(vocabulary.spec)
    specials = set(vocabulary.specials.values())

    model_vocab = spec["model"]["vocab"]
    if isinstance(model_vocab, list):
        # This is Unigram's list of [piece, score]. It would find the special tokens among its pieces too.
        model_tokens = {piece for piece, _ in model_vocab}
        for piece_and_score in model_vocab:
            if piece_and_score[0] in specials:
                piece_and_score[0] = _UNMATCHED + piece_and_score[0]
    else:
        model_tokens = set(model_vocab)

    added_tokens = []
    for token in spec["added_tokens"]:
        text = token["content"]
        if text not in specials:
            added_tokens.append(token)
        elif text not in model_tokens:
            # Added tokens that the model lacks are numbered in their order, so this one must keep its place.
            added_tokens.append(token | {"content": _UNMATCHED + text})
    spec["added_tokens"] = added_tokens
    return tokenizers.Tokenizer.from_str(json.dumps(spec))
