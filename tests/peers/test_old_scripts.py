"""Unchanged old scripts under `bertsmith run`, beside the same under TensorFlow 1.15."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from bertsmith.formats import checkpoint
from bertsmith.formats.loading import load_model
from tests.peers.environments import PEERS, copy_original
from tests.pretraining import support
from tests.tf1.forking import forking

HERE = Path(__file__).parent
VERSIONS = ("1.0.1", "1.0.4")
START = support.FIXTURES / "training/start"
WITHOUT_RESULTS = shutil.ignore_patterns("*.txt", "*.json", "*.tsv")
LINES = [line for line in support.CORPUS.read_text().splitlines() if line][:8]


@pytest.fixture(scope="module")
def theirs():
    with forking(PEERS / "original/bin/python", "python") as run:
        yield run


@pytest.fixture(scope="module")
def ours():
    with forking(sys.executable, "bertsmith") as run:
        yield run


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {version: copy_original(version, tmp_path_factory.mktemp(version)) for version in VERSIONS}


@pytest.fixture
def model(tmp_path):
    config = json.loads((support.FIXTURES / "training/bert_config.json").read_text())
    (tmp_path / "bert_config.json").write_text(json.dumps(config | {"num_hidden_layers": 1}))
    return {"bert_config_file": tmp_path / "bert_config.json", "init_checkpoint": START, "max_seq_length": 32}


def assert_close(found, expected):
    tf.nest.assert_same_structure(found, expected)
    assert tf.nest.flatten(found) == pytest.approx(tf.nest.flatten(expected), abs=1e-4)


class Pretraining:
    script, head = "run_pretraining", "cls/predictions/output_bias"

    def __init__(self, folder):
        self.flags = {"input_file": support.RECORDS, "max_predictions_per_seq": 5, "num_warmup_steps": 0}
        self.using = {"do_eval": True, "max_eval_steps": 3}

    def until(self, step):
        return {"num_train_steps": step}

    def results(self, run):
        return support.read_results(run)


class Classifier:
    script, head = "run_classifier", "output_bias"

    def __init__(self, folder):
        rows = "".join(f"-\t{index % 2}\t-\t{line}\n" for index, line in enumerate(LINES))
        for name in ("train", "dev"):
            (folder / f"{name}.tsv").write_text(rows)
        (folder / "test.tsv").write_text("".join(f"-\t{line}\n" for line in ["header", *LINES]))
        self.flags = {"task_name": "cola", "data_dir": folder, "vocab_file": support.VOCAB}
        self.using = {"do_eval": True, "do_predict": True, "eval_batch_size": 3, "predict_batch_size": 3}

    def until(self, step):
        return {"num_train_epochs": step}  # The file holds one batch.

    def results(self, run):
        return support.read_results(run), np.loadtxt(run / "test_results.tsv").tolist()


class Squad(Classifier):
    script, head = "run_squad", "cls/squad/output_weights"

    def __init__(self, folder):
        def paragraph(index, line):
            answer = {"text": line.split()[0], "answer_start": 0}
            return {"context": line, "qas": [{"id": str(index), "question": "the?", "answers": [answer]}]}

        file = folder / "squad.json"
        file.write_text(
            json.dumps({"data": [{"paragraphs": [paragraph(*each) for each in enumerate(LINES)]}]})
        )
        self.flags = {"train_file": file, "predict_file": file, "vocab_file": support.VOCAB, "doc_stride": 16}
        self.flags |= {"max_query_length": 4}
        self.using = {"do_predict": True, "n_best_size": 2, "predict_batch_size": 3}

    def results(self, run):
        return [
            json.loads((run / f"{name}.json").read_text()) for name in ("predictions", "nbest_predictions")
        ]


@pytest.mark.parametrize("kind", [Pretraining, Classifier, Squad])
def test_a_run_passes_back_and_forth_and_gives_the_same_results(
    kind, theirs, ours, originals, model, cli, tmp_path
):
    task, run, second_moments = kind(tmp_path), tmp_path / "run", [0]
    flags = model | task.flags | {"train_batch_size": len(LINES), "learning_rate": 1e-3, "output_dir": run}

    def run_script(runner, version, more):
        return runner(originals[version], "-m", f"bert.{task.script}", **flags | more)

    def train(runner, version, step, **using):
        log = run_script(runner, version, {"do_train": True} | task.until(step) | using)
        assert checkpoint.list_steps(str(run))[-1] == step
        # Adam's second moment has one more term for each step of the run, and loses a thousandth at most.
        second_moments.append(support.weights(run)[f"{task.head}/adam_v"])
        assert (second_moments[-1] >= 0.998 * second_moments[-2]).all()
        assert f"Restoring parameters from {run}/model.ckpt-{step - 1}" in log or step == 1

    train(theirs, "1.0.4", 1)
    for version, step in zip(VERSIONS, (2, 4), strict=True):
        train(ours, version, step, **task.using)
        elsewhere = shutil.copytree(run, tmp_path / version, ignore=WITHOUT_RESULTS)
        run_script(theirs, version, {"output_dir": elsewhere} | task.using)
        assert_close(task.results(run), task.results(elsewhere))
        given = {"bert_config_file": model["bert_config_file"], "vocab_file": support.VOCAB}
        given |= {"task": "classify"} if task.script == "run_classifier" else {}
        cli("export", checkpoint=run, export_dir=tmp_path / "export", format="checkpoint", **given)
        exported = load_model(tmp_path / "export").weights
        np.testing.assert_array_equal(exported[task.head], support.weights(run)[task.head])
        train(theirs, version, step + 1)


def test_extract_features_gives_the_same_features(theirs, ours, originals, model, tmp_path):
    (tmp_path / "input.txt").write_text(f"{LINES[0]}\n{LINES[1]} ||| {LINES[2]}\n{LINES[3]}\n")
    flags = model | {"input_file": tmp_path / "input.txt", "vocab_file": support.VOCAB, "layers": "-1,0"}

    def features(runner, folder):
        runner(folder, "-m", "bert.extract_features", output_file="features.jsonl", batch_size=2, **flags)
        return [json.loads(line) for line in (folder / "features.jsonl").read_text().splitlines()]

    for folder in originals.values():
        expected = features(theirs, folder)
        (folder / "features.jsonl").unlink()
        assert len(expected) == 3
        assert_close(features(ours, folder), expected)


@pytest.mark.parametrize("part", ["contrib", "modeling", "estimator", "corners"])
def test_our_stand_ins_do_what_the_old_parts_did(part, theirs, ours, originals, tmp_path):
    """Only TensorFlow 1.15 finds the package bert beside the script, so we use our own `modeling`."""
    results = []
    for runner, folder in (ours, tmp_path / "ours"), (theirs, tmp_path / "theirs"):
        shutil.copytree(originals["1.0.1"], folder) if runner is theirs else folder.mkdir()
        runner(folder, shutil.copy(HERE / "old_parts.py", folder), part, folder)
        results.append(json.loads((folder / f"{part}.json").read_text()))
    assert_close(*results)
