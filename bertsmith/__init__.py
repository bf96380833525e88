"""The BERT pretraining pipeline on today's TensorFlow. docs/api.md lists the public modules."""

__version__ = "0.1.0"
