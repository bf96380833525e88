import numpy as np
import tensorflow as tf

from bertsmith.optimization import as_train_op, create_optimizer
from tests.estimator.test_optimizers import GRADIENTS, START, follow_gradients

v1 = tf.compat.v1


def test_in_a_plain_session_the_step_advances_after_the_update():
    with tf.Graph().as_default(), v1.Session() as session:
        weight = v1.get_variable("kernel", initializer=START)
        gradient = v1.placeholder(tf.float32, START.shape)
        update = create_optimizer(tf.reduce_sum(weight * gradient), 0.1, 7, 2, max_gradient_norm=0)
        train_op = as_train_op(update)
        session.run(v1.global_variables_initializer())
        for value in GRADIENTS:
            session.run(train_op, {gradient: value})
        found, step = session.run([weight, v1.train.get_global_step()])
        names = {variable.op.name for variable in v1.global_variables()}
    np.testing.assert_allclose(found, follow_gradients(update.optimizer), atol=1e-5)
    assert step == 7 and names == {"kernel", "kernel/adam_m", "kernel/adam_v", "global_step"}


def test_a_frozen_weight_stays_as_it_is_and_keeps_its_slots():
    with tf.Graph().as_default(), v1.Session() as session:
        weights = [v1.get_variable(name, initializer=1.0) for name in ("frozen/kernel", "kernel")]
        train_op = as_train_op(create_optimizer(weights[0] * weights[1], 0.1, 7, 0, frozen=["frozen"]))
        session.run(v1.global_variables_initializer())
        session.run(train_op)
        found = session.run({variable.op.name: variable for variable in v1.global_variables()})
    assert found["kernel"] < found["frozen/kernel"] == 1 and found["frozen/kernel/adam_v"] == 0
