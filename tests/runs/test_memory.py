"""A program that trains a model must know its memory, get it back, and be able to exit."""

import gc
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf

from bertsmith.estimator import Estimator, EstimatorSpec, TrainingStopped
from bertsmith.optimization import create_optimizer

pytestmark = pytest.mark.slow


def weights_and_iterators():
    gc.collect()
    return sum(issubclass(type(each), tf.Variable | tf.data.Iterator) for each in gc.get_objects())


@pytest.mark.parametrize(
    "settings", [{}, {"recompute_activations": True, "recipe": "fast"}, {"dry_run": True}]
)
def test_pretraining_leaves_no_weight_and_no_input_behind(pretrain, settings):
    before = weights_and_iterators()
    pretrain(num_train_steps=1, num_warmup_steps=0, **settings)
    assert weights_and_iterators() <= before


def test_the_peak_is_not_that_of_the_notebook_that_started_the_command():
    ballast = np.ones(1_500_000_000, np.uint8)
    program = "from bertsmith.estimator.hardware import peak_bytes; print(peak_bytes()['memory'])"
    assert 1e8 < int(subprocess.check_output([sys.executable, "-c", program])) < ballast.nbytes


def test_the_input_has_stopped_when_training_ends(tmp_path):
    """Were it still calling Python when that exits, the process would never end."""
    calls = []

    def slowly(number):
        time.sleep(0.02)
        calls.append(number)
        return np.float32([number])

    def input_fn():
        numbers = tf.data.Dataset.range(10**6).map(lambda n: tf.numpy_function(slowly, [n], tf.float32))
        return numbers.map(lambda number: tf.reshape(number, [1])).prefetch(10**6)

    def model_fn(features, mode):
        loss = tf.reduce_sum(features * tf.compat.v1.get_variable("weight", []))
        return EstimatorSpec(mode, loss=loss, train_op=create_optimizer(loss, 0.1, 2, 0))

    def stop(*_):
        raise TrainingStopped(1, "the test")

    with pytest.raises(TrainingStopped) as _keeping_its_frames:
        Estimator(model_fn, tmp_path).train(input_fn, max_steps=2, progress=stop)
    count = len(calls)
    time.sleep(0.3)
    assert len(calls) == count > 0
