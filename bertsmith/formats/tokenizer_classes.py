"""Chooses the `tokenizer_class` of an export. Other libraries take part of their behaviour from that name."""

import json
import logging
from typing import Any

import tokenizers

from bertsmith.text.json_tokenizer import JsonTokenizer, JsonVocabulary
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

LONGEST_WORD_OF_TRANSFORMERS = 100  # Its BertTokenizer has this limit, whatever tokenizer.json says.
ANY_CLASS = "PreTrainedTokenizerFast"
# transformers.js gives segment ids only under the names of BERT and its relatives. Under this one alone,
# transformers also keeps the normalizer and the longest word of tokenizer.json.
ANY_CLASS_WITH_SEGMENTS = "ConvBertTokenizer"
# Under these names, transformers follows tokenizer.json and not the settings beside it.
FOLLOWING_JSON = (ANY_CLASS, ANY_CLASS_WITH_SEGMENTS, "TokenizersBackend")

_BPE_EXTRAS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges")


def class_settings(vocabulary: Vocabulary, *, has_segments: bool, for_javascript: bool) -> dict[str, Any]:
    """Returns the class, and the settings that it needs in order to give the ids that bertsmith gives."""
    if isinstance(vocabulary, JsonVocabulary):
        if _is_robertas(vocabulary):
            return _roberta_settings(vocabulary)
        if has_segments and for_javascript:
            return _settings_for_segments(vocabulary)
        return {"tokenizer_class": ANY_CLASS}
    if has_segments and vocabulary.longest_word == LONGEST_WORD_OF_TRANSFORMERS:
        return {"tokenizer_class": "BertTokenizer"}
    if has_segments and for_javascript:
        return {"tokenizer_class": ANY_CLASS_WITH_SEGMENTS}
    return {"tokenizer_class": ANY_CLASS}


def _is_robertas(vocabulary: JsonVocabulary) -> bool:
    """Returns whether RobertaTokenizer, which keeps only the pieces and merges, builds this tokenizer."""
    spec = json.loads(vocabulary.spec)
    model = spec["model"]
    pre_tokenizer = spec["pre_tokenizer"] or {}
    has_every_byte = all(byte in vocabulary.ids for byte in tokenizers.pre_tokenizers.ByteLevel.alphabet())
    has_its_steps = (
        model["type"] == "BPE"
        and not any(model.get(key) for key in _BPE_EXTRAS)
        and (has_every_byte or not model["unk_token"])
        and not spec["normalizer"]
        and pre_tokenizer.get("type") == "ByteLevel"
        and pre_tokenizer["use_regex"]
    )
    if not has_its_steps:
        return False
    pair = JsonTokenizer(vocabulary).frame([[], []])
    robertas_frame = [vocabulary.cls_id, vocabulary.sep_id, vocabulary.sep_id, vocabulary.sep_id]
    return not pair.has_segments and pair.input_ids.tolist() == robertas_frame


def _roberta_settings(vocabulary: JsonVocabulary) -> dict[str, Any]:
    """Returns the settings under which RobertaTokenizer gives this tokenizer's ids and offsets.

    Only this class obeys `add_prefix_space=True`, which a program needs to tag words that it has split.
    """
    # The span of a second word shows whether offsets leave out the space before a token.
    text = "a a"
    last_start, _ = vocabulary.backend.encode(text, add_special_tokens=False).offsets[-1]
    return {
        "tokenizer_class": "RobertaTokenizer",
        "add_prefix_space": json.loads(vocabulary.spec)["pre_tokenizer"]["add_prefix_space"],
        "trim_offsets": text[last_start] != " ",
        "bos_token": vocabulary.specials["cls_token"],
        "eos_token": vocabulary.specials["sep_token"],
        "unk_token": vocabulary.specials.get("unk_token"),  # Otherwise the class would add its own.
    }


def _settings_for_segments(vocabulary: JsonVocabulary) -> dict[str, Any]:
    """Returns the settings under which transformers.js gives this tokenizer's segment ids, if any do.

    In transformers, the class for that imposes BERT's frame on a pair, so it suits only that frame.
    """
    pair = JsonTokenizer(vocabulary).frame([[], []])
    if not pair.has_segments:
        return {"tokenizer_class": ANY_CLASS}
    if pair.input_ids.tolist() != [vocabulary.cls_id, vocabulary.sep_id, vocabulary.sep_id]:
        logger.warning(
            "No tokenizer class of transformers.js gives this model's segment ids by default. "
            "There, call the tokenizer with return_token_type_ids: true."
        )
        return {"tokenizer_class": ANY_CLASS}
    normalizer = json.loads(vocabulary.spec)["normalizer"] or {}
    return {
        "tokenizer_class": ANY_CLASS_WITH_SEGMENTS,
        "do_lower_case": vocabulary.own_casing.do_lower_case,
        "strip_accents": vocabulary.own_casing.strip_accents,
        "tokenize_chinese_chars": normalizer.get("handle_chinese_chars", True),
        "unk_token": vocabulary.specials.get("unk_token"),  # Otherwise the class would add its own.
    }
