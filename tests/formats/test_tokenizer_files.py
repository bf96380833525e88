"""Other people's tokenizers give their own tokens, also after an export. tests/peers has transformers."""

import json

import pytest

from bertsmith.formats.loading import load_model
from tests.formats import foreign
from tests.formats.encoders import byte_level_vocabulary, random_encoder
from tests.formats.foreign import LONG_WORD, TOKENIZERS
from tests.formats.models import save_run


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


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": False}),
        ({"add_prefix_space": True}, {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": True}),
        ({"lowercase": True}, {"tokenizer_class": "PreTrainedTokenizerFast"}),  # RoBERTa's would drop that.
    ],
)
def test_a_tokenizer_like_robertas_gets_the_class_that_obeys_add_prefix_space(
    options, expected, cli, tmp_path
):
    model = random_encoder("roberta", byte_level_vocabulary(tmp_path / "bpe.json", **options))
    cli("export", checkpoint=save_run(model, tmp_path / "run"), export_dir=tmp_path / "out")
    assert expected.items() <= json.loads((tmp_path / "out/tokenizer_config.json").read_text()).items()
    assert load_model(tmp_path / "out").tokenizer.encode("The cat") == model.tokenizer.encode("The cat")


def test_an_onnx_export_has_a_class_with_segments_that_keeps_our_long_words(cli, run, tmp_path):
    cli("export", checkpoint=run, export_dir=tmp_path / "out", format="onnx")
    (tmp_path / "out/bertsmith.json").unlink()
    settings = json.loads((tmp_path / "out/tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] == "ConvBertTokenizer"
    assert tokens(tmp_path / "out", LONG_WORD) == "a" + " ##a" * 149
