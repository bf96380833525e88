"""Accumulation, precision and recomputation."""

import numpy as np
import pytest
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator import Estimator, EstimatorSpec, RunConfig
from bertsmith.estimator.state import BoundModel
from bertsmith.formats.history import read_history
from bertsmith.optimization import create_optimizer
from bertsmith.pretraining import model_fn_builder
from tests.pretraining import support


def train(folder, **settings):
    support.estimator(folder, save_summary_steps=1, **settings).train(
        support.feed().for_training, max_steps=6
    )
    return support.weights(folder), [entry["loss"] for entry in read_history(str(folder))]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"))


def test_accumulation_gives_the_same_update(plain, tmp_path):
    found, losses = train(tmp_path, gradient_accumulation_steps=4)
    support.assert_same_weights(found, plain[0], 1e-5)
    assert losses == pytest.approx(plain[1], abs=1e-5)


def test_a_batch_that_cannot_be_split_is_refused(tmp_path):
    with pytest.raises(BertsmithError, match=r"`train_batch_size` is 8.*multiple of 3"):
        train(tmp_path, gradient_accumulation_steps=3)


def test_recomputation_gives_the_same_gradients_under_dropout(plain, tmp_path):
    kept, losses = train(tmp_path / "kept", dropout=True)
    again, _ = train(tmp_path / "again", dropout=True, recompute_activations=True, jit_compile=True)
    support.assert_same_weights(again, kept, 1e-5)
    assert losses != pytest.approx(plain[1], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_follows_float32_and_saves_float32(plain, tmp_path, precision):
    found, losses = train(tmp_path, precision=precision, jit_compile=precision == "bfloat16")
    assert losses == pytest.approx(plain[1], abs=0.05) and losses != plain[1]
    assert {value.dtype.name for name, value in found.items() if name != "global_step"} == {"float32"}


def test_only_products_are_in_half_precision():
    spec = support.feed().for_training({"batch_size": 8}).element_spec
    model_fn = model_fn_builder(support.CONFIG, None, 1e-3, 1, 0)
    model = BoundModel(model_fn, "train", {}, RunConfig(precision="bfloat16"), spec)

    def types(*kinds):
        operations = model.outline.loss.graph.get_operations()
        return {op.outputs[0].dtype for op in operations if op.type in kinds and "encoder" in op.name}

    assert types("MatMul", "BatchMatMulV2") == {tf.bfloat16}
    assert types("Softmax", "Rsqrt", "Mean") == {tf.float32} == {model.outline.loss.dtype}


def test_the_loss_scale_falls_until_gradients_fit_and_resumes(tmp_path):
    def model_fn(features, mode):
        weight = tf.compat.v1.get_variable("weight", [], initializer=tf.zeros)
        loss = tf.cast(tf.cast(weight, tf.float16) * tf.cast(features, tf.float16)[0], tf.float32)
        return EstimatorSpec(mode, loss=loss, train_op=create_optimizer(loss, 0.1, 100, 0))

    config = RunConfig(model_dir=str(tmp_path), precision="float16", jit_compile=False)
    batches = lambda: tf.data.Dataset.from_tensors([10.0]).repeat()  # noqa: E731
    Estimator(model_fn, config=config).train(batches, max_steps=3)
    # 10 times 2**15, 2**14 and 2**13 each pass float16's largest number.
    assert support.weights(tmp_path)["weight"] == 0
    Estimator(model_fn, config=config).train(batches, max_steps=4)
    saved = support.weights(tmp_path)
    assert saved["optimizer/loss_scale"] == 2**12
    np.testing.assert_allclose(saved["weight/adam_m"], 0.1)  # The true gradient, clipped to 1.
    assert [entry["skipped_steps"] for entry in read_history(str(tmp_path))] == [3, 0]
