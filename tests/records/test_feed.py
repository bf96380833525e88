"""The order, the masks and the packing of training batches."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.data import CreateDataOptions, create_data
from bertsmith.errors import BertsmithError
from bertsmith.records import bookmarks, order
from bertsmith.records import feed as feed_module
from bertsmith.records.batches import BatchMaker
from bertsmith.records.diagnosis import naming_bad_records
from bertsmith.records.feed import RecordFeed
from bertsmith.records.masking import Masker
from bertsmith.records.packing import RowLayout
from bertsmith.records.serializing import encode_records
from bertsmith.records.sets import open_records
from tests.data.support import (
    FIXTURES,
    is_masked,
    numbered_corpus,
    random_documents,
    read,
    unmasked,
    write_vocabulary,
)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Seven shards of records, of which some are short and no two are alike."""
    folder = tmp_path_factory.mktemp("feed")
    corpus = numbered_corpus(folder, random_documents(30))
    corpus.create(folder / "train", num_shards=7, dupe_factor=1, max_seq_length=64, short_seq_prob=0.7)
    return open_records(str(folder / "train"))


def take(feed, steps, batch_size=1, **params):
    batches = list(feed.for_training({"batch_size": batch_size, **params}).take(steps).as_numpy_iterator())
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def keys(ids):
    return [tuple(row) for row in ids.tolist()]


def stored(records):
    return read(*(shard.path for shard in records.shards))


def maskers(records):
    return {source: Masker(records.vocabulary, source.masking) for source in records.sources.values()}


def test_each_epoch_has_every_record_once_in_a_new_order_that_mixes_shards(records):
    count, in_files = records.count, keys(stored(records)["input_ids"])
    seen = [in_files.index(row) for row in keys(take(RecordFeed(records), 2, count)["input_ids"])]
    assert sorted(seen[:count]) == sorted(seen[count:]) == list(range(count))
    assert abs(np.corrcoef([range(count), seen[:count], seen[count:]])[np.triu_indices(3, 1)]).max() < 0.25
    assert keys(take(RecordFeed(records), 1, 8, seed=1)["input_ids"]) != [in_files[i] for i in seen[:8]]


@pytest.mark.parametrize("pack_and_mask", [False, True])
def test_starting_at_any_step_continues_the_same_batches(records, monkeypatch, pack_and_mask):
    monkeypatch.setattr(order, "SHARDS_PER_GROUP", 3)
    monkeypatch.setattr(feed_module, "WINDOW", 16)
    feed = RecordFeed(records, maskers(records), pack=True) if pack_and_mask else RecordFeed(records)
    whole = take(feed, 70, 7)
    for step in (1, 13, 22, 41, 60):
        for name, values in take(feed, 10, 7, start_step=step).items():
            np.testing.assert_array_equal(values, whole[name][7 * step : 7 * (step + 10)], f"{name} {step}")


def test_a_late_start_neither_replays_epochs_nor_opens_earlier_shards(records, monkeypatch, tmp_path):
    monkeypatch.setattr(order, "SHARDS_PER_GROUP", 1)
    last_of_epoch = {"start_step": 10**9 * records.count - 1}
    (expected,) = keys(take(RecordFeed(records), 1, **last_of_epoch)["input_ids"])
    shards = [
        shard
        if expected in keys(read(shard.path)["input_ids"])
        else replace(shard, path=str(tmp_path / "no"))
        for shard in records.shards
    ]
    sources = records.sources | {str(tmp_path / "no"): records.sources[records.shards[0].path]}
    feed = RecordFeed(replace(records, shards=shards, sources=sources))
    assert keys(take(feed, 1, **last_of_epoch)["input_ids"]) == [expected]


@pytest.mark.parametrize("pack_and_mask", [False, True])
def test_hosts_make_only_their_own_rows_of_the_same_batches(records, monkeypatch, pack_and_mask):
    monkeypatch.setattr("bertsmith.records.batches.MASK_BLOCK_ROWS", 4)
    feed = RecordFeed(records, maskers(records), True) if pack_and_mask else RecordFeed(records)
    whole = take(feed, 1, 18)
    for host in range(3):
        share = next(feed.for_training({"batch_size": 18}, (host, 3)).as_numpy_iterator())
        np.testing.assert_equal(share, {name: rows[6 * host : 6 * host + 6] for name, rows in whole.items()})
    parsed = BatchMaker(records, maskers=feed.maskers).rows_for(slice(6, 12))
    assert parsed == slice(4 if pack_and_mask else 6, 12)


def test_a_packed_resume_finds_its_place_without_counting(records, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(order, "SHARDS_PER_GROUP", 2)
    monkeypatch.setattr(bookmarks, "SECONDS_APART", 0)
    feed = RecordFeed(
        records, maskers(records), True, bookmarks_file=str(path := tmp_path / "bookmarks.json")
    )
    whole = take(feed, 70, 7)["input_ids"]
    saved = json.loads(path.read_text())
    assert len(saved["starts"]) > 8

    def counts_to_resume(step, content, **params):
        resumed = replace(feed, bookmarks_file=str(other := tmp_path / f"{step}.json"))
        other.write_text(content if isinstance(content, str) else json.dumps(content))
        caplog.clear()
        with caplog.at_level("INFO", "bertsmith"):
            found = take(resumed, 5, 7, start_step=step, **params)["input_ids"]
        np.testing.assert_array_equal(found, whole[7 * step : 7 * step + 35])
        return "Counting packed rows" in caplog.text

    assert not counts_to_resume(61, saved)
    assert not counts_to_resume(62, saved | {"starts": saved["starts"][:2]})
    assert counts_to_resume(63, saved | {"order": "another", "starts": [[3, 5]]})
    assert counts_to_resume(64, '{"format_version": 1, "sta')


def test_only_an_error_of_the_input_has_the_records_read_again(records, caplog):
    caplog.set_level("INFO", "bertsmith")
    with pytest.raises(tf.errors.InvalidArgumentError), naming_bad_records([records], 3):
        tf.function(lambda x: tf.strings.as_string(x), jit_compile=True)(tf.constant(1))
    assert not caplog.text
    with pytest.raises(BertsmithError, match="has the id"), naming_bad_records([records], 3):
        take(RecordFeed(records, vocab_size=3), 1)


def test_evaluation_reads_each_record_once_with_its_own_masks(records):
    feed = RecordFeed(records, maskers(records), pack=True)
    batches = [batch["input_ids"] for batch in feed.for_evaluation({"batch_size": 13})]
    np.testing.assert_array_equal(np.concatenate(batches), stored(records)["input_ids"])


def test_dynamic_masks_are_new_in_each_epoch_and_hide_the_same_text(records):
    drawn, fixed = take(RecordFeed(records, maskers(records)), 2, records.count), stored(records)
    assert sorted(keys(unmasked(drawn))) == sorted(2 * keys(unmasked(fixed)))
    assert drawn["masked_lm_weights"].sum() == 2 * fixed["masked_lm_weights"].sum()
    assert len({*keys(drawn["input_ids"]), *keys(fixed["input_ids"])}) > 2.8 * records.count


def test_dynamic_masks_hide_whole_chinese_words(tmp_path):
    (tmp_path / "text").write_text(("北京 大学 " * 4 + "\n") * 40 + "\n" + ("大学 北京 " * 4 + "\n") * 40)
    paths = {"input_file": tmp_path / "text", "vocab_file": write_vocabulary(tmp_path / "vocab", "北京大学")}
    paths = {name: str(path) for name, path in (paths | {"output_file": tmp_path / "out"}).items()}
    create_data(
        CreateDataOptions(do_whole_word_mask=True, next_sentence_prediction=False, short_seq_prob=0, **paths)
    )
    records = open_records(paths["output_file"])
    masked = is_masked(take(RecordFeed(records, maskers(records)), 1, 32))
    assert masked.any(1).all()
    np.testing.assert_array_equal(masked[:, 1:-1:2], masked[:, 2::2])


@pytest.mark.parametrize("pack", [False, True])
def test_each_source_keeps_its_own_masking_and_words(tmp_path, pack):
    vocab_file = write_vocabulary(tmp_path / "vocab", [*"北京大学", "word"])
    sources = {"words": ("北京 大学 " * 5, 0.2, True), "single": ("word " * 20, 0.5, False)}
    for name, (line, share, whole) in sources.items():
        (tmp_path / f"{name}.txt").write_text(f"{line}\n\n" * 4)
        masking = {"masked_lm_prob": share, "do_whole_word_mask": whole, "next_sentence_prediction": False}
        paths = {"input_file": tmp_path / f"{name}.txt", "output_file": tmp_path / name}
        create_data(CreateDataOptions(vocab_file=vocab_file, max_seq_length=22, **paths, **masking))
    records = open_records(f"{tmp_path}/single,{tmp_path}/words")
    rows = take(RecordFeed(records, maskers(records), pack), 1, records.count)
    masked, is_chinese = is_masked(rows), unmasked(rows)[:, 1] != records.vocabulary.ids["word"]
    assert is_chinese.sum() == records.count / 2
    np.testing.assert_array_equal(masked.sum(1), np.where(is_chinese, 4, 11))
    np.testing.assert_array_equal(masked[is_chinese, 1:-1:2], masked[is_chinese, 2::2])


def test_packed_rows_hold_each_example_once_and_less_padding(records):
    feed = RecordFeed(records, pack=True)
    rows = take(feed, 1, sum(feed.count_rows()))
    examples = [
        tuple(ids[numbers == number])
        for ids, numbers in zip(rows["input_ids"], rows["input_mask"], strict=True)
        for number in range(1, numbers.max() + 1)
    ]
    assert sorted(examples) == sorted(tuple(ids[ids > 0]) for ids in stored(records)["input_ids"])
    assert len(rows["input_ids"]) < len(examples)


@pytest.mark.parametrize("share", [None, 0.3])
@pytest.mark.parametrize("words", [(14, 15), (8, 9), (3, 40)])
def test_short_texts_fill_their_rows(tmp_path, words, share):
    corpus = numbered_corpus(tmp_path, np.random.default_rng(0).integers(*words, (700, 1)).tolist())
    corpus.create(tmp_path / "out", dupe_factor=1, masked_lm_prob=share)
    records = open_records(str(tmp_path / "out"))
    feed = RecordFeed(records, maskers(records), True)
    rows = take(feed, 1, round(feed.estimated_rows()))
    assert (rows["input_mask"] > 0).mean() > 0.9


@given(st.lists(st.tuples(st.integers(1, 64), st.integers(1, 10)), min_size=1, max_size=80))
def test_any_examples_are_placed_once_in_rows_that_cannot_be_joined(examples):
    layout, (lengths, predictions) = RowLayout.of(64, 10, 8), np.array(examples).T
    rows = layout.assign(lengths, predictions)
    assert sorted(rows[rows >= 0]) == list(range(len(examples)))
    used = (np.stack([lengths[rows], predictions[rows], np.ones_like(rows)]) * (rows >= 0)).sum(2).T
    limits = [layout.length, layout.predictions, layout.examples]
    assert (used <= limits).all()
    assert all((first + second > limits).any() for first, second in itertools.combinations(used, 2))


@pytest.mark.parametrize("pack", [False, True])
def test_a_small_shard_lasts_as_long_as_a_large_one(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(feed_module, "SHUFFLED_TOKENS", 32 * 64)
    one = {name: values[:1] for name, values in read(FIXTURES / "original.tfrecord").items()}
    short = {"input_ids": np.full((1, 32), 999), "input_mask": np.arange(32)[None] < 8}
    (tmp_path / "large").write_bytes(encode_records(one) * 20_000)
    (tmp_path / "small").write_bytes(
        encode_records(one | short | {"masked_lm_weights": np.eye(1, 5, dtype="f4")}) * 60
    )
    feed = RecordFeed(open_records(str(tmp_path)), pack=pack)
    rows = sum(feed.count_rows())

    def small_rows(feed, steps, **params):
        return np.flatnonzero(take(feed, steps, rows // 5, **params)["input_ids"][:, 0] == 999)

    found = small_rows(feed, 5)
    assert np.bincount(found // (rows // 5)) == pytest.approx([(rows - 20_000) / 5] * 5, abs=2)
    np.testing.assert_array_equal(small_rows(feed, 2, start_step=3), found[found >= rows * 0.6] - rows * 0.6)
