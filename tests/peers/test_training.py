"""Training beside the original on TensorFlow 1.15, and under the real tf.estimator on 2.15."""

import itertools
import json
import shutil

import numpy as np
import pytest

from bertsmith.estimator import Estimator, RunConfig
from bertsmith.formats import checkpoint
from tests.peers.environments import ROOT, run_peer
from tests.pretraining import parity, support
from tests.tf1 import in_estimator

CONFIG_FILE = support.FIXTURES / "training/bert_config.json"
LENGTHS = {"max_seq_length": 32, "max_predictions_per_seq": 5}
TEXT = {"input_file": support.CORPUS, "vocab_file": support.VOCAB}
TRAINING = {"bert_config_file": CONFIG_FILE, "do_train": True, "train_batch_size": 8, "num_warmup_steps": 0}


def test_evaluation_and_twenty_steps_agree_on_the_originals_records(cli, tmp_path):
    records = tmp_path / "records"
    run_peer("original", "-m", "bert.create_pretraining_data", output_file=records, **TEXT, **LENGTHS)
    run_peer("original", ROOT / "tests/pretraining/original.py", CONFIG_FILE, records, tmp_path)
    parity.check_evaluation(cli, CONFIG_FILE, records, tmp_path, tmp_path / "evaluated")
    parity.check_training(CONFIG_FILE, records, tmp_path, tmp_path / "trained")


@support.without_xla()
def test_one_run_passes_back_and_forth_on_our_records(cli, tmp_path, monkeypatch):
    cli("create-data", output_file=tmp_path / "records", num_shards=2, **TEXT, **LENGTHS)
    run = tmp_path / "run"
    flags = TRAINING | LENGTHS | {"input_file": tmp_path / "records-*", "output_dir": run}

    run_peer("original", "-m", "bert.run_pretraining", num_train_steps=20, **flags)
    assert "Resuming at step 20" in cli("pretrain", num_train_steps=21, **flags).err
    ours, kept = support.weights(run), shutil.copytree(run, tmp_path / "kept")
    run_peer("original", "-m", "bert.run_pretraining", num_train_steps=22, **flags)

    # One step moves a weight very little, and can shrink its second moment by a thousandth at most.
    name, course = "bert/pooler/dense/kernel", [support.weights(run, 20), ours, support.weights(run, 22)]
    for before, after in itertools.pairwise(course):
        assert before.keys() == after.keys() and abs(after[name] - before[name]).max() < 1e-3
        assert (after[f"{name}/adam_v"] > 0.998 * before[f"{name}/adam_v"]).all()

    (tmp_path / "train.tsv").write_text("x\t0\t\tthe ferry\nx\t1\t\tthe baker\n" * 4)
    classifier = {"task_name": "cola", "data_dir": tmp_path, "vocab_file": support.VOCAB, "max_seq_length": 8}
    classifier |= {"init_checkpoint": kept / "model.ckpt-21"}
    settings = {"bert_config_file": CONFIG_FILE, "do_train": True, "train_batch_size": 8, "learning_rate": 0}
    run_peer("original", "-m", "bert.run_classifier", output_dir=tmp_path / "cola", **classifier, **settings)
    np.testing.assert_array_equal(support.weights(tmp_path / "cola")[name], ours[name])


def test_the_real_estimator_trains_evaluates_and_predicts_as_ours_does(tmp_path):
    def ours(folder, steps):
        return in_estimator.train(
            Estimator(in_estimator.MODEL_FN, folder, RunConfig(jit_compile=False)), steps
        )

    def theirs(steps):
        return json.loads(run_peer("estimator", in_estimator.__file__, tmp_path / "shared", steps))

    expected = ours(tmp_path / "alone", 9)
    theirs(3), ours(tmp_path / "shared", 6)
    found = theirs(9)
    assert checkpoint.list_steps(str(tmp_path / "shared")) == [0, 3, 6, 9]
    support.assert_same_weights(
        support.weights(tmp_path / "shared"), support.weights(tmp_path / "alone"), 1e-5
    )
    assert found["metrics"] == pytest.approx(expected["metrics"], rel=1e-4)
    assert found["predictions"] == expected["predictions"]
