"""Each architecture at each `--model_size`, through each format that holds it. tests/long has full widths."""

import dataclasses
import json
from typing import get_args

import pytest

import bertsmith
from bertsmith.formats.export import ExportFormat
from bertsmith.formats.loading import load_model
from bertsmith.model import ARCHITECTURES
from bertsmith.model.architecture import ModelSize
from bertsmith.model.config_files import config_from_transformers, read_config
from tests.formats.encoders import with_random_weights
from tests.formats.models import VOCABULARY, assert_same_weights, save_run

SIZES = get_args(ModelSize)
KINDS_AND_FORMATS = [
    (kind, format)
    for kind in ARCHITECTURES
    for format in get_args(ExportFormat)
    if kind == "bert" or format in ("huggingface", "onnx")
]


def assert_survives_export(config, format, folder):
    """The export itself runs an ONNX file or a SavedModel, and compares its outputs with ours."""
    vocabulary_size = len(VOCABULARY)
    model = with_random_weights(dataclasses.replace(config, vocab_size=vocabulary_size), spread=0.02)
    run = save_run(model, folder / "run")
    bertsmith.export(bertsmith.ExportOptions(checkpoint=run, export_dir=folder / "out", format=format))
    copy = load_model(folder / "out")
    assert copy.config == model.config
    kept = {
        name: value for name, value in model.weights.items() if copy.has("pooler") or "pooler" not in name
    }
    assert_same_weights(copy.weights, kept)


def config_of(kind, size):
    config = ARCHITECTURES[kind].of_size(size, vocab_size=30_000)
    if hasattr(config, "first_position"):
        config.first_position = VOCABULARY.pad_id + 1
    return config


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_config_survives_both_of_its_files(kind, size, tmp_path):
    config = config_of(kind, size)
    (tmp_path / "bert_config.json").write_text(config.to_json_string())
    assert read_config(str(tmp_path / "bert_config.json")) == config
    theirs = json.loads(json.dumps({"model_type": kind, **config.to_transformers()}))
    assert config_from_transformers(theirs, source="config.json") == config


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_every_depth_survives_the_huggingface_format(kind, size, tmp_path):
    narrow = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    assert_survives_export(dataclasses.replace(config_of(kind, size), **narrow), "huggingface", tmp_path)


@pytest.mark.parametrize(("kind", "format"), KINDS_AND_FORMATS)
def test_the_tiny_size_survives_every_format(kind, format, tmp_path):
    assert_survives_export(config_of(kind, "tiny"), format, tmp_path)


@pytest.mark.parametrize("period", [1, 2, 3, 5])
@pytest.mark.parametrize("layers", [1, 2, 3, 4])
def test_a_modernbert_keeps_its_period_however_few_its_layers(layers, period):
    config = ARCHITECTURES["modernbert"](9, num_hidden_layers=layers, global_attn_every_n_layers=period)
    theirs = {"model_type": "modernbert", **config.to_transformers()}
    assert config_from_transformers(theirs, source="config.json") == config
    del theirs["global_attn_every_n_layers"]  # As transformers 5 saves it.
    assert config_from_transformers(theirs, source="config.json").layer_types() == config.layer_types()


@pytest.mark.parametrize("kind", ["distilbert", "modernbert"])
def test_a_new_size_for_an_extended_vocabulary_keeps_the_architecture(cli, kind, tmp_path):
    start = save_run(
        with_random_weights(ARCHITECTURES[kind].of_size("tiny", vocab_size=73)), tmp_path / "start"
    )
    (tmp_path / "text").write_text("the ferry leaves the harbour\n" * 20)
    flags = {"input_file": tmp_path / "text", "vocab_size": 80, "output_dir": tmp_path / "out"}
    cli("vocab", extend=start, model_size="mini", **flags)
    config = read_config(str(tmp_path / "out/bert_config.json"))
    assert config == ARCHITECTURES[kind].of_size("mini", vocab_size=config.vocab_size)
