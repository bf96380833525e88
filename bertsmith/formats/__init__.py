"""Weights in and out: TensorFlow checkpoints, Hugging Face folders and SavedModels."""
