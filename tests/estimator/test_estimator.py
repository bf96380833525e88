"""The Estimator, as the author of a `model_fn` meets it."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import bertsmith
from bertsmith import estimator
from bertsmith.errors import BertsmithError
from bertsmith.estimator import Estimator, EstimatorSpec, RunConfig
from bertsmith.estimator.metrics import Metric
from bertsmith.estimator.optimizers import Optimizer
from bertsmith.formats.history import read_history
from bertsmith.formats.sources import open_model
from bertsmith.optimization import create_optimizer
from tests.pretraining import support

v1 = tf.compat.v1


def line_fn(features, labels, mode, params):
    guesses = v1.get_variable("slope", [], initializer=tf.zeros) * features
    if labels is None:
        return EstimatorSpec(mode, predictions=guesses)
    loss = tf.reduce_mean(tf.square(guesses - labels))
    return EstimatorSpec(
        mode,
        loss=loss,
        train_op=create_optimizer(loss, 0.05, 200, 0),
        eval_metric_ops={"mean": estimator.mean(features)},
        init_checkpoint=params.get("start"),
    )


def points(count=13):
    xs = tf.range(count, dtype=tf.float32)
    return tf.data.Dataset.from_tensor_slices((xs, 2 * xs)).batch(8)


def line(folder, **params):
    return Estimator(line_fn, folder, RunConfig(jit_compile=False), params)


def test_steps_add_max_steps_cap_and_the_data_may_end(tmp_path):
    model = line(tmp_path)
    assert model.train(points).latest_checkpoint().endswith("-2")
    assert model.train(lambda: points().repeat(), steps=3).latest_checkpoint().endswith("-5")
    assert model.train(lambda: points().repeat(), max_steps=200).latest_checkpoint().endswith("-200")
    guesses = model.predict(lambda: points().map(lambda x, _: x))
    assert list(guesses) == pytest.approx(range(0, 26, 2), abs=0.2)
    assert model.evaluate(points, checkpoint_path=tmp_path / "model.ckpt-2")["global_step"] == 2


def test_it_keeps_no_plan_and_follows_the_model_fns_rate_when_made_longer(tmp_path):
    def model_fn(features, mode, params):
        loss = v1.get_variable("weight", [], initializer=tf.zeros) * features[0]
        return EstimatorSpec(mode, loss=loss, train_op=create_optimizer(loss, 1.0, params["steps"], 0))

    for steps in (2, 8):
        model = Estimator(model_fn, tmp_path, RunConfig(save_summary_steps=1), {"steps": steps})
        model.train(lambda: tf.data.Dataset.from_tensors([1.0]).repeat(), max_steps=steps)
    rates = [entry["learning_rate"] for entry in read_history(str(tmp_path))]
    assert rates == [1, 0.5, *(1 - step / 8 for step in range(2, 8))]
    assert not {"run.json", "starts.json"} & {path.name for path in tmp_path.iterdir()}


def test_random_weights_are_neither_evaluated_nor_used(tmp_path):
    model = line(tmp_path)
    for use, input_fn in ((model.evaluate, points), (model.predict, lambda: points().map(lambda x, _: x))):
        with pytest.raises(BertsmithError, match="the weights would be random"):
            use(input_fn)


def test_a_short_last_batch_counts_by_its_size(tmp_path):
    model = line(tmp_path, start=lambda shapes: {"slope": np.float32(1)})
    assert model.evaluate(points) == pytest.approx({"loss": 50, "mean": 6, "global_step": 0})
    assert model.evaluate(points, steps=1)["mean"] == 3.5


def test_a_run_can_live_on_a_remote_file_system(tmp_path):
    folder = f"memory://{tmp_path.name}/run"
    for steps in (2, 4):
        line(folder).train(lambda: points().repeat(), max_steps=steps, eval_input_fn=points)
    line(tmp_path).train(lambda: points().repeat(), max_steps=4)
    support.assert_same_weights(support.weights(folder), support.weights(tmp_path))


def test_an_optimizer_has_the_slots_that_it_asks_for(tmp_path):
    class Momentum(Optimizer):
        SLOTS = ("velocity",)

        def updated(self, name, gradient, step, weight, velocity):
            velocity = 0.5 * velocity + gradient
            return weight - self.rate(step) * velocity, velocity

    def model_fn(features, mode):
        loss = v1.get_variable("weight", [], initializer=tf.zeros) * features[0]
        return EstimatorSpec(mode, loss=loss, train_op=Momentum(0.25).minimize(loss))

    for _ in range(2):
        Estimator(model_fn, tmp_path).train(lambda: tf.data.Dataset.from_tensors([1.0]))
    assert support.weights(tmp_path) == {"global_step": 2, "weight": -0.625, "weight/velocity": 1.5}
    assert open_model(str(tmp_path)).weights == {"weight": -0.625}


def test_tokens_are_counted_from_the_fullest_mask(tmp_path):
    batch = {"x": [1.0], "attention_mask": [[1, 1, 1, 0]], "loss_mask": [[0, 1, 0, 0]]}
    model = Estimator(lambda features, mode: line_fn(features["x"], 1.0, mode, {}), tmp_path)
    model.train(lambda: tf.data.Dataset.from_tensors(batch))
    (entry,) = read_history(str(tmp_path))
    assert entry["tokens_per_second"] == pytest.approx(3 * entry["sequences_per_second"], rel=1e-5)


def test_the_engine_names_nothing_of_bert():
    package = Path(bertsmith.__file__).parent
    for path in package.glob("estimator/*.py"):
        assert not re.search(r"input_mask|input_ids|masked_lm|next_sentence|vocab|Bert[CM]", path.read_text())


def test_auc_is_the_share_of_pairs_in_order():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=500)
    probabilities = tf.sigmoid(rng.normal(4 * labels, 4).astype(np.float32)).numpy()
    expected = (probabilities[labels == 1, None] > probabilities[labels == 0]).mean()
    *sums, finish = Metric(*estimator.auc(labels, probabilities))
    assert float(finish(*sums)) == pytest.approx(expected, abs=1e-3)


def with_its_own_variable(features, mode):
    return EstimatorSpec(mode, loss=v1.Variable(1.0, name="stray") * 1)


def with_an_op_to_train(features, mode):
    return EstimatorSpec(mode, loss=tf.constant(0.0), train_op=tf.no_op())


def with_the_old_warm_start(features, mode):
    name = "cls/seq_relationship/output_bias"
    v1.train.init_from_checkpoint(
        str(support.FIXTURES / "training/start"), {name: v1.get_variable(name, [2])}
    )


@pytest.mark.parametrize(
    ("model_fn", "message"),
    [
        (with_its_own_variable, "Create stray with tf.compat.v1.get_variable"),
        (with_an_op_to_train, "train_op must come from create_optimizer"),
        (with_the_old_warm_start, r"Return EstimatorSpec\(init_checkpoint"),
        (lambda features: None, "not bertsmith's EstimatorSpec"),
    ],
)
def test_what_a_port_must_change_is_named(tmp_path, model_fn, message):
    with pytest.raises(BertsmithError, match=message):
        Estimator(model_fn, tmp_path).train(points)
