import keras
import numpy as np
import pytest
import tensorflow as tf

from bertsmith.estimator.optimizers import orthogonalized
from bertsmith.estimator.schedules import LinearSchedule
from bertsmith.optimization import AdamWeightDecayOptimizer, create_optimizer

START, *GRADIENTS = np.random.default_rng(0).normal(size=(8, 3, 4)).astype(np.float32)


def follow_gradients(optimizer, name="dense/kernel"):
    weight, m, v = tf.constant(START), 0.0, 0.0
    for step, gradient in enumerate(GRADIENTS):
        weight, m, v = optimizer.updated(name, gradient, tf.constant(step), weight, m, v)
    return weight.numpy()


def ours(name, **settings):
    return create_optimizer(None, lambda step: 0.1, 1, 0, optimizer=name, **settings).optimizer


def follow_with_keras(optimizer):
    weight = keras.Variable(START)
    for gradient in GRADIENTS:
        optimizer.apply([tf.constant(gradient)], [weight])
    return weight.numpy()


def test_adamw_equals_that_of_keras():
    settings = {"beta_1": 0.8, "beta_2": 0.95, "epsilon": 1e-9}
    expected = follow_with_keras(keras.optimizers.AdamW(0.1, weight_decay=0.3, **settings))
    found = follow_gradients(ours("adamw", weight_decay_rate=0.3, **settings))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_lamb_equals_that_of_keras_without_decay():
    expected = follow_with_keras(keras.optimizers.Lamb(0.1, epsilon=1e-6))
    np.testing.assert_allclose(follow_gradients(ours("lamb", weight_decay_rate=0)), expected, atol=1e-5)


def test_lamb_scales_the_decay_too_as_its_paper_says():
    weight, m, v = START.astype(float), 0, 0
    for t, gradient in enumerate(GRADIENTS, 1):
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        change = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-6) + 0.3 * weight
        weight = weight - 0.1 * np.linalg.norm(weight) / np.linalg.norm(change) * change
    np.testing.assert_allclose(follow_gradients(ours("lamb", weight_decay_rate=0.3)), weight, atol=1e-4)


@pytest.mark.parametrize("name", ["dense/bias", "output/LayerNorm/gamma"])
def test_biases_and_norms_are_neither_decayed_nor_rescaled(name):
    expected = follow_gradients(ours("adamw", weight_decay_rate=0))
    np.testing.assert_array_equal(follow_gradients(ours("lamb", weight_decay_rate=0.3), name), expected)


def test_the_schedule_joins_the_falling_line_after_warm_up():
    rates = [float(LinearSchedule(1.0, 10, 4)(tf.constant(step))) for step in (0, 2, 4, 9, 10, 12)]
    assert rates == pytest.approx([0, 0.5, 0.6, 0.1, 0, 0])


def test_the_default_has_no_bias_correction():
    weight, _, _ = AdamWeightDecayOptimizer(1.0).updated("w", 1.0, tf.constant(0), 0.0, 0.0, 0.0)
    assert float(weight) == pytest.approx(-0.1 / 0.001**0.5, rel=1e-4)


@pytest.mark.parametrize("shape", [(8, 8), (8, 32), (32, 8)])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrix = (left * np.geomspace(1e-3, 1e-5, 8) @ right).astype(np.float32)
    values = left.T @ orthogonalized(tf.constant(matrix)).numpy() @ right.T
    np.testing.assert_allclose(values, np.diag(values.diagonal()), atol=1e-3)
    assert values.diagonal().min() > 0.6 and values.diagonal().max() < 1.25


def test_muon_equals_that_of_keras():
    expected = follow_with_keras(keras.optimizers.Muon(0.1, momentum=0.9, weight_decay=0.3, rms_rate=0.2))
    np.testing.assert_allclose(follow_gradients(ours("muon", weight_decay_rate=0.3)), expected, atol=1e-4)


def test_muon_leaves_a_kernel_without_gradient_alone():
    zeros = tf.zeros_like(START)
    weight, *_ = ours("muon", weight_decay_rate=0).updated("a/kernel", zeros, 0, START, zeros, zeros)
    np.testing.assert_array_equal(weight, START)


@pytest.mark.parametrize("name", ["embeddings/word_embeddings", "output_weights", "dense/bias"])
def test_muon_is_adamw_for_all_but_kernels(name):
    np.testing.assert_array_equal(follow_gradients(ours("muon"), name), follow_gradients(ours("adamw"), name))
