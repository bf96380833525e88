"""Published BERT-Base models against transformers. Each is a download of over 400 MB."""

import shutil

import pytest

from bertsmith.downstream.fill_mask import fill_mask
from bertsmith.formats.loading import load_model
from tests.formats.models import assert_same_model
from tests.peers.test_formats import assert_computes_like, exported, in_transformers


@pytest.mark.parametrize(
    ("name", "text", "answer", "pair"),
    [
        ("google-bert/bert-base-uncased", "The capital of France is [MASK].", "paris", "Naïve café, 3½ km²!"),
        ("google-bert/bert-base-chinese", "中国的首都是[MASK]京。", "北", "２００８年，BERT还没有出现。"),
    ],
)
def test_logits_and_round_trip(name, text, answer, pair, tmp_path):
    model, texts, pairs = load_model(name), [text, pair], [pair, "a"]
    job = {"model": name, "auto_class": "AutoModelForPreTraining", "texts": texts, "pairs": pairs}
    source = name
    for format in ("checkpoint", "saved_model", "huggingface"):
        source = exported(source, tmp_path / format, format)
    assert_same_model(load_model(source), model)
    theirs = in_transformers({"hub": job, "export": job | {"model": source}}, tmp_path)
    shutil.rmtree(tmp_path)
    assert theirs["export"] == theirs["hub"]
    print(f"{name}: largest difference {assert_computes_like(theirs['hub'], model, texts, pairs, 1e-3):.1e}")
    assert fill_mask(model, text)[0][0].token == answer
