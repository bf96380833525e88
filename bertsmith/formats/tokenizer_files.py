"""A folder's tokenizer: `vocab.txt` or `tokenizer.json`, and transformers' settings beside them."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import tokenizers
from tokenizers import processors

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import tokenizer_classes, unsupported_tokenizers
from bertsmith.formats.tokenizer_classes import LONGEST_WORD_OF_TRANSFORMERS
from bertsmith.text.casing import Casing, casing_from_json, guess_casing
from bertsmith.text.json_tokenizer import JsonVocabulary
from bertsmith.text.vocabulary import (
    BERT_SPECIALS,
    CONTINUATION,
    MAX_WORD_CHARACTERS,
    Vocabulary,
    read_tokens,
)

VOCAB_FILE, TOKENIZER_FILE, SETTINGS_FILE = "vocab.txt", "tokenizer.json", "tokenizer_config.json"
_CONFIG_FILE = "config.json"
_ADDED_FILE, _SPECIALS_FILE, _BPE_FILES = (
    "added_tokens.json",
    "special_tokens_map.json",
    ("vocab.json", "merges.txt"),
)

_OTHER_SPECIALS = {
    "cls_token": ("<s>", "<cls>", "<bos>"),
    "sep_token": ("</s>", "<sep>", "<eos>"),
    "mask_token": ("<mask>",),
    "pad_token": ("<pad>",),
    "unk_token": ("<unk>",),
}
_MATCHING = ("single_word", "lstrip", "rstrip", "normalized", "special")


def find_file(folder: str, name: str) -> str | None:
    path = os.path.join(folder, name)
    return path if files.exists(path) else None


def fetch_files(fetch: Callable[..., bool]) -> None:
    """Those of a model on the hub. `tokenizer.json` repeats what the older files hold."""
    fetch(SETTINGS_FILE)
    is_whole = fetch(TOKENIZER_FILE)
    for name in (_ADDED_FILE, _SPECIALS_FILE):
        fetch(name, needed=not is_whole)
    is_bpe = not is_whole and all(fetch(name, needed=False) for name in _BPE_FILES)
    has_wordpiece = fetch(VOCAB_FILE, needed=not (is_whole or is_bpe))
    if not (is_whole or is_bpe or has_wordpiece):  # The refusal names the file.
        for name in unsupported_tokenizers.SENTENCEPIECE_FILES:
            fetch(name, needed=False)


def read_object(folder: str, name: str) -> dict[str, Any]:
    """A JSON file's content, which is empty if the file is not there."""
    path = find_file(folder, name)
    content = files.read_json(path) if path else {}
    if not isinstance(content, dict):
        raise BertsmithError(f"{path} must hold a JSON object. Restore the file.")
    return content


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Names the files if a value in them is not one that transformers writes."""
    try:
        yield
    except Exception as error:
        # The `tokenizers` library raises plain Exception.
        if type(error) not in (Exception, AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise
        raise BertsmithError(
            f"{what} is not as transformers writes it ({error!r}). Save the model again with save_pretrained."
        ) from error


def read_casing(folder: str) -> Casing | None:
    """That of a WordPiece tokenizer, if its files say."""
    settings = read_object(folder, SETTINGS_FILE)
    with reading(f"The tokenizer in {folder or '.'}"):
        if settings.get("do_lower_case") is None or _follows_json(settings):
            normalizer = read_object(folder, TOKENIZER_FILE).get("normalizer") or {}
            if "lowercase" in normalizer:
                strips = None if _follows_json(settings) else settings.get("strip_accents")
                strips = normalizer.get("strip_accents") if strips is None else strips
                settings = {"do_lower_case": normalizer["lowercase"], "strip_accents": strips}
        if settings.get("do_lower_case") is None and settings.get("strip_accents") is None:
            return None
        return casing_from_json(
            {"do_lower_case": True} | {k: x for k, x in settings.items() if x is not None}
        )


def read_vocabulary(folder: str, *, name: str, longest_word: int | None = None) -> Vocabulary | None:
    """Our own WordPiece wherever that gives the same ids. `longest_word` is for one that bertsmith saved."""
    with reading(f"The tokenizer of {name}"):
        spec, settings = read_object(folder, TOKENIZER_FILE), read_object(folder, SETTINGS_FILE)
        settings = read_object(folder, _SPECIALS_FILE) | settings
        tokenizer_class = _named_class(folder)
        unsupported_tokenizers.check_word_splitter(tokenizer_class, name)
        added = _added_tokens(folder, spec, settings)
        if spec and not _is_berts(spec, settings):
            return _from_backend(tokenizers.Tokenizer.from_str(json.dumps(spec)), added, settings, name)
        if all(find_file(folder, each) for each in _BPE_FILES):
            if not spec:
                pieces = list(read_object(folder, _BPE_FILES[0]))
                unsupported_tokenizers.check_byte_level_bpe(pieces, tokenizer_class, name)
            return _from_backend(_byte_level_bpe(folder), added, settings, name)
        if path := find_file(folder, VOCAB_FILE):
            tokens = read_wordpiece_file(path, name=name).tokens
        elif spec:
            tokens = Vocabulary.numbered({index: token for token, index in spec["model"]["vocab"].items()})
        else:
            return None
        if spec and _follows_json(settings):
            longest_word = int(spec["model"]["max_input_chars_per_word"])
        elif not longest_word:
            longest_word = (
                LONGEST_WORD_OF_TRANSFORMERS if find_file(folder, _CONFIG_FILE) else MAX_WORD_CHARACTERS
            )
        vocabulary, cuts_chinese = (
            Vocabulary(tokens, longest_word),
            settings.get("tokenize_chinese_chars", True),
        )
        if cuts_chinese and added.keys() <= {*BERT_SPECIALS.values()}:
            return vocabulary
        spec = wordpiece_spec(vocabulary, read_casing(folder) or guess_casing(vocabulary))
        spec["normalizer"]["handle_chinese_chars"] = bool(cuts_chinese)
        return _from_backend(tokenizers.Tokenizer.from_str(json.dumps(spec)), added, settings, name)


def _named_class(folder: str) -> str:
    """Returns the tokenizer's class, which may be named in its own settings or in the model's config."""
    named = read_object(folder, SETTINGS_FILE).get("tokenizer_class")
    return str(named or _model_config(folder).get("tokenizer_class") or "")


def _model_config(folder: str) -> dict[str, Any]:
    with contextlib.suppress(BertsmithError):  # Whoever reads the config reports its faults.
        return read_object(folder, _CONFIG_FILE)
    return {}


def read_wordpiece_file(path: str, *, name: str) -> Vocabulary:
    """Reads a `vocab.txt` under any name, unless it or its folder shows another kind of tokenizer."""
    folder = os.path.dirname(path)
    is_the_folders = os.path.basename(path) == VOCAB_FILE
    unsupported_tokenizers.check_file(path)
    if is_the_folders and not find_file(folder, TOKENIZER_FILE):
        unsupported_tokenizers.check_wordpiece(folder, _named_class(folder), name)
    try:
        return Vocabulary.load(path)
    except BertsmithError:
        # To add the tokens that it lacks would not give the ids with which a model was trained.
        tokens = read_tokens(path)
        unsupported_tokenizers.check_counts(tokens, name)
        if is_the_folders and "model_type" in _model_config(folder):
            unsupported_tokenizers.refuse_sentencepiece(
                unsupported_tokenizers.find_sentencepiece(folder), name
            )
            missing = [token for token in BERT_SPECIALS.values() if token not in tokens]
            reason = f"its {VOCAB_FILE} lacks {', '.join(missing)}"
            raise unsupported_tokenizers.other_kind_refusal(name, reason) from None
        raise


def is_part_of_folder(path: str) -> bool:
    """Tells whether a file is one of those from which `read_vocabulary` reads its folder's tokenizer."""
    folder, base_name = os.path.split(path)
    is_bpe = base_name in _BPE_FILES and all(find_file(folder, each) for each in _BPE_FILES)
    return is_bpe or base_name == TOKENIZER_FILE


def read_json_file(path: str) -> Vocabulary:
    """A `tokenizer.json` on its own, under any name."""
    with reading(path):
        return _from_backend(tokenizers.Tokenizer.from_str(files.read_text(path)), {}, {}, path)


def lower_cased(vocabulary: JsonVocabulary) -> JsonVocabulary:
    if vocabulary.own_casing.do_lower_case:
        return vocabulary
    spec = json.loads(vocabulary.spec)
    steps = [{"type": "Lowercase"}, spec["normalizer"]]
    spec["normalizer"] = {"type": "Sequence", "normalizers": [step for step in steps if step]}
    return JsonVocabulary(vocabulary.tokens, json.dumps(spec), vocabulary.specials, vocabulary.has_segments)


def _follows_json(settings: dict[str, Any]) -> bool:
    return settings.get("tokenizer_class") in tokenizer_classes.FOLLOWING_JSON


def _is_berts(spec: dict[str, Any], settings: dict[str, Any]) -> bool:
    model, normalizer = spec["model"], spec.get("normalizer") or {}
    kinds = normalizer.get("type"), (spec.get("pre_tokenizer") or {}).get("type")
    has_names = all(_content(settings.get(role) or token) == token for role, token in BERT_SPECIALS.items())
    return (
        kinds == ("BertNormalizer", "BertPreTokenizer")
        and normalizer["clean_text"]
        and normalizer["handle_chinese_chars"]
        and model.get("continuing_subword_prefix") == CONTINUATION
        and "merges" not in model  # Older files do not state their model's type.
        and has_names
        and all(token in model["vocab"] for token in BERT_SPECIALS.values() if token != "[PAD]")
    )


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _added_tokens(folder: str, spec: dict[str, Any], settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """How each is matched, in the order of their ids. transformers has kept them in four places."""
    numbered = [(index, {"content": token}) for token, index in read_object(folder, _ADDED_FILE).items()]
    numbered += [(token["id"], token) for token in spec.get("added_tokens", ())]
    numbered += [(int(index), token) for index, token in settings.get("added_tokens_decoder", {}).items()]
    found: dict[str, Any] = {
        token["content"]: token for _, token in sorted(numbered, key=lambda pair: pair[0])
    }
    extra = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or ()
    for token in map(_content, extra.values() if isinstance(extra, dict) else extra):
        found.setdefault(token, {"special": True, "normalized": False})
    return {token: {key: found[token][key] for key in _MATCHING if key in found[token]} for token in found}


def _byte_level_bpe(folder: str) -> tokenizers.Tokenizer:
    """RoBERTa's, from the two files that came before `tokenizer.json`."""
    lines = files.read_text(os.path.join(folder, _BPE_FILES[1])).splitlines()
    merges: Any = [tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(read_object(folder, _BPE_FILES[0]), merges))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    sep, cls = (_with_id(backend, token) for token in ("</s>", "<s>"))
    backend.post_processor = processors.RobertaProcessing(sep, cls, add_prefix_space=False)
    return backend


def _with_id(backend: tokenizers.Tokenizer, token: str) -> tuple[str, int]:
    return token, backend.get_vocab()[token]


def _from_backend(
    backend: tokenizers.Tokenizer, added: dict[str, dict[str, Any]], settings: dict[str, Any], name: str
) -> JsonVocabulary:
    known = {token.content for token in backend.get_added_tokens_decoder().values()}
    backend.add_tokens(
        [tokenizers.AddedToken(token, **added[token]) for token in added if token not in known]
    )
    if "add_prefix_space" in settings and isinstance(
        backend.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel
    ):
        backend.pre_tokenizer.add_prefix_space = bool(settings["add_prefix_space"])
    backend.no_padding()
    specials = {}
    for role, usual in _OTHER_SPECIALS.items():
        candidates = _content(settings.get(role) or ""), BERT_SPECIALS[role], *usual
        if found := next(
            (token for token in candidates if token and backend.token_to_id(token) is not None), None
        ):
            specials[role] = found
    framed = backend.encode("").tokens
    if backend.encode("").ids != list(map(backend.token_to_id, framed)):
        raise ValueError(f"its post_processor and its vocabulary have different ids for {framed}")
    if len(framed) == 2:
        specials |= {"cls_token": framed[0], "sep_token": framed[1]}
    elif not framed and {"cls_token", "sep_token"} <= specials.keys():  # As after training a new tokenizer.
        sep, cls = [_with_id(backend, specials[role]) for role in ("sep_token", "cls_token")]
        if str(settings.get("tokenizer_class")).startswith("Roberta"):
            has_prefix = bool(settings.get("add_prefix_space"))
            backend.post_processor = processors.RobertaProcessing(sep, cls, add_prefix_space=has_prefix)
        else:
            backend.post_processor = processors.BertProcessing(sep, cls)
    backend.add_special_tokens([token for token in specials.values() if token not in known | added.keys()])
    has_segments = "token_type_ids" in settings.get("model_input_names", ["token_type_ids"])
    try:
        return JsonVocabulary.of(backend, specials, has_segments)
    except BertsmithError as error:
        raise BertsmithError(f"The tokenizer of {name} cannot be used: {error}") from None


def wordpiece_spec(vocabulary: Vocabulary, casing: Casing) -> dict[str, Any]:
    """Our own tokenizer as a `tokenizer.json`."""
    ids, (cls, sep, unk) = vocabulary.ids, (BERT_SPECIALS[f"{role}_token"] for role in ("cls", "sep", "unk"))
    matching = dict.fromkeys(_MATCHING, False) | {"special": True}
    specials = sorted(set(special_names(vocabulary).values()), key=ids.__getitem__)
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": ids[each], "content": each, **matching} for each in specials],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": casing.strip_accents,
            "lowercase": casing.do_lower_case,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": [sep, ids[sep]], "cls": [cls, ids[cls]]},
        "decoder": {"type": "WordPiece", "prefix": CONTINUATION, "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": unk,
            "continuing_subword_prefix": CONTINUATION,
            "max_input_chars_per_word": vocabulary.longest_word,
            "vocab": ids,
        },
    }


def special_names(vocabulary: Vocabulary) -> dict[str, str]:
    return vocabulary.specials | {"pad_token": vocabulary.tokens[vocabulary.pad_id]}


def write(
    folder: str,
    vocabulary: Vocabulary,
    casing: Casing,
    *,
    has_segments: bool,
    for_javascript: bool = False,
    truncation: Any = None,
    **more: Any,
) -> None:
    """The two files that transformers and the `tokenizers` library read. `more` are settings."""
    settings = tokenizer_classes.class_settings(
        vocabulary, has_segments=has_segments, for_javascript=for_javascript
    )
    if isinstance(vocabulary, JsonVocabulary):
        spec, has_segments = json.loads(vocabulary.spec), has_segments and vocabulary.has_segments
    else:
        spec = wordpiece_spec(vocabulary, casing)
        settings |= dataclasses.asdict(casing) | {"tokenize_chinese_chars": True}
    inputs = (
        ["input_ids", "token_type_ids", "attention_mask"] if has_segments else ["input_ids", "attention_mask"]
    )
    settings |= {"model_input_names": inputs, **more, **special_names(vocabulary)}
    files.write_text(
        os.path.join(folder, TOKENIZER_FILE),
        json.dumps(spec | {"truncation": truncation}, ensure_ascii=False),
    )
    files.write_json(os.path.join(folder, SETTINGS_FILE), settings)
