from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from bertsmith.execution.weights import using_weights
from bertsmith.formats import checkpoint
from bertsmith.model import heads
from bertsmith.modeling import BertConfig
from bertsmith.pretraining import model_fn_builder
from bertsmith.records.feed import RecordFeed
from bertsmith.records.sets import open_records
from tests.pretraining import support


def losses_by_example(features):
    """Sorted rows of (the sum of an example's masked-LM losses, its next-sentence loss)."""
    config = BertConfig.from_json_file(support.FIXTURES / "training/bert_config.json")
    weights = checkpoint.read(str(support.FIXTURES / "training/start"))
    with (
        using_weights(tf.nest.map_structure(tf.constant, weights)),
        mock.patch.object(heads, "weighted_mean", wraps=heads.weighted_mean) as mean,
    ):
        model_fn_builder(config, None, 0, 1, 0)(features, None, "eval", {})
    (tokens, token_weights), (pairs, pair_weights) = (np.array(call.args[:2]) for call in mean.mock_calls)
    owners = np.take_along_axis(
        np.array(features["input_mask"]), np.array(features["masked_lm_positions"]), 1
    )
    return np.array(
        sorted(
            (
                (tokens * token_weights).reshape(owners.shape)[row, owners[row] == slot + 1].sum(dtype=float),
                pairs[row, slot],
            )
            for row, slot in np.argwhere(pair_weights)
        )
    )


def test_each_example_has_the_losses_that_it_has_alone(inputs):
    records = open_records(str(inputs / "train"))
    feed = RecordFeed(records, pack=True)
    rows = sum(feed.count_rows())
    assert rows < 0.9 * records.count
    packed = losses_by_example(next(iter(feed.for_training({"batch_size": rows}))))
    alone = losses_by_example(next(iter(feed.for_evaluation({"batch_size": records.count}))))
    assert packed == pytest.approx(alone, abs=1e-5)
