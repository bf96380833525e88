"""A folder's tokenizer: `vocab.txt` or `tokenizer.json`, and transformers' settings beside them.

In errors, `name` is what the user calls the model.
"""

import dataclasses
import json
import os
from typing import Any

import tokenizers

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import tokenizer_classes, tokenizer_json, unsupported_tokenizers
from bertsmith.formats.model_folder import Fetch, has_file, read_object, read_object_if_sound, reading
from bertsmith.formats.tokenizer_json import MATCHING_OPTIONS, AddedTokens
from bertsmith.text.casing import Casing, casing_from_json, guess_casing
from bertsmith.text.json_tokenizer import JsonVocabulary
from bertsmith.text.vocabulary import BERT_SPECIALS, MAX_WORD_CHARACTERS, Vocabulary, read_tokens

VOCAB_FILE = "vocab.txt"
TOKENIZER_FILE = "tokenizer.json"
SETTINGS_FILE = "tokenizer_config.json"

_MODEL_CONFIG_FILE = "config.json"
# transformers wrote these before there was a `tokenizer.json`, which repeats what they hold.
_ADDED_TOKENS_FILE = "added_tokens.json"
_SPECIAL_TOKENS_FILE = "special_tokens_map.json"
_BPE_VOCAB_FILE = "vocab.json"
_BPE_MERGES_FILE = "merges.txt"


def fetch_files(fetch: Fetch) -> None:
    """Fetches the tokenizer's files of a model on the hub."""
    fetch(SETTINGS_FILE)
    has_json = fetch(TOKENIZER_FILE)
    fetch(_ADDED_TOKENS_FILE, needed=not has_json)
    fetch(_SPECIAL_TOKENS_FILE, needed=not has_json)
    has_bpe = not has_json and fetch(_BPE_VOCAB_FILE, needed=False) and fetch(_BPE_MERGES_FILE, needed=False)
    has_wordpiece = fetch(VOCAB_FILE, needed=not (has_json or has_bpe))
    if not (has_json or has_bpe or has_wordpiece):
        # We cannot read these, but the refusal names the one that the model has.
        for name in unsupported_tokenizers.SENTENCEPIECE_FILES:
            fetch(name, needed=False)


def read_casing(folder: str) -> Casing | None:
    """Returns the casing of a WordPiece tokenizer, if its files say it."""
    settings = read_object(folder, SETTINGS_FILE)
    with reading(f"The tokenizer in {folder or '.'}"):
        do_lower_case = settings.get("do_lower_case")
        strip_accents = settings.get("strip_accents")
        follows_json = _follows_json(settings)
        if follows_json or do_lower_case is None:
            normalizer = read_object(folder, TOKENIZER_FILE).get("normalizer") or {}
            if "lowercase" in normalizer:
                do_lower_case = normalizer["lowercase"]
                if follows_json or strip_accents is None:
                    strip_accents = normalizer.get("strip_accents")

        if do_lower_case is None and strip_accents is None:
            return None
        if do_lower_case is None:
            do_lower_case = True  # This is the default of transformers.
        return casing_from_json({"do_lower_case": do_lower_case, "strip_accents": strip_accents})


def read_vocabulary(folder: str, *, name: str, longest_word: int | None = None) -> Vocabulary | None:
    """Returns the folder's vocabulary, if it has one, as our own WordPiece wherever that gives the same ids.

    `longest_word` is the limit that bertsmith noted, if it saved this tokenizer.
    """
    with reading(f"The tokenizer of {name}"):
        spec = read_object(folder, TOKENIZER_FILE)
        settings = read_object(folder, _SPECIAL_TOKENS_FILE) | read_object(folder, SETTINGS_FILE)
        tokenizer_class = _named_class(folder)
        unsupported_tokenizers.check_word_splitter(tokenizer_class, name)
        added = _added_tokens(folder, spec, settings)

        if spec and not tokenizer_json.is_berts(spec, settings):
            return tokenizer_json.vocabulary_of(tokenizer_json.backend_of(spec), added, settings, name)

        if _has_bpe_files(folder):
            ids = read_object(folder, _BPE_VOCAB_FILE)
            if not spec:
                unsupported_tokenizers.check_byte_level_bpe(list(ids), tokenizer_class, name)
            merges = files.read_text(os.path.join(folder, _BPE_MERGES_FILE))
            return tokenizer_json.vocabulary_of(
                tokenizer_json.byte_level_bpe(ids, merges), added, settings, name
            )

        tokens = _wordpiece_tokens(folder, spec, name)
        if tokens is None:
            return None
        vocabulary = Vocabulary(tokens, _longest_word(folder, spec, settings, longest_word))
        cuts_chinese = bool(settings.get("tokenize_chinese_chars", True))
        if cuts_chinese and all(token in BERT_SPECIALS.values() for token in added):
            return vocabulary

        # Our own WordPiece matches no added tokens, and always cuts between Chinese characters.
        spec = tokenizer_json.wordpiece_spec(vocabulary, read_casing(folder) or guess_casing(vocabulary))
        spec["normalizer"]["handle_chinese_chars"] = cuts_chinese
        return tokenizer_json.vocabulary_of(tokenizer_json.backend_of(spec), added, settings, name)


def read_wordpiece_file(path: str, *, name: str) -> Vocabulary:
    """Reads a `vocab.txt` under any name, unless it or its folder shows another kind of tokenizer."""
    folder, base_name = os.path.split(path)
    belongs_to_folder = base_name == VOCAB_FILE
    unsupported_tokenizers.check_file(path)
    if belongs_to_folder and not has_file(folder, TOKENIZER_FILE):
        unsupported_tokenizers.check_wordpiece(folder, _named_class(folder), name)
    try:
        return Vocabulary.load(path)
    except BertsmithError:
        # That error advises adding the special tokens, which would not give a trained model its own ids.
        tokens = read_tokens(path)
        unsupported_tokenizers.check_counts(tokens, name)
        if belongs_to_folder and "model_type" in read_object_if_sound(folder, _MODEL_CONFIG_FILE):
            sentencepiece_file = unsupported_tokenizers.find_sentencepiece(folder)
            unsupported_tokenizers.refuse_sentencepiece(sentencepiece_file, name)
            missing = [token for token in BERT_SPECIALS.values() if token not in tokens]
            reason = f"its {VOCAB_FILE} lacks {', '.join(missing)}"
            raise unsupported_tokenizers.other_kind_refusal(name, reason) from None
        raise


def read_json_file(path: str) -> Vocabulary:
    """Reads a `tokenizer.json` under any name, without regard to the files beside it."""
    with reading(path):
        backend = tokenizers.Tokenizer.from_str(files.read_text(path))
        return tokenizer_json.vocabulary_of(backend, added={}, settings={}, name=path)


def is_part_of_folder(path: str) -> bool:
    """Returns whether a file is one of those from which `read_vocabulary` reads its folder's tokenizer."""
    folder, base_name = os.path.split(path)
    if base_name in (_BPE_VOCAB_FILE, _BPE_MERGES_FILE):
        return _has_bpe_files(folder)
    return base_name == TOKENIZER_FILE


def write(
    folder: str,
    vocabulary: Vocabulary,
    casing: Casing,
    *,
    has_segments: bool,
    for_javascript: bool = False,
    truncation: dict[str, Any] | None = None,
    **more_settings: Any,
) -> None:
    """Writes the two files that transformers and the `tokenizers` library read."""
    settings = tokenizer_classes.class_settings(
        vocabulary, has_segments=has_segments, for_javascript=for_javascript
    )
    if isinstance(vocabulary, JsonVocabulary):
        spec = json.loads(vocabulary.spec)
        has_segments = has_segments and vocabulary.has_segments
    else:
        spec = tokenizer_json.wordpiece_spec(vocabulary, casing)
        settings |= dataclasses.asdict(casing)
        settings["tokenize_chinese_chars"] = True
    spec["truncation"] = truncation
    files.write_text(os.path.join(folder, TOKENIZER_FILE), json.dumps(spec, ensure_ascii=False))

    if has_segments:
        settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    else:
        settings["model_input_names"] = ["input_ids", "attention_mask"]
    settings |= more_settings
    settings |= tokenizer_json.special_names(vocabulary)
    files.write_json(os.path.join(folder, SETTINGS_FILE), settings)


def _has_bpe_files(folder: str) -> bool:
    return has_file(folder, _BPE_VOCAB_FILE) and has_file(folder, _BPE_MERGES_FILE)


def _named_class(folder: str) -> str:
    """Returns the tokenizer's class, which may be named in its own settings or in the model's config."""
    named = read_object(folder, SETTINGS_FILE).get("tokenizer_class")
    if not named:  # Whoever reads the model's config reports its faults.
        named = read_object_if_sound(folder, _MODEL_CONFIG_FILE).get("tokenizer_class")
    return str(named or "")


def _follows_json(settings: dict[str, Any]) -> bool:
    """Returns whether transformers obeys `tokenizer.json` where these settings say otherwise."""
    return settings.get("tokenizer_class") in tokenizer_classes.FOLLOWING_JSON


def _wordpiece_tokens(folder: str, spec: dict[str, Any], name: str) -> tuple[str, ...] | None:
    if has_file(folder, VOCAB_FILE):
        return read_wordpiece_file(os.path.join(folder, VOCAB_FILE), name=name).tokens
    if spec:
        return Vocabulary.numbered({index: token for token, index in spec["model"]["vocab"].items()})
    return None


def _longest_word(folder: str, spec: dict[str, Any], settings: dict[str, Any], noted: int | None) -> int:
    """Returns the most characters in a word that is not [UNK], as in the model's training."""
    if spec and _follows_json(settings):
        return int(spec["model"]["max_input_chars_per_word"])
    if noted:
        return noted
    if has_file(folder, _MODEL_CONFIG_FILE):
        return tokenizer_classes.LONGEST_WORD_OF_TRANSFORMERS
    return MAX_WORD_CHARACTERS


def _added_tokens(folder: str, spec: dict[str, Any], settings: dict[str, Any]) -> AddedTokens:
    """Returns the added tokens in the order of their ids. transformers has kept them in four places."""
    with_ids = []
    for text, token_id in read_object(folder, _ADDED_TOKENS_FILE).items():
        with_ids.append((token_id, {"content": text}))
    for token in spec.get("added_tokens", ()):
        with_ids.append((token["id"], token))
    for token_id, token in settings.get("added_tokens_decoder", {}).items():
        with_ids.append((int(token_id), token))
    with_ids.sort(key=lambda id_and_token: id_and_token[0])
    tokens: AddedTokens = {token["content"]: token for _, token in with_ids}

    without_ids = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or ()
    if isinstance(without_ids, dict):
        without_ids = without_ids.values()
    for token in without_ids:
        tokens.setdefault(tokenizer_json.token_text(token), {"special": True, "normalized": False})

    return {
        text: {option: token[option] for option in MATCHING_OPTIONS if option in token}
        for text, token in tokens.items()
    }
