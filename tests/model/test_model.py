import math

import numpy as np
import pytest
import tensorflow as tf

from bertsmith import modeling, pretraining
from bertsmith.execution.context import Execution, executing
from bertsmith.execution.keys import fold_in
from bertsmith.execution.weights import discover, using_weights
from bertsmith.formats import checkpoint
from bertsmith.model import heads
from bertsmith.model.architecture import count_parameters
from bertsmith.modeling import BertConfig, BertModel
from tests.data.support import read
from tests.pretraining.support import FIXTURES, RECORDS, read_results

v1 = tf.compat.v1
CONFIG = BertConfig.from_json_file(FIXTURES / "training/bert_config.json")
START = str(FIXTURES / "training/start")
IDS = np.random.default_rng(0).integers(5, 86, (2, 9), np.int32)


def model(ids=IDS, **arguments):
    with using_weights({name: tf.constant(value) for name, value in checkpoint.read(START).items()}):
        return BertModel(CONFIG, False, ids, **arguments)


def test_bert_base_has_110m_parameters():
    config = BertConfig.of_size("base", vocab_size=30522)
    weights = discover(lambda: BertModel(config, False, IDS))
    assert sum(math.prod(w.shape) for w in weights.values()) == count_parameters(config) == 109_482_240


def test_the_originals_way_in_a_plain_session_gives_its_losses():
    records = read(RECORDS)
    rows = np.arange(24) % len(records["input_ids"])  # The original evaluated three batches of eight.
    with tf.Graph().as_default(), v1.Session() as session:
        given = {n: v1.placeholder(tf.as_dtype(v.dtype), [None, v.shape[1]]) for n, v in records.items()}
        bert = BertModel(CONFIG, False, given["input_ids"], given["input_mask"], given["segment_ids"], True)
        masks = (given[f"masked_lm_{name}"] for name in ("positions", "ids", "weights"))
        losses = [
            pretraining.get_masked_lm_output(
                CONFIG, bert.get_sequence_output(), bert.get_embedding_table(), *masks
            )[0],
            pretraining.get_next_sentence_output(
                CONFIG, bert.get_pooled_output(), given["next_sentence_labels"]
            )[0],
        ]
        assignments, found = modeling.get_assignment_map_from_checkpoint(v1.trainable_variables(), START)
        assert {w.op.name: tuple(w.shape) for w in v1.trainable_variables()} == checkpoint.shapes(START)
        assert all(weight.name in found for weight in v1.trainable_variables())
        v1.train.init_from_checkpoint(START, assignments)
        session.run(v1.global_variables_initializer())
        losses = session.run(losses, {given[name]: records[name][rows] for name in given})
    expected = read_results(FIXTURES / "training")
    assert losses == pytest.approx([expected["masked_lm_loss"], expected["next_sentence_loss"]], abs=1e-4)


def test_scopes_are_named_as_in_the_original():
    def three():
        for scope in (None, None, "teacher"):
            BertModel(CONFIG, False, IDS, scope=scope)

    assert {name.split("/")[0] for name in discover(three)} == {"bert", "bert_1", "teacher"}


def test_padding_changes_nothing():
    padded = model(np.pad(IDS, [(0, 0), (0, 5)]), input_mask=np.tile(np.arange(14) < 9, (2, 1)))
    np.testing.assert_allclose(padded.get_sequence_output()[:, :9], model().get_sequence_output(), atol=1e-5)


def test_output_positions_give_those_rows_of_the_whole_output():
    positions = np.array([[0, 3, 8], [0, 5, 5]], np.int32)
    whole, part = model(), model(output_positions=positions)
    expected = np.take_along_axis(whole.get_sequence_output().numpy(), positions[..., None], 1)
    np.testing.assert_allclose(part.get_sequence_output(), expected, atol=1e-5)
    np.testing.assert_allclose(part.get_pooled_output(), whole.get_pooled_output(), atol=1e-5)


def test_cross_entropy_and_its_gradient_equal_tensorflows():
    logits = tf.constant(np.random.default_rng(0).normal(0, 30, (2, 9, 86)), tf.float32)

    def with_gradient(function):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            losses = function(logits=logits, labels=IDS)
        return losses, tape.gradient(losses, logits, tf.cast(IDS, tf.float32) / 86)

    pairs = map(with_gradient, (heads.cross_entropy, tf.nn.sparse_softmax_cross_entropy_with_logits))
    for ours, theirs in zip(*pairs, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_dropout_keeps_its_rate_and_is_independent_across_steps_sites_and_neighbours():
    def masks(step):
        with executing(Execution(dropout_key=fold_in(0, step))):
            return [modeling.dropout(tf.ones([8, 64, 128]), 0.25).numpy() for _ in range(2)]

    first, second_site = masks(0)
    np.testing.assert_array_equal(masks(0)[0], first)
    assert np.unique(first) == pytest.approx([0, 4 / 3]) and first.mean() == pytest.approx(1, abs=0.01)
    for other in (second_site, masks(1)[0], *(np.roll(first, 1, axis) for axis in range(3))):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015


def test_the_helpers():
    values = tf.constant([-2.0, 0.5, 3.0])
    np.testing.assert_allclose(modeling.get_activation("gelu")(values), tf.nn.gelu(values, True), atol=1e-6)
    assert modeling.get_activation("linear") is None
    with tf.Graph().as_default():
        batch, width = modeling.get_shape_list(v1.placeholder(tf.int32, [None, 7]), 2)
        assert tf.is_tensor(batch) and width == 7
    with pytest.raises(ValueError, match="needs rank 2"):
        modeling.get_shape_list(values, 2)
