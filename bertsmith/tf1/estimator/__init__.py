"""`tf.estimator` of TensorFlow 1.15, on the sessions, savers and hooks that TensorFlow still has."""
