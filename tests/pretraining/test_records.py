"""Training on records that other tools made, and on records that change meanwhile."""

import json
import shutil

import numpy as np
import pytest

import bertsmith
from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint
from bertsmith.modeling import BertConfig
from bertsmith.pretraining import fast_start
from bertsmith.records.diagnosis import naming_bad_records
from bertsmith.records.feed import RecordFeed
from bertsmith.records.schema import SEQUENCE_FEATURES
from bertsmith.records.serializing import encode_records
from bertsmith.records.sets import open_records
from tests.data.support import read, unmasked
from tests.pretraining import support

STORED = read(support.RECORDS)
MODEL_GARDEN = {"input_ids": "input_word_ids", "segment_ids": "input_type_ids"}


def write(path, features):
    path.write_bytes(encode_records(features))
    return path


def first_batch(feed):
    return next(feed.for_training({"batch_size": 31}).as_numpy_iterator())


@pytest.mark.parametrize("pack", [False, True])
def test_model_gardens_names_give_the_same_report_and_batches(cli, tmp_path, pack):
    path = write(tmp_path / "garden", {MODEL_GARDEN.get(name, name): x for name, x in STORED.items()})
    reports = [json.loads(cli("inspect", each, json=True).out) for each in (path, support.RECORDS)]
    assert reports[0] | {"shards": []} == reports[1] | {"shards": []}
    np.testing.assert_equal(
        first_batch(RecordFeed(open_records(str(path)), pack=pack)), first_batch(support.feed(pack=pack))
    )
    assert "differ in their features" in cli("inspect", f"{path},{support.RECORDS}", status=1).err


@pytest.mark.parametrize("kind", ["no features", "no weights"])
def test_records_without_masks_need_dynamic_masking(pretrain, cli, common_flags, tmp_path, kind):
    features = STORED | {"input_ids": unmasked(STORED), "masked_lm_weights": 0 * STORED["masked_lm_weights"]}
    path = write(
        tmp_path / "plain",
        {n: features[n] for n in (features if kind == "no weights" else SEQUENCE_FEATURES)},
    )
    assert "none; train on these with --dynamic_masking" in cli("inspect", path, verify=True).out
    flags = {"input_file": path, "vocab_file": support.VOCAB}
    assert "Add --dynamic_masking" in pretrain(status=1, **flags).err
    flags["dynamic_masking"] = True
    assert "Evaluation needs stored masks" in pretrain(do_eval=True, status=1, **flags).err

    feed = support.training_feed(**common_flags | flags, output_dir=tmp_path / "run")
    batch = first_batch(feed)
    assert sorted(unmasked(batch).tolist()) == sorted(features["input_ids"].tolist())
    np.testing.assert_array_equal(
        batch["masked_lm_weights"].sum(1), np.rint(0.15 * batch["input_mask"].sum(1))
    )
    assert ("next_sentence_labels" in batch) == (kind == "no weights")
    assert fast_start.log_frequencies(feed.records, 86).std() > 0.5
    if kind == "no features":
        assert "training 6/6  mlm loss" in pretrain(pack_sequences=True, **flags).err


def test_nothing_masked_has_no_perplexity(tmp_path):
    path = write(tmp_path / "plain", STORED | {"masked_lm_weights": 0 * STORED["masked_lm_weights"]})
    config = BertConfig.from_json_file(support.FIXTURES / "training/bert_config.json")
    results = support.estimator(tmp_path / "run", config).evaluate(
        RecordFeed(open_records(str(path))).for_evaluation,
        1,
        checkpoint_path=support.FIXTURES / "training/start",
    )
    assert np.isnan(results["masked_lm_perplexity"])


@support.without_xla()
def test_other_records_of_the_same_size_stop_a_run(common_flags, tmp_path, monkeypatch):
    monkeypatch.setattr("bertsmith.records.feed.SHUFFLED_TOKENS", 256)
    path = write(tmp_path / "train", STORED)
    other = write(tmp_path / "other", STORED | {"input_ids": 85 - STORED["input_ids"]})
    assert other.stat().st_size == path.stat().st_size

    def remake(stage, done, total, detail=""):
        if done == 4:
            other.replace(path)

    flags = common_flags | {"input_file": path, "num_train_steps": 2000, "save_checkpoints_steps": 2}
    with pytest.raises(BertsmithError, match=f"{path} was changed"):
        bertsmith.pretrain(bertsmith.PretrainOptions(**flags, output_dir=tmp_path / "run"), progress=remake)
    assert checkpoint.list_steps(str(tmp_path / "run"))[-1] >= 4


def test_only_other_bytes_count_as_a_change(tmp_path):
    records = open_records(str(path := shutil.copy(support.RECORDS, tmp_path / "held")))

    def evaluate():
        with naming_bad_records([records], 86):
            return len(list(RecordFeed(records).for_evaluation({"batch_size": 1})))

    shutil.copy(support.RECORDS, tmp_path / "again").replace(path)
    assert evaluate() == 31
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(BertsmithError, match="held was changed or removed"):
        evaluate()
