"""An old script that tries one part of TensorFlow 1: `old_parts.py PART FOLDER` writes FOLDER/PART.json.

It runs under TensorFlow 1.15 and under `bertsmith run`, and the two must write the same.
"""

import json
import os
import sys
import zlib

import numpy as np
import tensorflow as tf
from tensorflow.contrib import crf, rnn
from tensorflow.contrib.layers.python.layers import initializers

PART, FOLDER = sys.argv[1:]
RANDOM = np.random.RandomState(0)


def normal(*shape):
    return tf.constant(RANDOM.normal(size=shape), tf.float32)


def with_known_weights(fetches):
    """Each weight's values follow from its name, so equal results need equal names too."""
    with tf.Session() as session:
        for weight in tf.global_variables():
            values = np.random.RandomState(zlib.crc32(weight.name.encode())).normal(0, 0.5, weight.shape)
            weight.load(values, session)
        return session.run(fetches), [
            (weight.name, weight.shape.as_list()) for weight in tf.global_variables()
        ]


def contrib():
    found = {}
    for length, lengths in [(5, [5, 3, 1, 0]), (1, [1, 0, 1, 1])]:
        with tf.variable_scope(f"length_{length}"):
            scores, tags = normal(4, length, 3), tf.constant(RANDOM.randint(3, size=(4, length)), tf.int32)
            likelihood, transitions = crf.crf_log_likelihood(scores, tags, tf.constant(lengths))
        gradients = tf.gradients(likelihood, [scores, transitions], unconnected_gradients="zero")
        decoded = crf.crf_decode(scores, transitions, tf.constant(lengths))
        found[f"crf {length}"] = likelihood, list(map(tf.convert_to_tensor, gradients)), decoded

    inputs, layer_norm = normal(2, 3, 4), tf.contrib.layers.layer_norm
    found["layer_norm"] = [
        layer_norm(inputs),
        layer_norm(inputs, begin_norm_axis=-1, scope="last"),
        layer_norm(inputs * inputs, begin_norm_axis=-1, scope="last", reuse=True),
        layer_norm(inputs, center=False, activation_fn=tf.tanh, begin_params_axis=1),
    ]
    forward = [rnn.DropoutWrapper(rnn.LSTMCell(2)), rnn.GRUCell(3)]
    backward = [rnn.MultiRNNCell([rnn.BasicLSTMCell(2), rnn.GRUCell(2)]), rnn.GRUCell(3)]
    found["rnn"] = rnn.stack_bidirectional_dynamic_rnn(
        forward, backward, inputs, dtype=tf.float32, sequence_length=[3, 2]
    )
    scaling = tf.contrib.layers.variance_scaling_initializer
    found["initializers"] = [
        initializer([3, 50]) * 10
        for initializer in (
            initializers.xavier_initializer(seed=1),
            initializers.xavier_initializer(uniform=False, seed=2),
            scaling(seed=3),
            scaling(3.0, "FAN_OUT", True, 4),
        )
    ]
    return with_known_weights(found), crf.viterbi_decode(
        RANDOM.normal(size=(6, 3)), RANDOM.normal(size=(3, 3))
    )


def modeling():
    from bert import modeling

    ids, mask = tf.constant(RANDOM.randint(9, size=(2, 5)), tf.int32), tf.sequence_mask([5, 3], 5, tf.int32)
    ids = tf.placeholder_with_default(ids, [None, None])
    words, table = modeling.embedding_lookup(ids, 9, 8)
    side_by_side, _ = modeling.embedding_lookup(tf.stack([ids, ids // 2], 2), 9, 3, 0.1, "pairs", True)
    hidden = modeling.embedding_postprocessor(
        words, True, ids % 2, 2, max_position_embeddings=7, dropout_prob=0
    )
    square = modeling.create_attention_mask_from_input_mask(ids, mask)
    layers = modeling.transformer_model(hidden, square, 8, 2, 2, 6, tf.nn.relu, 0.0, 0.0, 0.02, True)
    with tf.variable_scope("unmasked"):
        last = modeling.transformer_model(
            hidden, None, hidden.shape[-1].value, 1, 4, 6, modeling.gelu, 0.0, 0.0
        )
    asking = normal(2, 3, 6)
    wide = modeling.create_attention_mask_from_input_mask(asking, mask)
    crossed = modeling.attention_layer(asking, hidden, wide, 2, 3, tf.tanh, tf.nn.relu, tf.sigmoid)
    with tf.variable_scope("matrices"):
        matrices = map(modeling.reshape_to_matrix, (asking, hidden))
        rows = modeling.attention_layer(*matrices, None, 1, 4, None, None, None, 0.0, 0.02, True, 2, 3, 5)
    modeling.assert_rank(rows, [2])
    normalized = modeling.layer_norm_and_dropout(modeling.reshape_from_matrix(rows, [2, 3, 6]), 0.0, "norm")
    bert = modeling.BertModel(modeling.BertConfig(9, 8, 1, 2, 6), False, ids, mask)
    outputs = bert.pooled_output, bert.sequence_output, bert.all_encoder_layers, bert.embedding_table
    found, names = with_known_weights(
        [words, table, side_by_side, hidden, square, layers, last, crossed, rows, normalized, outputs]
    )
    return found, sorted(names)


class Noting(tf.train.SessionRunHook):
    def __init__(self, notes, name):
        self.notes, self.name = notes, name

    def after_run(self, run_context, run_values):
        self.notes.append(self.name)


def estimator():
    rows = RANDOM.normal(size=(10, 2)).astype(np.float32)
    notes, found = [], {}

    def input_fn(params):
        data = tf.data.Dataset.from_tensor_slices(({"x": rows}, rows @ [1, -2] + rows[:, 0] ** 2))
        return data.apply(tf.contrib.data.map_and_batch(lambda *row: row, params["batch_size"]))

    def metric_fn(predictions, labels):
        return {
            "pearson": tf.contrib.metrics.streaming_pearson_correlation(predictions, labels),
            "all": tf.contrib.metrics.streaming_concat(predictions),
        }

    def model_fn(features, labels, mode, params):
        weight = tf.get_variable("weight", [2], initializer=tf.ones_initializer())
        predictions = {"y": tf.reduce_sum(features["x"] * weight, 1), "x": features["x"]}
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.contrib.tpu.TPUEstimatorSpec(
                mode, predictions, prediction_hooks=[Noting(notes, "predict")]
            )
        labels = tf.to_float(labels)
        loss = tf.losses.mean_squared_error(labels, predictions["y"])
        optimizer = tf.train.GradientDescentOptimizer(params["rate"])
        return tf.contrib.tpu.TPUEstimatorSpec(
            mode,
            loss=loss,
            train_op=optimizer.minimize(loss, tf.train.get_global_step()),
            eval_metrics=(metric_fn, {"predictions": predictions["y"], "labels": labels}),
            scaffold_fn=lambda: tf.train.Scaffold(init_fn=lambda *_: notes.append("init_fn")),
            training_hooks=[Noting(notes, "train")],
            evaluation_hooks=[Noting(notes, "evaluate")],
        )

    def receive():
        x = tf.placeholder(tf.float32, [None, 2])
        return tf.estimator.export.ServingInputReceiver({"x": x * 2}, {"half": x})

    config = tf.contrib.tpu.RunConfig(save_checkpoints_steps=2, keep_checkpoint_max=2)
    model = tf.contrib.tpu.TPUEstimator(
        model_fn, os.path.join(FOLDER, "model"), config, {"rate": 0.1}, False, 2, 4, 3, export_to_tpu=False
    )
    found["untrained"] = model.evaluate(input_fn, steps=1)
    model.train(input_fn, steps=3).train(input_fn, max_steps=2).train(
        input_fn, hooks=[Noting(notes, "given")]
    )
    found["trained"] = model.evaluate(input_fn, name="all"), model.get_variable_value("weight")
    found["examples"] = list(model.predict(input_fn))
    found["batches"] = list(model.predict(input_fn, ["y"], yield_single_examples=False))
    found["files"] = sorted(name for name in os.listdir(model.model_dir) if "tfevents" not in name)
    exported = model.export_saved_model(os.path.join(FOLDER, "export"), receive)
    found["served"] = tf.contrib.predictor.from_saved_model(exported)({"half": rows})

    # At a negative rate the loss rises, so it is at its lowest in the first evaluation.
    rising = tf.estimator.Estimator(
        lambda features, labels, mode, params: model_fn(features, labels, mode, params).as_estimator_spec(),
        config=tf.estimator.RunConfig(os.path.join(FOLDER, "rising"), save_checkpoints_steps=2),
        params={"rate": -0.1, "batch_size": 2},
        warm_start_from=model.model_dir,
    )
    stop = tf.estimator.experimental.stop_if_no_decrease_hook(rising, "loss", 2, None, 0, None, 1)
    metrics, exports = tf.estimator.train_and_evaluate(
        rising,
        tf.estimator.TrainSpec(lambda params: input_fn(params).take(1).repeat(), 50, [stop]),
        tf.estimator.EvalSpec(
            input_fn, throttle_secs=0, exporters=tf.estimator.FinalExporter("last", receive)
        ),
    )
    assert metrics["global_step"] < 50
    found["stopped"] = metrics, exports, rising.get_variable_names()
    return found, notes


def corners():
    found, given = {}, []

    def input_fn(params):
        return tf.data.Dataset.range(4).map(lambda x: {"x": tf.to_float(x)}).repeat().batch(1)

    def model_fn(features, mode, params):
        given.append(params.get("batch_size"))
        y = features["x"] * tf.get_variable("weight", [], initializer=tf.ones_initializer())
        if mode == "infer":
            return tf.estimator.EstimatorSpec(mode, {"y": y})
        loss, mean = tf.reduce_mean(y * y), tf.keras.metrics.Mean()
        mean.update_state(y)
        return tf.estimator.EstimatorSpec(
            mode,
            loss=loss,
            train_op=tf.train.GradientDescentOptimizer(0.01).minimize(loss, tf.train.get_global_step()),
            eval_metric_ops={"mean": mean} if mode == "eval" else None,
            scaffold=tf.train.Scaffold(local_init_op=tf.local_variables_initializer())
            if mode == "eval"
            else None,
        )

    receive = tf.estimator.export.build_raw_serving_input_receiver_fn(
        {"x": tf.placeholder(tf.float32, [None], "x")}
    )
    model = tf.estimator.Estimator(model_fn, os.path.join(FOLDER, "model"), params={"a": 1})
    found["fraction"] = model.train(input_fn, steps=3).evaluate(input_fn, steps=2.5)
    found["private"] = model._model_dir == model._config.model_dir == model.model_dir, model._params
    found["cluster"] = model.config.cluster_spec.as_dict(), bool(model.config.cluster_spec)

    def is_better(current_eval_result, best_eval_result):
        return current_eval_result["loss"] < best_eval_result["loss"]

    best = tf.estimator.BestExporter("best", receive, None, is_better)
    for loss in (2, 3, 1):
        place, results = os.path.join(FOLDER, "best"), {"loss": loss, "global_step": 3}
        exported = best.export(model, place, model.latest_checkpoint(), results, False)
        found[f"best {loss}"] = bool(exported), best._best_eval_result, best._compare_fn is is_better

    # TensorFlow 1.15's own resolver would look for a cloud.
    is_ours = "bertsmith" in sys.modules
    cluster = (
        tf.contrib.cluster_resolver.TPUClusterResolver(None, zone=None, project=None) if is_ours else None
    )
    config, sizes = tf.contrib.tpu.RunConfig(cluster=cluster), (2, 2, 2)
    warm = tf.contrib.tpu.TPUEstimator(
        model_fn,
        os.path.join(FOLDER, "warm"),
        config,
        {},
        False,
        *sizes,
        export_to_tpu=False,
        warm_start_from=model.model_dir,
    )
    exported = warm.export_saved_model(os.path.join(FOLDER, "export"), receive)
    found["warm"] = tf.contrib.predictor.from_saved_model(exported)({"x": [2.0]})
    return found, given


with open(os.path.join(FOLDER, PART + ".json"), "w") as file:
    json.dump(globals()[PART](), file, default=lambda array: array.tolist())
