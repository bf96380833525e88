"""A port from tf.estimator, and the slips that it invites."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from bertsmith import estimator
from bertsmith.errors import BertsmithError
from bertsmith.estimator import Estimator, EstimatorSpec, RunConfig
from bertsmith.formats import checkpoint
from bertsmith.modeling import dropout
from bertsmith.optimization import create_optimizer
from tests.estimator.test_estimator import line_fn, points
from tests.pretraining import support

v1 = tf.compat.v1
START = support.FIXTURES / "training"


def script_in_the_docs(sign):
    page = (Path(__file__).parents[2] / "docs/porting.md").read_text()
    lines = re.search(r"```diff\n(.*?)```", page, re.DOTALL)[1].splitlines()
    return "\n".join(line[1:] for line in lines if line[:1] in ("", " ", sign))


@pytest.mark.slow
def test_the_classifier_in_the_docs(tmp_path, monkeypatch, capsys, caplog):
    caplog.set_level(logging.INFO, "bertsmith")
    monkeypatch.setattr("sys.argv", ["", f"{START}/bert_config.json", f"{START}/start", str(tmp_path)])
    exec(script_in_the_docs("+"), names := {})
    assert capsys.readouterr().out == f"1.0 {names['example'](0)['label']}\n"
    assert f"first weights are from {START}/start" in caplog.text
    assert "are random" not in caplog.text and "random numbers" not in caplog.text


@pytest.mark.parametrize(("drop", "is_exact"), [(tf.nn.dropout, False), (dropout, True)])
def test_random_weights_and_inexact_dropout_get_warnings(tmp_path, caplog, drop, is_exact):
    def model_fn(features, labels, mode):
        v1.get_variable("drawn_at_random", [2])
        return line_fn(drop(features, 0.5), labels, mode, {})

    Estimator(model_fn, tmp_path, RunConfig(jit_compile=False)).train(points)
    assert "first weights are random" in caplog.text
    assert ("resuming will not be exact" not in caplog.text) == is_exact


@pytest.mark.parametrize("metric", [v1.metrics.accuracy, lambda *pair: tf.metrics.accuracy(*pair)])
def test_tensorflows_metrics_fail_before_training(tmp_path, metric):
    def model_fn(features, labels, mode):
        loss = tf.reduce_mean(v1.get_variable("slope", []) * features)
        if mode == "train":
            return EstimatorSpec(mode, loss=loss, train_op=create_optimizer(loss, 0.1, 10, 0))
        return EstimatorSpec(mode, loss=loss, eval_metric_ops={"accuracy": metric(labels, features)})

    with pytest.raises(BertsmithError, match=r"mean, accuracy, precision"):
        Estimator(model_fn, tmp_path).train(points)
    assert not checkpoint.list_steps(str(tmp_path))


def test_predicting_needs_no_model_dir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint.write("model.ckpt-1", {"slope": np.float32(3)})  # A run here is none of its business.

    def model_fn(features, mode):
        guesses = v1.get_variable("slope", []) * features
        return EstimatorSpec(mode, guesses, init_checkpoint=lambda shapes: {"slope": np.float32(2)})

    model = Estimator(model_fn)
    assert list(model.predict(lambda: points(3))) == [0, 2, 4] and model.latest_checkpoint() is None
    with pytest.raises(BertsmithError, match="needs a model_dir"):
        model.train(points)


@pytest.mark.parametrize("classes", [None, 4])
def test_precision_recall_and_f1_follow_their_formulas(classes):
    rng = np.random.default_rng(0)
    (labels, guesses), weights = rng.integers(classes or 2, size=(2, 20, 5)), rng.random((20, 5))
    counts = [
        [weights[chosen].sum() for chosen in ((labels == c) & (guesses == c), guesses == c, labels == c)]
        for c in (range(classes) if classes else [1])
    ]
    right, predicted, actual = np.transpose(counts)
    precision, recall = right / predicted, right / actual
    expected = {"precision": precision, "recall": recall, "f1": 2 * precision * recall / (precision + recall)}
    for name, by_class in expected.items():
        *sums, finish = getattr(estimator, name)(labels, guesses, weights, num_classes=classes)
        assert float(finish(*sums)) == pytest.approx(by_class.mean(), rel=1e-5)
