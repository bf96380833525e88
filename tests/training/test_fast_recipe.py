import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from bertsmith.formats.loading import load_model
from bertsmith.model.weights import discover, initial_values, using_weights
from bertsmith.modeling import BertConfig, BertModel
from bertsmith.training import fast_start
from bertsmith.training.run_summary import read_settings
from tests.training import support


@pytest.mark.parametrize(
    ("width", "heads", "layers"), [(128, 2, 2), (256, 4, 4), (96, 3, 1), (128, 1, 2), (312, 12, 2)]
)
def test_every_head_starts_by_looking_at_its_neighbour(width, heads, layers):
    config = dataclasses.replace(BertConfig(500, width, layers, heads, 4 * width), type_vocab_size=2)
    ids = np.random.default_rng(0).integers(500, size=(4, 128), dtype=np.int32)
    weights = initial_values(discover(lambda: BertModel(config, False, ids)), 0)
    weights |= fast_start.local_attention(config, np.random.default_rng(0))
    with using_weights({name: tf.constant(value, tf.float32) for name, value in weights.items()}):
        attention = BertModel(config, False, ids).get_attention_probabilities()
    offsets = [1, -1, 2, -2, 3, -3, 4, -4] * 3
    for head, offset in zip(np.concatenate(np.mean(attention, 1)), offsets, strict=False):
        shares = {distance: head.diagonal(distance).mean() for distance in range(-16, 17)}
        assert max(shares, key=shares.get) == offset and shares[offset] > 0.2


def test_it_leaves_an_ordinary_bert_and_flags_win_over_it(pretrain, tmp_path):
    pretrain(recipe="fast", learning_rate=0, dynamic_masking=False)
    settings, model = read_settings(str(tmp_path / "run")), load_model(tmp_path / "run")
    assert (settings["optimizer"], settings["learning_rate"], settings["dynamic_masking"]) == (
        "AdamW",
        0,
        False,
    )
    assert model.config == support.CONFIG
    bias = model.weights["cls/predictions/output_bias"]
    assert model.vocabulary.tokens[bias.argmax()] in ("the", ".") and np.exp(bias).sum() == pytest.approx(1)
