"""Fine-tuning and prediction. Each task is a reader, a head and a metric on the one Estimator."""
