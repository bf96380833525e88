import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from bertsmith import CreateDataOptions, create_data
from bertsmith.execution.weights import discover, initial_values, using_weights
from bertsmith.formats.history import read_history
from bertsmith.formats.loading import load_model
from bertsmith.modeling import BertConfig, BertModel
from bertsmith.pretraining import fast_start
from bertsmith.runs.stored import read_settings
from tests.data.support import write_vocabulary
from tests.pretraining import support


def first_attention(width, heads, layers, ids, pairs):
    config = dataclasses.replace(BertConfig(500, width, layers, heads, 4 * width), type_vocab_size=2)
    weights = initial_values(discover(lambda: BertModel(config, False, ids)), 0)
    weights |= fast_start.first_attention(config, np.random.default_rng(0), pairs=pairs)
    with using_weights({name: tf.constant(value, tf.float32) for name, value in weights.items()}):
        return np.array(BertModel(config, False, ids).get_attention_probabilities())


@pytest.mark.parametrize(("width", "heads"), [(128, 4), (256, 4), (312, 12)])
def test_for_pairs_an_early_head_finds_the_same_token_and_a_late_one_looks_everywhere(width, heads):
    ids = np.tile(np.random.default_rng(0).permutation(500)[None, :64], 2).astype(np.int32)
    early, late = first_attention(width, heads, 2, ids, pairs=True)[:, 0]
    assert early[0].diagonal(1).mean() > 0.2
    assert early[-1].diagonal(64).mean() > 0.3 and early[-1].diagonal(-64).mean() > 0.3
    assert late[-1].max() < 4 / 128


@pytest.mark.parametrize(
    ("width", "heads", "layers", "pairs"),
    [(128, 2, 2, True), (256, 4, 4, False), (96, 3, 1, True), (128, 1, 2, True), (312, 12, 2, False)],
)
def test_without_pairs_or_heads_to_spare_every_head_looks_at_its_neighbour(width, heads, layers, pairs):
    ids = np.random.default_rng(0).integers(500, size=(4, 128), dtype=np.int32)
    attention = first_attention(width, heads, layers, ids, pairs)
    offsets = [1, -1, 2, -2, 3, -3, 4, -4] * 3
    for head, offset in zip(np.concatenate(np.mean(attention, 1)), offsets, strict=False):
        shares = {distance: head.diagonal(distance).mean() for distance in range(-16, 17)}
        assert max(shares, key=shares.get) == offset and shares[offset] > 0.2


def test_it_leaves_an_ordinary_bert_and_flags_win_over_it(pretrain, tmp_path):
    pretrain(recipe="fast", learning_rate=0, dynamic_masking=False)
    settings, model = read_settings(str(tmp_path / "run")), load_model(tmp_path / "run")
    assert (settings["optimizer"], settings["learning_rate"], settings["dynamic_masking"]) == (
        "adamw",
        0,
        False,
    )
    assert model.config == support.CONFIG
    bias = model.weights["cls/predictions/output_bias"]
    assert model.vocabulary.tokens[bias.argmax()] in ("the", ".") and np.exp(bias).sum() == pytest.approx(1)


@pytest.mark.slow
def test_it_learns_to_read_context_while_the_original_recipe_is_on_its_plateau(pretrain, tmp_path):
    """Each word follows from its neighbours. A model that ignores them has a loss near log(40), or 3.7."""
    starts = np.random.default_rng(0).integers(40, size=400)
    lines = (" ".join(f"w{(start + place) % 40}" for place in range(14)) for start in starts)
    (tmp_path / "text").write_text("\n\n".join(lines))
    vocab_file = write_vocabulary(tmp_path / "vocab", (f"w{number}" for number in range(40)))
    for name, seed in (("train", 1), ("held", 2)):
        paths = {"input_file": tmp_path / "text", "vocab_file": vocab_file, "output_file": tmp_path / name}
        settings = {"max_seq_length": 16, "max_predictions_per_seq": 3, "next_sentence_prediction": False}
        create_data(
            CreateDataOptions(random_seed=seed, dupe_factor=10 if seed == 1 else 1, **paths, **settings)
        )
    (tmp_path / "config").write_text(
        BertConfig(45, 64, 1, 2, 64, max_position_embeddings=16).to_json_string()
    )

    def held_out_loss(recipe, rate):
        flags = {"input_file": tmp_path / "train", "eval_file": tmp_path / "held", "eval_batch_size": 400}
        flags |= {"num_train_steps": 100, "num_warmup_steps": 10, "train_batch_size": 32, "recipe": recipe}
        run = tmp_path / f"{recipe}-{rate}"
        pretrain(bert_config_file=tmp_path / "config", output_dir=run, learning_rate=rate, **flags)
        return read_history(str(run))[-1]["masked_lm_loss"]

    losses = [held_out_loss("fast", 6e-3), *(held_out_loss("original", rate) for rate in (2e-3, 6e-3))]
    assert losses[0] < min(losses[1:]) / 2
