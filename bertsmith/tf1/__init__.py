"""For scripts that still use TensorFlow 1's graphs, sessions and Estimator."""
