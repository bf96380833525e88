"""Fine-tuning and prediction. Each task has a file of its own, and all share the Estimator."""
