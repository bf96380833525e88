"""What tests/peers/old_parts.py does not compare with TensorFlow 1.15, on a model whose course is known."""

import functools
import itertools
import json
import os

import pytest
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.tf1.contrib.predictor import from_saved_model
from bertsmith.tf1.estimator import early_stopping, serving, tpu
from bertsmith.tf1.estimator.config import RunConfig
from bertsmith.tf1.estimator.estimator import Estimator
from bertsmith.tf1.estimator.exporters import BestExporter, FinalExporter, LatestExporter
from bertsmith.tf1.estimator.spec import EstimatorSpec, WarmStartSettings
from bertsmith.tf1.estimator.training import EvalSpec, TrainSpec, train_and_evaluate

v1 = tf.compat.v1
RECEIVE = serving.build_parsing_serving_input_receiver_fn({"x": tf.io.FixedLenFeature([], tf.float32)})


def model_fn(features, mode, name="count"):
    """Each step adds 1 to the weight, and the loss is the weight's distance from 2."""
    count = v1.get_variable(name, initializer=0.0)
    return EstimatorSpec(
        mode,
        {"y": features["x"] * count},
        abs(count - 2),
        tf.group(count.assign_add(1), v1.train.get_global_step().assign_add(1)) if mode == "train" else None,
        {"count": v1.metrics.mean(count)},
    )


def tensors():
    return {"x": tf.constant([1.0, 10.0])}


def estimator(folder, model_fn=model_fn, warm_start_from=None, **config):
    config = {"save_checkpoints_steps": 1, "save_summary_steps": 0} | config
    return Estimator(model_fn, folder, RunConfig(**config), warm_start_from=warm_start_from)


def trained_and_evaluated(model, steps, hooks=(), **how):
    return train_and_evaluate(model, TrainSpec(tensors, steps, hooks), EvalSpec(tensors, 1, **how))


def served(folder):
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.append(1)
    return from_saved_model(folder)({"examples": [example.SerializeToString()]})["y"].item()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return estimator(tmp_path_factory.mktemp("trained")).train(tensors, steps=3)


def test_an_earlier_checkpoint_and_two_predictions_at_once(trained):
    first = trained.predict(tensors, checkpoint_path=f"{trained.model_dir}/model.ckpt-1")
    pairs = itertools.islice(zip(first, trained.predict(tensors), strict=True), 3)
    assert [(one["y"], other["y"]) for one, other in pairs] == [(1, 3), (10, 30), (1, 3)]
    assert tf.executing_eagerly()


def test_an_export_serves_in_tensorflow_2_and_starts_another_model(trained, tmp_path):
    with tf.Graph().as_default():
        receive = serving.build_raw_serving_input_receiver_fn({"x": v1.placeholder(tf.float32, [1])})
    folder = trained.export_savedmodel(
        tmp_path, receive, {"a/b.py": __file__}, strip_default_attrs=True
    ).decode()
    assert os.path.exists(f"{folder}/assets.extra/a/b.py") and os.listdir(tmp_path) == [
        os.path.basename(folder)
    ]
    loaded = tf.saved_model.load(folder)
    assert loaded.signatures["serving_default"](x=tf.constant([1.0, 2.0]))["y"].numpy().tolist() == [3, 6]
    assert estimator(tmp_path / "new", warm_start_from=folder).evaluate(tensors, 1)["count"] == 3


def test_a_warm_start_may_rename_and_yields_to_a_checkpoint(trained, tmp_path):
    settings = WarmStartSettings(trained.model_dir, var_name_to_prev_var_name={"total": "count"})
    model = estimator(tmp_path, functools.partial(model_fn, name="total"), settings)
    assert model.train(tensors, steps=1).train(tensors, steps=1).get_variable_value("total") == 5


def test_the_exporters_keep_the_best_the_latest_and_the_final_model(tmp_path):
    def exporters():
        return [
            BestExporter("best", RECEIVE),
            LatestExporter("new", RECEIVE, None, False, 1),
            FinalExporter("end", RECEIVE),
        ]

    model = estimator(tmp_path, save_checkpoints_steps=2)
    _, exports = trained_and_evaluated(model, 3, exporters=exporters(), throttle_secs=0)
    assert exports[0] is None and [served(folder) for folder in exports[1:]] == [3, 3]
    kept = {
        name: [served(each) for each in (tmp_path / "export" / name).iterdir()]
        for name in ("best", "new", "end")
    }
    assert kept == {"best": [2], "new": [3], "end": [3]}
    assert trained_and_evaluated(model, 4, exporters=exporters()[0])[1] == [None]


def test_evaluations_are_throttled_but_never_the_last(tmp_path):
    model = estimator(tmp_path)
    assert trained_and_evaluated(model, 4, name="dev") == ({"loss": 2, "count": 4, "global_step": 4}, [])
    assert list(early_stopping.read_eval_metrics(model.eval_dir("dev"))) == [1, 4]


@pytest.mark.parametrize(
    ("hook", "arguments", "last_step"),
    [
        (early_stopping.stop_if_higher_hook, ("count", 1), 2),
        (early_stopping.stop_if_lower_hook, ("loss", 1.5, None, 3), 3),
        (early_stopping.stop_if_no_decrease_hook, ("loss", 1), 3),
        (early_stopping.stop_if_no_increase_hook, ("loss", 1), 2),
    ],
)
def test_early_stopping(hook, arguments, last_step, tmp_path):
    model = estimator(tmp_path)
    stop = hook(model, *arguments, run_every_secs=None, run_every_steps=1)
    assert trained_and_evaluated(model, 9, [stop], throttle_secs=0)[0]["global_step"] == last_step


def test_a_host_call_runs_at_each_step_and_a_scripts_own_saver_is_used(tmp_path):
    calls = []

    def tpu_model_fn(features, mode, params):
        spec, size = model_fn(features, mode), params.pop("batch_size")
        return tpu.TPUEstimatorSpec(
            *spec[:4],
            scaffold_fn=lambda: v1.train.Scaffold(saver=v1.train.Saver(max_to_keep=1)),
            host_call=(lambda x: v1.py_func(lambda x: calls.append((size, *x)), [x], []), [features["x"]]),
        )

    def input_fn(mode, params):
        return {"x": tf.constant([float(len(mode)), params["batch_size"]])}

    model = tpu.TPUEstimator(tpu_model_fn, tmp_path, tpu.RunConfig(), use_tpu=False, train_batch_size=7)
    model.train(functools.partial(input_fn, mode="ab"), steps=2)
    assert calls == [(7, 2, 7)] * 2 and [path.name for path in tmp_path.glob("*.index")] == [
        "model.ckpt-2.index"
    ]


def test_when_checkpoints_are_saved():
    def timing(config):
        return config.save_checkpoints_steps, config.save_checkpoints_secs

    assert timing(RunConfig()) == (None, 600) and timing(RunConfig(save_checkpoints_steps=None)) == (
        None,
        None,
    )
    assert timing(tpu.RunConfig().replace(save_checkpoints_steps=5)) == (5, None)


def returning(**fields):
    return lambda features, mode: model_fn(features, mode)._replace(**fields)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda at: estimator(at, model_dir="other"), "but other in RunConfig"),
        (lambda at: estimator(at, save_checkpoints_secs=1), "not both"),
        (lambda at: estimator(at, train_distribute=object()), "Leave out train_distribute"),
        (lambda at: RunConfig().replace(seed=1), "has no seed"),
        (lambda at: estimator(at).train(tensors, steps=1, max_steps=1), "not both"),
        (lambda at: estimator(at).train(tensors, max_steps=0), "max_steps is 0"),
        (lambda at: estimator(at, lambda features: None).train(tensors), "Return an EstimatorSpec"),
        (lambda at: estimator(at, returning(train_op=None)).train(tensors), "needs train_op"),
        (
            lambda at: (
                estimator(at, returning(eval_metric_ops={"f1": 1})).train(tensors, steps=1).evaluate(tensors)
            ),
            "metric f1 is 1",
        ),
        (
            lambda at: next(estimator(at).train(tensors, steps=1).predict(tensors, "z")),
            r"have the keys \['y'\]",
        ),
        (
            lambda at: next(estimator(at).train(tensors, steps=1).predict(lambda: {"x": 1.0})),
            "yield_single_examples=False",
        ),
        (lambda at: estimator(at).evaluate(tensors), "the weights would be random"),
        (lambda at: estimator(at).export_saved_model(at, RECEIVE), "has no checkpoint"),
        (lambda at: trained_and_evaluated(estimator(at, save_checkpoints_steps=None), 1), "none is saved"),
        (
            lambda at: early_stopping.stop_if_lower_hook(None, "loss", 0, run_every_steps=1),
            "None for the other",
        ),
    ],
)
def test_a_mistake_is_explained(mistake, message, tmp_path):
    with pytest.raises(BertsmithError, match=message):
        mistake(tmp_path)


def test_a_cluster_is_refused_since_each_process_would_train_alone(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"chief": ["a"], "worker": ["b"]}}))
    with pytest.raises(BertsmithError, match="Unset TF_CONFIG"):
        RunConfig()
