"""The job that turns a corpus into pretraining records."""

from bertsmith.data.job import Summary, create_data
from bertsmith.data.options import CreateDataOptions

__all__ = ["CreateDataOptions", "Summary", "create_data"]
