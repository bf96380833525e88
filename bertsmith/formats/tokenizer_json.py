"""Builds tokenizers of the `tokenizers` library, as transformers would from the same files.

A `spec` is the content of a `tokenizer.json`, a `backend` is the library's tokenizer for it, and `settings`
are those of transformers' `tokenizer_config.json`.
"""

import json
from typing import Any

import tokenizers
from tokenizers import processors

from bertsmith.errors import BertsmithError
from bertsmith.text.casing import Casing
from bertsmith.text.json_tokenizer import JsonVocabulary
from bertsmith.text.vocabulary import BERT_SPECIALS, CLS, CONTINUATION, PAD, SEP, UNK, Vocabulary

# This maps each added token to its `MATCHING_OPTIONS`, which say how it is found in a text.
AddedTokens = dict[str, dict[str, Any]]
MATCHING_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")

# Besides BERT's own, these are the usual names of the special tokens.
_OTHER_SPECIALS = {
    "cls_token": ("<s>", "<cls>", "<bos>"),
    "sep_token": ("</s>", "<sep>", "<eos>"),
    "mask_token": ("<mask>",),
    "pad_token": ("<pad>",),
    "unk_token": ("<unk>",),
}


def backend_of(spec: dict[str, Any]) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(json.dumps(spec))


def token_text(token: str | dict[str, Any]) -> str:
    """Returns the text of a token, which transformers writes either as a string or as an object."""
    return token if isinstance(token, str) else token["content"]


def is_berts(spec: dict[str, Any], settings: dict[str, Any]) -> bool:
    """Returns whether a `tokenizer.json` describes BERT's own WordPiece, with BERT's special tokens."""
    model = spec["model"]
    normalizer = spec.get("normalizer") or {}
    pre_tokenizer = spec.get("pre_tokenizer") or {}
    has_berts_names = all(
        token_text(settings.get(role) or token) == token for role, token in BERT_SPECIALS.items()
    )
    return (
        normalizer.get("type") == "BertNormalizer"
        and pre_tokenizer.get("type") == "BertPreTokenizer"
        and normalizer["clean_text"]
        and normalizer["handle_chinese_chars"]
        and model.get("continuing_subword_prefix") == CONTINUATION
        and "merges" not in model  # Older files do not state their model's type.
        and has_berts_names
        and all(token in model["vocab"] for token in BERT_SPECIALS.values() if token != PAD)
    )


def wordpiece_spec(vocabulary: Vocabulary, casing: Casing) -> dict[str, Any]:
    """Returns our own tokenizer as a `tokenizer.json`."""
    ids = vocabulary.ids
    matching = dict.fromkeys(MATCHING_OPTIONS, False) | {"special": True}
    specials = sorted(set(special_names(vocabulary).values()), key=lambda token: ids[token])
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": ids[token], "content": token, **matching} for token in specials],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": casing.strip_accents,
            "lowercase": casing.do_lower_case,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": [SEP, ids[SEP]], "cls": [CLS, ids[CLS]]},
        "decoder": {"type": "WordPiece", "prefix": CONTINUATION, "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": UNK,
            "continuing_subword_prefix": CONTINUATION,
            "max_input_chars_per_word": vocabulary.longest_word,
            "vocab": ids,
        },
    }


def special_names(vocabulary: Vocabulary) -> dict[str, str]:
    """Returns the token for each role. transformers needs one to pad with, so one is always named."""
    return vocabulary.specials | {"pad_token": vocabulary.tokens[vocabulary.pad_id]}


def lower_cased(vocabulary: JsonVocabulary) -> JsonVocabulary:
    """Returns a tokenizer that lower-cases a text before it does anything else."""
    if vocabulary.own_casing.do_lower_case:
        return vocabulary
    spec = json.loads(vocabulary.spec)
    normalizers = [{"type": "Lowercase"}]
    if spec["normalizer"]:
        normalizers.append(spec["normalizer"])
    spec["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
    return JsonVocabulary(vocabulary.tokens, json.dumps(spec), vocabulary.specials, vocabulary.has_segments)


def byte_level_bpe(ids: dict[str, int], merges_text: str) -> tokenizers.Tokenizer:
    """Returns RoBERTa's tokenizer, from the contents of its `vocab.json` and its `merges.txt`."""
    lines = [line for line in merges_text.splitlines() if line and not line.startswith("#version")]
    merges: Any = [tuple(line.split(" ")) for line in lines]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.post_processor = processors.RobertaProcessing(
        _with_id(backend, "</s>"), _with_id(backend, "<s>"), add_prefix_space=False
    )
    return backend


def vocabulary_of(
    backend: tokenizers.Tokenizer, added: AddedTokens, settings: dict[str, Any], name: str
) -> JsonVocabulary:
    """Applies transformers' settings and added tokens to a backend, and returns its vocabulary."""
    already_added = {token.content for token in backend.get_added_tokens_decoder().values()}
    new_tokens = [token for token in added if token not in already_added]
    backend.add_tokens([tokenizers.AddedToken(token, **added[token]) for token in new_tokens])
    is_byte_level = isinstance(backend.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel)
    if is_byte_level and "add_prefix_space" in settings:
        backend.pre_tokenizer.add_prefix_space = bool(settings["add_prefix_space"])
    backend.no_padding()

    specials = _find_specials(backend, settings)
    frame = _frame_of_empty_text(backend)
    if len(frame) == 2:
        specials["cls_token"], specials["sep_token"] = frame
    elif not frame and "cls_token" in specials and "sep_token" in specials:
        # A newly trained tokenizer has no post-processor, and transformers then supplies one.
        backend.post_processor = _default_post_processor(backend, specials, settings)
    backend.add_special_tokens(
        [token for token in specials.values() if token not in already_added and token not in added]
    )

    has_segments = "token_type_ids" in settings.get("model_input_names", ["token_type_ids"])
    try:
        return JsonVocabulary.of(backend, specials, has_segments)
    except BertsmithError as error:
        raise BertsmithError(f"The tokenizer of {name} cannot be used: {error}") from None


def _find_specials(backend: tokenizers.Tokenizer, settings: dict[str, Any]) -> dict[str, str]:
    """Returns the token for each role: the one that the settings name, or else one with a usual name."""
    specials = {}
    for role, other_names in _OTHER_SPECIALS.items():
        named = token_text(settings.get(role) or "")
        for token in (named, BERT_SPECIALS[role], *other_names):
            if token and backend.token_to_id(token) is not None:
                specials[role] = token
                break
    return specials


def _frame_of_empty_text(backend: tokenizers.Tokenizer) -> list[str]:
    """Returns the special tokens that the backend puts around a text."""
    encoding = backend.encode("")
    if encoding.ids != [backend.token_to_id(token) for token in encoding.tokens]:
        raise ValueError(f"its post_processor and its vocabulary have different ids for {encoding.tokens}")
    return encoding.tokens


def _default_post_processor(
    backend: tokenizers.Tokenizer, specials: dict[str, str], settings: dict[str, Any]
) -> Any:
    sep = _with_id(backend, specials["sep_token"])
    cls = _with_id(backend, specials["cls_token"])
    if str(settings.get("tokenizer_class")).startswith("Roberta"):
        return processors.RobertaProcessing(sep, cls, add_prefix_space=bool(settings.get("add_prefix_space")))
    return processors.BertProcessing(sep, cls)


def _with_id(backend: tokenizers.Tokenizer, token: str) -> tuple[str, int]:
    return token, backend.get_vocab()[token]
