"""The Estimator, and pretraining on it."""
