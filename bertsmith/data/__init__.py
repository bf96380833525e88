"""Pretraining records: making them, describing them and feeding them to a model."""

from bertsmith.data.job import Summary, create_data
from bertsmith.data.options import CreateDataOptions

__all__ = ["CreateDataOptions", "Summary", "create_data"]
