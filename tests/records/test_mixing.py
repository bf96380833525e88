"""Entries with weights."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bertsmith.records.feed import RecordFeed
from bertsmith.records.mixing import Mixture
from bertsmith.records.sets import open_records
from tests.data.support import numbered_corpus, random_documents, unmasked
from tests.records.test_feed import keys, maskers, stored, take


@settings(max_examples=15)
@given(st.lists(st.integers(1, 100), min_size=1, max_size=5), st.integers(0, 10**12))
def test_every_stretch_has_its_shares_and_can_begin_anywhere(weights, first_row):
    shares = np.array(weights) / sum(weights)
    mixture = Mixture(shares)
    streams = [
        tf.data.Dataset.zip(tf.data.Dataset.from_tensors(index).repeat(), tf.data.Dataset.counter(row))
        for index, row in enumerate(mixture.taken_before(first_row))
    ]
    owners, numbers = next(mixture.rows(streams, first_row).batch(500).as_numpy_iterator())
    counts = np.cumsum(owners[:, None] == np.arange(len(shares)), 0)
    assert np.abs(counts - np.arange(1, 501)[:, None] * shares).max() <= 1 + len(shares) * shares.max()
    assert numbers.tolist() == [mixture.taken_before(first_row + i)[own] for i, own in enumerate(owners)]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """A large entry with 15% masks, and a small one with 40%."""
    folder = tmp_path_factory.mktemp("mixing")
    corpus = numbered_corpus(folder, random_documents(30))
    common = {"max_seq_length": 64, "max_predictions_per_seq": 26, "short_seq_prob": 0.7}
    corpus.create(folder / "large", num_shards=3, dupe_factor=4, **common)
    corpus.create(folder / "small", dupe_factor=1, masked_lm_prob=0.4, random_seed=1, **common)
    return open_records(f"{folder / 'large'},{folder / 'small'}")


def test_a_small_entry_repeats_and_keeps_its_own_masks(records):
    large, small = records.split()
    feed = RecordFeed(records, maskers(records), shares=(0.25, 0.75))
    rows = take(feed, small.count, batch_size=4)
    rates = rows["masked_lm_weights"].sum(1) / rows["input_mask"].sum(1)
    is_small = rates > 0.3
    assert is_small.reshape(-1, 4).sum(1).tolist() == [3] * small.count
    assert sorted(keys(unmasked(rows)[is_small])) == sorted(keys(unmasked(stored(small))) * 3)
    assert set(keys(unmasked(rows)[~is_small])) <= set(keys(unmasked(stored(large))))


@pytest.mark.parametrize("pack", [False, True])
def test_a_mixture_resumes_and_is_shared_out_exactly(records, pack, tmp_path):
    feed = RecordFeed(records, maskers(records), pack, None, str(tmp_path / "marks.json"), (0.3, 0.7))
    whole = take(feed, 60, batch_size=8, seed=3)
    for resumed in (feed, replace(feed, bookmarks_file=None))[: 1 + pack]:
        rest = take(resumed, 3, batch_size=8, seed=3, start_step=57)
        np.testing.assert_equal(rest, {name: value[-24:] for name, value in whole.items()})
    second_half = feed.for_training({"batch_size": 8, "seed": 3, "start_step": 59}, host_share=(1, 2))
    np.testing.assert_equal(next(second_half.as_numpy_iterator()), {n: x[-4:] for n, x in whole.items()})


def test_an_entry_of_weight_zero_is_not_read(records):
    small = records.split()[1]
    rows = take(RecordFeed(records, shares=(0, 1)), 1, batch_size=small.count)
    assert sorted(keys(rows["input_ids"])) == sorted(keys(stored(small)["input_ids"]))
