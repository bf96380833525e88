"""A program that trains one model after another must get each one's memory back."""

import gc

import pytest
import tensorflow as tf


def weights_and_iterators():
    gc.collect()
    return sum(issubclass(type(each), tf.Variable | tf.data.Iterator) for each in gc.get_objects())


@pytest.mark.parametrize("settings", [{}, {"recompute_activations": True, "recipe": "fast"}])
def test_pretraining_leaves_no_weight_and_no_input_behind(pretrain, settings):
    before = weights_and_iterators()
    pretrain(num_train_steps=1, num_warmup_steps=0, **settings)
    assert weights_and_iterators() <= before
