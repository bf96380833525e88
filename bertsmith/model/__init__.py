"""BERT as functions that get their weights by name."""
