"""A training run's folder: its checkpoints, settings and history, whatever the model."""
