"""Other people's tokenizers give their own tokens, also after an export. tests/peers has transformers."""

import json

import pytest

from bertsmith.formats.loading import load_model
from tests.formats import foreign
from tests.formats.foreign import LONG_WORD, TOKENIZERS


def tokens(folder, text):
    model = load_model(folder)
    return " ".join(model.vocabulary.tokens[index] for index in model.tokenizer.encode(text))


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("plain", "The Café", "the cafe"),
        ("plain", LONG_WORD, "[UNK]"),
        ("markers", "The [unused0] cat", "the [unused0] cat"),
        ("markers", "[SEP]", "[UNK] s ##e ##p [UNK]"),
        ("added", "the covid cat", "the covid cat"),
        ("accents", "The Café", "the café"),
        ("accents without tokenizer.json", "The Café", "the café"),
        ("normalizer", "ｃａｔ The", "cat [UNK]"),
        ("bpe", "The cat sat", "The Ġcat Ġsat"),
        ("bpe", "<mask></s>", "< m a s k > < / s >"),
    ],
)
def test_a_published_tokenizer_and_its_export(kind, text, expected, cli, tmp_path):
    folder = TOKENIZERS[kind](tmp_path / "model")
    cli("export", checkpoint=folder, export_dir=tmp_path / "export", format="huggingface")
    assert tokens(folder, text) == tokens(tmp_path / "export", text) == expected


def test_the_normalizer_that_was_saved_holds_under_any_class(tmp_path):
    assert tokens(foreign.with_normalizer(tmp_path / "model", "BertTokenizer"), "ｃａｔ") == "cat"


def test_our_export_keeps_a_word_of_150_characters_even_without_its_notes(transformers_folder):
    (transformers_folder / "bertsmith.json").unlink()
    assert tokens(transformers_folder, LONG_WORD) == "a" + " ##a" * 149
    settings = json.loads((transformers_folder / "tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] == "PreTrainedTokenizerFast"  # BertTokenizer would stop at 100.


def test_a_format_that_would_lose_the_markers_says_so(cli, tmp_path):
    folder = TOKENIZERS["markers"](tmp_path / "model")
    refused = cli("export", checkpoint=folder, export_dir=tmp_path / "out", format="checkpoint", status=1)
    assert "cannot hold this tokenizer" in refused.err
