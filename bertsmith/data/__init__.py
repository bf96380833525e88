"""Pretraining records: making them, describing them and feeding them to a model."""
